//! Counts over a stream of keys that are exact while they fit, and close beyond that. Keys go by 64-bit fingerprints.

use foldhash::{HashMap, HashSet};

/// A key is kept only to be shown, and to be salted if it is heavy.
const MOST_KEY_BYTES: usize = 256;

/// Counts distinct keys by keeping those whose fingerprints begin with enough zeros.
pub struct Distinct {
    kept: HashSet<u64>,
    most: usize,
    zeros: u32,
}

impl Distinct {
    pub fn new(most: usize) -> Self {
        Self { kept: HashSet::default(), most, zeros: 0 }
    }

    #[inline]
    pub fn add(&mut self, fingerprint: u64) {
        if fingerprint.leading_zeros() >= self.zeros && self.kept.insert(fingerprint) && self.kept.len() > self.most {
            self.zeros += 1;
            // Rebuilt, since a table that is full of removed entries would grow.
            self.kept = self.kept.iter().copied().filter(|kept| kept.leading_zeros() >= self.zeros).collect();
        }
    }

    pub fn is_exact(&self) -> bool {
        self.zeros == 0
    }

    pub fn count(&self, wanted: impl Fn(u64) -> bool) -> u64 {
        (self.kept.iter().filter(|&&kept| wanted(kept)).count() as u64) << self.zeros
    }
}

/// The keys that come most often (Misra and Gries). When it is full, every count is lowered by the median.
pub struct Frequent {
    counts: HashMap<u64, Counted>,
    most: usize,
    /// No count is short by more than this.
    pub error: u64,
}

pub struct Counted {
    pub key: smallvec::SmallVec<[u8; 24]>,
    pub partition: i32,
    /// Since the key was last taken in.
    pub records: u64,
    /// What had been taken off by then.
    earlier: u64,
}

impl Frequent {
    pub fn new(most: usize) -> Self {
        Self { counts: HashMap::default(), most, error: 0 }
    }

    /// Tells whether the key is new to it.
    #[inline]
    pub fn add(&mut self, fingerprint: u64, key: &[u8], partition: i32) -> bool {
        if let Some(counted) = self.counts.get_mut(&fingerprint) {
            counted.records += 1;
            return false;
        }
        if self.counts.len() == self.most {
            let mut weights: Vec<_> = self.counts.values().map(Counted::at_most).collect();
            self.error = *weights.select_nth_unstable(self.most / 2).1;
            let heavy: Vec<_> = self.counts.drain().filter(|(_, counted)| counted.at_most() > self.error).collect();
            self.counts.extend(heavy);
        }
        let key = smallvec::SmallVec::from_slice(&key[..key.len().min(MOST_KEY_BYTES)]);
        self.counts.insert(fingerprint, Counted { key, partition, records: 1, earlier: self.error });
        true
    }

    /// Those that are sure to be heavier than any that was dropped, heaviest first.
    pub fn heaviest(&self) -> Vec<&Counted> {
        let mut heavy: Vec<_> = self.counts.values().filter(|counted| counted.records > self.error).collect();
        heavy.sort_unstable_by_key(|counted| (std::cmp::Reverse(counted.records), &counted.key));
        heavy
    }
}

impl Counted {
    fn at_most(&self) -> u64 {
        self.records + self.earlier
    }

    pub fn is_exact(&self) -> bool {
        self.earlier == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_stay_within_their_error_in_bounded_memory() {
        for seed in 0..20 {
            let mut dice = fastrand::Rng::with_seed(seed);
            let fingerprints: Vec<_> = (0..20_000).map(|_| dice.u64(..)).collect();
            let (mut distinct, mut frequent) = (Distinct::new(2000), Frequent::new(64));
            let mut truth = HashMap::<usize, u64>::default();
            for _ in 0..30_000 {
                let key = if dice.bool() { dice.usize(..3) } else { dice.usize(..fingerprints.len()) };
                *truth.entry(key).or_default() += 1;
                distinct.add(fingerprints[key]);
                frequent.add(fingerprints[key], &key.to_be_bytes(), key as i32);
                assert!(distinct.kept.len() <= 2000 && frequent.counts.len() <= 64);
            }
            assert!(distinct.count(|_| true).abs_diff(truth.len() as u64) < truth.len() as u64 / 10);
            let heaviest = frequent.heaviest();
            assert_eq!(heaviest.len(), 3);
            for counted in heaviest {
                assert!((counted.records..=counted.at_most()).contains(&truth[&(counted.partition as usize)]));
            }
        }
    }
}
