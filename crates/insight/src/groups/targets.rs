//! Makes out the rebalances of a group under KIP-848 from the members and target assignments that Apache Kafka stores.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::HashMap;
use ordlog_client::{Cause, Move, RebalanceReport, Trigger, Who};
use uuid::Uuid;

/// The kinds of key.
const MEMBER: i16 = 5;
const TARGET_EPOCH: i16 = 6;
const MEMBER_TARGET: i16 = 7;

const MOST_TRIGGERS: usize = 8;
const MOST_MOVES: usize = 16;
const MOST_PARTITIONS_IN_A_MOVE: usize = 32;
/// Kafka's, for members that name none.
const DEFAULT_ASSIGNOR: &str = "uniform";

type Partitions = BTreeSet<(Uuid, i32)>;
pub type TopicNames = HashMap<Uuid, Arc<str>>;

#[derive(Default)]
pub struct Targets {
    members: HashMap<String, Member>,
    /// Who was to own each partition after the last rebalance.
    owners: HashMap<(Uuid, i32), String>,
    /// The targets that have been stored since, by member.
    changed: BTreeMap<String, Partitions>,
    epoch: i32,
    /// The rebalance that has not ended yet.
    current: RebalanceReport,
}

struct Member {
    who: Who,
    assignor: Option<String>,
}

impl Targets {
    /// Takes one of the group's records, and reports the rebalance that ends with it. It passes over what it cannot read.
    pub fn read(
        &mut self,
        at_ms: i64,
        key: &[u8],
        value: Option<&[u8]>,
        names: &TopicNames,
    ) -> Option<RebalanceReport> {
        let mut key = Fields(key);
        let (kind, _group) = (i16::from_be_bytes(key.fixed()?), key.plain_text()?);
        let value = match value {
            Some(value) => Some(Fields(value.strip_prefix(&[0, 0])?)),
            None => None,
        };
        match (kind, value) {
            (MEMBER, Some(value)) => {
                let member = Member::parse(key.plain_text()?, value)?;
                let who = member.who.clone();
                let is_known = self.members.insert(who.member_id.clone(), member).is_some();
                self.note(if is_known { Cause::Rejoined } else { Cause::Joined }, Some(who));
                None
            }
            (MEMBER, None) => {
                let gone = self.members.remove(key.plain_text()?);
                let was_last = gone.is_some() && self.members.is_empty();
                self.note(Cause::Gone, gone.map(|member| member.who));
                // Nothing is assigned in an empty group.
                was_last.then(|| self.settle(at_ms, self.epoch.saturating_add(1), names))
            }
            (MEMBER_TARGET, value) => {
                let partitions = value.map_or(Some(Partitions::new()), Fields::partitions)?;
                self.changed.insert(key.plain_text()?.to_owned(), partitions);
                None
            }
            (TARGET_EPOCH, Some(mut value)) => Some(self.settle(at_ms, i32::from_be_bytes(value.fixed()?), names))
                .filter(|report| report.trigger_count > 0 || report.moved > 0),
            _ => None,
        }
    }

    fn note(&mut self, cause: Cause, member: Option<Who>) {
        let report = &mut self.current;
        report.trigger_count = report.trigger_count.saturating_add(1);
        if report.triggers.len() < MOST_TRIGGERS {
            report.triggers.push(Trigger { cause, member, detail: String::new() });
        }
    }

    fn settle(&mut self, at_ms: i64, epoch: i32, names: &TopicNames) -> RebalanceReport {
        let (members, begun) = (self.members.len() as u32, std::mem::take(&mut self.current));
        let mut report = RebalanceReport { generation: epoch, started_ms: at_ms, ended_ms: at_ms, members, ..begun };
        self.epoch = epoch;
        let named = self.members.values().filter_map(|member| member.assignor.as_deref()).min();
        report.assignor = named.or((report.members > 0).then_some(DEFAULT_ASSIGNOR)).unwrap_or_default().to_owned();

        let changed = std::mem::take(&mut self.changed);
        let mut before: HashMap<_, _> = self.owners.extract_if(|_, owner| changed.contains_key(owner)).collect();
        let mut moves = BTreeMap::<_, BTreeSet<i32>>::new();
        for (to, partitions) in changed {
            for partition in partitions {
                let from = self.owners.insert(partition, to.clone()).or(before.remove(&partition));
                if from.as_ref() != Some(&to) {
                    moves.entry((partition.0, from, Some(to.clone()))).or_default().insert(partition.1);
                }
            }
        }
        for ((topic, index), from) in before {
            moves.entry((topic, Some(from), None)).or_default().insert(index);
        }
        report.moved = moves.values().map(BTreeSet::len).sum::<usize>() as u32;
        report.moves.extend(moves.into_iter().take(MOST_MOVES).map(|((topic, from, to), partitions)| Move {
            topic: names.get(&topic).map_or_else(|| topic.to_string(), ToString::to_string),
            partitions: partitions.into_iter().take(MOST_PARTITIONS_IN_A_MOVE).collect(),
            from,
            to,
        }));
        report
    }
}

