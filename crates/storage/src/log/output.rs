//! A whole new segment, written in large pieces beside the log.

use std::sync::Arc;

use ordlog_protocol::batch::Batch;

use super::Log;
use super::scan::LONG_READ;
use super::segment::{Segment, SegmentFiles};
use crate::disk::File;
use crate::{IoContext, StorageError};

pub(super) struct Output {
    file: Arc<dyn File>,
    pub segment: Segment,
    pending: Vec<u8>,
}

impl Output {
    pub fn create(log: &Log, base_offset: i64, generation: u32, first_append_ms: i64) -> Result<Self, StorageError> {
        let files = SegmentFiles::new(&log.folder, log.partition, base_offset, generation);
        let file = log.volume.create(&files.records)?;
        let segment = Segment { sealed: true, ..Segment::new(files, base_offset, generation, first_append_ms) };
        Ok(Self { file, segment, pending: Vec::new() })
    }

    pub fn push(&mut self, batch: Batch, appended_ms: i64) -> Result<(), StorageError> {
        self.pending.extend_from_slice(batch.bytes());
        self.segment.note(&batch.header, appended_ms);
        if self.pending.len() >= LONG_READ { self.write() } else { Ok(()) }
    }

    pub fn write(&mut self) -> Result<(), StorageError> {
        self.file.write(self.segment.written, &self.pending).during("write", &self.segment.files.records)?;
        self.segment.written = self.segment.size;
        self.pending.clear();
        Ok(())
    }

    pub fn finish(&mut self, log: &Log) -> Result<(), StorageError> {
        self.write()?;
        let segment = &mut self.segment;
        self.file.sync().during("sync", &segment.files.records)?;
        segment.synced = segment.size;
        if segment.index.is_worth_storing(true) {
            let stored = segment.index.store(&log.volume, &segment.files)?;
            segment.index.mark_stored(stored);
        }
        Ok(())
    }
}
