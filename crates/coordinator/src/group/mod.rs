//! One live classic group.

mod convert;
mod join;
mod rebalance;
mod roster;
mod sync;

use foldhash::HashMap;
use ordlog_protocol::batch::BatchBuilder;
use ordlog_protocol::extension::Cause;
use ordlog_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use ordlog_protocol::messages::leave_group_request::MemberIdentity;
use ordlog_protocol::messages::{GroupId, HeartbeatRequest};
use ordlog_protocol::{ErrorCode, StrBytes};

pub use self::join::{FIRST_VERSION_WITH_MEMBER_ID_REQUIRED, new_id, reserve_id};
use self::rebalance::JoinBarrier;
pub use self::roster::Member;
use self::roster::Roster;
use crate::commit::Committer;
use crate::consumer::GroupState;
use crate::deadlines::Deadlines;
use crate::effect::{Outbox, Storing};
use crate::history::Chronicle;
use crate::ledger::StoredGroup;
use crate::record::{self, GroupRecord};
use crate::subscription::Subscriptions;
use crate::{Effect, Limits, Membership, Now, StoreId};

/// What a group borrows from its coordinator for one step.
pub struct Context<'a> {
    pub now: Now,
    pub limits: &'a Limits,
    pub outbox: &'a mut Outbox,
    pub random: &'a mut fastrand::Rng,
    /// What the ledger has under the group's name.
    pub stored: Option<&'a StoredGroup>,
}

impl<'a> Context<'a> {
    pub fn stored_consumer_group(&self) -> Option<&'a GroupState> {
        self.stored?.consumer.as_deref()
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum State {
    #[default]
    Empty,
    /// Collecting joins.
    Joining(JoinBarrier),
    /// Awaiting the leader's assignment.
    Syncing,
    /// Awaiting the store of that assignment.
    Storing(StoreId),
    Stable,
}

impl State {
    /// As Kafka's tools know it.
    pub fn name(self) -> StrBytes {
        StrBytes::from_static_str(match self {
            Self::Empty => "Empty",
            Self::Joining(_) => "PreparingRebalance",
            Self::Syncing | Self::Storing(_) => "CompletingRebalance",
            Self::Stable => "Stable",
        })
    }
}

/// What became of a group's latest record.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum LatestStore {
    #[default]
    Done,
    InFlight(StoreId),
    Failed,
}

#[derive(Default)]
pub struct Group {
    name: StrBytes,
    state: State,
    generation: i32,
    /// The epochs that members had in the consumer group that this one was, until their first generation here.
    inherited_epochs: HashMap<StrBytes, i32>,
    protocol_type: StrBytes,
    protocol: Option<StrBytes>,
    /// Empty without members. It may name one that has gone, until the next generation.
    leader: StrBytes,
    roster: Roster,
    /// Ids handed out with MEMBER_ID_REQUIRED, whose owners have yet to come back.
    pending: Deadlines,
    /// When a newcomer last asked for an id or joined.
    last_arrival: Option<i64>,
    /// When members that still owe a sync are evicted.
    sync_deadline: Option<i64>,
    latest_store: LatestStore,
    chronicle: Chronicle,
}

impl Group {
    pub fn restore(now: Now, name: StrBytes, record: Option<&GroupRecord>) -> Self {
        let mut group = Self { name, ..Self::default() };
        let Some(record) = record else { return group };
        group.chronicle = Chronicle::resume(record);
        group.generation = record.generation;
        group.protocol_type = record.protocol_type.clone();
        group.protocol = record.protocol.clone();
        group.leader = record.leader.clone().unwrap_or_default();
        let protocol = record.protocol.clone().unwrap_or_default();
        for member in &record.members {
            if group.roster.get(&member.id).is_none() {
                group.roster.insert(now, Member::restore(member, &protocol));
            }
            group.state = State::Stable;
        }
        group
    }

