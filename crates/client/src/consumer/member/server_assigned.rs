//! The protocol of KIP-848: the broker shares the partitions out, and each member follows it through heartbeats alone.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ordlog_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use ordlog_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use ordlog_protocol::{ErrorCode, StrBytes};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use super::holdings::{Holdings, Share};
use super::{End, Seat};
use crate::consumer::state::State;
use crate::error::check_explained;
use crate::net::{Identity, later, millis, text, topic_name};
use crate::{Error, Offset, Result, TopicPartition};

const JOINING: i32 = 0;
const LEAVING: i32 = -1;
/// A static member's partitions wait for it.
const PAUSING: i32 = -2;
/// The version of Kafka 4.0, from which on members choose their own ids. The one before was a preview.
const FIRST_STABLE_VERSION: i16 = 1;
/// How long a revocation waits to hear whether its topic still exists.
const METADATA_PATIENCE: Duration = Duration::from_secs(1);

type Topics = BTreeSet<Arc<str>>;

pub(super) struct ServerAssigned<'a> {
    seat: Seat<'a>,
    /// Present while the coordinator may know this member.
    member_id: Mutex<Option<StrBytes>>,
}

/// One unbroken membership.
struct Session<'a> {
    seat: Seat<'a>,
    member: &'a ServerAssigned<'a>,
    holdings: Mutex<Holdings>,
    reassigned: Notify,
    released: Notify,
}

/// The parts of a heartbeat that are left out while they stay the same.
struct Report {
    topics: Topics,
    claim: Share,
}

impl<'a> ServerAssigned<'a> {
    pub fn new(seat: Seat<'a>) -> Self {
        Self { seat, member_id: Mutex::new(None) }
    }

    /// Joins, and stays until something ends the membership.
    pub async fn take_part(&self) -> End {
        let (holdings, reassigned, released) = Default::default();
        let session = Session { seat: self.seat, member: self, holdings, reassigned, released };
        tokio::select! {
            end = session.send_heartbeats() => end,
            () = session.follow_assignments() => End::Unsubscribed,
        }
    }

    pub async fn leave(&self) {
        let Some(member_id) = self.member_id.lock().clone() else { return };
        let instance_id = self.seat.instance_id();
        let request = self.request(member_id, if instance_id.is_some() { PAUSING } else { LEAVING });
        self.seat.say_goodbye(|| async { self.call(&request).await.map(drop) }).await;
        self.member_id.lock().take();
    }

    fn request(&self, member_id: StrBytes, epoch: i32) -> ConsumerGroupHeartbeatRequest {
        ConsumerGroupHeartbeatRequest::default()
            .with_group_id(self.seat.committer.coordinator.group.clone())
            .with_member_id(member_id)
            .with_member_epoch(epoch)
            .with_instance_id(self.seat.instance_id())
    }

    async fn call(&self, request: &ConsumerGroupHeartbeatRequest) -> Result<ConsumerGroupHeartbeatResponse> {
        let coordinator = &self.seat.committer.coordinator;
        let connection = coordinator.connection().await?;
        if !connection.version::<ConsumerGroupHeartbeatRequest>().is_ok_and(|it| it >= FIRST_STABLE_VERSION) {
            let message = Some("the broker does not offer group.protocol=consumer".into());
            return Err(Error::Broker {
                subject: coordinator.to_string(),
                code: ErrorCode::UnsupportedVersion,
                message,
            });
        }
        // Only now can the coordinator come to know of this member.
        *self.member_id.lock() = Some(request.member_id.clone());
        let response = connection.call(request).await?;
        // The plain check notices a coordinator that has moved, and the other keeps the broker's words.
        coordinator
            .check(response.error_code)
            .or_else(|_| check_explained(response.error_code, response.error_message.as_ref(), coordinator))?;
        Ok(response)
    }
}

