//! A broker in miniature, on virtual time. It checks that every waiter gets one reply, fit for its version.

use std::collections::{BTreeMap, VecDeque};

use bytes::{BufMut, Bytes};
use ordlog_coordinator::{Caller, Coordinator, Effect, Forget, Limits, Now, Pace, StoreId, TopicShape, Topics, Waiter};
use ordlog_protocol::batch::{Batch, Records};
use ordlog_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use ordlog_protocol::messages::leave_group_request::MemberIdentity;
use ordlog_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use ordlog_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use ordlog_protocol::messages::*;
use ordlog_protocol::{Encodable, ErrorCode, StrBytes};
use uuid::Uuid;

pub const GROUP: &str = "g";
pub const SESSION_MS: i64 = 10_000;
pub const REBALANCE_MS: i64 = 60_000;
pub const START_UNIX_MS: i64 = 0x0100_0000_0000;

pub type Outcome = Result<(), ErrorCode>;

pub fn outcome(code: i16) -> Outcome {
    ErrorCode::try_from_code(code).map_or(Ok(()), Err)
}

pub fn text(text: &str) -> StrBytes {
    StrBytes::from_string(text.to_owned())
}

pub fn caller(version: i16) -> Caller<'static> {
    Caller { client_id: "c", host: "/h", version }
}

pub fn exists(topic: &str, partition: i32) -> bool {
    topic != "missing" && partition >= 0
}

/// A version 0 subscription to one topic.
pub fn subscription(topic: &str) -> Bytes {
    let mut bytes = vec![0, 0, 0, 0, 0, 1];
    bytes.put_i16(topic.len() as i16);
    bytes.put_slice(topic.as_bytes());
    bytes.put_i32(-1);
    bytes.into()
}

pub fn offering(names: &[&str], id: &str) -> JoinGroupRequest {
    let offer =
        |name: &&str| JoinGroupRequestProtocol::default().with_name(text(name)).with_metadata(subscription("t"));
    JoinGroupRequest::default()
        .with_group_id(GroupId(text(GROUP)))
        .with_member_id(text(id))
        .with_session_timeout_ms(SESSION_MS as i32)
        .with_rebalance_timeout_ms(REBALANCE_MS as i32)
        .with_protocol_type(text("consumer"))
        .with_protocols(names.iter().map(offer).collect())
}

pub fn joining(id: &str) -> JoinGroupRequest {
    offering(&["range"], id)
}

pub fn instance(name: &str, id: &str) -> JoinGroupRequest {
    joining(id).with_group_instance_id(Some(text(name)))
}

pub fn committing(id: &str, generation: i32, topic: &str, offset: i64) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default().with_name(TopicName(text(topic))).with_partitions(vec![partition]);
    OffsetCommitRequest::default()
        .with_group_id(GroupId(text(GROUP)))
        .with_member_id(text(id))
        .with_generation_id_or_member_epoch(generation)
        .with_topics(vec![topic])
}

pub fn records(batch: &[u8]) -> Vec<(Vec<u8>, Option<Vec<u8>>)> {
    let batch = Batch::parse(batch).unwrap();
    batch.verify().unwrap();
    let records = Records::new(batch.payload()).map(Result::unwrap);
    records.map(|record| (record.key.unwrap().to_vec(), record.value.map(<[u8]>::to_vec))).collect()
}

#[derive(Default)]
pub struct Catalog(pub BTreeMap<StrBytes, TopicShape>);

impl Catalog {
    pub fn set(&mut self, name: &str, id: u128, partitions: i32) {
        self.0.insert(text(name), TopicShape { id: Uuid::from_u128(id), partitions });
    }
}

impl Topics for Catalog {
    fn find(&self, name: &str) -> Option<TopicShape> {
        self.0.get(name.as_bytes()).copied()
    }

    fn names(&self, _: &[u8]) -> Vec<StrBytes> {
        self.0.keys().cloned().collect()
    }
}

pub enum Entry {
    Batch(Option<StoreId>, Vec<u8>),
    Forget(Forget),
}

