//! Finds where a source offset lies in the copy.

use std::collections::BTreeMap;
use std::ops::Range;

use ordlog_client::{Record, Step};

use super::destination::{Destination, foreign};
use super::resume::Lane;
use super::stamp::Stamp;
use crate::client::Outcome;

/// The stamp of the first record in each partition's range, if it has any.
pub async fn first_stamps(
    destination: &Destination,
    ranges: impl Iterator<Item = (usize, Range<i64>)>,
) -> Outcome<BTreeMap<usize, Stamp>> {
    let extents = ranges.map(|(number, range)| (destination.partition(number), range)).collect();
    let mut found = Vec::new();
    let first = |record: &Record| {
        let stamp = destination.stamper.read(record).ok_or_else(|| foreign(record.source()));
        found.push(stamp.map(|stamp| (record.partition() as usize, stamp)));
        Step::Skip
    };
    destination.client.scan(extents, first).await?;
    found.into_iter().collect()
}

/// Runs one search in each partition, side by side.
pub async fn locate(destination: &Destination, mut searches: BTreeMap<usize, Search>) -> Outcome<BTreeMap<usize, i64>> {
    while searches.values().any(|search| !search.probe().is_empty()) {
        let stamps = first_stamps(destination, searches.iter().map(|(&number, it)| (number, it.probe()))).await?;
        searches.iter_mut().for_each(|(number, search)| search.learn(stamps.get(number).copied()));
    }
    Ok(searches.into_iter().map(|(number, search)| (number, search.high)).collect())
}

/// A bisection for the first record whose source offset is at least `wanted`. Source offsets rise by one or more with
/// each record, which narrows it down further: where the source has no gaps, the first probe is the last.
pub struct Search {
    wanted: i64,
    low: i64,
    high: i64,
    is_first: bool,
}

impl Search {
    /// `start` is the first offset that the destination keeps.
    pub fn new(wanted: i64, start: i64, lane: Lane) -> Self {
        let most_later_records = lane.next.saturating_sub(wanted).max(0);
        Self { wanted, low: (lane.end - most_later_records).max(start), high: lane.end, is_first: true }
    }

    /// It is empty once the answer is known.
    fn probe(&self) -> Range<i64> {
        let skipped = if self.is_first { 0 } else { (self.high - self.low).max(0) / 2 };
        self.low + skipped..self.high
    }

    fn learn(&mut self, first_in_probe: Option<Stamp>) {
        match first_in_probe {
            // Compaction has left nothing there.
            None => self.high = self.high.min(self.probe().start),
            Some(Stamp { from, to }) if from >= self.wanted => {
                (self.low, self.high) = (self.low.max(to - (from - self.wanted)), to);
            }
            Some(Stamp { from, to }) => {
                (self.low, self.high) = (to + 1, self.high.min(to.saturating_add(self.wanted - from)));
            }
        }
        self.is_first = false;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_is_left_exactly_its_unread_records_whatever_the_gaps_on_either_side() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let (copied_share, kept_share) = (random.f32(), random.f32());
            let sources = (0..60).filter(|_| random.f32() < copied_share);
            let mut stamps: Vec<_> = sources.zip(0..).map(|(from, to)| Stamp { from, to }).collect();
            let (next, end) = (stamps.last().map_or(0, |last| last.from + 1), stamps.len() as i64);
            let start = random.i64(0..=end / 2);
            stamps.retain(|stamp| stamp.to >= start && random.f32() < kept_share);
            for wanted in 0..65 {
                let mut search = Search::new(wanted, start, Lane { next, read: next, end });
                while !search.probe().is_empty() {
                    search.learn(stamps.iter().copied().find(|stamp| search.probe().contains(&stamp.to)));
                }
                assert!((start..=end).contains(&search.high));
                assert!(stamps.iter().all(|stamp| (stamp.from >= wanted) == (stamp.to >= search.high)));
            }
        }
    }
}
