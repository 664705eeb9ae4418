//! Classic members inside a consumer group. Each is a follower that meets no barrier: its join is its turn to
//! reconcile, its sync fetches the outcome, and its generation is its member epoch.

use ordlog_protocol::extension::Cause;
use ordlog_protocol::messages::leave_group_request::MemberIdentity;
use ordlog_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, SyncGroupRequest, SyncGroupResponse,
};
use ordlog_protocol::{ErrorCode, StrBytes};

use super::ConsumerGroup;
use super::convert::{Offer, encode_assignment};
use super::saving::Reply;
use super::state::{ClassicProfile, JOINING_EPOCH, Member, Partitions, Profile};
use crate::effect::Joiner;
use crate::group::{self, Context, FIRST_VERSION_WITH_MEMBER_ID_REQUIRED, new_id, reserve_id};
use crate::subscription::CONSUMER_PROTOCOL_TYPE;
use crate::{Caller, Topics, Waiter, copy};

impl ConsumerGroup {
    /// On an error the caller answers `joiner`.
    pub(super) fn join(
        &mut self,
        context: &mut Context<'_>,
        caller: &Caller<'_>,
        request: &JoinGroupRequest,
        joiner: Joiner,
        topics: &dyn Topics,
    ) -> Result<(), ErrorCode> {
        if self.state.members.is_empty() {
            // Once its emptiness is stored, the name is free for a classic group.
            return Err(ErrorCode::CoordinatorLoadInProgress);
        }
        let offer = Offer::of(&group::Member::joining(StrBytes::new(), caller, request, joiner), topics);
        let Offer { profile, mut owned } = offer
            .filter(|_| request.protocol_type == *CONSUMER_PROTOCOL_TYPE)
            .ok_or(ErrorCode::InconsistentGroupProtocol)?;
        let protocol = self.shared_protocol(&profile).ok_or(ErrorCode::InconsistentGroupProtocol)?;
        let is_new_life = request.member_id.is_empty();
        if is_new_life && request.group_instance_id.is_none() && caller.version >= FIRST_VERSION_WITH_MEMBER_ID_REQUIRED
        {
            let id = new_id(context, caller.client_id);
            reserve_id(&mut self.pending, &id, context.now.after(request.session_timeout_ms));
            context.outbox.refuse_join(joiner, id, ErrorCode::MemberIdRequired);
            return Ok(());
        }
        if is_new_life {
            owned = Partitions::new();
        }
        let (now, rebalance_timeout_ms) = (context.now, profile.rebalance_timeout_ms);
        let id = self.admit_classic(context, request, profile)?;
        self.renew(now, context.limits, &id);
        self.look_up_topics(now, topics);
        // Its next turn is a whole heartbeat and join away.
        self.assign_if_needed(now);
        self.reconcile(now, &id, JOINING_EPOCH, Some(&owned));
        let progress = &self.state.members.get(&id).ok_or(ErrorCode::UnknownMemberId)?.progress;
        // It owes a sync now. Joining again buys no time for a revocation.
        if progress.revoking.is_empty() {
            self.duties.set(&id, now.after(rebalance_timeout_ms));
        }

        let response = JoinGroupResponse::default()
            .with_generation_id(progress.epoch)
            .with_protocol_type(Some(StrBytes::from_static_str(CONSUMER_PROTOCOL_TYPE)))
            .with_protocol_name(Some(protocol))
            .with_member_id(id);
        self.saving.reply(context.outbox, Reply::Join(joiner, response));
        Ok(())
    }

    fn admit_classic(
        &mut self,
        context: &mut Context<'_>,
        request: &JoinGroupRequest,
        mut profile: Profile,
    ) -> Result<StrBytes, ErrorCode> {
        let (said_id, instance_id) = (request.member_id.as_str(), request.group_instance_id.as_deref());
        let id = if said_id.is_empty() {
            new_id(context, instance_id.unwrap_or(&profile.client_id))
        } else if instance_id.is_none() && self.pending.cancel(said_id) {
            copy(said_id)
        } else {
            let (id, member) = self.identify_classic(said_id, instance_id)?;
            profile.instance_id.clone_from(&member.profile.instance_id);
            id.clone()
        };
        if let Some((old_id, _)) = instance_id.and_then(|it| self.by_instance(it)).filter(|(old_id, _)| **old_id != id)
        {
            self.take_over(context, &old_id.clone(), &id);
        }
        if self.member(&id).is_some() {
            self.set_profile(context.now, &id, profile);
        } else {
            self.add(context, &id, profile).map_err(|refusal| refusal.error)?;
        }
        Ok(id)
    }

