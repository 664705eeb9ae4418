//! The join barrier: when a rebalance starts, how long it collects members, and the generation that ends it.
//!
//! Kafka makes a new group's first member wait in case others follow. Here it starts at once, and the next barrier
//! stays up briefly while newcomers keep arriving, so a crowd still settles in a few rounds.

use ordlog_protocol::ErrorCode;
use ordlog_protocol::extension::Cause;

use super::{Context, Group, State};
use crate::Now;

/// How long after one newcomer another is expected.
const QUIET_MS: i64 = 200;

/// The same while ids are pending: their owners are known to be on the way, unless they have died.
const QUIET_WITH_PENDING_MS: i64 = 1_000;

/// How long newcomers can keep a barrier up.
const MAX_GATHERING_MS: i32 = 3_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct JoinBarrier {
    /// When those who have not joined are left behind.
    timeout_at: i64,
    hold: Hold,
}

/// Why a barrier may stay up although every member has joined.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Hold {
    /// The configured delay for a group that was empty. It is repeated if the group grew meanwhile.
    InitialDelay {
        until: i64,
        grew: bool,
    },
    Gathering {
        at_most_until: i64,
    },
}

impl Group {
    /// For a cause that is no member's doing.
    pub fn rebalance_for(&mut self, context: &mut Context<'_>, cause: Cause, detail: &str) {
        self.chronicle.note(context.now.unix_ms, cause, None, detail);
        self.start_rebalance(context);
    }

    /// Does nothing if joins are already being collected.
    pub(super) fn start_rebalance(&mut self, context: &mut Context<'_>) {
        let now = context.now;
        let hold = match self.state {
            State::Joining(_) => return,
            State::Empty => {
                Hold::InitialDelay { until: now.after(context.limits.initial_rebalance_delay_ms), grew: false }
            }
            _ => Hold::Gathering { at_most_until: now.after(MAX_GATHERING_MS) },
        };
        self.release_syncs(context, Err(ErrorCode::RebalanceInProgress));
        self.sync_deadline = None;
        let timeout_at = now.after(self.roster.longest_rebalance_timeout_ms());
        self.state = State::Joining(JoinBarrier { timeout_at, hold });
    }

    pub(super) fn note_newcomer(&mut self, now: Now) {
        let has_company = self.roster.len() > 1;
        self.last_arrival = (has_company || !self.pending.is_empty()).then_some(now.monotonic_ms);
        if let State::Joining(JoinBarrier { hold: Hold::InitialDelay { grew, .. }, .. }) = &mut self.state {
            *grew |= has_company;
        }
    }

    pub(super) fn follow_departures(&mut self, context: &mut Context<'_>, size_before: usize) {
        if self.roster.len() < size_before {
            self.start_rebalance(context);
        }
        self.try_next_generation(context);
    }

    /// The limit may have been lowered since the group was stored.
    pub fn enforce_size_limit(&mut self, context: &mut Context<'_>) {
        if self.roster.len() > context.limits.max_group_size {
            self.rebalance_for(context, Cause::GroupTooLarge, "");
        }
    }

    /// When the barrier falls if nothing else happens.
    pub(super) fn barrier_deadline(&self) -> Option<i64> {
        let State::Joining(barrier) = self.state else { return None };
        if self.roster.parked_joins() < self.roster.len() {
            return Some(barrier.timeout_at);
        }
        let quiet_ms = if self.pending.is_empty() { QUIET_MS } else { QUIET_WITH_PENDING_MS };
        let held_until = match (barrier.hold, self.last_arrival) {
            _ if self.roster.is_empty() => i64::MIN,
            (Hold::InitialDelay { until, .. }, _) => until,
            (Hold::Gathering { at_most_until }, Some(arrival)) => at_most_until.min(arrival.saturating_add(quiet_ms)),
            (Hold::Gathering { .. }, None) => i64::MIN,
        };
        Some(held_until.min(barrier.timeout_at))
    }

    pub(super) fn try_next_generation(&mut self, context: &mut Context<'_>) {
        let now = context.now;
        if let State::Joining(JoinBarrier { hold: Hold::InitialDelay { until, grew }, .. }) = &mut self.state
            && *until <= now.monotonic_ms
            && std::mem::take(grew)
        {
            *until = now.after(context.limits.initial_rebalance_delay_ms);
        }
        if self.barrier_deadline().is_none_or(|deadline| now.monotonic_ms < deadline) {
            return;
        }
        // A static member keeps its place for as long as its session lasts.
        self.evict(context, |member| member.parked_join.is_none() && member.instance_id.is_none());
        if self.roster.is_empty() {
            self.become_empty(context);
        } else if self.elect_leader() {
            self.start_generation(context);
        } else if let State::Joining(barrier) = &mut self.state {
            // Only absent static members are left. The floor keeps a timeout of zero from spinning.
            barrier.timeout_at = now.after(self.roster.longest_rebalance_timeout_ms().max(1_000));
        }
    }

    /// Keeps the leader if it has joined. Fails if nobody has.
    fn elect_leader(&mut self) -> bool {
        let mut candidates = self.roster.get(&self.leader).into_iter().chain(self.roster.iter());
        let Some(leader) = candidates.find(|member| member.parked_join.is_some()) else { return false };
        self.leader = leader.id.clone();
        true
    }

    fn become_empty(&mut self, context: &mut Context<'_>) {
        self.advance_generation();
        self.state = State::Empty;
        self.protocol = None;
        self.leader = Default::default();
        self.store(context, None);
        self.report_rebalance(context);
    }

    fn start_generation(&mut self, context: &mut Context<'_>) {
        self.advance_generation();
        self.state = State::Syncing;
        self.protocol = self.roster.vote(&self.leader);
        self.sync_deadline = Some(context.now.after(self.roster.longest_rebalance_timeout_ms()));
        for id in self.roster.ids(|_| true) {
            let joiner = self.roster.touch(context.now, &id, |member| {
                member.owes_sync = true;
                member.parked_join.take()
            });
            if let Some(joiner) = joiner.flatten() {
                context.outbox.joined(joiner, self.join_response(&id));
            }
        }
    }

    fn advance_generation(&mut self) {
        // A negative generation means no membership, so the count must not wrap into those.
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.inherited_epochs = Default::default();
    }
}
