//! What a reader of committed records may see: nothing from the oldest open transaction on, and a list of the aborted
//! ones to skip.

use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use ordlog_protocol::batch::Header;
use serde::{Deserialize, Serialize};

use super::{Log, Manifest};

/// A read ends early rather than list many more.
const MOST_LISTED: usize = 256;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Aborted {
    pub producer_id: i64,
    pub first_offset: i64,
    pub marker_offset: i64,
    /// Every transaction that began below this had ended with that marker.
    stable_after: i64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Isolation {
    pub first_open: Option<i64>,
    /// By their markers. One is dropped when retention or compaction has taken its records.
    pub aborted: Arc<Vec<Aborted>>,
}

pub struct CommittedView {
    pub below: i64,
    pub aborted: Vec<Aborted>,
}

impl Isolation {
    fn position(&self, marker_offset: i64) -> usize {
        self.aborted.partition_point(|aborted| aborted.marker_offset < marker_offset)
    }

    pub fn with_markers_in(&self, offsets: Range<i64>) -> &[Aborted] {
        &self.aborted[self.position(offsets.start)..self.position(offsets.end.max(offsets.start))]
    }

    pub fn replace(&mut self, offsets: Range<i64>, with: Vec<Aborted>) {
        let range = self.position(offsets.start)..self.position(offsets.end.max(offsets.start));
        if !range.is_empty() || !with.is_empty() {
            Arc::make_mut(&mut self.aborted).splice(range, with);
        }
    }
}

impl Manifest {
    pub(super) fn stable_offset(&self) -> i64 {
        self.isolation.first_open.map_or(self.end_offset, |first| first.clamp(self.start_offset, self.end_offset))
    }
}

impl Log {
    /// Call it before the transaction's first batch is appended, so that no reader takes that for committed.
    pub fn open_transaction(&self) {
        let manifest = &mut self.state.lock().manifest;
        manifest.isolation.first_open.get_or_insert(manifest.end_offset);
    }

    /// Call it after a marker has been appended. `aborted` is a producer with its transaction's first offset.
    pub fn close_transaction(&self, aborted: Option<(i64, i64)>, first_open: Option<i64>) {
        let manifest = &mut self.state.lock().manifest;
        manifest.isolation.first_open = first_open;
        if let Some((producer_id, first_offset)) = aborted {
            let (marker_offset, stable_after) = (manifest.end_offset - 1, manifest.stable_offset());
            let aborted = Aborted { producer_id, first_offset, marker_offset, stable_after };
            Arc::make_mut(&mut manifest.isolation.aborted).push(aborted);
        }
    }

    /// For a read from `offset` that comes after this call. `None` if transactions hide nothing at this moment.
    pub fn committed_view(&self, offset: i64) -> Option<CommittedView> {
        self.committed_view_past(offset, offset)
    }

    /// One that reaches beyond `past`, if the stable offset does.
    pub fn committed_view_past(&self, offset: i64, past: i64) -> Option<CommittedView> {
        let manifest = &self.state.lock().manifest;
        let later = manifest.isolation.with_markers_in(offset..i64::MAX);
        if later.is_empty() && manifest.isolation.first_open.is_none() {
            return None;
        }
        let last = later.iter().skip(MOST_LISTED).position(|aborted| aborted.stable_after > past);
        let listed = last.map_or(later, |last| &later[..=MOST_LISTED + last]);
        let below = last.and(listed.last()).map_or(manifest.stable_offset(), |last| last.stable_after);
        let mut aborted: Vec<_> = listed.iter().copied().filter(|aborted| aborted.first_offset < below).collect();
        aborted.sort_unstable_by_key(|aborted| aborted.first_offset);
        Some(CommittedView { below, aborted })
    }
}

/// Tells the batches of aborted transactions from the others.
pub(super) struct AbortedBatches(HashMap<i64, Vec<Range<i64>>>);

impl AbortedBatches {
    pub fn new(aborted: &[Aborted]) -> Self {
        let mut ranges = HashMap::<_, Vec<_>>::default();
        aborted.iter().for_each(|it| ranges.entry(it.producer_id).or_default().push(it.first_offset..it.marker_offset));
        Self(ranges)
    }

    pub fn contains(&self, batch: &Header) -> bool {
        let Some(ranges) = self.0.get(&batch.producer_id).filter(|_| batch.is_transactional()) else { return false };
        let next = ranges.get(ranges.partition_point(|range| range.end <= batch.base_offset));
        next.is_some_and(|range| range.contains(&batch.base_offset))
    }
}
