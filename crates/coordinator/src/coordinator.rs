//! Routes records to the ledger, and requests and timers to live groups.

use ordlog_protocol::extension::RebalanceReport;
use ordlog_protocol::messages::leave_group_request::MemberIdentity;
use ordlog_protocol::messages::leave_group_response::MemberResponse;
use ordlog_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, LeaveGroupRequest, LeaveGroupResponse, SyncGroupRequest,
};
use ordlog_protocol::{ErrorCode, StrBytes};

use crate::consumer::ConsumerGroup;
use crate::deadlines::Deadlines;
use crate::effect::{Joiner, Outbox};
use crate::group::{Context, Group};
use crate::ledger::{Ledger, StoredGroup};
use crate::record::{Key, fits};
use crate::{
    Caller, Commit, Effect, Forget, History, Limits, Map, Now, Reader, RecordError, StoreId, Topics, Waiter, code, copy,
};

/// The groups of one partition of `__consumer_offsets`.
pub struct Coordinator {
    pub(crate) limits: Limits,
    pub(crate) ledger: Ledger,
    /// The live classic groups. No name is both here and in `consumer_groups`.
    pub(crate) live: Map<StrBytes, Group>,
    pub(crate) consumer_groups: Map<StrBytes, ConsumerGroup>,
    /// Room to encode a key and a value, reused between commits.
    pub(crate) scratch: (Vec<u8>, Vec<u8>),
    /// The earliest deadline of each live group.
    pub(crate) wakeups: Deadlines,
    pub(crate) outbox: Outbox,
    pub(crate) random: fastrand::Rng,
}

/// The durable side.
impl Coordinator {
    /// Member ids come from `seed`, so it must differ on every start, or a fenced id could be issued again.
    pub fn new(limits: Limits, seed: u64) -> Self {
        Self {
            limits,
            ledger: Ledger::default(),
            live: Map::default(),
            consumer_groups: Map::default(),
            scratch: Default::default(),
            wakeups: Deadlines::default(),
            outbox: Outbox::default(),
            random: fastrand::Rng::with_seed(seed),
        }
    }

    /// Applies a journalled record. An unreadable one changes nothing.
    pub fn replay(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), RecordError> {
        let key = Key::parse(key)?;
        self.ledger.apply(&key, value)?;
        if let (Key::Group(name), None) = (key, value)
            && self.live.get(name.as_bytes()).is_some_and(Group::is_idle)
        {
            self.retire(name);
        }
        Ok(())
    }

    /// Applies a record of a transactional batch. It counts from its producer's next marker, if that commits.
    pub fn replay_pending(&mut self, producer_id: i64, key: &[u8], value: Option<&[u8]>) -> Result<(), RecordError> {
        self.ledger.apply_pending(producer_id, &Key::parse(key)?, value)
    }

    /// Ends a producer's transaction. Commits that were logged after its own are not overwritten.
    pub fn replay_marker(&mut self, producer_id: i64, committed: bool) {
        self.ledger.apply_marker(producer_id, committed);
    }

    /// Whether an open transaction has committed to this partition.
    pub fn is_unstable(&self, group: &str, topic: &str, partition: i32) -> bool {
        self.ledger.pending.contains(group, topic, partition)
    }

    /// Gives what rebuilds open transactions through [`replay_pending`](Self::replay_pending), in this order and after
    /// all of the [`snapshot`](Self::snapshot).
    pub fn snapshot_pending(&self, each: impl FnMut(i64, &[u8], &[u8])) {
        self.ledger.snapshot_pending(each);
    }

    /// The keys that `forget` removes, from durable state alone. Ask when its turn in the journal comes, and replay
    /// their tombstones before whatever follows it.
    pub fn tombstones(&self, forget: &Forget) -> Vec<Vec<u8>> {
        forget.keys(&self.ledger).iter().map(Key::to_vec).collect()
    }

    /// Gives the keys and values that rebuild the durable state through [`replay`](Self::replay).
    pub fn snapshot(&self, each: impl FnMut(&[u8], &[u8])) {
        self.ledger.snapshot(each);
    }

    /// Adds to the history of a group, unless it has been deleted meanwhile.
    pub fn remember(&mut self, group: &str, report: RebalanceReport) {
        if let Some(stored) = self.ledger.groups.get_mut(group) {
            stored.history.push(report);
        }
    }

    pub fn history(&self, group: &str) -> Option<&History> {
        Some(&self.ledger.groups.get(group)?.history)
    }

    /// Each group that has had a rebalance since then, with those rebalances.
    pub fn rebalances(&self, since_ms: i64) -> impl Iterator<Item = (String, Vec<RebalanceReport>)> {
        let recent = self.ledger.groups.iter().map(move |(name, stored)| (name, stored.history.since(since_ms)));
        recent.filter(|(_, reports)| !reports.is_empty()).map(|(name, reports)| (name.to_string(), reports))
    }