    /// The first of its protocols that every classic member offers. The group needs one to turn classic again.
    pub(super) fn shared_protocol(&self, profile: &Profile) -> Option<StrBytes> {
        let others = || self.state.members.values().filter_map(|member| member.profile.classic.as_ref());
        let mut names = profile.classic.as_ref()?.protocols.iter().map(|(name, _)| name);
        names.find(|name| others().all(|other| other.metadata(name).is_some())).cloned()
    }

    fn identify_classic(&self, id: &str, instance_id: Option<&str>) -> Result<(&StrBytes, &Member), ErrorCode> {
        Some(self.identify(id, instance_id)?)
            .filter(|(_, member)| member.is_classic())
            .ok_or(ErrorCode::UnknownMemberId)
    }

    fn check_generation(
        &self,
        id: &str,
        instance_id: Option<&str>,
        generation: i32,
    ) -> Result<(StrBytes, &Member), ErrorCode> {
        let (id, member) = self.identify_classic(id, instance_id)?;
        if generation == member.progress.epoch { Ok((id.clone(), member)) } else { Err(ErrorCode::IllegalGeneration) }
    }

    /// On an error the caller answers `waiter`.
    pub(super) fn sync(
        &mut self,
        context: &mut Context<'_>,
        request: &SyncGroupRequest,
        waiter: Waiter,
    ) -> Result<(), ErrorCode> {
        let (id, member) =
            self.check_generation(&request.member_id, request.group_instance_id.as_deref(), request.generation_id)?;
        let offers = |name| member.profile.classic.as_ref().and_then(|it: &ClassicProfile| it.metadata(name)).is_some();
        if request.protocol_type.as_ref().is_some_and(|said| *said != *CONSUMER_PROTOCOL_TYPE)
            || !request.protocol_name.as_ref().is_none_or(offers)
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        let response = SyncGroupResponse::default()
            .with_protocol_type(Some(StrBytes::from_static_str(CONSUMER_PROTOCOL_TYPE)))
            .with_protocol_name(request.protocol_name.as_deref().map(copy))
            .with_assignment(encode_assignment(&self.topic_names(), member.progress.assigned.keys()));
        if member.progress.revoking.is_empty() {
            self.duties.cancel(&id);
        }
        self.renew(context.now, context.limits, &id);
        self.saving.reply(context.outbox, Reply::Sync(waiter, response));
        Ok(())
    }

    pub(super) fn heartbeat(&mut self, context: &Context<'_>, request: &HeartbeatRequest) -> Result<(), ErrorCode> {
        let (id, member) =
            self.check_generation(&request.member_id, request.group_instance_id.as_deref(), request.generation_id)?;
        let Member { profile, target, progress } = member;
        let must_give = !progress.revoking.is_empty() || progress.assigned.keys().any(|it| !target.contains(it));
        let can_take = target.iter().any(|partition| self.holdings.is_free(partition));
        let due = context.now.after(profile.rebalance_timeout_ms);
        self.renew(context.now, context.limits, &id);
        if !must_give && !can_take {
            return Ok(());
        }
        if !self.duties.contains(&id) {
            self.duties.set(&id, due);
        }
        Err(ErrorCode::RebalanceInProgress)
    }

    /// Admin tools remove members of either kind this way, and know a static one only by its instance id.
    pub(super) fn leave(&mut self, context: &Context<'_>, leaver: &MemberIdentity) -> Result<(), ErrorCode> {
        if self.pending.cancel(&leaver.member_id) {
            return Ok(());
        }
        let (id, _) = match (leaver.member_id.as_str(), leaver.group_instance_id.as_deref()) {
            ("", Some(instance_id)) => self.by_instance(instance_id).ok_or(ErrorCode::UnknownMemberId)?,
            (id, instance_id) => self.identify(id, instance_id)?,
        };
        self.expel(context, &id.clone(), Cause::Left, leaver.reason.as_deref().unwrap_or_default());
        Ok(())
    }
}
