//! Takes records from another replica, to catch up or to replace damage. They go to new segments beside the log, which
//! are swapped in at once and last from the next checkpoint, so a copy that is cut short changes nothing.

use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ordlog_protocol::batch;
use serde::{Deserialize, Serialize};

use super::compaction::Cleanings;
use super::output::Output;
use super::segment::Segment;
use super::{Aborted, Bounds, Limit, Log, Manifest, State};
use crate::{Damage, IoContext, StorageError};

const EXCERPT_BYTES: usize = 1 << 20;
const LONGEST_GAP_BETWEEN_EXCERPTS: Duration = Duration::from_secs(3);

/// What one replica reads for another.
#[derive(Serialize, Deserialize)]
pub struct Excerpt {
    /// The start of the log that it is from.
    pub start_offset: i64,
    forgotten_below: i64,
    /// Empty if nothing is left of the offsets that were asked for.
    batches: Bytes,
    /// The transactions whose markers are among them.
    aborted: Vec<Aborted>,
}

impl Excerpt {
    pub fn size(&self) -> usize {
        self.batches.len()
    }
}

pub struct Copy {
    offsets: Range<i64>,
    next_offset: i64,
    /// The log keeps its records before `offsets`.
    is_partial: bool,
    /// The source's, as the first excerpt showed it.
    forgotten_below: Option<i64>,
    replacements: u64,
    generation: u32,
    aborted: Vec<Aborted>,
    finished: Vec<Segment>,
    /// With its first batch's timestamp.
    current: Option<(Output, i64)>,
}

impl Copy {
    /// What is still to be fetched.
    pub fn wanted(&self) -> Option<Range<i64>> {
        Some(self.next_offset..self.offsets.end).filter(|wanted| !wanted.is_empty())
    }

    fn end_segment(&mut self) -> Result<(), StorageError> {
        self.current.iter_mut().try_for_each(|(output, _)| output.write())?;
        self.finished.extend(self.current.take().map(|(output, _)| output.segment));
        Ok(())
    }

    fn take_segments(&mut self) -> Vec<Segment> {
        self.finished.extend(self.current.take().map(|(output, _)| output.segment));
        std::mem::take(&mut self.finished)
    }
}

impl Log {
    /// `None` if this log does not reach that far.
    pub fn excerpt(&self, wanted: Range<i64>) -> Result<Option<Excerpt>, StorageError> {
        self.state.lock().excerpted = Some(Instant::now());
        loop {
            let Bounds { start, end, .. } = self.bounds();
            if end < wanted.end {
                return Ok(None);
            }
            // Before the read, as compaction drops a transaction from the list once it has dropped its records.
            let isolation = self.state.lock().manifest.isolation.clone();
            let limit = Limit { below: wanted.end, ..Limit::of(EXCERPT_BYTES) };
            // Retention may pass the offset between the two looks.
            let Some(slices) = self.read(wanted.start.clamp(start, end), limit)?.batches else { continue };
            let batches = Bytes::from(slices.to_vec().during("read", &self.folder)?);
            let next_offset = batch::batches(&batches).flatten().last().map_or(0, |last| last.header.next_offset());
            let aborted = isolation.with_markers_in(wanted.start..next_offset).to_vec();
            let forgotten_below = self.state.lock().manifest.cleanings.forgotten_below;
            return Ok(Some(Excerpt { start_offset: start, forgotten_below, batches, aborted }));
        }
    }

    fn copy_of(state: &State, offsets: Range<i64>, is_partial: bool) -> Copy {
        Copy {
            next_offset: offsets.start,
            offsets,
            is_partial,
            forgotten_below: None,
            replacements: state.replacements,
            // No file that the log has or makes can have such a name.
            generation: RandomState::new().hash_one(()) as u32 | 1 << 31,
            aborted: Vec::new(),
            finished: Vec::new(),
            current: None,
        }
    }

    /// Begins to copy what this log lacks of `source`. That is all of it only if the two cannot be joined.
    pub fn begin_catching_up(&self, source: &Manifest) -> Result<Copy, StorageError> {
        self.write_behind()?;
        let state = self.state.lock();
        let (own, end) = (&state.manifest, state.manifest.end_offset);
        let joins = (source.start_offset + 1..=source.end_offset).contains(&end)
            && own.start_offset <= source.start_offset
            && own.epoch_at(end - 1) == source.epoch_at(end - 1)
            && source.cleanings.forgotten_below <= end;
        Ok(Self::copy_of(&state, if joins { end } else { source.start_offset }..source.end_offset, joins))
    }

    /// Begins to copy the first damaged segment anew or, if `whole`, all of the log.
    pub fn begin_repair(&self, whole: bool) -> Result<Option<Copy>, StorageError> {
        let copy = {
            let mut state = self.state.lock();
            let manifest = &mut state.manifest;
            let Some(damaged) = manifest.segments.iter().position(|segment| !segment.damage.is_empty()) else {
                return Ok(None);
            };
            // Another replica's old value could come back behind a tombstone that is gone here.
            let whole = whole || manifest.cleanings.forgotten_below > manifest.segments[damaged].base_offset;
            let (first, last) = if whole { (0, manifest.segments.len() - 1) } else { (damaged, damaged) };
            manifest.segments[last].sealed = true;
            let offsets = manifest.segments[first].base_offset..manifest.segments[last].next_offset;
            Self::copy_of(&state, offsets, !whole)
        };
        self.write_behind().map(|()| Some(copy))
    }