impl Session<'_> {
    async fn send_heartbeats(&self) -> End {
        let Seat { shared, config, committer } = self.seat;
        let member_id = self.member.member_id.lock().clone().unwrap_or_else(|| text(&Uuid::new_v4().to_string()));
        let (began, mut epoch, mut failures) = (Instant::now(), JOINING, 0);
        let (mut topics, mut known) = (shared.until(|state| state.topics.clone()).await, None);
        loop {
            topics = new_topics(&shared.state.lock(), &topics).filter(|new| !new.is_empty()).unwrap_or(topics);
            let report = Report { topics: topics.clone(), claim: self.holdings.lock().claim() };
            // After a failure the broker is told everything, and so repeats the assignment.
            let request = self.fill(self.member.request(member_id.clone(), epoch), &report, known.take());
            let sent = Instant::now();
            let response = match self.seat.in_time(self.member.call(&request)).await {
                Ok(response) if response.member_epoch > JOINING => response,
                Ok(_) => {
                    sleep(config.heartbeat_interval).await;
                    return End::Fenced;
                }
                Err(error) => {
                    // A predecessor that crashed keeps the instance id until its session is over.
                    let is_inherited = error.code() == Some(ErrorCode::UnreleasedInstanceId)
                        && sent < later(began, config.session_timeout.saturating_add(config.heartbeat_interval));
                    if !error.is_retriable() && !is_inherited {
                        return self.end_after(error, epoch).await;
                    }
                    failures += 1;
                    self.seat.pause_after(failures, &error).await;
                    continue;
                }
            };
            (epoch, failures) = (response.member_epoch, 0);
            *committer.identity.lock() = Some(Identity {
                member_id: member_id.clone(),
                instance_id: self.seat.instance_id(),
                generation: epoch,
            });
            self.seat.extend_lease(sent);
            let wanted = Duration::from_millis(response.heartbeat_interval_ms.max(0) as u64);
            let is_news = self.note_assignment(response);
            known = Some(report);
            if !is_news {
                tokio::select! {
                    () = sleep(config.heartbeat_pause(wanted)) => {}
                    () = self.released.notified() => {}
                    _ = shared.until(|state| new_topics(state, &topics).filter(|new| !new.is_empty())) => {}
                }
            }
        }
    }

    fn fill(
        &self,
        mut request: ConsumerGroupHeartbeatRequest,
        Report { topics, claim }: &Report,
        known: Option<Report>,
    ) -> ConsumerGroupHeartbeatRequest {
        if known.is_none() {
            request.rebalance_timeout_ms = millis(self.seat.config.max_poll_interval);
            request.server_assignor = self.seat.config.remote_assignor.as_deref().map(text);
        }
        if known.as_ref().is_none_or(|known| known.topics != *topics) {
            request.subscribed_topic_names = Some(topics.iter().map(|name| topic_name(name)).collect());
        }
        if known.is_none_or(|known| known.claim != *claim) {
            let topic = |(id, partitions): (&Uuid, &BTreeSet<i32>)| {
                TopicPartitions::default().with_topic_id(*id).with_partitions(partitions.iter().copied().collect())
            };
            request.topic_partitions = Some(claim.iter().map(topic).collect());
        }
        request
    }

    /// Tells whether the reply changes the assignment.
    fn note_assignment(&self, response: ConsumerGroupHeartbeatResponse) -> bool {
        let Some(assignment) = response.assignment else { return false };
        let mut assigned = Share::new();
        for topic in assignment.topic_partitions.into_iter().filter(|topic| !topic.partitions.is_empty()) {
            assigned.entry(topic.topic_id).or_default().extend(topic.partitions);
        }
        let mut holdings = self.holdings.lock();
        let is_news = holdings.assigned != assigned;
        if is_news {
            holdings.assigned = assigned;
            self.reassigned.notify_one();
        }
        is_news
    }

    async fn end_after(&self, error: Error, epoch: i32) -> End {
        let end = match error.code() {
            Some(ErrorCode::FencedMemberEpoch) => End::Fenced,
            Some(ErrorCode::UnknownMemberId) => End::Expelled,
            // Without this member the group has been deleted, or has turned classic.
            Some(ErrorCode::GroupIdNotFound) if epoch != JOINING => End::Expelled,
            // The instance id is another member's, so leaving in its name could only do harm.
            Some(ErrorCode::UnreleasedInstanceId | ErrorCode::FencedInstanceId) => {
                self.member.member_id.lock().take();
                return End::Refused(error);
            }
            _ => return End::Refused(error),
        };
        if epoch == JOINING {
            // A broker that refuses every join must not be asked without a pause.
            self.seat.pause_after(2, &error).await;
        }
        end
    }

    /// Returns when nothing is subscribed to any more, and everything has been released.
    async fn follow_assignments(&self) {
        let shared = self.seat.shared;
        let mut deleted = BTreeSet::new();
        loop {
            let changed = shared.changed.notified();
            let topics = shared.until(|state| state.topics.clone()).await;
            let surplus = self.holdings.lock().surplus(&topics);
            if !surplus.is_empty() {
                deleted.extend(self.drop_deleted().await);
                self.seat.revoke(|id| surplus.contains(id)).await;
                self.holdings.lock().release(&surplus);
                self.released.notify_one();
            } else if topics.is_empty() {
                return;
            } else if self.take_up(&topics, &mut deleted) {
                tokio::select! {
                    () = self.reassigned.notified() => {}
                    _ = shared.until(|state| new_topics(state, &topics)) => {}
                }
            } else {
                shared.state.lock().wants_metadata = true;
                shared.wake_fetcher.notify_one();
                tokio::select! {
                    () = self.reassigned.notified() => {}
                    () = changed => {}
                }
            }
        }
    }

    /// Starts on what is newly assigned, and tells whether every assigned topic has a name.
    fn take_up(&self, topics: &Topics, deleted: &mut BTreeSet<TopicPartition>) -> bool {
        let shared = self.seat.shared;
        let named = topics.iter().filter_map(|name| Some((shared.client.cluster.cached(name)?.id, name.clone())));
        let names: BTreeMap<_, _> = named.collect();
        let mut holdings = self.holdings.lock();
        let added = holdings.take_up(&names);
        let is_named = holdings.assigned.keys().all(|topic_id| names.contains_key(topic_id));
        drop(holdings);
        deleted.retain(|id| topics.contains(&id.topic));
        if !added.is_empty() {
            shared.update(|state| {
                state.grant(added.iter().cloned());
                // A commit that was meant for the old topic may have reached the new one.
                added.iter().filter(|id| deleted.remove(id)).for_each(|id| drop(state.seek(id, Offset::Start)));
            });
        }
        is_named
    }

    /// Gives up the partitions of deleted topics without a commit, which would apply to a new topic of the same name.
    async fn drop_deleted(&self) -> Vec<TopicPartition> {
        let (shared, vanished) = (self.seat.shared, self.holdings.lock().vanished());
        let cluster = &shared.client.cluster;
        if vanished.is_empty() {
            return Vec::new();
        }
        timeout(METADATA_PATIENCE, cluster.describe(Some(&vanished), false)).await.ok();
        shared.update(|state| {
            let deleted = state.partitions.iter().filter(|(id, partition)| {
                vanished.contains(&id.topic)
                    && !partition.topic_id.is_nil()
                    && cluster.cached(&id.topic).is_none_or(|topic| topic.id != partition.topic_id)
            });
            let deleted: Vec<_> = deleted.map(|(id, _)| id.clone()).collect();
            state.lose(|id| deleted.binary_search(id).is_ok());
            deleted
        })
    }
}

fn new_topics(state: &State, old: &Topics) -> Option<Topics> {
    state.topics.as_ref().filter(|topics| *topics != old).cloned()
}
