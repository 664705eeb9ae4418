//! The task that reads ahead of the application: it follows metadata, places partitions, and keeps one fetch under
//! way to each leader.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::FetchResponse;
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::Instant;

use super::fetch::{Fetch, Wanted};
use super::locate::{Located, fail, locate};
use super::state::{Next, Shared, State};
use crate::net::{Connection, Described, Refresher, sleep_until};
use crate::{Error, Offset, Result};

/// A fetch that has been parked this long is given up when it lacks a partition that has become readable.
const PARKED: Duration = Duration::from_millis(25);

pub(super) struct Fetcher {
    shared: Arc<Shared>,
    metadata: Refresher,
    /// Each topic's partition count when it was first seen.
    first_counts: BTreeMap<Arc<str>, usize>,
    locating: JoinSet<Located>,
    fetching: JoinSet<(Fetch, Result<(Connection, FetchResponse)>)>,
    under_way: BTreeMap<i32, UnderWay>,
    idle: BTreeMap<i32, Connection>,
    fetches: u64,
}

struct UnderWay {
    number: u64,
    since: Instant,
    /// Whether the broker is known to be there. One that is slow to connect is not hurried by starting again.
    connected: bool,
    covers: foldhash::HashSet<(usize, i64)>,
    task: AbortHandle,
}

fn fingerprint(wanted: &Wanted) -> (usize, i64) {
    (Arc::as_ptr(&wanted.tenure).addr(), wanted.cursor.offset)
}

impl Fetcher {
    pub async fn run(shared: Arc<Shared>) {
        let mut fetcher = Self {
            metadata: Refresher::new(shared.client.clone(), false),
            shared,
            first_counts: BTreeMap::new(),
            locating: JoinSet::new(),
            fetching: JoinSet::new(),
            under_way: BTreeMap::new(),
            idle: BTreeMap::new(),
            fetches: 0,
        };
        loop {
            let wake_at = fetcher.start_work();
            fetcher.take_result(wake_at).await;
        }
    }

    async fn take_result(&mut self, wake_at: Option<Instant>) {
        let shared = self.shared.clone();
        let config = &shared.client.config;
        tokio::select! {
            Some(joined) = self.fetching.join_next() => {
                let Ok((fetch, result)) = joined else { return };
                if self.under_way.get(&fetch.node).is_some_and(|current| current.number == fetch.number) {
                    self.under_way.remove(&fetch.node);
                    let response = result.map(|(connection, response)| {
                        self.idle.insert(fetch.node, connection);
                        response
                    });
                    fetch.apply(config, &mut shared.state.lock(), response);
                    shared.ready.notify_one();
                }
            }
            Some(Ok(located)) = self.locating.join_next() => {
                shared.update(|state| located.apply(config, state, &self.first_counts));
            }
            described = self.metadata.next(|| topics_of_interest(&shared.state.lock())) => match described {
                Ok(described) => shared.update(|state| self.learn(state, &described)),
                Err(error) => tracing::debug!("metadata is unavailable: {error}"),
            },
            () = shared.wake_fetcher.notified() => {}
            () = sleep_until(wake_at) => {}
        }
    }

    /// Tells when to look again.
    fn start_work(&mut self) -> Option<Instant> {
        let (shared, now) = (self.shared.clone(), Instant::now());
        let (cluster, config) = (&shared.client.cluster, &shared.client.config);
        let mut state = shared.state.lock();
        let has_room = state.buffered_bytes <= config.fetch_max_bytes;
        let (mut errands, mut by_leader, mut failures) = (Vec::new(), BTreeMap::<_, Vec<_>>::new(), Vec::new());
        let mut topic = None;
        for (id, partition) in state.partitions.iter_mut().filter(|(_, partition)| partition.is_active(now)) {
            let tenure = partition.tenure.clone();
            let Next::Fetch(cursor) = partition.next else {
                errands.push((tenure, partition.next));
                continue;
            };
            if partition.paused || !has_room {
                continue;
            }
            topic = topic
                .filter(|topic: &Arc<crate::TopicInfo>| topic.name == id.topic)
                .or_else(|| cluster.cached(&id.topic));
            let route = topic.as_ref().ok_or_else(|| Error::refused(id, ErrorCode::UnknownTopicOrPartition)).and_then(
                |topic| {
                    let info = topic.partition(id)?;
                    Ok((
                        topic.id,
                        info.leader.ok_or_else(|| Error::refused(id, ErrorCode::LeaderNotAvailable))?,
                        info.leader_epoch,
                    ))
                },
            );
            match route {
                Ok((current_id, node, leader_epoch)) => {
                    if partition.topic_id.is_nil() {
                        partition.topic_id = current_id;
                    }
                    let (topic_id, served, answered) = (partition.topic_id, partition.served, partition.answered);
                    by_leader.entry(node).or_default().push(Wanted {
                        tenure,
                        cursor,
                        topic_id,
                        leader_epoch,
                        max_bytes: self.shared.client.config.partition_fetch_bytes,
                        served,
                        answered,
                    });
                }
                Err(error) => failures.push((tenure, error)),
            }
        }
        for (tenure, error) in failures {
            fail(config, &mut state, &tenure, error);
            shared.ready.notify_one();
        }
        if std::mem::take(&mut state.resubscribed) {
            self.metadata = Refresher::new(shared.client.clone(), false);
        } else if std::mem::take(&mut state.wants_metadata) {
            self.metadata.hurry();
        }
        let retry_at =
            state.partitions.values().filter_map(|partition| partition.retry_at).filter(|&time| time > now).min();
        drop(state);

        if !errands.is_empty() && self.locating.is_empty() {
            self.locating.spawn(locate(shared.clone(), errands));
        }
        by_leader.into_iter().filter_map(|(node, wanted)| self.fetch(node, wanted, now)).chain(retry_at).min()
    }

