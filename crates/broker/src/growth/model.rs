//! A seeded model of producers, gates and a group through several growths. Whatever happens, the group must reach
//! the end; and unless a straggler came in a growth that was no multiple, each key must be processed in order.

use std::collections::BTreeMap;

use ordlog_protocol::extension::Opening;

use super::drain::{Standing, Verdict, judge};
use crate::shard::{Evidence, Fetcher, Gate, GateChange, Pass, Placement};

const KEYS: usize = 60;

#[derive(Default)]
struct Partition {
    gate: Gate,
    /// Keys, with the number of each record among its key's.
    records: Vec<(usize, usize)>,
    start: i64,
    fetched: i64,
    processed: i64,
    commit: i64,
}

struct Model {
    random: fastrand::Rng,
    partitions: Vec<Partition>,
    /// The count before each growth, and whether that was a multiple.
    growths: Vec<(usize, bool)>,
    producer_count: usize,
    sent: [usize; KEYS],
    newest_processed: BTreeMap<usize, usize>,
    order_is_promised: bool,
}

impl Model {
    fn change(&mut self, index: usize, change: GateChange) {
        let partition = &mut self.partitions[index];
        partition.gate.apply(change, partition.records.len() as i64);
    }

    fn grow(&mut self) {
        let from = self.partitions.len();
        let to = if self.random.bool() { from * 2 } else { from + self.random.usize(1..4) };
        // Stragglers from two counts ago are beyond the promise.
        self.producer_count = from;
        self.growths.push((from, to.is_multiple_of(from)));
        self.partitions.resize_with(to, Partition::default);
        let (growth, partitions, is_multiple) = (self.growths.len() as u32, to as i32, to.is_multiple_of(from));
        (0..to).for_each(|index| {
            self.change(index, GateChange::Grow { growth, partitions, is_multiple, is_new: index >= from })
        });
        if !is_multiple && self.random.u8(..4) > 0 {
            self.producer_count = to;
        }
    }

    fn produce(&mut self) {
        let (key, count, growth) = (self.random.usize(..KEYS), self.partitions.len(), self.growths.len() as u32);
        let index = key % self.producer_count;
        let is_straggler = index != key % count;
        match self.growths.last() {
            Some(&(from, true)) if is_straggler => {
                (from..count).for_each(|new| self.change(new, GateChange::HoldAtEnd { growth }))
            }
            _ => self.order_is_promised &= !is_straggler,
        }
        self.sent[key] += 1;
        let partition = &mut self.partitions[index];
        partition.records.push((key, self.sent[key]));
        partition.gate.note_batch(
            Placement::Checked { growth, stragglers: is_straggler.into() },
            1,
            partition.records.len() as i64,
        );
    }

    fn review(&mut self) {
        for (growth, (from, _)) in (1..).zip(self.growths.clone()) {
            let standing = |old: &Partition| Standing {
                start_offset: old.start,
                mark: old.gate.marks[&growth].offset,
                commit: Some(old.commit),
            };
            let standings: Vec<_> = self.partitions[..from].iter().map(standing).collect();
            let is_drained =
                judge(&standings, |_| Evidence { fetches_beyond: false, was_served: None }) == Verdict::Drained;
            for index in 0..self.partitions.len() {
                let Some(holds) = self.partitions[index].gate.holds.get(&growth) else { continue };
                let pass = is_drained.then_some(Pass { round: holds.round, opening: Opening::Drained });
                self.change(index, GateChange::SetPass { growth, group: "group".into(), pass });
            }
        }
    }

    fn consume(&mut self, index: usize, most: i64) {
        let partition = &mut self.partitions[index];
        let below = partition.gate.passage(partition.fetched, partition.start, Fetcher::Of(&["group".into()])).below;
        partition.fetched =
            (partition.records.len() as i64).min(below).min(partition.fetched + 3 * most).max(partition.fetched);
        let end = partition.fetched.min(partition.processed + most);
        for &(key, number) in &partition.records[partition.processed as usize..end as usize] {
            let newest = self.newest_processed.entry(key).or_default();
            assert!(!self.order_is_promised || number <= *newest + 1, "key {key}: {number} overtakes {}", *newest + 1);
            *newest = number.max(*newest);
        }
        partition.processed = end;
    }

    fn step(&mut self) {
        let index = self.random.usize(..self.partitions.len());
        let partition = &mut self.partitions[index];
        match self.random.u8(..100) {
            0 if self.growths.len() < 3 => self.grow(),
            1 => self.producer_count = self.partitions.len(),
            2 => (partition.fetched, partition.processed) = (partition.commit, partition.commit),
            3 => partition.start = partition.commit,
            4..=10 => self.review(),
            11..=30 => partition.commit = partition.processed,
            31..=65 => self.produce(),
            _ => {
                let most = self.random.i64(1..6);
                self.consume(index, most);
            }
        }
    }
}

#[test]
fn the_gate_keeps_order_and_never_deadlocks() {
    let mut promised_through_growth = 0;
    for seed in 0..400 {
        let mut model = Model {
            random: fastrand::Rng::with_seed(seed),
            partitions: (0..2 + seed % 3).map(|_| Partition::default()).collect(),
            growths: Vec::new(),
            producer_count: 2 + seed as usize % 3,
            sent: [0; KEYS],
            newest_processed: BTreeMap::new(),
            order_is_promised: true,
        };
        (0..600).for_each(|_| model.step());
        // Each turn gets past one growth at least.
        for _ in 0..=model.growths.len() {
            for index in 0..model.partitions.len() {
                model.consume(index, 1000);
                model.partitions[index].commit = model.partitions[index].processed;
            }
            model.review();
        }
        assert!(
            model.partitions.iter().all(|each| each.processed == each.records.len() as i64),
            "seed {seed} is stuck"
        );
        promised_through_growth += usize::from(model.order_is_promised && model.growths.len() > 1);
    }
    assert!(promised_through_growth > 100, "only {promised_through_growth} runs checked order");
}
