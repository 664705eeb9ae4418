//! Keeps each key's newest record. A pass writes new segments beside the old ones, and the next checkpoint makes the
//! swap durable, so a crash at any step leaves one whole set or the other.

use std::hash::{BuildHasher, RandomState};
use std::ops::ControlFlow::{self, Break, Continue};

use foldhash::{HashMap, HashSet};
use ordlog_protocol::batch::{self, Batch, BatchError, Header};
use ordlog_protocol::compression::{Codec, Inflater};
use serde::{Deserialize, Serialize};
use siphasher::sip128::SipHasher13;

use super::isolation::AbortedBatches;
use super::output::Output;
use super::scan::{LONG_READ, Scanner};
use super::segment::Segment;
use super::{Log, MAX_INFLATED_BYTES, Manifest};
use crate::{Damage, StorageError};

#[derive(Debug, Clone, Copy)]
pub struct CompactionPolicy {
    pub min_dirty_ratio: f64,
    pub min_lag_ms: i64,
    pub max_lag_ms: i64,
    pub tombstone_ms: i64,
    /// For the keys of one pass. A log with more keys takes several passes.
    pub memory_bytes: usize,
}

/// How far compaction has come.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(super) struct Cleanings {
    clean_below: i64,
    /// Rising pairs of an offset and the time by which the tombstones below it had first been cleaned.
    tombstones: Vec<(i64, i64)>,
    /// Tombstones and aborts below this may be forgotten, so a replica that lacks any of these offsets cannot just add the rest.
    pub forgotten_below: i64,
}

impl Cleanings {
    /// For a log whose records have been copied anew.
    pub fn afresh(forgotten_below: i64) -> Self {
        Self { forgotten_below, ..Self::default() }
    }

    fn expired_below(&self, cutoff_ms: i64) -> Option<i64> {
        self.tombstones.iter().take_while(|&&(_, cleaned_ms)| cleaned_ms <= cutoff_ms).last().map(|&(offset, _)| offset)
    }
}

/// A table entry is 25 bytes, with a power of two of them, up to 7/8 full, and half as many again while it grows.
fn max_keys(memory_bytes: usize) -> usize {
    (1 << (memory_bytes / 38).max(8).ilog2()) / 8 * 7
}

struct Pass<'a> {
    log: &'a Log,
    /// The pass is void once this count has changed.
    replacements: u64,
    /// Keyed at random, so that nobody can choose two keys that collide.
    hasher: SipHasher13,
    newest: HashMap<(u64, u64), i64>,
    inflater: Inflater,
    /// What the pass has looked at. Later records stay as they are.
    dirty: std::ops::Range<i64>,
    tombstones_expired_below: i64,
    kept_new_tombstone: bool,
    producers_last_batches: HashSet<i64>,
    aborted: AbortedBatches,
    /// The producers of which a record has been kept since their last marker.
    awaiting_markers: HashSet<i64>,
    proceed: &'a dyn Fn() -> bool,
}

impl Log {
    /// Runs one pass if one is due, and says whether it did. `proceed` can end it early.
    pub fn compact(
        &self,
        policy: &CompactionPolicy,
        now_ms: i64,
        producers_last_batches: impl FnOnce() -> HashSet<i64>,
        proceed: &dyn Fn() -> bool,
    ) -> Result<bool, StorageError> {
        let replacements = self.state.lock().replacements;
        let Some((mut segments, cleanings)) = self.due_for_compaction(policy, now_ms) else { return Ok(false) };
        let aborted = self.state.lock().manifest.isolation.aborted.clone();
        self.write_behind()?;
        segments.iter_mut().for_each(|segment| segment.written = segment.size);
        let random = || RandomState::new().hash_one(());
        let mut pass = Pass {
            log: self,
            replacements,
            hasher: SipHasher13::new_with_keys(random(), random()),
            newest: HashMap::default(),
            inflater: Inflater::default(),
            dirty: cleanings.clean_below..cleanings.clean_below,
            tombstones_expired_below: cleanings.expired_below(now_ms.saturating_sub(policy.tombstone_ms)).unwrap_or(0),
            kept_new_tombstone: false,
            producers_last_batches: producers_last_batches(),
            aborted: AbortedBatches::new(&aborted),
            awaiting_markers: HashSet::default(),
            proceed,
        };
        {
            let forgotten_below = &mut self.state.lock().manifest.cleanings.forgotten_below;
            *forgotten_below = pass.tombstones_expired_below.max(*forgotten_below);
        }
        match pass.run(&segments, max_keys(policy.memory_bytes)) {
            Ok(Continue(())) => {}
            Ok(Break(())) => return Ok(false),
            Err(StorageError::Damaged(damage)) => {
                self.note_damage(&damage);
                return Err(damage.into());
            }
            Err(error) if error.is_not_found() && !segments.iter().all(|segment| self.holds(segment)) => {
                return Ok(false);
            }
            Err(error) => return Err(error),
        }
        let mut state = self.state.lock();
        if state.replacements != replacements {
            return Ok(false);
        }
        let cleanings = &mut state.manifest.cleanings;
        cleanings.clean_below = pass.dirty.end;
        cleanings.tombstones.retain(|&(offset, _)| offset > pass.tombstones_expired_below);
        if pass.kept_new_tombstone {
            // Sharing a later time keeps the list short, and tombstones at most a sixteenth longer.
            let step = (policy.tombstone_ms / 16).max(1);
            let cleaned_ms = (now_ms / step).saturating_add(1).saturating_mul(step);
            cleanings.tombstones.pop_if(|last| last.1 == cleaned_ms);
            cleanings.tombstones.push((pass.dirty.end, cleaned_ms));
        }
        Ok(true)
    }

