//! A partition's records: plain Kafka batches in segment files, behind a tail in memory.
//!
//! A log holds only what the journal has made durable, so appending does no I/O and cannot fail. The tail is written
//! behind in large pieces, and synced at checkpoints.

mod compaction;
mod copy;
mod index;
mod isolation;
mod output;
mod persist;
mod read;
mod recovery;
mod retention;
mod scan;
mod segment;
mod tail;
mod time;

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ordlog_protocol::batch::Header;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

pub use compaction::CompactionPolicy;
pub use copy::{Copy, Excerpt};
pub use isolation::{Aborted, CommittedView};
pub use persist::Snapshot;
pub use read::{Bounds, Limit, Read, Slice, Slices};
pub use recovery::recover_folder;
use segment::{Segment, SegmentFiles};
use tail::Tail;
pub use time::Located;

use crate::{Damage, Volume};

/// Stored batches passed the broker's own limit when they arrived, so this only guards against damage.
const MAX_INFLATED_BYTES: usize = i32::MAX as usize;

pub struct Log {
    volume: Arc<Volume>,
    folder: Arc<Path>,
    partition: i32,
    state: Mutex<State>,
    /// Held while files are written or removed, so that appends and reads never wait for the disk.
    writing: Mutex<()>,
}

/// All that a checkpoint keeps of a log.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Manifest {
    start_offset: i64,
    end_offset: i64,
    segments: Vec<Segment>,
    roll: RollPolicy,
    /// Each leader epoch that wrote records, with its first offset.
    epochs: Vec<(i32, i64)>,
    cleanings: compaction::Cleanings,
    isolation: isolation::Isolation,
}

impl Manifest {
    pub fn roll_policy(&self) -> RollPolicy {
        self.roll
    }
}

#[derive(Default)]
struct State {
    manifest: Manifest,
    tail: Tail,
    /// Wholly below the start offset. The journal knows that, so they can go at once.
    expired: Vec<SegmentFiles>,
    /// Replaced by compaction. Recovery needs them until a checkpoint names their successors.
    replaced: Vec<SegmentFiles>,
    /// How often another replica's records have taken the place of these.
    replacements: u64,
    /// When another replica last copied from this one.
    excerpted: Option<std::time::Instant>,
    closed: bool,
}

/// When a new segment begins.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct RollPolicy {
    pub bytes: u64,
    pub ms: i64,
}

impl Default for RollPolicy {
    fn default() -> Self {
        Self { bytes: 1 << 30, ms: i64::MAX }
    }
}

impl Log {
    /// An empty log. Its files appear in `folder` once it has records.
    pub fn new(volume: Arc<Volume>, folder: Arc<Path>, partition: i32) -> Self {
        Self { volume, folder, partition, state: Mutex::default(), writing: Mutex::default() }
    }

    pub fn folder(&self) -> &Arc<Path> {
        &self.folder
    }

    pub fn is_closed(&self) -> bool {
        self.state.lock().closed
    }

    pub fn set_roll_policy(&self, roll: RollPolicy) {
        self.state.lock().manifest.roll = roll;
    }

    pub fn bounds(&self) -> Bounds {
        self.state.lock().manifest.bounds()
    }

    pub fn size(&self) -> u64 {
        self.state.lock().manifest.size()
    }

    pub fn unwritten_bytes(&self) -> usize {
        self.state.lock().tail.size()
    }

    /// What recovery, reads, compaction and the scrub have found since the start.
    pub fn damage(&self) -> Vec<Damage> {
        self.state.lock().manifest.segments.iter().flat_map(|segment| segment.damage.clone()).collect()
    }

    /// Appends one whole batch, giving it the next offsets, and returns the size of the tail.
    pub fn append(&self, batch: &[u8], header: &Header, leader_epoch: i32, now_ms: i64) -> usize {
        let State { manifest, tail, .. } = &mut *self.state.lock();
        let header = Header { base_offset: manifest.end_offset, leader_epoch, ..*header };
        let roll = manifest.roll;
        let segment = match manifest.segments.last_mut() {
            Some(last) if last.has_room(batch.len(), now_ms, roll) => last,
            last => {
                if let Some(last) = last {
                    last.sealed = true;
                }
                let files = SegmentFiles::new(&self.folder, self.partition, header.base_offset, 0);
                manifest.segments.push_mut(Segment::new(files, header.base_offset, 0, now_ms))
            }
        };
        tail.push(segment, batch, &header);
        segment.note(&header, now_ms);
        if manifest.epochs.last().is_none_or(|&(epoch, _)| epoch != leader_epoch) {
            manifest.epochs.push((leader_epoch, header.base_offset));
        }
        manifest.end_offset = header.next_offset();
        self.volume.unwritten_bytes.fetch_add(batch.len(), Relaxed);
        tail.size()
    }

    /// The newest epoch up to `epoch` that wrote records, and the offset at which any later epoch begins.
    pub fn end_of_epoch(&self, epoch: i32) -> (i32, i64) {
        let manifest = &self.state.lock().manifest;
        let (known, later) = manifest.epochs.split_at(manifest.epochs.partition_point(|&(each, _)| each <= epoch));
        (known.last().map_or(epoch, |last| last.0), later.first().map_or(manifest.end_offset, |next| next.1))
    }

    /// The epoch that wrote `offset`.
    pub fn epoch_at(&self, offset: i64) -> Option<i32> {
        self.state.lock().manifest.epoch_at(offset)
    }

    fn note_damage(&self, damage: &Damage) {
        let segments = &mut self.state.lock().manifest.segments;
        let segment = segments.iter_mut().find(|segment| *segment.files.records == damage.path);
        if let Some(segment) =
            segment.filter(|segment| segment.damage.iter().all(|known| known.position != damage.position))
        {
            tracing::error!("{damage}");
            segment.damage.push(damage.clone());
            self.volume.note_damage();
        }
    }
}

impl Manifest {
    fn bounds(&self) -> Bounds {
        Bounds { start: self.start_offset, stable: self.stable_offset(), end: self.end_offset }
    }

    fn epoch_at(&self, offset: i64) -> Option<i32> {
        self.epochs.iter().rfind(|&&(_, first)| first <= offset).map(|&(epoch, _)| epoch)
    }

    fn size(&self) -> u64 {
        self.segments.iter().map(|segment| segment.size).sum()
    }

    /// The first segment with anything at or after `offset`.
    fn segment_index(&self, offset: i64) -> usize {
        self.segments.partition_point(|segment| segment.next_offset <= offset)
    }

    fn segment_mut(&mut self, files: &SegmentFiles) -> Option<&mut Segment> {
        self.segments.iter_mut().rfind(|segment| segment.files == *files)
    }
}