pub struct Broker {
    pub coordinator: Coordinator,
    pub limits: Limits,
    pub clock_ms: i64,
    /// Entries wait in `journal` until they are applied by hand.
    pub slow_disk: bool,
    pub journal: VecDeque<Entry>,
    /// The version of each unanswered request.
    pub parked: BTreeMap<Waiter, i16>,
    pub joins: BTreeMap<Waiter, JoinGroupResponse>,
    pub syncs: BTreeMap<Waiter, SyncGroupResponse>,
    pub heard: BTreeMap<Waiter, ConsumerGroupHeartbeatResponse>,
    pub catalog: Catalog,
    pub log: Vec<(Vec<u8>, Option<Vec<u8>>)>,
    counter: u64,
}

impl Broker {
    pub fn new() -> Self {
        Self::with(Limits::default())
    }

    pub fn with(limits: Limits) -> Self {
        Self {
            coordinator: Coordinator::new(limits.clone(), 0),
            limits,
            clock_ms: 0,
            slow_disk: false,
            journal: VecDeque::new(),
            parked: BTreeMap::new(),
            joins: BTreeMap::new(),
            syncs: BTreeMap::new(),
            heard: BTreeMap::new(),
            catalog: Catalog::default(),
            log: Vec::new(),
            counter: 0,
        }
    }

    pub fn now(&self) -> Now {
        Now { monotonic_ms: self.clock_ms, unix_ms: START_UNIX_MS + self.clock_ms }
    }

    fn park(&mut self, version: i16) -> Waiter {
        self.counter += 1;
        self.parked.insert(self.counter, version);
        self.counter
    }

    fn drain(&mut self) {
        for effect in self.coordinator.take_effects() {
            match effect {
                Effect::Joined(waiter, response) => {
                    let version = self.parked.remove(&waiter).expect("a join is answered once");
                    response.encode(&mut Vec::new(), version).unwrap();
                    assert!(version >= 7 || response.protocol_name.is_some());
                    self.joins.insert(waiter, response);
                }
                Effect::Synced(waiter, response) => {
                    let version = self.parked.remove(&waiter).expect("a sync is answered once");
                    response.encode(&mut Vec::new(), version).unwrap();
                    self.syncs.insert(waiter, response);
                }
                Effect::Heard(waiter, response) => {
                    let version = self.parked.remove(&waiter).expect("a heartbeat is answered once");
                    response.encode(&mut Vec::new(), version).unwrap();
                    self.heard.insert(waiter, response);
                }
                Effect::Rebalanced(group, report) => self.coordinator.remember(&group, *report),
                Effect::Store(id, batch) => self.journal.push_back(Entry::Batch(Some(id), batch)),
            }
        }
        if !self.slow_disk {
            self.flush();
        }
    }

    pub fn flush(&mut self) {
        while !self.journal.is_empty() {
            self.apply_next(true);
        }
    }

    pub fn apply_next(&mut self, succeeds: bool) {
        let (store, records) = match self.journal.pop_front() {
            None => return,
            Some(Entry::Batch(id, batch)) => (id, records(&batch)),
            Some(Entry::Forget(forget)) => {
                (None, self.coordinator.tombstones(&forget).into_iter().map(|key| (key, None)).collect::<Vec<_>>())
            }
        };
        for (key, value) in records.into_iter().filter(|_| succeeds) {
            self.coordinator.replay(&key, value.as_deref()).unwrap();
            self.log.push((key, value));
        }
        if let Some(id) = store {
            self.coordinator.stored(self.now(), id, succeeds);
        }
        self.drain();
    }

    pub fn snapshot(&self) -> Vec<(Vec<u8>, Vec<u8>)> {
        let mut records = Vec::new();
        self.coordinator.snapshot(|key, value| records.push((key.to_vec(), value.to_vec())));
        records
    }

