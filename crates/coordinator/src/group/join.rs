//! JoinGroup: who is let in, under which id, and whether that takes a rebalance.

use ordlog_protocol::extension::Cause;
use ordlog_protocol::messages::join_group_response::JoinGroupResponseMember;
use ordlog_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use ordlog_protocol::{ErrorCode, StrBytes};

use super::roster::Member;
use super::{Context, Group, State};
use crate::deadlines::Deadlines;
use crate::effect::Joiner;
use crate::{Caller, copy};

pub const FIRST_VERSION_WITH_MEMBER_ID_REQUIRED: i16 = 4;
const FIRST_VERSION_WITH_SKIP_ASSIGNMENT: i16 = 9;

/// Beyond this the id nearest its expiry goes, and its owner, if it is still there, is told to ask again.
const MAX_PENDING_IDS: usize = 10_000;

/// A member id starts with the client's own name, only so that people can tell members apart.
const MAX_ID_PREFIX_BYTES: usize = 255;

impl Group {
    pub fn join(&mut self, context: &mut Context<'_>, caller: &Caller<'_>, request: &JoinGroupRequest, joiner: Joiner) {
        if !self.has_room_for(request, context.limits.max_group_size) {
            context.outbox.refuse_join(joiner, StrBytes::new(), ErrorCode::GroupMaxSizeReached);
            self.pending.cancel(&request.member_id);
            self.expel(context, &request.member_id, Cause::GroupTooLarge, "");
        } else if let Err(error) = self.admit(context, caller, request, joiner) {
            context.outbox.refuse_join(joiner, request.member_id.clone(), error);
        }
        self.try_next_generation(context);
    }

    fn has_room_for(&self, request: &JoinGroupRequest, max_size: usize) -> bool {
        let returning = || self.roster.by_instance(request.group_instance_id.as_deref()?);
        let known = self.roster.get(&request.member_id).or_else(returning);
        match self.state {
            State::Empty => true,
            // Places go to those who join first, which is how a group shrinks to a lowered limit.
            State::Joining(_) => {
                known.is_some_and(|member| member.parked_join.is_some()) || self.roster.parked_joins() < max_size
            }
            _ => known.is_some() || self.roster.len() < max_size,
        }
    }

    fn admit(
        &mut self,
        context: &mut Context<'_>,
        caller: &Caller<'_>,
        request: &JoinGroupRequest,
        joiner: Joiner,
    ) -> Result<(), ErrorCode> {
        self.check_protocols(request)?;
        let member = |id| Member::joining(id, caller, request, joiner);
        match (request.member_id.as_str(), request.group_instance_id.as_deref()) {
            ("", Some(instance_id)) => {
                let member = member(new_id(context, instance_id));
                match self.roster.by_instance(instance_id).map(|old| old.id.clone()) {
                    Some(old_id) => self.take_over(context, &old_id, member),
                    None => self.add(context, member, &request.protocol_type),
                }
            }
            ("", None) => {
                let id = new_id(context, caller.client_id);
                if caller.version >= FIRST_VERSION_WITH_MEMBER_ID_REQUIRED {
                    self.reserve(context, &id, request.session_timeout_ms);
                    context.outbox.refuse_join(joiner, id, ErrorCode::MemberIdRequired);
                } else {
                    self.add(context, member(id), &request.protocol_type);
                }
            }
            (id, None) if self.pending.contains(id) => {
                self.pending.cancel(id);
                self.add(context, member(copy(id)), &request.protocol_type);
            }
            (id, instance_id) => {
                let id = self.roster.identify(id, instance_id)?.id.clone();
                self.rejoin(context, member(id), request.reason.as_deref().unwrap_or_default());
            }
        }
        Ok(())
    }

    fn check_protocols(&self, request: &JoinGroupRequest) -> Result<(), ErrorCode> {
        let type_fits = match self.state {
            State::Empty => !request.protocol_type.is_empty(),
            _ => request.protocol_type == self.protocol_type,
        };
        let shares_one = request.protocols.iter().any(|protocol| self.roster.all_offer(&protocol.name));
        if type_fits && shares_one { Ok(()) } else { Err(ErrorCode::InconsistentGroupProtocol) }
    }

    fn reserve(&mut self, context: &Context<'_>, id: &StrBytes, session_timeout_ms: i32) {
        reserve_id(&mut self.pending, id, context.now.after(session_timeout_ms));
        self.last_arrival = Some(context.now.monotonic_ms);
    }

    fn add(&mut self, context: &mut Context<'_>, member: Member, protocol_type: &str) {
        if self.roster.is_empty() {
            self.protocol_type = copy(protocol_type);
            self.leader = member.id.clone();
        }
        self.chronicle.note(context.now.unix_ms, Cause::Joined, Some(member.who()), "");
        self.roster.insert(context.now, member);
        self.start_rebalance(context);
        self.note_newcomer(context.now);
    }