    fn due_for_compaction(&self, policy: &CompactionPolicy, now_ms: i64) -> Option<(Vec<Segment>, Cleanings)> {
        let manifest = &mut Some(self.state.lock()).filter(|state| !state.is_being_copied())?.manifest;
        let is_overdue = |segment: &Segment| now_ms.saturating_sub(segment.first_append_ms) > policy.max_lag_ms;
        if let Some(active) = manifest.segments.last_mut() {
            active.sealed |= is_overdue(active);
        }
        let stable = manifest.stable_offset();
        let is_cleanable = |segment: &&Segment| {
            let old_enough = policy.min_lag_ms == 0 || segment.newest_ms() <= now_ms.saturating_sub(policy.min_lag_ms);
            segment.sealed && segment.damage.is_empty() && old_enough && segment.next_offset <= stable
        };
        let cleanable = &manifest.segments[..manifest.segments.iter().take_while(is_cleanable).count()];
        let dirty = &cleanable[manifest.segment_index(manifest.cleanings.clean_below).min(cleanable.len())..];
        let size = |segments: &[Segment]| segments.iter().map(|segment| segment.size).sum::<u64>() as f64;
        let dirty_enough = dirty
            .first()
            .is_some_and(|first| is_overdue(first) || size(dirty) >= size(cleanable) * policy.min_dirty_ratio);
        let expired = manifest.cleanings.expired_below(now_ms.saturating_sub(policy.tombstone_ms));
        let can_expire = expired.zip(cleanable.last()).is_some_and(|(below, last)| below <= last.next_offset);
        (dirty_enough || can_expire).then(|| (cleanable.to_vec(), manifest.cleanings.clone()))
    }
}

