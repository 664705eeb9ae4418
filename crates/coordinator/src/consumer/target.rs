//! What each member is to own, from the subscriptions and the topics as they are now.

use foldhash::HashMap;
use ordlog_assignors::{Assignor, Member as Taker, Partition};
use ordlog_protocol::StrBytes;
use ordlog_protocol::extension::Cause;

use super::ConsumerGroup;
use super::state::Partitions;
use crate::{Now, Topics};

/// The default comes first.
pub const ASSIGNORS: [(&str, Assignor); 2] = [("uniform", Assignor::Sticky), ("range", Assignor::Range)];

/// How old a group's view of its topics may be when a member is served.
const LOOK_UP_EVERY_MS: i64 = 500;

/// After an assignment, the next waits a millisecond for so many partitions and subscriptions. A crowd that joins one
/// by one then shares a few assignments, and a small group never waits.
const WORK_PER_MS_OF_REST: usize = 200;
const LONGEST_REST_MS: usize = 2_000;

impl ConsumerGroup {
    /// The next member to be heard from finds the topics afresh.
    pub fn doubt_topics(&mut self) {
        self.looked_up_at = None;
    }

    /// Follows topics that have appeared, grown or gone.
    pub(super) fn look_up_topics(&mut self, now: Now, topics: &dyn Topics) {
        if self.looked_up_at.is_some_and(|then| now.monotonic_ms - then < LOOK_UP_EVERY_MS) {
            return;
        }
        // A join alone is no reason to go through every name.
        let is_routine = self.looked_up_at.replace(now.monotonic_ms).is_some();
        let must_match = self.interests.has_untried_pattern() || is_routine && self.interests.has_patterns();
        let visible = self.interests.viewer.as_ref().filter(|_| must_match).map(|viewer| topics.names(viewer));
        let has_new_matches = visible.is_some_and(|names| self.interests.try_patterns(&names));
        let mut found = self.interests.look_up(topics);
        for (name, shape) in &mut found {
            // Topics never shrink, but a new coordinator's catalog may be behind the old one's.
            if let Some(known) = self.state.topics.get(name).filter(|known| known.id == shape.id) {
                shape.partitions = shape.partitions.max(known.partitions);
            }
        }
        let known = std::mem::replace(&mut self.state.topics, found);
        let changed = self.state.topics.iter().find(|(name, shape)| known.get(*name) != Some(shape));
        let vanished = || known.keys().find(|name| !self.state.topics.contains_key(*name));
        let (cause, detail) = match (changed, vanished()) {
            (Some((name, _)), _) => (Cause::TopicGrew, name.to_string()),
            (None, Some(name)) => (Cause::Rejoined, format!("topic {} was deleted", name.as_str())),
            (None, None) if has_new_matches => (Cause::Rejoined, "its pattern matches other topics".to_owned()),
            (None, None) => return,
        };
        if self.is_assigning() {
            self.saving.mark_group();
        } else {
            self.raise_epoch(now, cause, None, &detail);
        }
    }

    pub(super) fn assign_if_due(&mut self, now: Now) {
        if now.monotonic_ms >= self.next_assignment_at || self.state.members.is_empty() {
            self.assign_if_needed(now);
        }
    }

    pub(super) fn assign_if_needed(&mut self, now: Now) {
        if !self.is_assigning() {
            return;
        }
        self.state.topics.retain(|name, _| self.interests.includes(name));
        let (targets, work) = self.work_out_targets();
        (self.state.assignment_epoch, self.state.assigned_at_ms) = (self.state.epoch, now.unix_ms);
        self.saving.mark_group();
        for (id, target) in targets {
            if let Some(member) = self.state.members.get_mut(&id).filter(|member| member.target != target) {
                member.target = target;
                self.saving.mark_member(&id);
                if member.is_away() {
                    self.release_surplus(now, &id);
                }
            }
            self.review(&id);
        }
        self.assigned_at = now.monotonic_ms;
        self.next_assignment_at = now.after((work / WORK_PER_MS_OF_REST).min(LONGEST_REST_MS) as i32);
    }

    /// The one that most members ask for.
    pub(super) fn assignor(&self) -> (&'static str, Assignor) {
        let wishes = || self.state.members.values().filter_map(|member| member.profile.assignor.as_deref());
        let votes = |(name, _): &(&str, Assignor)| wishes().filter(|wish| wish == name).count();
        ASSIGNORS.into_iter().rev().max_by_key(votes).unwrap_or(ASSIGNORS[0])
    }

    /// Also gives the count of partitions and subscriptions.
    fn work_out_targets(&self) -> (Vec<(StrBytes, Partitions)>, usize) {
        let topics = &self.state.topics;
        let ids: Vec<_> = topics.values().map(|shape| shape.id).collect();
        let sizes: Vec<_> = topics.values().map(|shape| usize::try_from(shape.partitions).unwrap_or(0)).collect();
        let (by_name, by_id): (HashMap<_, _>, HashMap<_, _>) =
            (topics.keys().zip(0..).collect(), ids.iter().zip(0..).collect());

        // Ranges go by position, and a static member's must not change with its member id.
        let mut members: Vec<_> = self.state.members.iter().collect();
        members.sort_by_key(|(id, member)| member.profile.instance_id.as_ref().unwrap_or(id));
        let takers = members.iter().map(|(_, member)| {
            let owned = member.target.iter().filter_map(|(topic, index)| {
                Some(Partition { topic: *by_id.get(topic)?, index: usize::try_from(*index).ok()? })
            });
            let topics = self.interests.of(&member.profile).filter_map(|name| by_name.get(name).copied());
            Taker { topics: topics.collect(), owned: owned.collect(), generation: 0 }
        });
        let takers: Vec<_> = takers.collect();

        let shares = self.assignor().1.assign(&sizes, &takers).into_iter();
        let targets = shares.map(|share| share.iter().map(|it| (ids[it.topic], it.index as i32)).collect());
        let work = sizes.iter().copied().chain(takers.iter().map(|taker| taker.topics.len())).sum();
        (members.into_iter().map(|(id, _)| id.clone()).zip(targets).collect(), work)
    }
}
