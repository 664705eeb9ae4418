//! Where retention would move a log's start, and the move itself.

use super::Log;
use super::segment::Segment;

impl Log {
    /// The offset after the leading segments that are older than `cutoff_ms` and end at or below `keep_from`.
    pub fn start_by_age(&self, cutoff_ms: i64, keep_from: i64) -> i64 {
        self.start_after(|segment| segment.newest_ms() < cutoff_ms && segment.next_offset <= keep_from)
    }

    /// The offset after the leading segments that can go and leave at least `bytes`.
    pub fn start_by_size(&self, bytes: u64) -> i64 {
        let mut surplus = self.size().saturating_sub(bytes);
        self.start_after(|segment| surplus.checked_sub(segment.size).map(|left| surplus = left).is_some())
    }

    fn start_after(&self, mut can_go: impl FnMut(&Segment) -> bool) -> i64 {
        let manifest = &self.state.lock().manifest;
        let last = manifest.segments.iter().take_while(|segment| can_go(segment)).last();
        last.map_or(manifest.start_offset, |segment| segment.next_offset)
    }

    /// Moves the start forward, never past the end, and returns it. The move must be durable in the journal.
    pub fn advance_start(&self, offset: i64) -> i64 {
        let state = &mut *self.state.lock();
        let manifest = &mut state.manifest;
        manifest.start_offset = offset.clamp(manifest.start_offset, manifest.end_offset);
        manifest.isolation.replace(0..manifest.start_offset, Vec::new());
        let expired = manifest.segment_index(manifest.start_offset);
        state.expired.extend(manifest.segments.drain(..expired).map(|segment| segment.files));
        manifest.start_offset
    }
}
