//! Brings requests and timers to consumer groups, and moves a name between the two kinds of group.

use ordlog_protocol::messages::consumer_group_describe_response::DescribedGroup;
use ordlog_protocol::messages::leave_group_request::MemberIdentity;
use ordlog_protocol::messages::{ConsumerGroupHeartbeatRequest, HeartbeatRequest, JoinGroupRequest, SyncGroupRequest};
use ordlog_protocol::{ErrorCode, StrBytes};

use super::convert::state_of;
use super::interests::Interests;
use super::saving::Reply;
use super::state::JOINING_EPOCH;
use super::{ConsumerGroup, Pace, Refusal, check_room, heartbeat};
use crate::effect::Joiner;
use crate::group::Context;
use crate::{Caller, Coordinator, Now, StoreId, Topics, Waiter, copy};

type Outcome = Result<(), ErrorCode>;

impl Coordinator {
    /// The reply comes as an [`Effect::Heard`](crate::Effect::Heard).
    pub fn consumer_heartbeat(
        &mut self,
        now: Now,
        caller: &Caller<'_>,
        request: &ConsumerGroupHeartbeatRequest,
        waiter: Waiter,
        pace: Pace,
        topics: &dyn Topics,
    ) {
        if let Err(refusal) = self.prepare_for(now, caller, request, topics) {
            return Reply::Heartbeat(waiter, heartbeat::refusal(refusal)).send(&mut self.outbox);
        }
        self.drive_consumers(now, &request.group_id, |group, context| {
            let response = group.hear(context, caller, request, pace, topics).unwrap_or_else(heartbeat::refusal);
            group.saving.reply(context.outbox, Reply::Heartbeat(waiter, response));
        });
    }

    /// If it succeeds, the name belongs to a live consumer group.
    fn prepare_for(
        &mut self,
        now: Now,
        caller: &Caller<'_>,
        request: &ConsumerGroupHeartbeatRequest,
        topics: &dyn Topics,
    ) -> Result<(), Refusal> {
        heartbeat::check(caller, request)?;
        let (name, pattern) =
            (request.group_id.as_str(), request.subscribed_topic_regex.as_deref().unwrap_or_default());
        if let Some(group) = self.consumer_groups.get(name.as_bytes()) {
            return group.interests.check_pattern(pattern);
        }
        if request.member_epoch != JOINING_EPOCH {
            return Err(if self.knows(name) { ErrorCode::UnknownMemberId } else { ErrorCode::GroupIdNotFound }.into());
        }
        Interests::default().check_pattern(pattern)?;
        let group = match self.live.get(name.as_bytes()).map(|classic| state_of(classic, topics)).transpose()? {
            Some(state) => {
                check_room(state.members.len(), &self.limits)?;
                let classic = self.live.swap_remove(name.as_bytes()).ok_or(ErrorCode::GroupIdNotFound)?;
                ConsumerGroup::succeed(&mut self.context(now, name), classic, state, topics)
            }
            None => {
                let stored = self.ledger.groups.get(name);
                let (epoch, was_classic) = stored.map_or((0, false), |it| (it.generation(), it.record.is_some()));
                ConsumerGroup::found(now, &self.limits, copy(name), epoch, was_classic)
            }
        };
        self.consumer_groups.insert(group.name.clone(), group);
        Ok(())
    }

    /// `None` unless it is a consumer group.
    pub fn describe_consumer_group(&self, name: &str) -> Option<DescribedGroup> {
        self.consumer_groups.get(name.as_bytes()).map(ConsumerGroup::describe).or_else(|| {
            let state = self.stored_consumer_group(name)?.clone();
            Some(ConsumerGroup { name: copy(name), state, ..ConsumerGroup::default() }.describe())
        })
    }

    /// Whether this member may fetch the group's offsets. Anyone may who names no member, or asks about a classic group.
    pub fn admit_fetch(&self, group: &str, member_id: &str, member_epoch: i32) -> Outcome {
        // The stored epoch is the newest that the member can have heard of.
        self.stored_consumer_group(group).map_or(Ok(()), |state| state.admit_fetch(member_id, member_epoch))
    }