    fn rejoin(&mut self, context: &mut Context<'_>, member: Member, reason: &str) {
        let id = member.id.clone();
        let is_unchanged = self.roster.get(&id).is_some_and(|old| old.protocols.iter().eq(&member.protocols));
        let missed_its_reply = is_unchanged
            && match self.state {
                State::Syncing | State::Storing(_) => true,
                // A leader joins again to have new partitions assigned.
                State::Stable => id != self.leader,
                State::Empty | State::Joining(_) => false,
            };
        if missed_its_reply && let Some(joiner) = member.parked_join {
            self.roster.renew(context.now, &id);
            return context.outbox.joined(joiner, self.join_response(&id));
        }
        // Once a rebalance is under way, every member rejoins.
        if !self.chronicle.is_open() {
            self.chronicle.note(context.now.unix_ms, self.chronicle.cause_of_rejoin(), Some(member.who()), reason);
        }
        if member.is_eager() {
            self.chronicle.stop(&id, context.now.unix_ms);
        }
        self.replace(context, &id, member, ErrorCode::RebalanceInProgress);
        self.start_rebalance(context);
    }

    /// A static member has restarted. It keeps its place under a new id, which fences its old self.
    fn take_over(&mut self, context: &mut Context<'_>, old_id: &str, member: Member) {
        let (id, who) = (member.id.clone(), member.who());
        self.chronicle.rename(old_id, &id);
        self.replace(context, old_id, member, ErrorCode::FencedInstanceId);
        if self.state == State::Stable && self.roster.vote(&self.leader) == self.protocol {
            // Were it answered before its id is stored, a broker restart would fence it.
            self.store(context, Some(id));
        } else {
            // An assignment under way names the old id, so that round must start again too.
            self.chronicle.note(context.now.unix_ms, Cause::Restarted, Some(who), "");
            self.chronicle.stop(&id, context.now.unix_ms);
            self.start_rebalance(context);
        }
    }

    fn replace(&mut self, context: &mut Context<'_>, old_id: &str, mut member: Member, error: ErrorCode) {
        if let Some(old) = self.remove(context, old_id, error) {
            member.instance_id = old.instance_id;
            member.assignment = old.assignment;
            member.owes_sync = old.owes_sync;
        }
        if self.leader.as_str() == old_id {
            self.leader = member.id.clone();
        }
        self.roster.insert(context.now, member);
    }

    /// Answers a static member that returned without a rebalance.
    pub(super) fn finish_return(&mut self, context: &mut Context<'_>, id: &StrBytes, stored: Result<(), ErrorCode>) {
        let Some(joiner) = self.roster.touch(context.now, id, |member| member.parked_join.take()).flatten() else {
            return;
        };
        if let Err(error) = stored {
            // Without an id it starts over, which stores the group again.
            return context.outbox.refuse_join(joiner, StrBytes::new(), error);
        }
        let mut response = self.join_response(id);
        // A stable group would ignore a new assignment, so the leader must not make one. An older client can only
        // be kept from it by hearing that someone else leads.
        if *id == self.leader && joiner.version >= FIRST_VERSION_WITH_SKIP_ASSIGNMENT {
            response.skip_assignment = true;
        } else if *id == self.leader {
            response.leader = new_id(context, "former-leader");
            response.members.clear();
        }
        context.outbox.joined(joiner, response);
    }

    pub(super) fn join_response(&self, id: &StrBytes) -> JoinGroupResponse {
        let describe = |member: &Member| {
            JoinGroupResponseMember::default()
                .with_member_id(member.id.clone())
                .with_group_instance_id(member.instance_id.clone())
                .with_metadata(member.metadata(self.protocol.as_ref()))
        };
        JoinGroupResponse::default()
            .with_generation_id(self.generation)
            .with_protocol_type(Some(self.protocol_type.clone()))
            .with_protocol_name(Some(self.protocol.clone().unwrap_or_default()))
            .with_leader(self.leader.clone())
            .with_member_id(id.clone())
            .with_members(if *id == self.leader { self.roster.iter().map(describe).collect() } else { Vec::new() })
    }
}

pub fn reserve_id(pending: &mut Deadlines, id: &StrBytes, until: i64) {
    if pending.len() >= MAX_PENDING_IDS {
        pending.pop_due(i64::MAX);
    }
    pending.set(id, until);
}

/// In Kafka's shape: the name, then 128 random bits written as a UUID is.
pub fn new_id(context: &mut Context<'_>, name: &str) -> StrBytes {
    let name = &name[..name.floor_char_boundary(MAX_ID_PREFIX_BYTES)];
    let random = &mut *context.random;
    let (a, b, c, d, e) = (random.u32(..), random.u16(..), random.u16(..), random.u16(..), random.u64(..1 << 48));
    StrBytes::from_string(format!("{name}-{a:08x}-{b:04x}-{c:04x}-{d:04x}-{e:012x}"))
}