    /// Crashes and recovers, checking that the log and a snapshot both rebuild the durable state.
    pub fn restart(&mut self) {
        let before = self.snapshot();
        let from_snapshot: Vec<_> = before.iter().cloned().map(|(key, value)| (key, Some(value))).collect();
        for records in [&self.log, &from_snapshot] {
            self.counter += 1;
            self.coordinator = Coordinator::new(self.limits.clone(), self.counter);
            records.iter().for_each(|(key, value)| self.coordinator.replay(key, value.as_deref()).unwrap());
            assert_eq!(self.snapshot(), before);
        }
        self.journal.clear();
        self.parked.clear();
        self.coordinator.activate(self.now());
        self.drain();
    }

    /// Ticks only when asked to, so that a missing deadline shows.
    pub fn advance(&mut self, ms: i64) {
        let end = self.clock_ms + ms;
        while let Some(deadline) = self.coordinator.next_deadline().filter(|deadline| *deadline <= end) {
            self.clock_ms = self.clock_ms.max(deadline);
            self.coordinator.tick(self.now());
            assert!(self.coordinator.next_deadline().is_none_or(|next| next > self.clock_ms), "the timer spins");
            self.drain();
        }
        self.clock_ms = end;
    }

    /// Lets whole seconds pass while these members send heartbeats.
    pub fn advance_with(&mut self, ms: i64, members: &[&JoinGroupResponse]) {
        for _ in 0..ms / 1000 {
            for member in members {
                assert!(matches!(self.heartbeat(member), Ok(()) | Err(ErrorCode::RebalanceInProgress)));
            }
            self.advance(1000);
        }
    }

    pub fn join(&mut self, version: i16, request: JoinGroupRequest) -> Waiter {
        let waiter = self.park(version);
        self.coordinator.join(self.now(), &caller(version), request, waiter, &self.catalog);
        self.drain();
        waiter
    }

    pub fn send_heartbeat(&mut self, request: &ConsumerGroupHeartbeatRequest, pace: Pace) -> Waiter {
        let waiter = self.park(1);
        self.coordinator.consumer_heartbeat(self.now(), &caller(1), request, waiter, pace, &self.catalog);
        self.drain();
        waiter
    }

    pub fn hear(&mut self, request: &ConsumerGroupHeartbeatRequest) -> ConsumerGroupHeartbeatResponse {
        let waiter = self.send_heartbeat(request, Pace::Ordinary);
        self.heard.remove(&waiter).expect("the heartbeat is answered")
    }

    pub fn joined(&self, waiter: Waiter) -> JoinGroupResponse {
        self.joins.get(&waiter).expect("the join is answered").clone()
    }

    pub fn join_now(&mut self, version: i16, request: JoinGroupRequest) -> JoinGroupResponse {
        let waiter = self.join(version, request);
        self.joined(waiter)
    }

    pub fn is_parked(&self, waiter: Waiter) -> bool {
        self.parked.contains_key(&waiter)
    }

    pub fn sync(&mut self, member: &JoinGroupResponse, assignments: &[(&str, &str)]) -> Waiter {
        let assign = |(id, bytes): &(&str, &str)| {
            SyncGroupRequestAssignment::default().with_member_id(text(id)).with_assignment(text(bytes).into())
        };
        self.sync_with(member, assignments.iter().map(assign).collect())
    }

    pub fn sync_with(&mut self, member: &JoinGroupResponse, assignments: Vec<SyncGroupRequestAssignment>) -> Waiter {
        let request = SyncGroupRequest::default()
            .with_group_id(GroupId(text(GROUP)))
            .with_member_id(member.member_id.clone())
            .with_generation_id(member.generation_id)
            .with_assignments(assignments);
        let waiter = self.park(3);
        self.coordinator.sync(self.now(), &caller(3), request, waiter);
        self.drain();
        waiter
    }

    pub fn synced(&self, waiter: Waiter) -> Result<&str, ErrorCode> {
        let response = self.syncs.get(&waiter).expect("the sync is answered");
        outcome(response.error_code).map(|()| str::from_utf8(&response.assignment).unwrap())
    }

    pub fn heartbeat(&mut self, member: &JoinGroupResponse) -> Outcome {
        self.heartbeat_as(&member.member_id, None, member.generation_id)
    }

