//! Acknowledged data that has changed on the disk is reported with its place, and is never dropped silently.

use std::ops::ControlFlow;
use std::path::Path;

use ordlog_storage::StorageError;
use ordlog_storage::disk::{Disk, Open, SimulatedDisk};
use ordlog_storage::log::Limit;

use super::rig::{self, Rig, files};
use crate::StartError;
use crate::shard::PartitionKey;

const PAGE: u64 = 4096;
const ALL: Limit = Limit::of(1 << 20);

fn filled(batches: i64, segment_bytes: u64) -> (SimulatedDisk, Rig, PartitionKey) {
    let (disk, key) = (SimulatedDisk::new(0), rig::key(1, 0));
    let mut rig = Rig::open(&disk, &rig::settings()).unwrap();
    rig.segment_bytes = segment_bytes;
    rig.commit(key, rig::create(key)).unwrap().unwrap();
    for batch in 0..batches {
        rig.commit(key, rig::append(key, batch * 10..batch * 10 + 10)).unwrap().unwrap();
    }
    (disk, rig, key)
}

fn change(disk: &SimulatedDisk, path: &Path, position: u64, to: impl Fn(u8) -> u8) {
    let file = disk.open(path, Open::Existing).unwrap();
    file.write(position, &[to(file.read(position, 1).unwrap()[0])]).unwrap();
}

fn refusal(disk: &SimulatedDisk) -> StartError {
    let changes = disk.changes();
    let error = Rig::open(disk, &rig::settings()).err().unwrap();
    assert_eq!(disk.changes(), changes + 1, "a refused folder is only opened");
    error
}

#[test]
fn damage_inside_the_journal_stops_the_start_until_the_operator_decides() {
    for byte in [0, 20, 100] {
        let (disk, _, key) = filled(5, 1 << 20);
        let journal = &files(&disk, "journal")[0];
        change(&disk, journal, 3 * PAGE + byte, |byte| !byte);
        let StartError::JournalDamaged(damage) = refusal(&disk) else { panic!("another error") };
        assert_eq!((&damage.path, damage.position), (journal, 3 * PAGE));

        let mut discarding = rig::settings();
        discarding.discard_damaged_journal = true;
        Rig::open(&disk, &discarding).unwrap();
        assert_eq!(Rig::open(&disk, &rig::settings()).unwrap().read(key, 999).len(), 20);
    }
}

#[test]
fn a_missing_journal_file_is_damage() {
    let (disk, rig, _) = filled(5, 1 << 20);
    rig.store.checkpoint().unwrap();
    disk.remove(&files(&disk, "journal")[0]).unwrap();
    assert!(matches!(refusal(&disk), StartError::JournalDamaged(_)));
}

#[test]
fn a_newer_format_is_refused_untouched() {
    let (disk, ..) = filled(2, 1 << 20);
    for (path, version_at) in [(&*files(&disk, "journal")[0], PAGE + 3), (Path::new("/data/checkpoint"), 7)] {
        change(&disk, path, version_at, |version| version + 1);
        let StartError::Storage(StorageError::NewerFormat { path: named, .. }) = refusal(&disk) else {
            panic!("another error")
        };
        assert_eq!(named, path);
    }
}

#[test]
fn a_damaged_or_missing_checkpoint_is_not_taken_for_an_empty_folder() {
    let (disk, ..) = filled(2, 1 << 20);
    change(&disk, Path::new("/data/checkpoint"), 12, |byte| !byte);
    assert!(matches!(refusal(&disk), StartError::Storage(StorageError::Damaged(_))));
    disk.remove(Path::new("/data/checkpoint")).unwrap();
    assert!(matches!(refusal(&disk), StartError::ForeignFolder { .. }));
}

#[test]
fn the_scrub_finds_a_damaged_batch_and_reads_go_around_it() {
    let (disk, rig, key) = filled(6, 1 << 20);
    rig.store.checkpoint().unwrap();
    let (log, segment) = (&rig.partition(key).unwrap().log, &files(&disk, "log")[0]);
    let size_from = |offset| log.read(offset, ALL).map(|read| read.batches.unwrap().size as u64);
    let third_at = size_from(0).unwrap() - size_from(20).unwrap();
    change(&disk, segment, third_at + 70, |byte| !byte);

    assert!(log.scrub(|_| ControlFlow::Continue(())).unwrap().is_continue());
    assert_eq!(
        log.damage().iter().map(|damage| (&damage.path, damage.position)).collect::<Vec<_>>(),
        [(segment, third_at)]
    );
    assert_eq!(size_from(0).unwrap(), third_at);
    assert!(matches!(size_from(25), Err(StorageError::Damaged(_))));
    assert!(size_from(30).unwrap() > 0);
}

#[test]
fn compaction_leaves_a_damaged_segment_as_it_is() {
    let (disk, rig, key) = filled(12, 3000);
    rig.store.checkpoint().unwrap();
    let before = files(&disk, "log");
    change(&disk, &before[1], 70, |byte| !byte);
    assert!(!rig.compact(key, 0, 1 << 20));
    rig.store.checkpoint().unwrap();
    assert_eq!(rig.partition(key).unwrap().log.damage()[0].path, before[1]);
    assert_eq!(files(&disk, "log"), before);
}

#[test]
fn a_segment_that_was_cut_short_is_reported_and_offsets_go_on() {
    let (disk, rig, key) = filled(6, 1 << 20);
    rig.store.checkpoint().unwrap();
    let segment = &files(&disk, "log")[0];
    disk.open(segment, Open::Existing).unwrap().truncate(500).unwrap();

    let mut rig = Rig::open(&disk, &rig::settings()).unwrap();
    let damage = &rig.partition(key).unwrap().log.damage()[0];
    assert_eq!((&damage.path, damage.position), (segment, 500));
    assert_eq!(rig.commit(key, rig::append(key, 60..61)).unwrap().unwrap().first, 60);
}

#[test]
fn a_damaged_or_missing_index_only_slows_reads() {
    let (disk, rig, key) = filled(2000, 3 << 20);
    rig.store.checkpoint().unwrap();
    let index = &files(&disk, "index")[0];
    let check = || {
        let rig = Rig::open(&disk, &rig::settings()).unwrap();
        rig.assert_whole(key, false, 200_000);
        let log = &rig.partition(key).unwrap().log;
        for time in [0, 777, 9_999, 19_999] {
            assert_eq!(log.find_time(time).unwrap().unwrap().offset, time);
        }
    };
    check();
    (0..4000).step_by(61).for_each(|position| change(&disk, index, position, |byte| !byte));
    check();
    disk.remove(index).unwrap();
    check();
}