impl Pass<'_> {
    fn run(&mut self, segments: &[Segment], max_keys: usize) -> Result<ControlFlow<()>, StorageError> {
        for segment in segments.iter().filter(|segment| segment.next_offset > self.dirty.start).collect::<Vec<_>>() {
            if self
                .each_batch(segment, |pass, batch| pass.learn_keys(batch, max_keys).map_err(Fault::Batch))?
                .is_break()
            {
                break;
            }
        }
        let mut rest = &segments[..segments.partition_point(|segment| segment.base_offset < self.dirty.end)];
        let segment_bytes = self.log.state.lock().manifest.roll.bytes;
        while let [first, later @ ..] = rest {
            let mut size = first.size;
            let fits = |segment: &&Segment| {
                size += segment.size;
                size <= segment_bytes
            };
            let (group, later) = rest.split_at(1 + later.iter().take_while(fits).count());
            if self.replace(group)?.is_break() {
                return Ok(Break(()));
            }
            rest = later;
        }
        Ok(if (self.proceed)() { Continue(()) } else { Break(()) })
    }

    fn each_batch(
        &mut self,
        segment: &Segment,
        mut visit: impl FnMut(&mut Self, Batch) -> Result<ControlFlow<()>, Fault>,
    ) -> Result<ControlFlow<()>, StorageError> {
        Scanner::new(&self.log.volume, segment, LONG_READ)?.verify_from(0, |position, batch| {
            if !(self.proceed)() {
                return Ok(Break(()));
            }
            visit(self, batch).map_err(|fault| match fault {
                Fault::Batch(cause) => Damage::new(&segment.files.records, position, cause).into(),
                Fault::Storage(error) => error,
            })
        })
    }

    fn learn_keys(&mut self, batch: Batch, max_keys: usize) -> Result<ControlFlow<()>, BatchError> {
        if batch.header.next_offset() <= self.dirty.start {
            return Ok(Continue(()));
        }
        if batch.header.is_control() || self.aborted.contains(&batch.header) {
            self.dirty.end = batch.header.next_offset();
            return Ok(Continue(()));
        }
        for record in batch.records(&mut self.inflater, MAX_INFLATED_BYTES)? {
            let record = record?;
            let offset = batch.header.base_offset + i64::from(record.offset_delta);
            if let Some(key) = record.key.filter(|_| offset >= self.dirty.start) {
                if self.newest.len() == max_keys {
                    return Ok(Break(()));
                }
                self.newest.insert(self.hasher.hash(key).as_u64(), offset);
                self.dirty.end = offset + 1;
            }
        }
        self.dirty.end = batch.header.next_offset();
        Ok(Continue(()))
    }

    /// Writes what survives of `group` to one new segment, and swaps that in.
    fn replace(&mut self, group: &[Segment]) -> Result<ControlFlow<()>, StorageError> {
        let (log, first) = (self.log, &group[0]);
        let mut output =
            Output::create(log, first.base_offset, first.generation.wrapping_add(1), first.first_append_ms)?;
        let files = output.segment.files.clone();
        let written = self.write(group, &mut output);

        let mut state = log.state.lock();
        let index = state.manifest.segment_index(first.base_offset);
        let unchanged = state.manifest.segments.get(index).is_some_and(|live| live.files == first.files);
        if !matches!(written, Ok(Continue(()))) || !unchanged || state.replacements != self.replacements {
            drop(state);
            files.remove(&log.volume)?;
            return written.map(|_| Break(()));
        }
        let successor = (output.segment.size > 0).then_some(output.segment);
        let unused = successor.is_none().then_some(files);
        let old: Vec<_> = state.manifest.segments.splice(index..index + group.len(), successor).collect();
        // Their records are gone. They must leave the list before their markers go, or readers would skip later records.
        let Manifest { isolation, cleanings, .. } = &mut state.manifest;
        let cleaned = 0..self.dirty.end.min(old.last().map_or(0, |last| last.next_offset));
        if let Some(last) = isolation.with_markers_in(cleaned.clone()).last() {
            cleanings.forgotten_below = cleanings.forgotten_below.max(last.marker_offset + 1);
        }
        isolation.replace(cleaned, Vec::new());
        state.replaced.extend(old.into_iter().map(|segment| segment.files).chain(unused));
        Ok(Continue(()))
    }

    fn write(&mut self, group: &[Segment], output: &mut Output) -> Result<ControlFlow<()>, StorageError> {
        for segment in group {
            let copy = |pass: &mut Self, batch: Batch| {
                match pass.thin(batch).map_err(Fault::Batch)? {
                    Thinned::Whole => output.push(batch, segment.last_append_ms),
                    Thinned::Part(bytes) => {
                        output.push(Batch::parse(&bytes).map_err(Fault::Batch)?, segment.last_append_ms)
                    }
                    Thinned::Gone => Ok(()),
                }
                .map(Continue)
                .map_err(Fault::Storage)
            };
            if self.each_batch(segment, copy)?.is_break() {
                return Ok(Break(()));
            }
        }
        output.finish(self.log).map(Continue)
    }

    fn thin(&mut self, batch: Batch) -> Result<Thinned, BatchError> {
        let header = batch.header;
        if header.base_offset >= self.dirty.end {
            return Ok(Thinned::Whole);
        }
        // An empty header carries a reader over the gap to the end, and keeps a producer's last sequence in the log.
        let keeps_header =
            header.next_offset() >= self.dirty.end || self.producers_last_batches.contains(&header.base_offset);
        // A marker outlasts its records, and waits like a tombstone for readers that have seen them.
        if header.is_control() {
            let is_needed = self.awaiting_markers.remove(&header.producer_id) || keeps_header;
            let is_expired = header.base_offset < self.tombstones_expired_below;
            self.kept_new_tombstone |= self.dirty.contains(&header.base_offset);
            return Ok(if is_expired && !is_needed { Thinned::Gone } else { Thinned::Whole });
        }
        let (mut kept, mut record_count, mut max_timestamp) = (Vec::new(), 0, -1);
        let is_aborted = self.aborted.contains(&header);
        for record in batch.records(&mut self.inflater, MAX_INFLATED_BYTES)?.take_while(|_| !is_aborted) {
            let record = record?;
            let offset = header.base_offset + i64::from(record.offset_delta);
            // A record from before the topic was compacted may have no key. Nothing replaces it, so it stays.
            let newest = record.key.and_then(|key| self.newest.get(&self.hasher.hash(key).as_u64()));
            let is_tombstone = record.key.is_some() && record.value.is_none();
            if newest.is_some_and(|&newest| newest > offset) || (is_tombstone && offset < self.tombstones_expired_below)
            {
                continue;
            }
            self.kept_new_tombstone |= is_tombstone && self.dirty.contains(&offset);
            kept.extend_from_slice(record.encoded);
            record_count += 1;
            max_timestamp = max_timestamp.max(header.timestamp(record.timestamp_delta));
        }
        if record_count > 0 && header.is_transactional() {
            self.awaiting_markers.insert(header.producer_id);
        }
        Ok(match record_count {
            0 if !keeps_header => Thinned::Gone,
            all if all == header.record_count => Thinned::Whole,
            0 => Thinned::Part(batch::rewrite(Header { record_count, ..header }, Codec::None, &[])?),
            _ => {
                Thinned::Part(batch::rewrite(Header { record_count, max_timestamp, ..header }, header.codec()?, &kept)?)
            }
        })
    }
}

enum Thinned {
    Whole,
    Part(Vec<u8>),
    Gone,
}

enum Fault {
    Batch(BatchError),
    Storage(StorageError),
}
