//! Tells the story of a group's rebalances: who caused each, what moved, and how long it had no owner.

use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;
use ordlog_protocol::StrBytes;
use ordlog_protocol::extension::{Cause, Move, RebalanceReport, Trigger, Who};

use crate::record::{GroupRecord, MemberRecord};
use crate::subscription::{CONSUMER_PROTOCOL_TYPE, parse_assignment};

const MOST_TRIGGERS: usize = 8;
const MOST_MOVES: usize = 16;
const MOST_PARTITIONS_IN_A_MOVE: usize = 32;
const MOST_TEXT_BYTES: usize = 255;
const MOST_REPORTS: usize = 100;
const MOST_HISTORY_BYTES: usize = 64 << 10;

type PartitionId = (StrBytes, i32);

/// A group's newest rebalances, oldest first.
#[derive(Default)]
pub struct History(VecDeque<RebalanceReport>);

impl History {
    pub fn push(&mut self, report: RebalanceReport) {
        self.0.push_back(report);
        let mut bytes: usize = self.0.iter().map(size).sum();
        while self.0.len() > MOST_REPORTS || bytes > MOST_HISTORY_BYTES && self.0.len() > 1 {
            bytes -= self.0.pop_front().as_ref().map_or(0, size);
        }
    }

    pub fn since(&self, unix_ms: i64) -> Vec<RebalanceReport> {
        self.0.iter().filter(|report| report.ended_ms >= unix_ms).cloned().collect()
    }
}

fn size(report: &RebalanceReport) -> usize {
    let who = |who: &Who| who.member_id.len() + who.client_id.len() + who.host.len();
    let owners = |it: &Move| it.from.iter().chain(&it.to).map(String::len).sum::<usize>();
    let triggers = report.triggers.iter().map(|it| it.detail.len() + it.member.as_ref().map_or(0, who));
    triggers.chain(report.moves.iter().map(|it| it.topic.len() + 4 * it.partitions.len() + owners(it))).sum()
}

/// Follows one group from each settled generation to the next.
#[derive(Default)]
pub struct Chronicle {
    /// The last settled generation.
    members: Vec<MemberRecord>,
    generation: Option<i32>,
    emptied_ms: Option<i64>,
    /// What that generation took from a member and gave to nobody: from whom, and when.
    orphans: HashMap<PartitionId, (StrBytes, i64)>,
    /// When members of that generation stopped working on their partitions.
    stopped_ms: HashMap<StrBytes, i64>,
    current: Option<RebalanceReport>,
}

impl Chronicle {
    pub(crate) fn resume(record: &GroupRecord) -> Self {
        let emptied_ms = record.changed_at_ms.filter(|_| record.members.is_empty());
        Self { members: record.members.clone(), generation: Some(record.generation), emptied_ms, ..Self::default() }
    }

    pub(crate) fn is_open(&self) -> bool {
        self.current.is_some()
    }

    /// Why a member that is already in the group would start a rebalance now.
    pub(crate) fn cause_of_rejoin(&self) -> Cause {
        if self.orphans.is_empty() { Cause::Rejoined } else { Cause::Handover }
    }

    pub(crate) fn note(&mut self, unix_ms: i64, cause: Cause, member: Option<Who>, detail: &str) {
        let report = self.current.get_or_insert_with(|| RebalanceReport { started_ms: unix_ms, ..Default::default() });
        report.trigger_count = report.trigger_count.saturating_add(1);
        if report.triggers.len() < MOST_TRIGGERS {
            report.triggers.push(Trigger { cause, member, detail: clip(detail) });
        }
    }

    pub(crate) fn stop(&mut self, member_id: &StrBytes, unix_ms: i64) {
        // Members that come and go within one rebalance owned nothing, and must not fill the memory.
        if self.stopped_ms.len() < 2 * self.members.len() + 1000 {
            self.stopped_ms.entry(member_id.clone()).or_insert(unix_ms);
        }
    }

    /// A static member has restarted under a new id, and keeps its partitions.
    pub(crate) fn rename(&mut self, old_id: &str, new_id: &StrBytes) {
        self.members.iter_mut().filter(|member| member.id == *old_id).for_each(|member| member.id = new_id.clone());
        let stopped_ms = self.stopped_ms.remove(old_id.as_bytes());
        self.stopped_ms.extend(stopped_ms.map(|unix_ms| (new_id.clone(), unix_ms)));
    }