    pub fn name(&self) -> &StrBytes {
        &self.name
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn protocol_type(&self) -> &StrBytes {
        &self.protocol_type
    }

    /// Nobody is in it or on the way, and no store is awaited.
    pub fn is_idle(&self) -> bool {
        self.state == State::Empty && self.pending.is_empty() && !matches!(self.latest_store, LatestStore::InFlight(_))
    }

    /// It is empty, and failed to store that. A group with members stores again when they retry.
    pub fn needs_store(&self) -> bool {
        self.state == State::Empty && self.latest_store == LatestStore::Failed
    }

    /// Under any protocol, since during a rebalance any may win.
    pub fn subscriptions(&self) -> Subscriptions {
        Subscriptions::of(&self.protocol_type, self.roster.iter().flat_map(|member| member.protocols.values()))
    }

    pub fn client_ids(&self) -> impl Iterator<Item = StrBytes> {
        self.roster.iter().map(|member| member.client_id.clone())
    }

    pub fn size(&self) -> usize {
        self.roster.len()
    }

    pub fn memberships(&self) -> impl Iterator<Item = Membership> {
        self.roster.iter().filter_map(|member| self.membership(&member.id))
    }

    pub fn membership(&self, member_id: &str) -> Option<Membership> {
        self.roster.get(member_id).map(|member| Membership {
            group: self.name.clone(),
            member_id: member.id.clone(),
            client_id: member.client_id.clone(),
            protocol_type: self.protocol_type.clone(),
            metadata: member.protocols.values().next().cloned().unwrap_or_default(),
        })
    }

    pub fn describe(&self) -> DescribedGroup {
        let is_stable = self.state == State::Stable;
        let protocol = self.protocol.as_ref().filter(|_| is_stable);
        let members = self.roster.iter().map(|member| {
            DescribedGroupMember::default()
                .with_member_id(member.id.clone())
                .with_group_instance_id(member.instance_id.clone())
                .with_client_id(member.client_id.clone())
                .with_client_host(member.host.clone())
                .with_member_metadata(member.metadata(protocol))
                .with_member_assignment(if is_stable { member.assignment.clone() } else { Default::default() })
        });
        DescribedGroup::default()
            .with_group_id(GroupId(self.name.clone()))
            .with_group_state(self.state.name())
            .with_protocol_type(self.protocol_type.clone())
            .with_protocol_data(protocol.cloned().unwrap_or_default())
            .with_members(members.collect())
    }

    pub fn heartbeat(&mut self, now: Now, request: &HeartbeatRequest) -> Result<(), ErrorCode> {
        self.check_member(&request.member_id, request.group_instance_id.as_deref(), request.generation_id)?;
        self.roster.renew(now, &request.member_id);
        match self.state {
            State::Joining(_) => Err(ErrorCode::RebalanceInProgress),
            _ => Ok(()),
        }
    }

    pub fn admit_commit(&mut self, now: Now, committer: &Committer<'_>) -> Result<(), ErrorCode> {
        if committer.generation < 0 && self.state == State::Empty || committer.is_anonymous_transaction() {
            return Ok(());
        }
        self.check_member(committer.member_id, committer.instance_id, committer.generation)?;
        // A producer has no way to wait a rebalance out, and the next owner's fetch waits for its marker.
        if committer.is_transactional {
            return Ok(());
        }
        // While joins are collected, members commit what they are about to give up. After that they own nothing.
        if matches!(self.state, State::Syncing | State::Storing(_)) {
            return Err(ErrorCode::RebalanceInProgress);
        }
        self.roster.renew(now, committer.member_id);
        Ok(())
    }

    fn check_member(&self, id: &str, instance_id: Option<&str>, generation: i32) -> Result<(), ErrorCode> {
        self.roster.identify(id, instance_id)?;
        if generation == self.generation_of(id) { Ok(()) } else { Err(ErrorCode::IllegalGeneration) }
    }

    pub fn leave(&mut self, context: &mut Context<'_>, leavers: &[MemberIdentity]) -> Vec<Result<(), ErrorCode>> {
        let size_before = self.roster.len();
        let outcomes = leavers.iter().map(|leaver| self.remove_leaver(context, leaver)).collect();
        self.follow_departures(context, size_before);
        outcomes
    }

    fn remove_leaver(&mut self, context: &mut Context<'_>, leaver: &MemberIdentity) -> Result<(), ErrorCode> {
        if self.pending.cancel(&leaver.member_id) {
            return Ok(());
        }
        let member = match (leaver.member_id.as_str(), leaver.group_instance_id.as_deref()) {
            // Admin tools know a static member only by its instance id.
            ("", Some(instance_id)) => self.roster.by_instance(instance_id).ok_or(ErrorCode::UnknownMemberId)?,
            (id, instance_id) => self.roster.identify(id, instance_id)?,
        };
        self.expel(context, &member.id.clone(), Cause::Left, leaver.reason.as_deref().unwrap_or_default());
        Ok(())
    }

    /// Removes a member for good.
    fn expel(&mut self, context: &mut Context<'_>, id: &str, cause: Cause, detail: &str) {
        let error =
            if cause == Cause::GroupTooLarge { ErrorCode::GroupMaxSizeReached } else { ErrorCode::UnknownMemberId };
        if let Some(member) = self.remove(context, id, error) {
            let now_ms = context.now.unix_ms;
            let silent_ms = if cause == Cause::SessionExpired { member.session_timeout_ms } else { 0 };
            self.chronicle.stop(&member.id, now_ms.saturating_sub(silent_ms.into()));
            self.chronicle.note(now_ms, cause, Some(member.who()), detail);
        }
    }

    /// Takes a member off the roster, and answers what it has parked with `error`.
    fn remove(&mut self, context: &mut Context<'_>, id: &str, error: ErrorCode) -> Option<Member> {
        let mut member = self.roster.remove(id)?;
        if let Some(joiner) = member.parked_join.take() {
            context.outbox.refuse_join(joiner, member.id.clone(), error);
        }
        if let Some(waiter) = member.parked_sync.take() {
            context.outbox.refuse_sync(waiter, error);
        }
        Some(member)
    }

    fn evict(&mut self, context: &mut Context<'_>, unwanted: impl Fn(&Member) -> bool) {
        for id in self.roster.ids(unwanted) {
            self.expel(context, &id, Cause::TooSlow, "");
        }
    }

    pub fn tick(&mut self, context: &mut Context<'_>) {
        let (now, size_before) = (context.now, self.roster.len());
        while self.pending.pop_due(now.monotonic_ms).is_some() {}
        while let Some(id) = self.roster.pop_expired(now) {
            self.expel(context, &id, Cause::SessionExpired, "");
        }
        if self.sync_deadline.take_if(|deadline| *deadline <= now.monotonic_ms).is_some() {
            self.evict(context, |member| member.owes_sync);
        }
        self.follow_departures(context, size_before);
    }

    pub fn next_deadline(&self) -> Option<i64> {
        let deadlines = [self.pending.next(), self.roster.next_expiry(), self.sync_deadline, self.barrier_deadline()];
        deadlines.into_iter().flatten().min()
    }

    fn record(&self, now: Now) -> GroupRecord {
        GroupRecord {
            protocol_type: self.protocol_type.clone(),
            generation: self.generation,
            protocol: self.protocol.clone(),
            leader: (!self.leader.is_empty()).then(|| self.leader.clone()),
            changed_at_ms: Some(now.unix_ms),
            members: self.roster.iter().map(|member| member.record(self.protocol.as_ref())).collect(),
        }
    }

    fn report_rebalance(&mut self, context: &mut Context<'_>) {
        let report = self.chronicle.settle(context.now.unix_ms, self.record(context.now));
        context.outbox.effects.push(Effect::Rebalanced(self.name.clone(), Box::new(report)));
    }

    /// Asks to journal the group as it is. `returning` is a static member whose join waits for that.
    pub fn store(&mut self, context: &mut Context<'_>, returning: Option<StrBytes>) -> StoreId {
        let mut batch = BatchBuilder::with_capacity(0);
        self.record(context.now).push_to(&mut batch, context, &self.name);
        let id = context.outbox.store(Storing { group: self.name.clone(), returning }, record::finish(batch));
        self.latest_store = LatestStore::InFlight(id);
        id
    }

    pub fn stored(&mut self, context: &mut Context<'_>, id: StoreId, returning: Option<StrBytes>, succeeded: bool) {
        if self.latest_store == LatestStore::InFlight(id) {
            self.latest_store = if succeeded { LatestStore::Done } else { LatestStore::Failed };
        }
        // Clients answer this error by finding the coordinator and joining again.
        let outcome = if succeeded { Ok(()) } else { Err(ErrorCode::CoordinatorNotAvailable) };
        // If a rebalance has overtaken the store, it answers those who were waiting.
        match (self.state, returning) {
            (State::Storing(awaited), _) if awaited == id => self.finish_sync(context, outcome),
            (State::Stable, Some(member_id)) => self.finish_return(context, &member_id, outcome),
            _ => {}
        }
    }
}
