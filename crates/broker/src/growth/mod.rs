//! Keeps each key in order while its topic grows. Partitions enforce the holds (`shard::gate`); this decides which
//! groups have processed the earlier records, and tells the partitions through the journal.

mod drain;
#[cfg(test)]
mod model;
pub mod producers;
mod review;
mod roll;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use ordlog_protocol::ErrorCode;
use ordlog_protocol::extension::{GroupGate, GrowthReport, Opening};
use parking_lot::RwLock;
use tokio::time::Instant;
use uuid::Uuid;

pub use roll::Seat;
use roll::{Roll, Seats};

use crate::cluster::Topic;
use crate::groups::Groups;
use crate::node::Node;
use crate::shard::{Command, GateChange, Pass};

const PAUSE_WHILE_HOLDING: Duration = Duration::from_millis(100);
const PAUSE: Duration = Duration::from_secs(1);

pub struct Warden {
    pub seats: Seats,
    views: RwLock<HashMap<Uuid, Arc<View>>>,
    state: tokio::sync::Mutex<State>,
}

/// What fetches need to know of a topic that has holds.
pub struct View {
    /// The last growth, and when this process told clients of it.
    pub announced: Option<(u32, Instant)>,
    /// The groups that read the topic, by the client ids of their members.
    groups: BTreeMap<String, Arc<[String]>>,
    pub reports: Vec<GrowthReport>,
}

impl View {
    pub fn groups_of(&self, client_id: &str) -> Arc<[String]> {
        self.groups.get(client_id).cloned().unwrap_or_default()
    }
}

struct State {
    /// When the last review that succeeded began.
    reviewed: Option<Instant>,
    /// The growths that clients need not be told of, as they connected afterwards or have been told.
    known: HashMap<Uuid, u32>,
    timers: review::Timers,
}

impl Warden {
    pub fn new(topics: &[Arc<Topic>], groups: &Groups) -> Self {
        let known = topics.iter().map(|topic| (topic.id, topic.last_growth())).collect();
        let state = State { reviewed: None, known, timers: review::Timers::default() };
        Self { seats: Seats::new(groups), views: RwLock::default(), state: state.into() }
    }

    pub fn view(&self, topic: Uuid) -> Option<Arc<View>> {
        self.views.read().get(&topic).cloned()
    }

    pub async fn keep_watch(&self, node: &Node) {
        loop {
            let _ = self.refresh(node).await;
            let is_held =
                |report: &GrowthReport| report.groups.iter().any(|group| !matches!(group.gate, GroupGate::Open(_)));
            let is_holding = self.views.read().values().any(|view| view.reports.iter().any(is_held));
            tokio::time::sleep(if is_holding { PAUSE_WHILE_HOLDING } else { PAUSE }).await;
        }
    }

    /// Returns once the gates reflect the members and commits of this moment. Callers that wait together share a review.
    pub async fn refresh(&self, node: &Node) -> Result<(), ErrorCode> {
        let asked = Instant::now();
        let mut state = self.state.lock().await;
        if state.reviewed.is_some_and(|began| began > asked) {
            return Ok(());
        }
        self.review(node, &mut state).await
    }

    async fn review(&self, node: &Node, state: &mut State) -> Result<(), ErrorCode> {
        let (began, topics) = (Instant::now(), node.cluster.grown_topics());
        let topics: Vec<_> = topics.into_iter().filter(|topic| review::live_growths(topic).next().is_some()).collect();
        let roll = if topics.is_empty() { Roll::default() } else { self.seats.call_roll(&node.groups) };
        let (mut views, mut commands, mut news) = (HashMap::default(), Vec::new(), Vec::new());
        state.timers.begin_round();
        for topic in &topics {
            let readers = roll.readers_of(&topic.name);
            let reports = review::topic(node, topic, &readers, &mut state.timers, &mut commands);
            let (growth, old) = (topic.last_growth(), self.view(topic.id));
            let is_news = state.known.insert(topic.id, growth) != Some(growth);
            let announced = if is_news { Some((growth, began)) } else { old.as_ref().and_then(|old| old.announced) };
            let view = View { announced, groups: readers.by_client_id, reports };
            if is_news || old.is_none_or(|old| old.groups != view.groups) {
                news.push((topic, is_news));
            }
            views.insert(topic.id, Arc::new(view));
        }
        state.known.retain(|id, _| views.contains_key(id));
        *self.views.write() = views;
        for (topic, has_grown) in news {
            topic.partitions.iter().for_each(|partition| partition.wake_watchers());
            for host in node.groups.hosts().iter().filter(|_| has_grown) {
                host.run(|coordinator, now| coordinator.rebalance_subscribers(now, &topic.name));
            }
        }
        let outcomes = node.cluster.proposals.propose_all(commands.into_iter()).outcomes().await;
        // A topic may have been deleted meanwhile.
        if let Some(error) =
            outcomes.into_iter().filter_map(Result::err).find(|&error| error != ErrorCode::UnknownTopicOrPartition)
        {
            return Err(error);
        }
        state.reviewed = Some(began);
        Ok(())
    }

    /// Lets a group past every hold that it has not passed, and returns the topics on which it had any.
    pub async fn release(&self, node: &Node, group: &str, only: Option<&str>) -> Result<Vec<String>, ErrorCode> {
        let mut state = self.state.lock().await;
        let (mut commands, mut released) = (Vec::new(), Vec::new());
        let roll = self.seats.call_roll(&node.groups);
        for topic in node.cluster.grown_topics().iter().filter(|topic| only.is_none_or(|only| topic.name == *only)) {
            let has_commits = node
                .groups
                .host(group)
                .run(|coordinator, _| coordinator.commits(group).any(|commit| topic.name == *commit.0));
            let before = commands.len();
            for partition in topic.partitions.iter().filter(|_| has_commits || roll.reads(group, &topic.name)) {
                for (&growth, holds) in &partition.gate().holds {
                    if holds.passes.get(group).is_none_or(|pass| pass.round < holds.round) {
                        let pass = Some(Pass { round: u32::MAX, opening: Opening::Released });
                        let change = Box::new(GateChange::SetPass { growth, group: group.to_owned(), pass });
                        commands.push((partition.shard, Command::Gate { of: partition.key, change }));
                    }
                }
            }
            if commands.len() > before {
                tracing::warn!(
                    "group {group:?} is released on topic {} by hand, so its keys may be out of order",
                    topic.name
                );
                released.push(topic.name.to_string());
            }
        }
        node.cluster.proposals.propose_all(commands.into_iter()).outcome().await?;
        self.review(node, &mut state).await.map(|()| released)
    }
}