    pub fn committed(&self, group: &str, topic: &str, partition: i32) -> Option<&Commit> {
        self.ledger.groups.get(group)?.commit(topic, partition)
    }

    /// A group's commits, with each topic's partitions together and in order.
    pub fn commits<'a>(&'a self, group: &str) -> impl Iterator<Item = (&'a str, i32, &'a Commit)> + use<'a> {
        self.ledger.groups.get(group).into_iter().flat_map(StoredGroup::commits)
    }

    pub fn has_commits_for(&self, topic: &str) -> bool {
        self.ledger.groups.values().any(|stored| stored.topics.contains_key(topic))
            || self.ledger.pending.readers_of(topic).next().is_some()
    }

    /// For each group with commits, gives every topic that it has committed or subscribes to.
    pub fn readers(&self, each: impl FnMut(Reader<'_>)) {
        self.ledger.readers(each);
    }
}

/// The live side.
impl Coordinator {
    /// Ends recovery. Stored members get fresh sessions, so their groups go on without a rebalance.
    pub fn activate(&mut self, now: Now) {
        let has_members = |stored: &StoredGroup| stored.record.as_ref().is_some_and(|it| !it.members.is_empty());
        let names: Vec<_> =
            self.ledger.groups.iter().filter(|(_, stored)| has_members(stored)).map(|(name, _)| name.clone()).collect();
        for name in names {
            self.make_live(now, &name);
            self.drive(now, &name, Group::enforce_size_limit);
        }
        self.activate_consumer_groups(now);
    }

    /// Forgets members, barriers and timers, as another node takes the groups over. Parked requests get no reply.
    pub fn deactivate(&mut self) {
        self.live.clear();
        self.consumer_groups.clear();
        self.wakeups = Deadlines::default();
        self.outbox.effects.clear();
        self.outbox.storing.clear();
    }

    pub fn join(
        &mut self,
        now: Now,
        caller: &Caller<'_>,
        request: JoinGroupRequest,
        waiter: Waiter,
        topics: &dyn Topics,
    ) {
        let joiner = Joiner { waiter, version: caller.version };
        if let Err(error) = self.check_join(caller, &request) {
            return self.outbox.refuse_join(joiner, request.member_id, error);
        }
        if let Some(outcome) = self.join_consumers(now, caller, &request, joiner, topics) {
            return outcome.unwrap_or_else(|error| self.outbox.refuse_join(joiner, request.member_id, error));
        }
        self.make_live(now, &request.group_id);
        self.drive(now, &request.group_id, |group, context| group.join(context, caller, &request, joiner));
    }

    fn check_join(&self, caller: &Caller<'_>, request: &JoinGroupRequest) -> Result<(), ErrorCode> {
        let name = request.group_id.as_str();
        let session_timeouts = self.limits.min_session_timeout_ms..=self.limits.max_session_timeout_ms;
        let instance_id = request.group_instance_id.as_deref().unwrap_or_default();
        let texts = [caller.client_id, caller.host, instance_id, &request.protocol_type];
        if name.is_empty() || !fits(name) {
            Err(ErrorCode::InvalidGroupId)
        } else if !session_timeouts.contains(&request.session_timeout_ms) {
            Err(ErrorCode::InvalidSessionTimeout)
        } else if !texts.into_iter().all(fits) || !request.protocols.iter().all(|protocol| fits(&protocol.name)) {
            Err(ErrorCode::InvalidRequest)
        } else if !request.member_id.is_empty() && !self.knows(name) {
            Err(ErrorCode::UnknownMemberId)
        } else {
            Ok(())
        }
    }

    pub fn sync(&mut self, now: Now, _caller: &Caller<'_>, request: SyncGroupRequest, waiter: Waiter) {
        let outcome = self.sync_consumers(now, &request, waiter).unwrap_or_else(|| {
            self.as_member(now, &request.group_id, |group, context| group.sync(context, &request, waiter))
        });
        if let Err(error) = outcome {
            self.outbox.refuse_sync(waiter, error);
        }
    }

    pub fn heartbeat(&mut self, now: Now, request: &HeartbeatRequest) -> HeartbeatResponse {
        let outcome = self
            .heartbeat_consumers(now, request)
            .unwrap_or_else(|| self.as_member(now, &request.group_id, |group, _| group.heartbeat(now, request)));
        HeartbeatResponse::default().with_error_code(code(outcome))
    }