    fn stored_consumer_group(&self, name: &str) -> Option<&super::GroupState> {
        self.ledger.groups.get(name)?.consumer.as_deref().filter(|_| !self.live.contains_key(name.as_bytes()))
    }

    pub(crate) fn activate_consumer_groups(&mut self, now: Now) {
        let stored = self.ledger.groups.iter().filter_map(|(name, stored)| Some((name, stored.consumer.as_deref()?)));
        let mut names = Vec::<StrBytes>::new();
        for (name, state) in stored.filter(|(_, state)| !state.members.is_empty()) {
            let name = names.push_mut(copy(name));
            let restore = || ConsumerGroup::restore(now, &self.limits, name.clone(), state.clone());
            self.consumer_groups.entry(name.clone()).or_insert_with(restore);
        }
        for name in names {
            self.drive_consumers(now, &name, |_, _| ());
        }
    }

    /// Runs `step` on a consumer group if it is live, and then whatever follows from it.
    fn drive_consumers<T>(
        &mut self,
        now: Now,
        name: &str,
        step: impl FnOnce(&mut ConsumerGroup, &mut Context<'_>) -> T,
    ) -> Option<T> {
        let group = self.consumer_groups.get_mut(name.as_bytes())?;
        let (limits, outbox, random) = (&self.limits, &mut self.outbox, &mut self.random);
        let mut context = Context { now, limits, outbox, random, stored: self.ledger.groups.get(name) };
        let outcome = step(group, &mut context);
        group.advance(&mut context);
        if group.is_idle() {
            self.consumer_groups.swap_remove(name.as_bytes());
            self.wakeups.cancel(name);
        } else if let Some(record) = group.saving.has_turned_classic().then(|| group.classic_record(now)).flatten() {
            let classic = self.consumer_groups.swap_remove(name.as_bytes())?.into_classic(&mut context, &record);
            self.live.insert(classic.name().clone(), classic);
            self.drive(now, name, |_, _| ());
        } else if let Some(deadline) = group.next_deadline() {
            self.wakeups.set(&group.name, deadline);
        }
        Some(outcome)
    }
}

/// Each gives `None` unless the name belongs to a live consumer group.
impl Coordinator {
    pub(crate) fn join_consumers(
        &mut self,
        now: Now,
        caller: &Caller<'_>,
        request: &JoinGroupRequest,
        joiner: Joiner,
        topics: &dyn Topics,
    ) -> Option<Outcome> {
        self.drive_consumers(now, &request.group_id, |group, context| {
            group.join(context, caller, request, joiner, topics)
        })
    }

    pub(crate) fn sync_consumers(&mut self, now: Now, request: &SyncGroupRequest, waiter: Waiter) -> Option<Outcome> {
        self.drive_consumers(now, &request.group_id, |group, context| group.sync(context, request, waiter))
    }

    pub(crate) fn heartbeat_consumers(&mut self, now: Now, request: &HeartbeatRequest) -> Option<Outcome> {
        self.drive_consumers(now, &request.group_id, |group, context| group.heartbeat(context, request))
    }

    pub(crate) fn leave_consumers(&mut self, now: Now, name: &str, leavers: &[MemberIdentity]) -> Option<Vec<Outcome>> {
        self.drive_consumers(now, name, |group, context| leavers.iter().map(|it| group.leave(context, it)).collect())
    }

    pub(crate) fn stored_consumers(&mut self, now: Now, name: &str, id: StoreId, succeeded: bool) -> Option<()> {
        self.drive_consumers(now, name, |group, context| group.stored(context, id, succeeded))
    }

    pub(crate) fn tick_consumers(&mut self, now: Now, name: &str) -> Option<()> {
        self.drive_consumers(now, name, ConsumerGroup::tick)
    }
}