    pub fn heartbeat_as(&mut self, id: &str, instance_id: Option<&str>, generation: i32) -> Outcome {
        let request = HeartbeatRequest::default()
            .with_group_id(GroupId(text(GROUP)))
            .with_member_id(text(id))
            .with_group_instance_id(instance_id.map(text))
            .with_generation_id(generation);
        let response = self.coordinator.heartbeat(self.now(), &request);
        self.drain();
        outcome(response.error_code)
    }

    pub fn leave(&mut self, id: &str) -> Outcome {
        let request = LeaveGroupRequest::default().with_group_id(GroupId(text(GROUP))).with_member_id(text(id));
        let response = self.coordinator.leave(self.now(), &caller(2), &request);
        response.encode(&mut Vec::new(), 2).unwrap();
        self.drain();
        outcome(response.error_code)
    }

    pub fn leave_batch(&mut self, leavers: &[(&str, Option<&str>)]) -> Vec<Outcome> {
        let members = leavers.iter().map(|(id, instance_id)| {
            MemberIdentity::default().with_member_id(text(id)).with_group_instance_id(instance_id.map(text))
        });
        let request = LeaveGroupRequest::default().with_group_id(GroupId(text(GROUP))).with_members(members.collect());
        let response = self.coordinator.leave(self.now(), &caller(5), &request);
        self.drain();
        response.members.iter().map(|member| outcome(member.error_code)).collect()
    }

    /// The outcome for the first partition.
    pub fn commit(&mut self, request: OffsetCommitRequest) -> Outcome {
        self.commit_at(8, request)
    }

    pub fn commit_at(&mut self, version: i16, request: OffsetCommitRequest) -> Outcome {
        let (response, batch) = self.coordinator.commit(self.now(), &caller(version), &request, exists);
        self.journal.extend(batch.map(|batch| Entry::Batch(None, batch)));
        self.drain();
        outcome(response.topics[0].partitions[0].error_code)
    }

    pub fn commit_as(&mut self, member: &JoinGroupResponse, topic: &str, offset: i64) -> Outcome {
        self.commit(committing(&member.member_id, member.generation_id, topic, offset))
    }

    pub fn offset(&self, topic: &str) -> Option<i64> {
        self.coordinator.committed(GROUP, topic, 0).map(|commit| commit.offset)
    }

    pub fn forget(&mut self, forgets: impl IntoIterator<Item = Forget>) {
        self.journal.extend(forgets.into_iter().map(Entry::Forget));
        self.drain();
    }

    pub fn expire(&mut self) {
        let forgets = self.coordinator.expired(self.now());
        self.forget(forgets);
    }

    pub fn delete_group(&mut self) -> Outcome {
        self.coordinator.delete_group(GROUP).map(|forget| self.forget([forget]))
    }

    pub fn state(&self) -> String {
        self.coordinator.describe(GROUP).map_or("Dead".to_owned(), |group| group.group_state.to_string())
    }

    pub fn size(&self) -> usize {
        self.coordinator.describe(GROUP).map_or(0, |group| group.members.len())
    }

    /// Brings members to the sync barrier. The first leads.
    pub fn gather<const N: usize>(&mut self, requests: [JoinGroupRequest; N]) -> [JoinGroupResponse; N] {
        let version = |request: &JoinGroupRequest| if request.group_instance_id.is_some() { 5 } else { 3 };
        let first = requests[0].clone();
        let mut waiters = requests.map(|request| self.join(version(&request), request));
        if N > 1 {
            waiters[0] = self.join(5, first.with_member_id(self.joined(waiters[0]).member_id));
            self.advance(200);
        }
        waiters.map(|waiter| self.joined(waiter))
    }

    /// Makes a stable group, in which each member is assigned its own id.
    pub fn settle<const N: usize>(&mut self, requests: [JoinGroupRequest; N]) -> [JoinGroupResponse; N] {
        let members = self.gather(requests);
        let assignments: Vec<_> = members.iter().map(|member| (&*member.member_id, &*member.member_id)).collect();
        for member in &members {
            let waiter = self.sync(member, &assignments);
            assert_eq!(self.synced(waiter), Ok(&*member.member_id));
        }
        members
    }
}