impl Member {
    fn parse(id: &str, mut value: Fields) -> Option<Self> {
        let (_instance, _rack, client_id, host) = (value.text()?, value.text()?, value.text()??, value.text()??);
        for _subscribed_topic in 0..value.length()?? {
            value.text()?;
        }
        let (_pattern, _timeout, assignor) = (value.text()?, value.fixed::<4>()?, value.text()?);
        let who = Who { member_id: id.into(), client_id: client_id.into(), host: host.trim_start_matches('/').into() };
        Some(Self { who, assignor: assignor.map(Into::into) })
    }
}

/// Each method gives `None` if the bytes run out.
struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    fn fixed<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    fn plain_text(&mut self) -> Option<&'a str> {
        let length = usize::from(u16::from_be_bytes(self.fixed()?));
        str::from_utf8(self.0.split_off(..length)?).ok()
    }

    fn varint(&mut self) -> Option<usize> {
        let length = self.0.iter().take(4).position(|byte| *byte < 0x80)? + 1;
        Some(self.0.split_off(..length)?.iter().rev().fold(0, |number, byte| number << 7 | usize::from(byte & 0x7f)))
    }

    /// The inner `None` is null.
    fn length(&mut self) -> Option<Option<usize>> {
        Some(self.varint()?.checked_sub(1))
    }

    fn text(&mut self) -> Option<Option<&'a str>> {
        let Some(length) = self.length()? else { return Some(None) };
        str::from_utf8(self.0.split_off(..length)?).ok().map(Some)
    }

    fn partitions(mut self) -> Option<Partitions> {
        let mut partitions = Partitions::new();
        for _topic in 0..self.length()?? {
            let topic = Uuid::from_bytes(self.fixed()?);
            for _partition in 0..self.length()?? {
                partitions.insert((topic, i32::from_be_bytes(self.fixed()?)));
            }
            for _tagged_field in 0..self.varint()? {
                let (_tag, length) = (self.varint()?, self.varint()?);
                self.0.split_off(..length)?;
            }
        }
        Some(partitions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOPIC: Uuid = Uuid::from_u128(9);
    type Stored = (Vec<u8>, Option<Vec<u8>>);

    fn key(kind: i16, member: u8) -> Vec<u8> {
        [&kind.to_be_bytes()[..], &[0, 1, b'g', 0, 1, member]].concat()
    }

    fn member(id: u8) -> Stored {
        (key(MEMBER, id), Some(b"\0\0\0\0\x04app\x03/h\x02\x02t\0\0\0\0\x01\x06range\0".to_vec()))
    }

    fn target(id: u8, partitions: &[i32]) -> Stored {
        let indexes: Vec<_> = partitions.iter().flat_map(|index| index.to_be_bytes()).collect();
        let value = [&[0, 0, 2][..], TOPIC.as_bytes(), &[partitions.len() as u8 + 1], &indexes, &[0, 0]].concat();
        (key(MEMBER_TARGET, id), Some(value))
    }

    fn epoch(number: u8) -> Stored {
        (key(TARGET_EPOCH, 0), Some(vec![0, 0, 0, 0, 0, number, 0]))
    }

    #[test]
    fn joins_and_departures_are_told_with_their_moves_and_torn_records_are_passed_over() {
        let gone = |id| [(key(MEMBER_TARGET, id), None), (key(MEMBER, id), None)];
        let records = [
            &[member(b'a'), target(b'a', &[0, 1]), epoch(1)][..],
            &[member(b'b'), target(b'b', &[1]), target(b'a', &[0]), epoch(2)],
            &gone(b'a'),
            &[target(b'b', &[0, 1]), epoch(3)],
            &gone(b'b'),
        ];
        let (mut targets, names, mut told) = (Targets::default(), [(TOPIC, "t".into())].into_iter().collect(), vec![]);
        for (key, value) in records.concat() {
            for torn in value.iter().flat_map(|value| (0..value.len() - 2).map(|length| &value[..length])) {
                assert!(targets.read(0, &key, Some(torn), &names).is_none());
            }
            told.extend(targets.read(0, &key, value.as_deref(), &names).map(|report| {
                let lines = [crate::groups::rebalances::causes(&report), crate::groups::rebalances::moves(&report)];
                format!("{} {}: {}", report.generation, report.assignor, lines.concat().join("; "))
            }));
        }
        let expected = [
            "1 range: app on h joined; t 0–1: nobody → a",
            "2 range: app on h joined; t 1: a → b",
            "3 range: app on h left or timed out; t 0: a → b",
            "4 : app on h left or timed out; t 0–1: b → nobody",
        ];
        assert_eq!(told, expected);
    }
}