    pub fn leave(&mut self, now: Now, caller: &Caller<'_>, request: &LeaveGroupRequest) -> LeaveGroupResponse {
        if request.group_id.is_empty() {
            return LeaveGroupResponse::default().with_error_code(ErrorCode::InvalidGroupId.code());
        }
        let is_batch = caller.version >= 3;
        let single = [MemberIdentity::default().with_member_id(request.member_id.clone())];
        let leavers = if is_batch { &request.members[..] } else { &single };
        let outcomes = self
            .drive(now, &request.group_id, |group, context| group.leave(context, leavers))
            .or_else(|| self.leave_consumers(now, &request.group_id, leavers))
            .unwrap_or_else(|| vec![Err(ErrorCode::UnknownMemberId); leavers.len()]);
        if !is_batch {
            return LeaveGroupResponse::default().with_error_code(code(outcomes.into_iter().collect()));
        }
        let members = leavers.iter().zip(outcomes).map(|(leaver, outcome)| {
            MemberResponse::default()
                .with_member_id(leaver.member_id.clone())
                .with_group_instance_id(leaver.group_instance_id.clone())
                .with_error_code(code(outcome))
        });
        LeaveGroupResponse::default().with_members(members.collect())
    }

    /// Reports on an [`Effect::Store`]. One that succeeded must have been replayed first.
    pub fn stored(&mut self, now: Now, id: StoreId, succeeded: bool) {
        if let Some(storing) = self.outbox.storing.remove(&id) {
            self.drive(now, &storing.group, |group, context| group.stored(context, id, storing.returning, succeeded))
                .or_else(|| self.stored_consumers(now, &storing.group, id, succeeded));
        }
    }

    pub fn tick(&mut self, now: Now) {
        // Taken first, so that a group that sets a timer for this very moment cannot hold the loop.
        let due: Vec<_> = std::iter::from_fn(|| self.wakeups.pop_due(now.monotonic_ms)).collect();
        for name in due {
            self.drive(now, &name, Group::tick).or_else(|| self.tick_consumers(now, &name));
        }
    }

    /// When to call [`tick`](Self::tick), on the monotonic clock. It may be early.
    pub fn next_deadline(&self) -> Option<i64> {
        self.wakeups.next()
    }

    pub fn take_effects(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.outbox.effects)
    }

    pub fn knows(&self, name: &str) -> bool {
        self.is_live(name) || self.ledger.groups.contains_key(name) || self.ledger.pending.has_group(name)
    }

    pub fn count_groups(&self) -> usize {
        let live = self.live.keys().chain(self.consumer_groups.keys());
        self.ledger.groups.len() + live.filter(|name| !self.ledger.groups.contains_key(name.as_str())).count()
    }

    pub fn count_members(&self) -> usize {
        self.live.values().map(Group::size).chain(self.consumer_groups.values().map(ConsumerGroup::size)).sum()
    }

    pub(crate) fn is_live(&self, name: &str) -> bool {
        self.live.contains_key(name.as_bytes()) || self.consumer_groups.contains_key(name.as_bytes())
    }

    pub(crate) fn context(&mut self, now: Now, name: &str) -> Context<'_> {
        let (limits, outbox, random) = (&self.limits, &mut self.outbox, &mut self.random);
        Context { now, limits, outbox, random, stored: self.ledger.groups.get(name) }
    }

    fn make_live(&mut self, now: Now, name: &str) {
        if !self.live.contains_key(name.as_bytes()) {
            let record = self.ledger.groups.get(name).and_then(|stored| stored.record.as_ref());
            let name = copy(name);
            self.live.insert(name.clone(), Group::restore(now, name, record));
        }
    }

    /// Runs `step` on a group if it is live, then sets its timer, or retires it if the ledger says all there is.
    pub(crate) fn drive<T>(
        &mut self,
        now: Now,
        name: &str,
        step: impl FnOnce(&mut Group, &mut Context<'_>) -> T,
    ) -> Option<T> {
        let group = self.live.get_mut(name.as_bytes())?;
        let (limits, outbox, random) = (&self.limits, &mut self.outbox, &mut self.random);
        let mut context = Context { now, limits, outbox, random, stored: self.ledger.groups.get(name) };
        let outcome = step(group, &mut context);
        if group.is_idle() && !group.needs_store() {
            self.retire(name);
        } else if let Some(deadline) = group.next_deadline() {
            self.wakeups.set(group.name(), deadline);
        }
        Some(outcome)
    }

    /// Serves a request that only a member may make.
    fn as_member(
        &mut self,
        now: Now,
        name: &str,
        step: impl FnOnce(&mut Group, &mut Context<'_>) -> Result<(), ErrorCode>,
    ) -> Result<(), ErrorCode> {
        if name.is_empty() {
            return Err(ErrorCode::InvalidGroupId);
        }
        self.drive(now, name, step).unwrap_or(Err(ErrorCode::UnknownMemberId))
    }

    fn retire(&mut self, name: &str) {
        self.live.swap_remove(name.as_bytes());
        self.wakeups.cancel(name);
    }
}
