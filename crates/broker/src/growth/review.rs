//! Compares one topic's marks with its groups' commits, and works out the passes that its partitions should have.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use foldhash::HashMap;
use ordlog_protocol::extension::{GroupGate, GroupReport, GrowthReport, Opening};
use tokio::time::Instant;

use super::drain::{Standing, Verdict, judge};
use super::roll::{GroupsByClientId, Members};
use super::survey::{PartitionSurvey, TopicSurvey};
use crate::clock;
use crate::cluster::Topic;
use crate::shard::{Command, GateChange, Growth, Holds, Mark, Partition, Pass, ShardId};

/// How long no straggler must come before a multiple's holds can be passed.
pub const QUIET: Duration = Duration::from_secs(10);
/// How long a group that does not commit gets for processing what it has fetched.
const UNVERIFIED_DELAY: Duration = Duration::from_secs(60);

/// Times how long something has been the same. What one review does not ask about starts afresh.
#[derive(Default)]
pub(super) struct Timers {
    hasher: foldhash::quality::RandomState,
    earlier: HashMap<u64, Instant>,
    current: HashMap<u64, Instant>,
}

impl Timers {
    pub fn begin_round(&mut self) {
        self.earlier = std::mem::take(&mut self.current);
    }

    fn age(&mut self, state: impl Hash) -> Duration {
        let key = self.hasher.hash_one(state);
        self.current
            .entry(key)
            .or_insert_with(|| self.earlier.get(&key).copied().unwrap_or_else(Instant::now))
            .elapsed()
    }
}

/// Reports on the growths that have not been retired.
///
/// A straggler adds its holds before it raises a mark, and a new round of holds starts the quiet period again. So
/// whichever of the two a survey has missed, no pass covers the straggler too early.
pub(super) fn topic(
    topic: &Topic,
    survey: &TopicSurvey,
    groups: &GroupsByClientId,
    timers: &mut Timers,
    commands: &mut Vec<(ShardId, Command)>,
) -> Vec<GrowthReport> {
    let review = |(number, growth): (u32, &Growth)| {
        let partitions = || topic.partitions.iter().zip(survey.partitions.values()).take(growth.to as usize);
        let holds: Vec<_> = partitions().filter_map(|(it, found)| Some((&**it, found.holds.get(&number)?))).collect();
        let marks = partitions().filter_map(|(_, found)| Some((found, *found.marks.get(&number)?))).collect();
        holds.first()?;
        // Some partitions have retired the growth, and a failure has kept the others from it.
        if partitions().take(growth.from as usize).any(|(_, found)| !found.marks.contains_key(&number)) {
            let retire = || Box::new(GateChange::Retire { growth: number });
            commands.extend(partitions().map(|(it, _)| (it.shard, Command::Gate { of: it.key, change: retire() })));
            return None;
        }
        Review { topic, survey, groups, number, growth, holds, marks }.run(timers, commands)
    };
    (1..).zip(&topic.growths).filter_map(review).collect()
}

struct Review<'a> {
    topic: &'a Topic,
    survey: &'a TopicSurvey,
    groups: &'a GroupsByClientId,
    number: u32,
    growth: &'a Growth,
    holds: Vec<(&'a Partition, &'a Holds)>,
    /// Each old partition, in order.
    marks: Vec<(&'a PartitionSurvey, Mark)>,
}

