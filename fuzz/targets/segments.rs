//! Recovery of a log whose checkpoint, segments and index are damaged, and then scrubbing, reading, searching and
//! compacting it. The input is a byte each for the log and for forgery, and then the damage.

#![no_main]

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::path::Path;
use std::sync::{Arc, LazyLock};

use ordlog_fuzz::{damage, memory, plant};
use ordlog_protocol::batch::{self, BatchBuilder, Header, Producer};
use ordlog_protocol::compression::Codec;
use ordlog_storage::disk::SimulatedDisk;
use ordlog_storage::log::{self, CompactionPolicy, Limit, Log, Manifest, RollPolicy};
use ordlog_storage::{Volume, checkpoint};

const FOLDER: &str = "/data/topic";
const INDEX_ENTRY_BYTES: usize = 28;
const COMPACTION: CompactionPolicy =
    CompactionPolicy { min_dirty_ratio: 0.0, min_lag_ms: 0, max_lag_ms: 0, tombstone_ms: 0, memory_bytes: 1 << 16 };

struct Stored {
    disk: SimulatedDisk,
    /// By their first offsets.
    batches: BTreeMap<i64, Vec<u8>>,
    is_compacted: bool,
}

/// Small segments in every codec, the same with gaps, and a segment that is large enough for an index file.
static LOGS: LazyLock<[Stored; 3]> =
    LazyLock::new(|| [store(10, 8, 500, false), store(10, 8, 500, true), store(19, 5600, 300_000, false)]);

libfuzzer_sys::fuzz_target!(
    init: plant("segments", damage::seeds(&[&[0, 0], &[1, 0], &[2, 0], &[0, 1], &[2, 1]])),
    |input: &[u8]| memory::within(32 << 20, || check(input))
);

fn check(input: &[u8]) {
    let &[choice, forgery, ref script @ ..] = input else { return };
    let (stored, is_forged) = (&LOGS[usize::from(choice) % LOGS.len()], forgery % 2 == 1);
    let disk = stored.disk.unplug();
    let steps = damage::inflict(&disk, script, landmarks);
    if is_forged {
        forge(&disk);
    }
    let Ok(Some(manifest)) = checkpoint::load::<Manifest>(&disk, Path::new("/data")) else { return };
    let volume = Volume::new(Arc::new(disk.clone()), 30);
    let log = log::recover_folder(&volume, &Path::new(FOLDER).into(), [(0, manifest)]).unwrap().remove(0);
    let end = log.bounds().end;
    // Reads are not verified, so before a scrub they only have to return.
    std::hint::black_box((log.read(end / 2, Limit::of(1 << 20)).is_ok(), log.find_newest().is_ok()));
    assert!(log.scrub(|_| ControlFlow::Continue(())).expect("damage is noted, and ends no scrub").is_continue());

    // From the start to the first damage, a reader gets what was written.
    let (mut offset, mut expected) = (0, stored.batches.values());
    while let Some(bytes) = read(&log, offset, Limit::of(700)).filter(|_| offset < end && !is_forged) {
        assert!(!bytes.is_empty(), "a reader is stuck at {offset}");
        for batch in batch::batches(&bytes).map(Result::unwrap) {
            let written = expected.next().expect("no more batches are read than were written");
            // No checksum covers the leader epoch or the offset. One wrong offset shows, unless it has a gap to move in.
            assert!(batch.bytes()[16..] == written[16..] || steps > 1 && batch.verify().is_ok(), "at {offset}");
            assert!(batch.bytes()[..8] == written[..8] || steps > 1 || stored.is_compacted, "at {offset}");
            assert!(batch.header.next_offset() <= end);
            offset = batch.header.next_offset();
        }
    }
    assert!(is_forged || offset == end || !log.damage().is_empty(), "records are lost without a word");

    for offset in (0..end).step_by(7) {
        let limit = Limit { below: offset + 9, ..Limit::of(40_000) };
        assert!(read(&log, offset, limit).is_none_or(|bytes| bytes.len() <= limit.bytes || is_forged));
        assert!(log.find_time(offset).ok().flatten().is_none_or(|found| found.timestamp >= offset));
    }
    append(&log, 0, 8);
    assert_eq!(read(&log, end, Limit::of(0)).map(|bytes| Header::parse(&bytes).unwrap().base_offset), Some(end));
    if log.compact(&COMPACTION, 2, Default::default, &|| true).is_ok() {
        assert_eq!(log.bounds().end, end + 3);
    }
}

