//! Walks the batches of a segment's file, and verifies them.

use std::ops::ControlFlow;
use std::path::Path;
use std::sync::Arc;

use ordlog_protocol::batch::{Batch, HEADER_BYTES, Header};

use super::Log;
use super::segment::Segment;
use crate::disk::File;
use crate::{Damage, IoContext, StorageError, Volume};

pub(super) struct Scanner {
    pub file: Arc<dyn File>,
    path: Arc<Path>,
    end: u64,
    offsets: std::ops::Range<i64>,
    read_ahead: usize,
    window: Vec<u8>,
    window_at: u64,
}

impl Scanner {
    /// Reads what has been written of `segment`, `read_ahead` bytes at a time.
    pub fn new(volume: &Volume, segment: &Segment, read_ahead: usize) -> Result<Self, StorageError> {
        let (path, offsets) = (segment.files.records.clone(), segment.base_offset..segment.next_offset);
        let file = volume.open(&path)?;
        Ok(Self { file, path, end: segment.written, offsets, read_ahead, window: Vec::new(), window_at: 0 })
    }

    fn damaged(&self, position: u64, cause: impl ToString) -> StorageError {
        Damage::new(&self.path, position, cause).into()
    }

    fn load(&mut self, position: u64, length: usize) -> Result<&[u8], StorageError> {
        if position + length as u64 > self.end {
            return Err(self.damaged(position, "a batch runs past the end of the segment"));
        }
        if position < self.window_at || position + length as u64 > self.window_at + self.window.len() as u64 {
            self.window.resize(length.max(self.read_ahead).min((self.end - position) as usize), 0);
            self.window_at = position;
            let read = self.file.read_at(position, &mut self.window).during("read", &self.path);
            read.inspect_err(|_| self.window.clear())?;
        }
        Ok(&self.window[(position - self.window_at) as usize..][..length])
    }

    pub fn header(&mut self, position: u64) -> Result<Header, StorageError> {
        let header =
            Header::parse(self.load(position, HEADER_BYTES)?).map_err(|cause| self.damaged(position, cause))?;
        let is_inside = self.offsets.contains(&header.base_offset) && header.next_offset() <= self.offsets.end;
        if position + header.size as u64 > self.end || !is_inside {
            return Err(self.damaged(position, "a batch's length or offset lies outside the segment"));
        }
        Ok(header)
    }

    /// Visits each batch from `position` on, with its position, after verifying it.
    pub fn verify_from(
        &mut self,
        mut position: u64,
        mut visit: impl FnMut(u64, Batch) -> Result<ControlFlow<()>, StorageError>,
    ) -> Result<ControlFlow<()>, StorageError> {
        let (path, mut next_offset, mut leapt_at) = (self.path.clone(), self.offsets.start, None);
        while position < self.end {
            let header = self.header(position)?;
            // The checksum leaves the offset out. One that is too high shows only at the next batch.
            if header.base_offset < next_offset {
                return Err(self.damaged(leapt_at.unwrap_or(position), "a batch's offsets overlap its neighbour's"));
            }
            leapt_at = (header.base_offset > next_offset).then_some(position);
            let batch =
                Batch::parse(self.load(position, header.size)?).and_then(|batch| batch.verify().map(|()| batch));
            if visit(position, batch.map_err(|cause| Damage::new(&path, position, cause))?)?.is_break() {
                return Ok(ControlFlow::Break(()));
            }
            (position, next_offset) = (position + header.size as u64, header.next_offset());
        }
        Ok(ControlFlow::Continue(()))
    }
}

/// For reading a whole segment.
pub(super) const LONG_READ: usize = 256 << 10;

impl Log {
    /// Verifies every written batch, and notes the first damage in each segment. `pace` hears of each batch's size, and
    /// may wait or end the scrub.
    pub fn scrub(&self, mut pace: impl FnMut(usize) -> ControlFlow<()>) -> Result<ControlFlow<()>, StorageError> {
        let mut segments = self.state.lock().manifest.segments.clone();
        for segment in &mut segments {
            // A file that is cut short or missing ends at its damage.
            segment.written = segment.damage.iter().map(|damage| damage.position).fold(segment.written, u64::min);
        }
        for segment in segments.iter().filter(|segment| segment.written > 0) {
            let scanner = Scanner::new(&self.volume, segment, LONG_READ);
            match scanner.and_then(|mut scanner| scanner.verify_from(0, |_, batch| Ok(pace(batch.header.size)))) {
                Ok(ControlFlow::Break(())) => return Ok(ControlFlow::Break(())),
                Err(StorageError::Damaged(damage)) => self.note_damage(&damage),
                Err(error) if self.holds(segment) => return Err(error),
                _ => {}
            }
        }
        Ok(ControlFlow::Continue(()))
    }

    /// False once retention, compaction or deletion has taken the segment away.
    pub(super) fn holds(&self, segment: &Segment) -> bool {
        self.state.lock().manifest.segment_mut(&segment.files).is_some()
    }
}