    /// Starts a fetch unless one is under way that will do. Tells when to ask again, if it will not do for long.
    fn fetch(&mut self, node: i32, wanted: Vec<Wanted>, now: Instant) -> Option<Instant> {
        if let Some(current) = self.under_way.get(&node) {
            if !current.connected || wanted.iter().all(|wanted| current.covers.contains(&fingerprint(wanted))) {
                return None;
            } else if now < current.since + PARKED {
                return Some(current.since + PARKED);
            }
            current.task.abort();
        }
        self.fetches += 1;
        let (client, connection) = (self.shared.client.clone(), self.idle.remove(&node));
        let (connected, covers) = (connection.is_some(), wanted.iter().map(fingerprint).collect());
        let mut fetch = Fetch { node, number: self.fetches, wanted };
        let task = self.fetching.spawn(async move {
            let result = fetch.send(&client, connection).await;
            (fetch, result)
        });
        self.under_way.insert(node, UnderWay { number: self.fetches, since: now, connected, covers, task });
        None
    }

    fn learn(&mut self, state: &mut State, described: &Described) {
        let cluster = &self.shared.client.cluster;
        let named =
            state.subscription.as_ref().and_then(|subscription| subscription.names()).cloned().unwrap_or_default();
        for (name, result) in described {
            match result {
                Ok(topic) => drop(self.first_counts.entry(name.clone()).or_insert(topic.partitions.len())),
                Err(error) if error.is_retriable() => {
                    // All of a topic that appears later is new.
                    if error.code() == Some(ErrorCode::UnknownTopicOrPartition)
                        && self.first_counts.insert(name.clone(), 0) != Some(0)
                    {
                        tracing::warn!("waiting for {error}");
                    }
                    state.wants_metadata = true;
                }
                Err(error) if named.contains(name) => state.problem = Some(error.clone()),
                Err(_) => {}
            }
        }

        let recreated = state.partitions.iter().filter_map(|(id, partition)| {
            let current = cluster.cached(&id.topic)?.id;
            (!partition.topic_id.is_nil() && partition.topic_id != current).then(|| (id.clone(), current))
        });
        for (id, current) in recreated.collect::<Vec<_>>() {
            tracing::warn!("{id} was deleted and created again, and is read from its start");
            state.seek(&id, Offset::Start).ok();
            state.partitions.entry(id).and_modify(|partition| partition.topic_id = current);
        }

        let Some(subscription) = state.subscription.as_ref().filter(|_| !state.resubscribed) else { return };
        let topics = subscription.resolve(described.iter().filter_map(|(name, _)| cluster.cached(name)));
        if subscription.names().is_none() && state.topics.is_some() {
            for name in topics.iter().filter(|name| state.topics.as_ref().is_some_and(|before| !before.contains(*name)))
            {
                self.first_counts.insert(name.clone(), 0);
            }
        }
        if self.shared.committer.is_none() {
            let existing: Vec<_> = topics.iter().filter_map(|name| cluster.cached(name)).collect();
            state.lose(|id| {
                !topics.contains(&id.topic)
                    || cluster.cached(&id.topic).is_some_and(|topic| topic.partition(id).is_err())
            });
            state.grant(existing.iter().flat_map(|topic| topic.partition_ids()));
        }
        state.topics = Some(topics);
    }
}

/// `None` stands for all topics.
fn topics_of_interest(state: &State) -> Option<Vec<Arc<str>>> {
    let mut names =
        state.subscription.as_ref().map_or(Some(BTreeSet::new()), |subscription| subscription.names().cloned())?;
    names.extend(state.partitions.keys().map(|id| &id.topic).chain(state.led.keys()).cloned());
    Some(names.into_iter().collect())
}
