//! The batches that are not yet in a segment's file. Readers share their memory.

use std::collections::VecDeque;

use bytes::{Bytes, BytesMut};
use ordlog_protocol::batch::{self, Header};

use super::read::{Limit, Slice, Slices};
use super::segment::Segment;

/// Buffers grow with the tail up to this size, so that a quiet partition takes little.
const LARGEST_BUFFER: usize = 64 << 10;

#[derive(Default)]
pub(super) struct Tail {
    pieces: VecDeque<Piece>,
    /// The batches after the last piece.
    open: BytesMut,
    open_at: Place,
    size: usize,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Place {
    /// The segment's base offset.
    pub segment: i64,
    pub position: u64,
    pub offset: i64,
}

/// Whole batches of one segment.
#[derive(Clone)]
pub(super) struct Piece {
    pub at: Place,
    pub bytes: Bytes,
}

impl Tail {
    pub fn size(&self) -> usize {
        self.size
    }

    /// Whether it begins at or before `offset`.
    pub fn holds(&self, offset: i64) -> bool {
        self.size > 0 && self.pieces.front().map_or(self.open_at, |piece| piece.at).offset <= offset
    }

    pub fn push(&mut self, segment: &Segment, batch: &[u8], header: &Header) {
        let fits = self.open.capacity() - self.open.len() >= batch.len();
        if !fits || self.open_at.segment != segment.base_offset {
            self.close_piece();
        }
        if !fits {
            // A whole number of such batches leaves no room unused.
            self.open = BytesMut::with_capacity(batch.len() * (self.size.min(LARGEST_BUFFER) / batch.len()).max(1));
        }
        let start = self.open.len();
        if start == 0 {
            self.open_at = Place { segment: segment.base_offset, position: segment.size, offset: header.base_offset };
        }
        self.open.extend_from_slice(batch);
        batch::stamp(&mut self.open[start..], header.base_offset, header.leader_epoch);
        self.size += batch.len();
    }

    fn close_piece(&mut self) {
        if !self.open.is_empty() {
            self.pieces.push_back(Piece { at: self.open_at, bytes: self.open.split().freeze() });
        }
    }

    /// Everything, for writing. The tail keeps it for readers until [`Self::release`].
    pub fn pieces(&mut self) -> Vec<Piece> {
        self.close_piece();
        self.open = BytesMut::new();
        self.pieces.iter().cloned().collect()
    }

    /// Drops the first pieces, and returns their size.
    pub fn release(&mut self, pieces: usize) -> usize {
        let released = self.pieces.drain(..pieces).map(|piece| piece.bytes.len()).sum();
        self.pieces.shrink_to(16);
        self.size -= released;
        released
    }

    /// Whole batches from the one that holds `offset`, or `None` if that one has left the tail.
    pub fn read(&mut self, offset: i64, limit: Limit) -> Option<Slices> {
        self.close_piece();
        let first = self.pieces.partition_point(|piece| piece.at.offset <= offset).checked_sub(1)?;
        let mut slices = Slices::default();
        for Piece { at, bytes } in self.pieces.range(first..) {
            let headers = |from: usize| batch::batches(&bytes[from..]).flatten().map(|batch| batch.header);
            let mut start = 0;
            if at.offset < offset {
                start = headers(0).take_while(|header| header.next_offset() <= offset).map(|header| header.size).sum();
            }
            let mut end = bytes.len();
            if slices.size + end - start > limit.bytes || limit.below < i64::MAX {
                end = start;
                for header in headers(start) {
                    if header.base_offset >= limit.below || !limit.allows(slices.size + end - start, header.size) {
                        break;
                    }
                    end += header.size;
                }
            }
            slices.push(Slice::Memory(bytes.slice(start..end)));
            if end < bytes.len() {
                break;
            }
        }
        Some(slices)
    }
}