    /// Reports on the rebalance that ends with this generation.
    pub(crate) fn settle(&mut self, unix_ms: i64, record: GroupRecord) -> RebalanceReport {
        let mut report = self.current.take().unwrap_or(RebalanceReport { started_ms: unix_ms, ..Default::default() });
        (report.generation, report.ended_ms, report.members) =
            (record.generation, unix_ms, record.members.len() as u32);
        report.assignor = clip(record.protocol.as_deref().unwrap_or_default());

        let is_consumer = record.protocol_type == *CONSUMER_PROTOCOL_TYPE;
        let [mut before, after] = [&self.members, &record.members].map(|members| owners(members, is_consumer));
        let (mut orphans, mut moves) = (HashMap::default(), BTreeMap::<_, Vec<i32>>::new());
        for (partition, to) in after {
            let (from, since_ms) = match (before.remove(&partition), self.orphans.remove(&partition)) {
                (Some(owner), _) => (Some(owner.clone()), self.stopped_ms.get(&owner).copied()),
                (None, Some((owner, since_ms))) => (Some(owner), Some(since_ms)),
                (None, None) => (None, self.emptied_ms),
            };
            report.unowned_ms = report.unowned_ms.max(since_ms.map(|since_ms| unix_ms.saturating_sub(since_ms).max(0)));
            if from.as_ref() == Some(&to) {
                report.paused += u32::from(since_ms.is_some());
            } else {
                moves.entry((partition.0, from, Some(to))).or_default().push(partition.1);
            }
        }
        for (partition, from) in before {
            moves.entry((partition.0.clone(), Some(from.clone()), None)).or_default().push(partition.1);
            let since_ms = self.stopped_ms.get(&from).copied().unwrap_or(unix_ms);
            orphans.insert(partition, (from, since_ms));
        }
        report.moved = moves.values().map(Vec::len).sum::<usize>() as u32;
        report.moves.extend(moves.into_iter().take(MOST_MOVES).map(|((topic, from, to), mut partitions)| {
            partitions.sort_unstable();
            partitions.truncate(MOST_PARTITIONS_IN_A_MOVE);
            Move { topic: clip(&topic), partitions, from: from.map(|id| clip(&id)), to: to.map(|id| clip(&id)) }
        }));
        *self = Self { orphans, ..Self::resume(&record) };
        report
    }

    /// Makes out a rebalance from the record that Apache Kafka stores after it, which tells no causes or durations.
    /// The first record only sets the scene, unless it is the group's first or the group `was_running` before it.
    pub fn infer(&mut self, unix_ms: i64, record: GroupRecord, was_running: bool) -> Option<RebalanceReport> {
        let is_unrecorded = self.generation.is_none() && record.generation > 1;
        if is_unrecorded || self.generation == Some(record.generation) {
            *self = Self::resume(&record);
            if !(is_unrecorded && was_running) {
                return None;
            }
            self.note(unix_ms, Cause::Unrecorded, None, "");
        }
        let by_id = |members: &[MemberRecord]| -> BTreeMap<_, _> {
            members.iter().map(|it| (it.id.clone(), who(&it.id, &it.client_id, &it.host))).collect()
        };
        let (before, after) = (by_id(&self.members), by_id(&record.members));
        for (cause, these, those) in [(Cause::Gone, &before, &after), (Cause::Joined, &after, &before)] {
            for (_, member) in these.iter().filter(|(id, _)| !those.contains_key(*id)) {
                self.note(unix_ms, cause, Some(member.clone()), "");
            }
        }
        if !self.is_open() {
            self.note(unix_ms, self.cause_of_rejoin(), None, "");
        }
        if !record.protocol.as_deref().is_some_and(is_cooperative) {
            self.stopped_ms.extend(before.into_keys().map(|id| (id, unix_ms)));
        }
        Some(RebalanceReport { unowned_ms: None, ..self.settle(unix_ms, record) })
    }
}

/// Whether members keep their partitions while they rebalance with this assignor. Kafka Streams calls its own `stream`.
pub fn is_cooperative(assignor: &str) -> bool {
    assignor.contains("cooperative") || assignor == "stream"
}

pub(crate) fn who(member_id: &str, client_id: &str, host: &str) -> Who {
    Who { member_id: clip(member_id), client_id: clip(client_id), host: clip(host.trim_start_matches('/')) }
}

fn clip(text: &str) -> String {
    text[..text.floor_char_boundary(MOST_TEXT_BYTES)].to_owned()
}

fn owners(members: &[MemberRecord], is_consumer: bool) -> HashMap<PartitionId, StrBytes> {
    let mut owners = HashMap::default();
    for member in members.iter().filter(|_| is_consumer) {
        for topic in parse_assignment(&member.assignment).into_iter().flat_map(|it| it.assigned_partitions) {
            owners.extend(topic.partitions.iter().map(|&index| ((topic.topic.0.clone(), index), member.id.clone())));
        }
    }
    owners
}
