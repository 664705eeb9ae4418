//! Finding a record by its time. Timestamps are the producers', so they come in any order.

use std::ops::ControlFlow;

use ordlog_protocol::batch;
use ordlog_protocol::compression::Inflater;

use super::{Limit, Log, MAX_INFLATED_BYTES};
use crate::{Damage, IoContext, StorageError};

/// A little more than lies between two index entries.
const STEP: Limit = Limit::of(24 << 10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Located {
    pub offset: i64,
    pub timestamp: i64,
    pub leader_epoch: i32,
}

impl Log {
    /// The first record whose timestamp is at or after `timestamp`.
    pub fn find_time(&self, timestamp: i64) -> Result<Option<Located>, StorageError> {
        self.search(timestamp, |_| ControlFlow::Break(()))
    }

    /// The first record with the newest timestamp.
    pub fn find_newest(&self) -> Result<Option<Located>, StorageError> {
        let newest = self.state.lock().manifest.segments.iter().map(|segment| segment.max_timestamp).max();
        match self.find_time(newest.unwrap_or_default().max(0))? {
            // That record lies below the start offset, in a segment that is still there.
            None => self.search(0, |found| ControlFlow::Continue(found.timestamp.saturating_add(1))),
            found => Ok(found),
        }
    }

    /// Walks the records at or after `timestamp`, which `next` may raise after each, and returns the last of them.
    fn search(
        &self,
        mut timestamp: i64,
        next: impl Fn(Located) -> ControlFlow<(), i64>,
    ) -> Result<Option<Located>, StorageError> {
        let (mut offset, mut inflater, mut last) = (0, Inflater::default(), None);
        loop {
            let segment = {
                let manifest = &self.state.lock().manifest;
                offset = offset.max(manifest.start_offset);
                let later = &manifest.segments[manifest.segment_index(offset)..];
                later.iter().find(|segment| segment.max_timestamp >= timestamp).cloned()
            };
            let Some(segment) = segment else { return Ok(last) };
            let near = segment.floor(&self.volume, |entry| entry.earlier_max_timestamp < timestamp);
            offset = offset.max(near.map_or(segment.base_offset, |entry| entry.offset));

            let Some(slices) = self.read(offset, STEP)?.batches else { continue };
            let bytes = slices.to_vec().during("read", &segment.files.records)?;
            let damaged = |cause| Damage::new(&segment.files.records, near.map_or(0, |entry| entry.position), cause);
            let from = offset;
            for batch in batch::batches(&bytes) {
                let (batch, header) = batch.map(|batch| (batch, batch.header)).map_err(damaged)?;
                offset = offset.max(header.next_offset());
                if header.max_timestamp < timestamp {
                    continue;
                }
                batch.verify().map_err(damaged)?;
                for record in batch.records(&mut inflater, MAX_INFLATED_BYTES).map_err(damaged)? {
                    let record = record.map_err(damaged)?;
                    let found = Located {
                        offset: header.base_offset + i64::from(record.offset_delta),
                        timestamp: header.timestamp(record.timestamp_delta),
                        leader_epoch: header.leader_epoch,
                    };
                    if found.offset >= from && found.timestamp >= timestamp {
                        last = Some(found);
                        let ControlFlow::Continue(raised) = next(found) else { return Ok(last) };
                        timestamp = raised;
                    }
                }
            }
            if offset == from {
                return Ok(last);
            }
        }
    }
}
