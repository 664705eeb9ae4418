//! A bounded sample of topics' newest keys, and what explains where they are.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use ordlog_client::{Client, Error, Extents, KeyHash, Record, Step};
use serde::Serialize;
use smallvec::SmallVec;

use super::Heavy;
use crate::words::{self, percent};
use crate::{length, size};

const MOST_KEY_BYTES: usize = 64 << 20;
/// What a key takes in memory besides its bytes.
const KEY_OVERHEAD: usize = 96;
/// How many keys an earlier partition count is looked for with.
const MOST_KEYS_TO_INFER: usize = 200;

#[derive(Default)]
pub struct Sample {
    pub records: u64,
    /// Of keys and values, before compression.
    pub bytes: u64,
    pub null_keys: u64,
    pub keys_without_idempotence: u64,
    pub keys: HashMap<Box<[u8]>, SmallVec<[Sighting; 1]>>,
    /// For each partition: the offsets that it stands for, and the records read.
    shares: HashMap<i32, (i64, u64)>,
    /// The oldest timestamp outside partition 0.
    spread_since_ms: Option<i64>,
    is_complete: bool,
}

/// A key in one partition.
#[derive(Debug, Clone, Copy)]
pub struct Sighting {
    pub partition: i32,
    pub records: u32,
    pub newest_offset: i64,
    newest_ms: i64,
}

/// What has put a sample's keys where they are.
#[derive(Debug, Default)]
pub struct Placement {
    /// The commonest first, each with the sightings that it explains and no earlier one does.
    pub hashes: Vec<(KeyHash, usize)>,
    /// Partition counts that the topic seems to have had, besides those that were known.
    pub inferred_counts: Vec<i32>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Forecast {
    pub partitions: i32,
    pub keys_moved_percent: f64,
    pub records_moved_percent: f64,
    /// The busiest partition's keyed records, over the mean.
    pub skew: f64,
}

/// Reads about `wanted` records of each topic: the newest of each partition, in proportion to its extent. It gives what
/// it has when `time` is up, and the first failure.
pub async fn take(
    client: &Client,
    topics: Vec<Extents>,
    wanted: u32,
    time: Duration,
) -> (BTreeMap<Arc<str>, Sample>, Option<Error>) {
    let (mut samples, mut tails) = (BTreeMap::<Arc<str>, Sample>::new(), Extents::new());
    for extents in topics {
        let share = (f64::from(wanted) / size(&extents).max(1) as f64).min(1.0);
        for (id, extent) in extents {
            samples.entry(id.topic.clone()).or_default().shares.insert(id.partition, (length(&extent), 0));
            let tail = (length(&extent) as f64 * share).ceil() as i64;
            tails.insert(id, extent.start.max(extent.end.saturating_sub(tail))..extent.end);
        }
    }
    let mut bytes = 0;
    let scanning = client.scan(tails, |record| {
        bytes += samples.get_mut(record.topic()).map_or(0, |sample| sample.add(record));
        if bytes < MOST_KEY_BYTES { Step::Next } else { Step::Stop }
    });
    let outcome = tokio::time::timeout(time, scanning).await;
    let is_complete = matches!(outcome, Ok(Ok(()))) && bytes < MOST_KEY_BYTES;
    samples.values_mut().for_each(|sample| sample.is_complete = is_complete);
    (samples, outcome.ok().and_then(Result::err))
}

impl Sample {
    /// Tells how much memory that took.
    fn add(&mut self, record: &Record) -> usize {
        let (partition, newest_offset, newest_ms) = (record.partition(), record.offset(), record.timestamp());
        if partition > 0 {
            self.spread_since_ms = Some(self.spread_since_ms.unwrap_or(i64::MAX).min(newest_ms));
        }
        self.bytes +=
            [record.raw_key(), record.raw_value()].into_iter().flatten().map(<[u8]>::len).sum::<usize>() as u64;
        self.records += 1;
        self.shares.entry(partition).or_default().1 += 1;
        self.null_keys += u64::from(record.raw_key().is_none());
        let Some(key) = record.raw_key().filter(|_| !record.headers().is_salted()) else { return 0 };
        self.keys_without_idempotence += u64::from(record.producer_id().is_none());
        let sightings = match self.keys.get_mut(key) {
            Some(sightings) => sightings,
            None => self.keys.entry(key.into()).or_default(),
        };
        // A partition's records come in long runs, so its sighting is nearly always the last.
        match sightings.iter_mut().rev().find(|sighting| sighting.partition == partition) {
            Some(sighting) => {
                *sighting = Sighting { partition, records: sighting.records + 1, newest_offset, newest_ms };
                0
            }
            None => {
                sightings.push(Sighting { partition, records: 1, newest_offset, newest_ms });
                key.len() + KEY_OVERHEAD
            }
        }
    }