fn read(log: &Log, offset: i64, limit: Limit) -> Option<Vec<u8>> {
    log.read(offset, limit).ok()?.batches?.to_vec().ok()
}

/// Three records, whose timestamps are their offsets. Later batches replace all keys of some batches.
fn append(log: &Log, number: usize, value_bytes: usize) {
    let (mut builder, first) = (BatchBuilder::with_capacity(0), log.bounds().end);
    for offset in first..first + 3 {
        let key = if number % 3 == 1 { 0 } else { offset as u8 };
        builder.push(offset, Some(&[key]), Some(&vec![key; value_bytes]));
    }
    let codec = if value_bytes < 100 { Codec::ALL[number % 5] } else { Codec::None };
    let bytes = builder.finish(codec, Producer::ANONYMOUS).unwrap();
    log.append(&bytes, &Header::parse(&bytes).unwrap(), 0, 0);
}

fn store(count: usize, value_bytes: usize, segment_bytes: u64, is_compacted: bool) -> Stored {
    let disk = SimulatedDisk::new(0);
    let volume = Volume::new(Arc::new(disk.clone()), 30);
    let log = Log::new(volume.clone(), Path::new(FOLDER).into(), 0);
    log.set_roll_policy(RollPolicy { bytes: segment_bytes, ms: i64::MAX });
    (0..count).for_each(|number| append(&log, number, value_bytes));
    if is_compacted {
        assert!(log.compact(&COMPACTION, 1, Default::default, &|| true).unwrap());
    }
    log.write_behind().and_then(|()| log.store_indexes()).unwrap();
    let snapshot = log.snapshot();
    log.sync(&snapshot.manifest).and_then(|_| log.remove_replaced(snapshot.replaced)).unwrap();
    volume.sync_folders().unwrap();
    checkpoint::store(&disk, Path::new("/data"), &snapshot.manifest).unwrap();
    assert!(value_bytes < 100 || damage::files(&disk).iter().any(|path| is_index(path)));

    let batches = (0..log.bounds().end).map(|offset| read(&log, offset, Limit::of(0)).unwrap());
    let batches = batches.map(|bytes| (Header::parse(&bytes).unwrap().base_offset, bytes)).collect();
    Stored { disk, batches, is_compacted }
}

fn is_index(path: &Path) -> bool {
    path.extension().is_some_and(|kind| kind == "index")
}

/// Where the batches or the index entries begin.
fn landmarks(path: &Path, bytes: &[u8]) -> Vec<usize> {
    if is_index(path) {
        return (0..bytes.len() / INDEX_ENTRY_BYTES).map(|entry| entry * INDEX_ENTRY_BYTES).collect();
    }
    batch::batches(bytes).flatten().map(|batch| batch.bytes().as_ptr().addr() - bytes.as_ptr().addr()).collect()
}

/// Gives each batch and index entry the checksum of what it now holds.
fn forge(disk: &SimulatedDisk) {
    for path in damage::files(disk) {
        let mut bytes = damage::read(disk, &path);
        for at in landmarks(&path, &bytes) {
            let (place, crc) = match &bytes[at..] {
                entry if is_index(&path) => (24, crc_fast::crc32_iscsi(&entry[..24]).to_le_bytes()),
                batch => (17, crc_fast::crc32_iscsi(&batch[21..Header::parse(batch).unwrap().size]).to_be_bytes()),
            };
            bytes[at + place..][..4].copy_from_slice(&crc);
        }
        damage::replace(disk, &path, &bytes);
    }
}
