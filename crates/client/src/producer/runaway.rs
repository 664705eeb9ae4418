//! The two cures for a key that floods its partition: holding it to a rate, and spreading it over several.

use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::Instant;

use crate::Config;

/// A key that has been quiet may send this long's worth of records at once.
const BURST: Duration = Duration::from_secs(1);

/// For each key, the time up to which its records have used its rate. A key that is within its rate needs no entry.
#[derive(Default)]
pub(super) struct Limiter {
    hasher: foldhash::quality::RandomState,
    used_until: HashMap<u64, Instant>,
}

impl Limiter {
    /// Counts the record, or else tells when there will be room for it.
    pub fn admit(&mut self, key: &[u8], per_second: usize, now: Instant) -> Result<(), Instant> {
        if self.used_until.len() == self.used_until.capacity() {
            self.used_until.retain(|_, until| *until > now);
            self.used_until.reserve(self.used_until.len());
        }
        let until = self.used_until.entry(self.hasher.hash_one(key)).or_insert(now);
        let next = now.max(*until) + BURST / u32::try_from(per_second).unwrap_or(u32::MAX).max(1);
        if next > now + BURST {
            return Err(next - BURST);
        }
        *until = next;
        Ok(())
    }
}

/// Takes a topic's salted keys round their partitions.
#[derive(Default)]
pub(super) struct Salt(HashMap<Box<[u8]>, usize>);

impl Salt {
    pub fn next(&mut self, config: &Config, key: &[u8], count: i32) -> i32 {
        let ways = if (1..count as usize).contains(&config.salt_ways) { config.salt_ways } else { count as usize };
        let turn = match self.0.get_mut(key) {
            Some(turn) => turn,
            None => self.0.entry(key.into()).or_insert(fastrand::usize(..ways)),
        };
        *turn = (*turn + 1) % ways;
        (config.partitioner.partition(key, count).rem_euclid(count) + *turn as i32) % count
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_gets_a_burst_and_then_its_rate_while_others_are_untouched_and_forgotten() {
        let (mut limiter, start) = (Limiter::default(), Instant::now());
        let mut admitted = 0;
        for millisecond in 0..10_000_u64 {
            let now = start + Duration::from_millis(millisecond);
            while limiter.admit(b"hot", 50, now).is_ok() {
                admitted += 1;
            }
            assert!(limiter.admit(b"hot", 50, now).unwrap_err() <= now + Duration::from_millis(20));
            assert_eq!(limiter.admit(&millisecond.to_be_bytes(), 50, now), Ok(()));
        }
        assert_eq!(admitted, 50 + 499);
        assert!(limiter.used_until.len() < 200);
    }
}
