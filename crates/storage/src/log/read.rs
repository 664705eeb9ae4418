//! Reading by offset.

use bytes::Bytes;
use ordlog_protocol::batch::{self, Header};
use smallvec::SmallVec;

use super::scan::Scanner;
use super::segment::Segment;
use super::{Log, State};
use crate::{Damage, IoContext, Lease, StorageError};

/// Less than this is cheaper to copy than to send from its file.
const SMALLEST_LEASE: usize = 32 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Bounds {
    pub start: i64,
    /// Where the oldest open transaction begins, or else the end.
    pub stable: i64,
    pub end: i64,
}

#[derive(Debug, Clone, Copy)]
pub struct Limit {
    pub bytes: usize,
    /// Gives the first batch even if it is larger, so that a reader always gets on.
    pub at_least_one: bool,
    /// The most to copy out of a file. It too gives way to `at_least_one`.
    pub copied_bytes: usize,
    /// Only batches that start below this offset.
    pub below: i64,
}

impl Limit {
    /// At most `bytes`, or one batch.
    pub const fn of(bytes: usize) -> Self {
        Self { bytes, at_least_one: true, copied_bytes: usize::MAX, below: i64::MAX }
    }

    pub(super) fn allows(&self, taken: usize, more: usize) -> bool {
        taken + more <= self.bytes || (taken == 0 && self.at_least_one)
    }
}

pub enum Slice {
    Memory(Bytes),
    File { lease: Lease, position: u64, length: usize },
}

/// Consecutive whole batches, as they are stored.
#[derive(Default)]
pub struct Slices {
    pub parts: SmallVec<[Slice; 1]>,
    pub size: usize,
    /// How much of it was copied out of a file.
    pub copied: usize,
}

impl Slices {
    pub(super) fn push(&mut self, slice: Slice) {
        self.size += match &slice {
            Slice::Memory(bytes) if bytes.is_empty() => return,
            Slice::Memory(bytes) => bytes.len(),
            Slice::File { length, .. } => *length,
        };
        self.parts.push(slice);
    }

    pub fn to_vec(&self) -> std::io::Result<Vec<u8>> {
        let mut all = Vec::with_capacity(self.size);
        for part in &self.parts {
            match part {
                Slice::Memory(bytes) => all.extend_from_slice(bytes),
                Slice::File { lease, position, length } => all.extend(lease.file().read(*position, *length)?),
            }
        }
        Ok(all)
    }
}

pub struct Read {
    pub bounds: Bounds,
    /// `None` if the offset is out of range.
    pub batches: Option<Slices>,
}

impl Log {
    /// Like [`Self::read`], but gives `None` rather than touch a file.
    pub fn read_from_memory(&self, offset: i64, limit: Limit) -> Option<Read> {
        let mut state = self.state.lock();
        let bounds = state.manifest.bounds();
        let batches = if !(bounds.start..=bounds.end).contains(&offset) {
            None
        } else if offset >= bounds.end.min(limit.below) || !limit.allows(0, batch::HEADER_BYTES) {
            Some(Slices::default())
        } else {
            Some(state.tail.read(offset, limit)?)
        };
        Some(Read { bounds, batches })
    }

    /// Whole batches from the one that holds `offset`, or else from the next one that compaction has left.
    pub fn read(&self, offset: i64, limit: Limit) -> Result<Read, StorageError> {
        loop {
            if let Some(read) = self.read_from_memory(offset, limit) {
                return Ok(read);
            }
            let (bounds, segment, limit) = {
                let State { manifest, tail, .. } = &*self.state.lock();
                // A limit among the records of the tail is none for the files.
                let below = if tail.holds(limit.below) { i64::MAX } else { limit.below };
                (
                    manifest.bounds(),
                    manifest.segments.get(manifest.segment_index(offset)).cloned(),
                    Limit { below, ..limit },
                )
            };
            // Retention may have passed the offset since the first look.
            let Some(segment) = segment.filter(|_| offset >= bounds.start) else {
                return Ok(Read { bounds, batches: (offset >= bounds.start).then(Slices::default) });
            };
            match self.read_segment(&segment, offset, limit) {
                Ok(batches) => return Ok(Read { bounds, batches: Some(batches) }),
                Err(_) if !self.holds(&segment) => {}
                Err(StorageError::Damaged(damage)) => {
                    self.note_damage(&damage);
                    return Err(damage.into());
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// The position and header of the first batch with anything at or after `offset`.
    fn seek(&self, scanner: &mut Scanner, segment: &Segment, offset: i64) -> Result<(u64, Header), StorageError> {
        let near = segment.floor(&self.volume, |entry| entry.offset <= offset);
        let (mut position, mut passed) = (near.map_or(0, |entry| entry.position), None::<&Damage>);
        loop {
            match (scanner.header(position)?, passed) {
                // What looks like a gap may be the records of the damaged batch.
                (header, Some(damage)) if header.base_offset > offset => return Err(damage.clone().into()),
                (header, _) if header.next_offset() > offset => return Ok((position, header)),
                (header, _) => {
                    passed = segment.damage.iter().find(|damage| damage.position == position);
                    position += header.size as u64;
                }
            }
        }
    }

    fn read_segment(&self, segment: &Segment, offset: i64, limit: Limit) -> Result<Slices, StorageError> {
        let (path, mut scanner) = (&segment.files.records, Scanner::new(&self.volume, segment, 1 << 10)?);
        let (start, first) = self.seek(&mut scanner, segment, offset)?;
        if first.base_offset >= limit.below {
            return Ok(Slices::default());
        }
        // Known damage ends the read, because not every client checks what it gets.
        let damage =
            segment.damage.iter().filter(|damage| damage.position >= start).min_by_key(|damage| damage.position);
        let mut sound_end = match damage {
            Some(damage) if damage.position < start + first.size as u64 => return Err(damage.clone().into()),
            Some(damage) => damage.position,
            None => segment.written,
        };
        if limit.below < segment.next_offset {
            sound_end = self.seek(&mut scanner, segment, limit.below)?.0.clamp(start, sound_end);
        }

        let mut slices = Slices::default();
        let worth_leasing = limit.bytes.min((sound_end - start) as usize).max(first.size) >= SMALLEST_LEASE;
        let lease = worth_leasing.then(|| self.volume.lease(&scanner.file)).flatten();
        let most = if lease.is_some() { limit.bytes } else { limit.bytes.min(limit.copied_bytes) };
        if first.size > most && !limit.at_least_one {
            return Ok(slices);
        }
        let furthest = sound_end.min(start.saturating_add(most as u64));
        let mut end = start + first.size as u64;
        if furthest == segment.written && damage.is_none() {
            end = furthest;
        } else if let Some(entry) = segment.floor(&self.volume, |entry| entry.position <= furthest) {
            end = end.max(entry.position);
        }
        // The index alone fills a large read well enough.
        if furthest.saturating_sub(end) > (end - start) / 16 {
            while let Some(next) =
                scanner.header(end).ok().map(|next| end + next.size as u64).filter(|&next| next <= furthest)
            {
                end = next;
            }
        }

        let length = (end - start) as usize;
        slices.copied = if lease.is_some() { 0 } else { length };
        slices.push(match lease {
            Some(lease) => {
                lease.file().prefetch(start, length).during("read", path)?;
                Slice::File { lease, position: start, length }
            }
            None => Slice::Memory(scanner.file.read(start, length).during("read", path)?.into()),
        });
        Ok(slices)
    }
}
