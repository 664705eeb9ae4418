//! One live group of Kafka's newer protocol (KIP-848), in which the coordinator assigns, and no barrier stops everyone.
//!
//! Any change raises the group's epoch. [`target`] then works out what each member is to own, and [`reconcile`] takes
//! each member there on its own heartbeats. [`saving`] holds every reply back until what it tells is stored.

mod classic;
mod convert;
mod describe;
mod heartbeat;
mod interests;
mod offsets;
mod reconcile;
mod records;
mod routes;
mod saving;
mod state;
mod target;

use foldhash::{HashMap, HashSet};
use ordlog_protocol::extension::{Cause, Who};
use ordlog_protocol::{ErrorCode, StrBytes};

pub use self::heartbeat::Pace;
use self::interests::Interests;
pub use self::interests::whole_match;
use self::reconcile::Holdings;
pub use self::records::{Part, Value};
use self::saving::Saving;
pub use self::state::GroupState;
use self::state::{Member, Profile};
use crate::deadlines::Deadlines;
use crate::group::Context;
use crate::history::{Chronicle, who};
use crate::{Effect, Limits, Now};

/// An error, with words for the client's log.
pub struct Refusal {
    error: ErrorCode,
    message: Option<String>,
}

impl Refusal {
    fn new(error: ErrorCode, message: impl Into<String>) -> Self {
        Self { error, message: Some(message.into()) }
    }
}

impl From<ErrorCode> for Refusal {
    fn from(error: ErrorCode) -> Self {
        Self { error, message: None }
    }
}

#[derive(Default)]
pub struct ConsumerGroup {
    name: StrBytes,
    state: GroupState,
    /// The member id of each static member.
    instances: HashMap<StrBytes, StrBytes>,
    classic_members: usize,
    interests: Interests,
    holdings: Holdings,
    /// Members that have yet to reach their targets.
    unsettled: HashSet<StrBytes>,
    sessions: Deadlines,
    /// When members that owe a revocation, or a classic join or sync, are evicted.
    duties: Deadlines,
    /// Ids handed out to classic members with MEMBER_ID_REQUIRED.
    pending: Deadlines,
    /// When the topics were last looked up. Missing if that is due.
    looked_up_at: Option<i64>,
    /// When targets were last worked out, and the earliest that they may be again.
    assigned_at: i64,
    next_assignment_at: i64,
    saving: Saving,
    chronicle: Chronicle,
}

impl ConsumerGroup {
    /// Members get fresh sessions.
    fn restore(now: Now, limits: &Limits, name: StrBytes, mut state: GroupState) -> Self {
        let (members, names) = (std::mem::take(&mut state.members), Vec::from_iter(state.topics.keys().cloned()));
        let mut group = Self { name, state, assigned_at: now.monotonic_ms, ..Self::default() };
        for (id, member) in members {
            group.enrol(now, limits, id, member);
        }
        group.interests.try_patterns(&names);
        group.chronicle = Chronicle::resume(&group.classic_view(group.state.assigned_at_ms));
        group
    }

    pub fn size(&self) -> usize {
        self.state.members.len()
    }

    pub fn name(&self) -> &StrBytes {
        &self.name
    }

    pub fn is_saved(&self) -> bool {
        self.saving.is_done()
    }

    /// The ledger says all there is.
    fn is_idle(&self) -> bool {
        self.state.members.is_empty() && self.saving.is_done()
    }

    fn member(&self, id: &str) -> Option<&Member> {
        self.state.members.get(id.as_bytes())
    }

    fn by_instance(&self, instance_id: &str) -> Option<(&StrBytes, &Member)> {
        self.state.members.get_key_value(self.instances.get(instance_id.as_bytes())?)
    }

    /// The member that a request speaks for, with our own copy of its id.
    fn identify(&self, id: &str, instance_id: Option<&str>) -> Result<(&StrBytes, &Member), ErrorCode> {
        let by_id = || self.state.members.get_key_value(id.as_bytes());
        match instance_id.map_or_else(by_id, |instance_id| self.by_instance(instance_id)) {
            Some(found) if found.0.as_str() == id => Ok(found),
            Some(_) => Err(ErrorCode::FencedInstanceId),
            None => Err(ErrorCode::UnknownMemberId),
        }
    }

    fn who(&self, id: &str) -> Option<Who> {
        self.member(id).map(|member| who(id, &member.profile.client_id, &member.profile.host))
    }

    /// Enters a member in every index. Its id must not be in use.
    fn enrol(&mut self, now: Now, limits: &Limits, id: StrBytes, member: Member) {
        self.index(&id, &member.profile);
        self.holdings.restore(member.progress.held());
        if !member.progress.revoking.is_empty() {
            self.duties.set(&id, now.after(member.profile.rebalance_timeout_ms));
        }
        self.state.members.insert(id.clone(), member);
        self.renew(now, limits, &id);
        self.review(&id);
    }

    /// Takes a member out of every index but `holdings`.
    fn unenrol(&mut self, id: &StrBytes) -> Option<Member> {
        let member = self.state.members.remove(id)?;
        self.unindex(&member.profile);
        self.unsettled.remove(id);
        self.sessions.cancel(id);
        self.duties.cancel(id);
        self.saving.mark_member(id);
        Some(member)
    }

    fn index(&mut self, id: &StrBytes, profile: &Profile) {
        self.instances.extend(profile.instance_id.clone().map(|instance_id| (instance_id, id.clone())));
        self.classic_members += usize::from(profile.classic.is_some());
        self.interests.add(profile);
    }