    /// Whether nearly every partition with records was reached.
    pub fn is_whole(&self) -> bool {
        self.is_complete
            || self.shares.values().filter(|&&(offsets, read)| offsets > 0 && read == 0).count()
                <= self.shares.len() / 10
    }

    /// How many of the topic's records a sighting stands for.
    pub fn weight(&self, sighting: &Sighting) -> f64 {
        let (offsets, read) = self.shares.get(&sighting.partition).copied().unwrap_or((1, 1));
        f64::from(sighting.records) * offsets as f64 / read.max(1) as f64
    }

    pub fn sightings(&self) -> impl Iterator<Item = (&[u8], &Sighting)> {
        self.keys.iter().flat_map(|(key, sightings)| sightings.iter().map(|sighting| (&**key, sighting)))
    }

    /// The keys with the most records in the partitions that are `wanted`. Shares are of all keyed records.
    pub fn heaviest(&self, most: usize, wanted: impl Fn(i32) -> bool) -> Vec<Heavy> {
        let total = self.sightings().map(|(_, sighting)| self.weight(sighting)).sum();
        let mut heavy: Vec<_> = self
            .sightings()
            .filter(|(_, it)| wanted(it.partition))
            .map(|(key, it)| (self.weight(it), key, it))
            .collect();
        heavy.sort_unstable_by(|one, other| other.0.total_cmp(&one.0).then(one.1.cmp(other.1)));
        let describe = |(weight, key, sighting): (f64, &[u8], &Sighting)| Heavy {
            key: words::key(key),
            partition: sighting.partition,
            records: weight.round() as u64,
            is_exact: weight == f64::from(sighting.records),
            percent: percent(weight, total),
        };
        heavy.into_iter().take(most).map(describe).collect()
    }

    /// The hash that explains the most keys under any of these counts, with their percentage.
    pub fn likeliest_hash(&self, counts: &[i32]) -> Option<(KeyHash, f64)> {
        let fit = |hash: KeyHash| {
            let explained = self.keys.iter().filter(|(key, seen)| seen.iter().all(|it| fits(hash, counts, key, it)));
            (hash, percent(explained.count() as f64, self.keys.len() as f64))
        };
        // Among equals the last wins, and murmur2 is the commonest.
        let fits = KeyHash::ALL.into_iter().rev().filter(|_| !self.keys.is_empty()).map(fit);
        fits.max_by(|one, other| one.1.total_cmp(&other.1))
    }