impl Review<'_> {
    fn run(&self, timers: &mut Timers, commands: &mut Vec<(ShardId, Command)>) -> Option<GrowthReport> {
        let readers = &self.survey.readers;
        let mut change = |partition: &Partition, change| {
            commands.push((partition.shard, Command::Gate { of: partition.key, change: Box::new(change) }))
        };
        let (growth, stragglers) = (self.number, self.marks.iter().map(|(_, mark)| mark.stragglers).sum());
        let is_watched = self.growth.is_watched(clock::unix_ms() - clock::millis(QUIET));
        if !is_watched && self.marks.iter().all(|(partition, mark)| partition.start_offset >= mark.offset) {
            self.topic.partitions.iter().for_each(|partition| change(partition, GateChange::Retire { growth }));
            return None;
        }
        let rounds: u32 = self.holds.iter().map(|(_, holds)| holds.round).sum();
        let quiet = timers.age((self.topic.id, growth, stragglers, rounds));
        let until_quiet =
            if self.growth.is_multiple && is_watched { QUIET.saturating_sub(quiet) } else { Duration::ZERO };

        let mut gates = BTreeMap::new();
        for (group, members) in &readers.by_group {
            let gate = self.gate(group, members, until_quiet, timers);
            for (partition, holds) in &self.holds {
                let current = holds.passes.get(group).copied();
                let pass = match gate {
                    GroupGate::Open(Opening::Released) => Some(Pass { round: u32::MAX, opening: Opening::Released }),
                    GroupGate::Open(opening) => Some(Pass { round: holds.round, opening }),
                    GroupGate::AwaitingQuiet { .. } => current,
                    // It has gone back, as for a replay.
                    _ => None,
                };
                if pass != current {
                    change(partition, GateChange::SetPass { growth, group: group.clone(), pass });
                }
            }
            gates.insert(group, gate);
        }
        // A group without members is judged again when it comes back. Only a release outlasts that.
        for (partition, holds) in &self.holds {
            for (group, pass) in holds.passes.iter().filter(|(group, _)| !gates.contains_key(group)) {
                if pass.opening != Opening::Released || !self.survey.commits.contains_key(group) {
                    change(partition, GateChange::SetPass { growth, group: group.clone(), pass: None });
                }
            }
        }

        let held: BTreeSet<_> =
            gates.iter().filter(|(_, gate)| !matches!(gate, GroupGate::Open(_))).map(|(group, _)| *group).collect();
        let report = |(group, gate): (&String, GroupGate)| {
            let held_with = |client_id: &String| {
                let other = self.groups.get(client_id)?.iter().find(|other| held.contains(other))?;
                Some(GroupGate::SharesClientId { client_id: client_id.clone(), group: other.clone() })
            };
            let shared = readers
                .by_group
                .get(group)
                .filter(|_| !held.contains(group))
                .and_then(|members| members.client_ids.iter().find_map(held_with));
            let gate = shared.unwrap_or(gate);
            let age = timers.age((self.topic.id, growth, group, matches!(gate, GroupGate::Open(_))));
            GroupReport { group: group.clone(), gate, age_ms: clock::millis(age) }
        };
        let most =
            |count: fn(&Holds) -> u64| self.holds.iter().map(|(_, holds)| count(holds)).max().unwrap_or_default();
        Some(GrowthReport {
            number: growth,
            from: self.growth.from,
            to: self.growth.to,
            is_multiple: self.growth.is_multiple,
            started_ms: self.growth.started_ms,
            stragglers,
            unverified_openings: most(|holds| holds.unverified_openings),
            forced_openings: most(|holds| holds.forced_openings),
            groups: gates.into_iter().map(report).collect(),
        })
    }

    fn gate(&self, group: &str, members: &Members, until_quiet: Duration, timers: &mut Timers) -> GroupGate {
        let passes = || self.holds.iter().map(|(_, holds)| (holds.round, holds.passes.get(group)));
        if passes().any(|(_, pass)| pass.is_some_and(|pass| pass.opening == Opening::Released)) {
            return GroupGate::Open(Opening::Released);
        }
        let commits = self.survey.commits.get(group);
        let standing = |(index, (partition, mark)): (i32, &(&PartitionSurvey, Mark))| Standing {
            start_offset: partition.start_offset,
            mark: mark.offset,
            commit: commits.and_then(|commits| *commits.get(&index)?),
        };
        let standings: Vec<_> = (0..).zip(&self.marks).map(standing).collect();
        // All that these client ids have been served was served to this group.
        let is_own = |id: &String| self.groups.get(id).is_some_and(|groups| groups.len() == 1);
        let is_traceable = !members.is_restored && members.client_ids.iter().all(is_own);
        let evidence = |index: usize| {
            let (partition, mark) = &self.marks[index];
            let joined_ago = members.joined_ago.filter(|&ago| ago <= partition.led_for);
            let mut evidence =
                partition.readership.evidence(|id| members.client_ids.contains(id), joined_ago, mark.offset);
            evidence.was_served = evidence.was_served.filter(|_| is_traceable);
            evidence
        };
        let opening = match judge(&standings, evidence) {
            Verdict::Drained => Opening::Drained,
            Verdict::Behind { partition, remaining } => return GroupGate::Undrained { partition, remaining },
            Verdict::Unverifiable { partition, partitions } => {
                // A first commit in another partition, or a new straggler, starts the wait again.
                let marks: i64 = standings.iter().map(|standing| standing.mark).sum();
                let waited = timers.age((self.topic.id, self.number, group, partitions, marks));
                if let Some(remaining) = UNVERIFIED_DELAY.checked_sub(waited) {
                    return GroupGate::Uncommitted { partition, remaining_ms: clock::millis(remaining) };
                }
                Opening::Unverified
            }
        };
        let has_passed = passes().all(|(round, pass)| pass.is_some_and(|pass| pass.round >= round));
        if until_quiet.is_zero() || has_passed {
            GroupGate::Open(opening)
        } else {
            GroupGate::AwaitingQuiet { remaining_ms: clock::millis(until_quiet) }
        }
    }
}
