//! How each client writes to each topic. A connection looks at few of its keys, and reports only now and then.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use ordlog_protocol::batch::{Records, Validated};
use ordlog_protocol::extension::{Habits, ProducerReport};
use ordlog_protocol::keys::KeyHash;
use parking_lot::Mutex;
use smallvec::SmallVec;
use uuid::Uuid;

use crate::cluster::Topic;

/// In each period a connection reports each of its habits once, and has this many keys looked at.
const PERIOD_MS: i64 = 5_000;
const KEYS_IN_A_PERIOD: u32 = 64;
/// By chance, the wrong hash fits this many keys once in 4,000 times on two partitions.
const CONVINCING_KEYS: u32 = 12;
const MOST_TOPICS: usize = 10_000;
const MOST_REPORTS: usize = 64;
const MOST_NAME_BYTES: usize = 255;

/// A topic's reports. When it is full, the one that was seen longest ago goes.
#[derive(Default)]
pub struct Register(Mutex<Vec<ProducerReport>>);

impl Register {
    pub fn since(&self, unix_ms: i64) -> Vec<ProducerReport> {
        self.0.lock().iter().filter(|report| report.last_seen_ms >= unix_ms).cloned().collect()
    }

    fn enter(&self, report: ProducerReport) {
        let mut reports = self.0.lock();
        let is_same = |old: &ProducerReport| {
            (&old.client_id, &old.host, old.habits) == (&report.client_id, &report.host, report.habits)
        };
        reports.retain(|old| !is_same(old));
        if reports.len() == MOST_REPORTS {
            reports.remove(0);
        }
        reports.push(report);
    }
}

/// What one request has shown for one topic.
#[derive(Default)]
pub struct Glimpse {
    has_keys: bool,
    has_null_keys: bool,
    has_keys_without_idempotence: bool,
    fit: Fit,
}

/// The keys that were looked at, each as one of 64 bits so that repeats do not count, and the hashes that put any elsewhere.
#[derive(Default, Clone, Copy)]
struct Fit {
    keys: u64,
    misses: [bool; KeyHash::ALL.len()],
}

impl Glimpse {
    #[inline]
    pub fn add(&mut self, topic: &Topic, partition: i32, batch: &Validated, keys_left: &mut u32) {
        self.has_keys |= batch.keyed > 0;
        self.has_null_keys |= batch.keyed < batch.header.record_count;
        self.has_keys_without_idempotence |= batch.keyed > 0 && batch.header.producer_id < 0;
        if *keys_left > 0 && batch.keyed > 0 && topic.partitions.len() > 1 {
            self.look_at_keys(topic, partition, batch, keys_left);
        }
    }

    #[cold]
    fn look_at_keys(&mut self, topic: &Topic, partition: i32, batch: &Validated, keys_left: &mut u32) {
        for record in Records::new(batch.records).flatten().take(CONVINCING_KEYS as usize) {
            *keys_left = keys_left.saturating_sub(1);
            // librdkafka places an empty key at random.
            let Some(key) = record.key.filter(|key| !key.is_empty() && !record.headers.is_salted()) else { continue };
            self.fit.keys |= 1 << (FixedState::default().hash_one(key) % 64);
            for (hash, misses) in KeyHash::ALL.into_iter().zip(&mut self.fit.misses) {
                *misses |= !topic.has_placed(hash, key, partition);
            }
        }
    }
}

/// One connection as a producer.
#[derive(Default)]
pub struct Watch {
    period_began_ms: i64,
    keys_left: u32,
    topics: HashMap<Uuid, Watched>,
}

#[derive(Default)]
struct Watched {
    fit: Fit,
    period_began_ms: i64,
    reported: SmallVec<[Habits; 2]>,
}

/// Who is on a connection, and whether it has sent this request ahead of an answer.
pub struct Sender<'a> {
    pub client_id: &'a str,
    pub host: &'a str,
    pub is_pipelining: bool,
}

impl Watch {
    /// How many keys of the next request may be looked at. The caller counts them down.
    pub fn keys_left(&mut self, now_ms: i64) -> &mut u32 {
        if now_ms.abs_diff(self.period_began_ms) >= PERIOD_MS.unsigned_abs() {
            (self.period_began_ms, self.keys_left) = (now_ms, KEYS_IN_A_PERIOD);
        }
        &mut self.keys_left
    }

    pub fn note(&mut self, topic: &Topic, glimpse: &Glimpse, sender: &Sender, now_ms: i64) {
        if self.topics.len() > MOST_TOPICS {
            self.topics.clear();
        }
        let Watched { fit, period_began_ms, reported } = self.topics.entry(topic.id).or_default();
        if std::mem::replace(period_began_ms, self.period_began_ms) != self.period_began_ms {
            reported.clear();
        }
        fit.keys |= glimpse.fit.keys;
        fit.misses.iter_mut().zip(glimpse.fit.misses).for_each(|(all, more)| *all |= more);
        let habits = Habits {
            sends_keys: glimpse.has_keys,
            sends_null_keys: glimpse.has_null_keys,
            pipelines_unsafely: glimpse.has_keys_without_idempotence && sender.is_pipelining,
            rules_out: fit.misses,
            is_hash_certain: fit.keys.count_ones() >= CONVINCING_KEYS,
        };
        if !reported.contains(&habits) {
            reported.push(habits);
            let clip = |text: &str| text[..text.floor_char_boundary(MOST_NAME_BYTES)].to_owned();
            topic.producers.enter(ProducerReport {
                topic: topic.name.to_string(),
                client_id: clip(sender.client_id),
                host: clip(sender.host.trim_start_matches('/')),
                habits,
                last_seen_ms: now_ms,
            });
        }
    }
}
