//! How far a partition has been handed out, and how far it is finished.

use std::collections::BTreeMap;
use std::ops::Range;

use parking_lot::Mutex;

use crate::TopicPartition;

/// The most separate stretches of unfinished records in a partition.
const MAX_STRETCHES: usize = 1 << 20;

/// One unbroken reading of a partition. An assignment or a seek starts a new one, so that whatever is left over from
/// the old one, such as fetches and unfinished work, cannot move the new one.
pub(super) struct Tenure {
    pub id: TopicPartition,
    pub progress: Mutex<Progress>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Cursor {
    pub offset: i64,
    /// The leader epoch that wrote the records around it, or -1.
    pub epoch: i32,
}

#[derive(Default)]
pub(super) struct Progress {
    /// The next offset to hand out. It passes markers and aborted records, which nobody finishes.
    pub position: Option<Cursor>,
    /// The start of each unfinished stretch, by its end.
    unfinished: BTreeMap<i64, Cursor>,
    /// What the coordinator is known to have.
    pub committed: Option<i64>,
    /// Some of what is finished counts only if a transaction commits, so nothing else may commit it.
    pub is_in_transaction: bool,
}

impl Progress {
    pub fn hand_out(&mut self, offsets: Range<i64>, epoch: i32) {
        let adjoining =
            self.unfinished.last_entry().filter(|last| *last.key() == offsets.start && last.get().epoch == epoch);
        let start = adjoining.map_or(Cursor { offset: offsets.start, epoch }, |last| last.remove());
        self.unfinished.insert(offsets.end, start);
    }

    pub fn finish(&mut self, offsets: Range<i64>) {
        while let Some((&end, start)) = self.unfinished.range_mut(offsets.start.saturating_add(1)..).next()
            && start.offset < offsets.end
        {
            let before = *start;
            if offsets.end < end {
                start.offset = offsets.end;
            } else {
                self.unfinished.remove(&end);
            }
            if before.offset < offsets.start {
                self.unfinished.insert(offsets.start, before);
            }
            if offsets.end <= end {
                break;
            }
        }
    }

    /// Everything before this is finished.
    pub fn safe_point(&self) -> Option<Cursor> {
        self.unfinished.first_key_value().map(|(_, start)| *start).or(self.position)
    }

    pub fn is_overgrown(&self) -> bool {
        self.unfinished.len() > MAX_STRETCHES
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(300))]

        #[test]
        fn the_safe_point_is_the_first_unfinished_offset(steps in prop::collection::vec((any::<bool>(), 0..90_i64, 1..6_i64), 0..80)) {
            let (mut progress, mut model, mut position) = (Progress::default(), BTreeSet::new(), 0);
            for (hands_out, number, length) in steps {
                if hands_out {
                    let start = position + number % 3 / 2;
                    position = start + length;
                    progress.hand_out(start..position, (position / 20) as i32);
                    model.extend(start..position);
                } else {
                    progress.finish(number..number + length);
                    model.retain(|offset| !(number..number + length).contains(offset));
                }
                progress.position = Some(Cursor { offset: position, epoch: -1 });
                prop_assert_eq!(progress.safe_point().unwrap().offset, model.first().copied().unwrap_or(position));
                prop_assert!(progress.unfinished.iter().flat_map(|(&end, start)| start.offset..end).eq(model.iter().copied()));
            }
        }
    }
}