    /// Verifies and writes an excerpt. False if the source has dropped a tombstone or an abort that this copy needs.
    pub fn extend_copy(&self, copy: &mut Copy, excerpt: &Excerpt, now_ms: i64) -> Result<bool, StorageError> {
        let needed_from = if copy.is_partial { copy.offsets.start } else { excerpt.forgotten_below };
        if excerpt.forgotten_below > *copy.forgotten_below.get_or_insert(needed_from) {
            return Ok(false);
        }
        let roll = self.state.lock().manifest.roll;
        let unsound =
            |cause: String| Damage::new(&self.folder, 0, format!("another replica sent a bad batch: {cause}"));
        for batch in batch::batches(&excerpt.batches) {
            let batch = batch.and_then(|batch| batch.verify().map(|()| batch));
            let batch = batch.map_err(|cause| unsound(cause.to_string()))?;
            let header = batch.header;
            if header.next_offset() <= copy.next_offset || header.next_offset() > copy.offsets.end {
                return Err(unsound("its offset is out of place".into()).into());
            }
            let is_full = |(output, first_ms): &(Output, i64)| {
                output.segment.size + header.size as u64 > roll.bytes
                    || header.max_timestamp.saturating_sub(*first_ms) > roll.ms
            };
            if copy.current.as_ref().is_some_and(is_full) {
                copy.end_segment()?;
            }
            let (output, _) = match &mut copy.current {
                Some(current) => current,
                none => none
                    .insert((Output::create(self, header.base_offset, copy.generation, now_ms)?, header.max_timestamp)),
            };
            output.push(batch, now_ms)?;
            copy.next_offset = header.next_offset();
        }
        copy.aborted.extend(&excerpt.aborted);
        if excerpt.batches.is_empty() {
            copy.next_offset = copy.offsets.end;
        }
        if copy.wanted().is_none() {
            copy.end_segment()?;
        }
        Ok(true)
    }

    /// Makes the log what `source` describes. Nothing may have been appended since the copy began.
    pub fn finish_catching_up(&self, mut copy: Copy, source: &Manifest) {
        {
            let state = &mut *self.state.lock();
            if !copy.is_partial {
                state.discard_segments();
                state.manifest.cleanings = Cleanings::afresh(copy.forgotten_below.unwrap_or(source.end_offset));
                state.manifest.start_offset = source.start_offset;
            }
            let (manifest, segments) = (&mut state.manifest, copy.take_segments());
            if let Some(last) = manifest.segments.last_mut() {
                last.sealed |= manifest.end_offset != source.end_offset;
            }
            manifest.segments.extend(segments);
            manifest.isolation.replace(if copy.is_partial { copy.offsets.start } else { 0 }..i64::MAX, copy.aborted);
            manifest.isolation.first_open = source.isolation.first_open;
            manifest.end_offset = source.end_offset;
            manifest.epochs.clone_from(&source.epochs);
        }
        self.advance_start(source.start_offset);
    }

    /// Swaps the copy in, unless the log has changed beneath it.
    pub fn finish_repair(&self, mut copy: Copy) -> Result<bool, StorageError> {
        let mut state = self.state.lock();
        let (manifest, Range { start, end }) = (&state.manifest, copy.offsets.clone());
        let old = manifest.segment_index(start)..manifest.segment_index(end);
        let forgotten_below = manifest.cleanings.forgotten_below;
        let is_same = state.replacements == copy.replacements
            && manifest.segments.get(old.end).is_none_or(|next| next.base_offset >= end)
            && (!copy.is_partial || forgotten_below <= start);
        if state.closed || old.is_empty() || !is_same {
            drop(state);
            return self.abandon(copy).map(|()| false);
        }
        let State { manifest, replaced, replacements, .. } = &mut *state;
        replaced.extend(manifest.segments.splice(old, copy.take_segments()).map(|segment| segment.files));
        manifest.isolation.replace(start..end, copy.aborted);
        let theirs = copy.forgotten_below.filter(|_| !copy.is_partial).unwrap_or_default();
        manifest.cleanings = Cleanings::afresh(forgotten_below.max(theirs));
        *replacements += 1;
        Ok(true)
    }

    pub fn abandon(&self, mut copy: Copy) -> Result<(), StorageError> {
        copy.take_segments().iter().try_for_each(|segment| segment.files.remove(&self.volume))
    }

    /// Empties a log that has moved to another node. Its files go after the next checkpoint.
    pub fn clear(&self) {
        // A failure leaves a tail without segments, which the next attempt drops.
        let _ = self.write_behind();
        let state = &mut *self.state.lock();
        state.discard_segments();
        state.manifest = Manifest { roll: state.manifest.roll, ..Manifest::default() };
    }
}

impl State {
    /// A copy has to start again if compaction drops a tombstone or an abort meanwhile.
    pub(super) fn is_being_copied(&self) -> bool {
        self.excerpted.is_some_and(|last| last.elapsed() < LONGEST_GAP_BETWEEN_EXCERPTS)
    }

    fn discard_segments(&mut self) {
        self.replaced.extend(self.manifest.segments.drain(..).map(|segment| segment.files));
        self.replacements += 1;
    }
}