    fn unindex(&mut self, profile: &Profile) {
        if let Some(instance_id) = &profile.instance_id {
            self.instances.remove(instance_id);
        }
        self.classic_members -= usize::from(profile.classic.is_some());
        self.interests.remove(profile);
    }

    fn add(&mut self, context: &Context<'_>, id: &StrBytes, profile: Profile) -> Result<(), Refusal> {
        check_room(self.state.members.len(), context.limits)?;
        self.enrol(context.now, context.limits, id.clone(), Member { profile, ..Member::default() });
        self.saving.mark_member(id);
        self.looked_up_at = None;
        self.raise_epoch(context.now, Cause::Joined, self.who(id), "");
        Ok(())
    }

    fn set_profile(&mut self, now: Now, id: &StrBytes, profile: Profile) {
        let Some(member) = self.state.members.get_mut(id).filter(|member| member.profile != profile) else { return };
        let old = std::mem::replace(&mut member.profile, profile.clone());
        // Counted once more meanwhile, so that a pattern that stays keeps its matches.
        self.interests.add(&profile);
        self.unindex(&old);
        self.index(id, &profile);
        self.interests.remove(&profile);
        self.saving.mark_member(id);
        if !profile.asks_the_same_as(&old) {
            self.looked_up_at = None;
            self.raise_epoch(now, Cause::Rejoined, self.who(id), "its subscription changed");
        }
    }

    /// A static member has restarted. It keeps its partitions under a new id, which fences its old self.
    fn take_over(&mut self, context: &Context<'_>, old_id: &StrBytes, id: &StrBytes) {
        let Some(profile) = self.member(old_id).map(|member| member.profile.clone()) else { return };
        self.interests.add(&profile);
        if let Some(member) = self.unenrol(old_id) {
            self.enrol(context.now, context.limits, id.clone(), member);
        }
        self.interests.remove(&profile);
        self.saving.mark_member(id);
        self.chronicle.rename(old_id, id);
    }

    /// Removes a member for good, which frees its partitions.
    fn expel(&mut self, context: &Context<'_>, id: &StrBytes, cause: Cause, detail: &str) {
        let who = self.who(id);
        let Some(member) = self.unenrol(id) else { return };
        let silent_ms = if cause == Cause::SessionExpired { session_timeout_ms(&member, context.limits) } else { 0 };
        self.holdings.release(context.now.monotonic_ms - i64::from(silent_ms), member.progress.held());
        self.raise_epoch(context.now, cause, who, detail);
    }

    fn raise_epoch(&mut self, now: Now, cause: Cause, member: Option<Who>, detail: &str) {
        self.state.epoch = next_epoch(self.state.epoch);
        self.saving.mark_group();
        self.chronicle.note(now.unix_ms, cause, member, detail);
    }

    fn renew(&mut self, now: Now, limits: &Limits, id: &StrBytes) {
        if let Some(member) = self.state.members.get(id) {
            self.sessions.set(id, now.after(session_timeout_ms(member, limits)));
        }
    }

    fn tick(&mut self, context: &mut Context<'_>) {
        let now = context.now.monotonic_ms;
        while self.pending.pop_due(now).is_some() {}
        while let Some(id) = self.sessions.pop_due(now) {
            self.expel(context, &id, Cause::SessionExpired, "");
        }
        while let Some(id) = self.duties.pop_due(now) {
            self.expel(context, &id, Cause::TooSlow, "");
        }
    }

    /// Ends every step.
    fn advance(&mut self, context: &mut Context<'_>) {
        self.assign_if_due(context.now);
        self.save(context);
        if self.chronicle.is_open() && self.is_stable() && self.saving.is_done() && !self.saving.has_turned_classic() {
            let now_ms = context.now.unix_ms;
            let mut report = self.chronicle.settle(now_ms, self.classic_view(now_ms));
            report.unowned_ms = self.holdings.take_longest_gap_ms().or(report.unowned_ms);
            context.outbox.effects.push(Effect::Rebalanced(self.name.clone(), Box::new(report)));
        }
    }

    fn is_assigning(&self) -> bool {
        self.state.epoch != self.state.assignment_epoch
    }

    fn is_stable(&self) -> bool {
        !self.is_assigning() && self.unsettled.is_empty()
    }

    fn next_deadline(&self) -> Option<i64> {
        let assignment = self.is_assigning().then_some(self.next_assignment_at);
        let deadlines = [self.sessions.next(), self.duties.next(), self.pending.next(), self.saving.retry_at()];
        deadlines.into_iter().chain([assignment]).flatten().min()
    }
}

fn check_room(members: usize, limits: &Limits) -> Result<(), Refusal> {
    let most = limits.consumer.max_size;
    if members < most {
        return Ok(());
    }
    Err(Refusal::new(ErrorCode::GroupMaxSizeReached, format!("group.consumer.max.size allows {most} members.")))
}

fn session_timeout_ms(member: &Member, limits: &Limits) -> i32 {
    member.profile.classic.as_ref().map_or(limits.consumer.session_timeout_ms, |classic| classic.session_timeout_ms)
}

/// Epochs below 1 have meanings of their own, so the count must not wrap into those.
fn next_epoch(epoch: i32) -> i32 {
    epoch.checked_add(1).unwrap_or(1).max(1)
}
