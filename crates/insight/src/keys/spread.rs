//! How a stream of keys spreads over partitions, and how much of it another count would move.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use ordlog_client::KeyHash;
use serde::Serialize;

use super::sketches::{Distinct, Frequent};
use crate::words::{self, percent};

const MOST_HEAVY_KEYS: usize = 4096;
/// Counts of keys are exact up to these, which take about 2 MB and 20 MB.
const MOST_KEYS_FOR_SKEW: usize = 200_000;
const MOST_KEYS_FOR_MOVES: usize = 1_500_000;

#[inline]
fn fingerprint(key: &[u8]) -> u64 {
    FixedState::default().hash_one(key)
}

pub struct Skew {
    hash: KeyHash,
    loads: Vec<u64>,
    null_keys: u64,
    distinct: Distinct,
    frequent: Frequent,
}

#[derive(Debug, Clone, Serialize)]
pub struct Spread {
    /// Those with a key.
    pub records: u64,
    pub null_keys: u64,
    pub keys: u64,
    pub are_keys_exact: bool,
    pub loads: Vec<u64>,
    pub fullest: u64,
    pub empty_partitions: usize,
    /// The fullest partition over the mean.
    pub skew: f64,
    pub heaviest: Vec<Heavy>,
    /// `None` if no key alone has more than a partition's share.
    pub salting: Option<Salting>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Heavy {
    pub key: String,
    pub partition: i32,
    pub records: u64,
    /// If not, it has a few more.
    pub is_exact: bool,
    pub percent: f64,
}

/// What spreading these keys over all partitions would give, and cost.
#[derive(Debug, Clone, Serialize)]
pub struct Salting {
    pub keys: Vec<String>,
    pub fullest: u64,
    pub skew: f64,
    pub unordered_records: u64,
    pub unordered_percent: f64,
}

impl Skew {
    pub fn new(hash: KeyHash, partitions: i32) -> Self {
        let (distinct, frequent) = (Distinct::new(MOST_KEYS_FOR_SKEW), Frequent::new(MOST_HEAVY_KEYS));
        Self { hash, loads: vec![0; partitions.max(1) as usize], null_keys: 0, distinct, frequent }
    }

    #[inline]
    pub fn add(&mut self, key: Option<&[u8]>) {
        let Some(key) = key else { return self.null_keys += 1 };
        let (partition, fingerprint) = (self.hash.partition(key, self.loads.len() as i32), fingerprint(key));
        self.loads[partition as usize] += 1;
        if self.frequent.add(fingerprint, key, partition) {
            self.distinct.add(fingerprint);
        }
    }

    pub fn finish(self, most_heavy: usize) -> Spread {
        let (records, count) = (self.loads.iter().sum::<u64>(), self.loads.len() as u64);
        let skew = |fullest: u64| (fullest as f64 * count as f64 / records.max(1) as f64 * 100.0).round() / 100.0;
        let heaviest = self.frequent.heaviest();
        let salted: Vec<_> = heaviest.iter().take_while(|heavy| heavy.records > records.div_ceil(count)).collect();
        let salting = (!salted.is_empty()).then(|| {
            let mut loads = self.loads.clone();
            salted.iter().for_each(|heavy| loads[heavy.partition as usize] -= heavy.records);
            let unordered_records: u64 = salted.iter().map(|heavy| heavy.records).sum();
            let fullest = loads.into_iter().max().unwrap_or(0) + unordered_records.div_ceil(count);
            Salting {
                keys: salted.iter().map(|heavy| words::key(&heavy.key)).collect(),
                fullest,
                skew: skew(fullest),
                unordered_records,
                unordered_percent: percent(unordered_records as f64, records as f64),
            }
        });
        let heaviest = heaviest.iter().take(most_heavy).map(|heavy| Heavy {
            key: words::key(&heavy.key),
            partition: heavy.partition,
            records: heavy.records,
            is_exact: heavy.is_exact(),
            percent: percent(heavy.records as f64, records as f64),
        });
        let fullest = self.loads.iter().copied().max().unwrap_or(0);
        Spread {
            records,
            null_keys: self.null_keys,
            keys: self.distinct.count(|_| true).min(records),
            are_keys_exact: self.distinct.is_exact(),
            fullest,
            empty_partitions: self.loads.iter().filter(|&&load| load == 0).count(),
            skew: skew(fullest),
            heaviest: heaviest.collect(),
            salting,
            loads: self.loads,
        }
    }
}

pub struct Moves {
    hash: KeyHash,
    counts: [i32; 2],
    /// A fingerprint's lowest bit tells whether its key moves.
    distinct: Distinct,
    moved: Moved,
}

#[derive(Debug, Clone, Default, Serialize)]
pub struct Moved {
    pub keys: u64,
    pub keys_moved: u64,
    pub are_keys_exact: bool,
    /// Those with a key.
    pub records: u64,
    pub records_moved: u64,
    pub null_keys: u64,
}

impl Moves {
    pub fn new(hash: KeyHash, from: i32, to: i32) -> Self {
        Self { hash, counts: [from, to], distinct: Distinct::new(MOST_KEYS_FOR_MOVES), moved: Moved::default() }
    }

    #[inline]
    pub fn add(&mut self, key: Option<&[u8]>) {
        let Some(key) = key else { return self.moved.null_keys += 1 };
        let [from, to] = self.counts.map(|count| self.hash.partition(key, count));
        self.distinct.add(fingerprint(key) & !1 | u64::from(from != to));
        self.moved.records += 1;
        self.moved.records_moved += u64::from(from != to);
    }

    pub fn finish(self) -> Moved {
        Moved {
            keys: self.distinct.count(|_| true).min(self.moved.records),
            keys_moved: self.distinct.count(|fingerprint| fingerprint & 1 == 1).min(self.moved.records_moved),
            are_keys_exact: self.distinct.is_exact(),
            ..self.moved
        }
    }
}