    /// `counts` are those that the topic is known to have had. Only what chance cannot explain is believed.
    pub fn placement(&self, counts: &[i32]) -> Placement {
        let (mut placement, mut rest) = (Placement::default(), self.sightings().collect::<Vec<_>>());
        let explained = |hash, counts: &[i32], rest: &[(&[u8], &Sighting)]| {
            let found = rest.iter().filter(|(key, sighting)| fits(hash, counts, key, sighting)).count();
            let by_chance =
                |&count: &i32| rest.iter().filter(|(_, it)| it.partition < count).count() as f64 / f64::from(count);
            let chance: f64 = counts.iter().map(by_chance).sum();
            let deviation = (chance * (1.0 - chance / rest.len() as f64).max(0.5)).sqrt();
            (found as f64 >= chance + 5.0 * deviation + 3.0).then_some(found)
        };
        while let Some((found, hash)) =
            KeyHash::ALL.into_iter().filter_map(|it| Some((explained(it, counts, &rest)?, it))).max()
        {
            rest.retain(|(key, sighting)| !fits(hash, counts, key, sighting));
            placement.hashes.push((hash, found));
        }
        // Every hash fits a single partition, so only time can tell that the topic had just one.
        let is_early = |sighting: &Sighting| sighting.partition == 0 && Some(sighting.newest_ms) < self.spread_since_ms;
        if placement.hashes.len() < 2 && rest.iter().any(|(_, sighting)| is_early(sighting)) {
            let later: Vec<_> = self.sightings().filter(|(_, sighting)| !is_early(sighting)).collect();
            if KeyHash::ALL.into_iter().any(|hash| later.iter().all(|(key, it)| fits(hash, counts, key, it))) {
                return Placement { inferred_counts: vec![1], ..placement };
            }
        }
        let (Some(&(hash, _)), Some(&present)) = (placement.hashes.first(), counts.iter().max()) else {
            return placement;
        };
        loop {
            let some = &rest[..rest.len().min(MOST_KEYS_TO_INFER)];
            let candidates = (2..present).take_while(|_| !some.is_empty());
            let Some((_, count)) = candidates.filter_map(|it| Some((explained(hash, &[it], some)?, it))).max() else {
                return placement;
            };
            rest.retain(|(key, sighting)| !fits(hash, &[count], key, sighting));
            placement.inferred_counts.push(count);
        }
    }

    pub fn forecast(&self, hash: KeyHash, from: i32, to: i32) -> Forecast {
        let (mut loads, mut keys_moved, mut records_moved) = (HashMap::<i32, f64>::default(), 0.0, 0.0);
        for (key, sightings) in &self.keys {
            let (weight, target) = (sightings.iter().map(|it| self.weight(it)).sum::<f64>(), hash.partition(key, to));
            *loads.entry(target).or_default() += weight;
            if target != hash.partition(key, from) {
                keys_moved += 1.0;
                records_moved += weight;
            }
        }
        let total: f64 = loads.values().sum();
        Forecast {
            partitions: to,
            keys_moved_percent: percent(keys_moved, self.keys.len() as f64),
            records_moved_percent: percent(records_moved, total),
            skew: (loads.into_values().fold(0.0, f64::max) * f64::from(to) / total.max(1.0) * 100.0).round() / 100.0,
        }
    }
}

pub fn fits(hash: KeyHash, counts: &[i32], key: &[u8], sighting: &Sighting) -> bool {
    counts.iter().any(|&count| hash.partition(key, count) == sighting.partition)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn placed(keys: usize, mut place: impl FnMut(&[u8]) -> Vec<i32>) -> Sample {
        let sighting = |partition| Sighting { partition, records: 1, newest_offset: 0, newest_ms: 0 };
        let keys = (0..keys).map(|key| format!("acc-{key}").into_bytes());
        Sample {
            keys: keys.map(|key| (key.as_slice().into(), place(&key).into_iter().map(sighting).collect())).collect(),
            ..Sample::default()
        }
    }

    #[test]
    fn hashes_and_earlier_counts_are_found_and_chance_is_not_believed() {
        let (mut dice, [murmur2, crc32, _]) = (fastrand::Rng::with_seed(1), KeyHash::ALL);
        let hashes =
            |placement: &Placement| placement.hashes.iter().map(|it| it.0).collect::<std::collections::BTreeSet<_>>();
        for count in [2, 3, 12, 100] {
            let plain = placed(500, |key| vec![crc32.partition(key, count)]).placement(&[count]);
            assert_eq!((plain.hashes, plain.inferred_counts), (vec![(crc32, 500)], vec![]));
            let mixed = placed(500, |key| vec![murmur2.partition(key, count), crc32.partition(key, count)]);
            assert!(count == 2 || hashes(&mixed.placement(&[count])) == [murmur2, crc32].into(), "{count}");
            for keys in [3, 30, 300, 3000] {
                assert!(placed(keys, |_| vec![dice.i32(0..count)]).placement(&[count]).hashes.is_empty());
            }
        }
        let grown = placed(500, |key| vec![murmur2.partition(key, 12), murmur2.partition(key, 16)]).placement(&[16]);
        assert_eq!((hashes(&grown), grown.inferred_counts), ([murmur2].into(), vec![12]));
    }
}
