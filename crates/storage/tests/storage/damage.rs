//! Damage that no checksum shows, or that hides other damage.

use std::ops::ControlFlow;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ordlog_protocol::batch::{self, BatchBuilder, Header, Producer};
use ordlog_protocol::compression::Codec;
use ordlog_storage::disk::{Disk, File, Open, SimulatedDisk};
use ordlog_storage::journal::{self, Block, JournalFiles, JournalWriter, Position};
use ordlog_storage::log::{self, Limit, Log, Manifest, RollPolicy};
use ordlog_storage::{StorageError, Volume};

const BATCHES: u64 = 20;

/// Two segments, each with an index file and [`BATCHES`] batches of three records.
struct Stored {
    disk: SimulatedDisk,
    manifest: Manifest,
    batch_bytes: u64,
}

fn segment(base_offset: i64) -> PathBuf {
    format!("/topic/0-{base_offset:020}-0.log").into()
}

impl Stored {
    fn new() -> Self {
        let (disk, mut builder) = (SimulatedDisk::new(0), BatchBuilder::with_capacity(0));
        (0..3).for_each(|_| builder.push(0, None, Some(&[0; 6000])));
        let bytes = builder.finish(Codec::None, Producer::ANONYMOUS).unwrap();
        let log = Log::new(Volume::new(Arc::new(disk.clone()), 30), Path::new("/topic").into(), 0);
        log.set_roll_policy(RollPolicy { bytes: BATCHES * bytes.len() as u64, ms: i64::MAX });
        for _ in 0..2 * BATCHES {
            log.append(&bytes, &Header::parse(&bytes).unwrap(), 0, 0);
        }
        log.write_behind().and_then(|()| log.store_indexes()).unwrap();
        Self { disk, manifest: log.snapshot().manifest, batch_bytes: bytes.len() as u64 }
    }

    fn file(&self, path: &Path) -> Arc<dyn File> {
        self.disk.open(path, Open::Existing).unwrap()
    }

    fn scrubbed(&self) -> Log {
        let (volume, manifests) = (Volume::new(Arc::new(self.disk.clone()), 30), [(0, self.manifest.clone())]);
        let log = log::recover_folder(&volume, &Path::new("/topic").into(), manifests).unwrap().remove(0);
        assert!(log.scrub(|_| ControlFlow::Continue(())).unwrap().is_continue());
        log
    }
}

fn first_offsets(log: &Log, offset: i64, bytes: usize) -> Result<Vec<i64>, StorageError> {
    let bytes = log.read(offset, Limit::of(bytes))?.batches.unwrap().to_vec().unwrap();
    Ok(batch::batches(&bytes).map(|batch| batch.unwrap().header.base_offset).collect())
}

#[test]
fn the_scrub_goes_on_after_a_segment_that_is_short_or_missing() {
    for is_missing in [false, true] {
        let stored = Stored::new();
        if is_missing { stored.disk.remove(&segment(0)) } else { stored.file(&segment(0)).truncate(100) }.unwrap();
        stored.file(&segment(60)).write(99, b"!").unwrap();
        assert_eq!(stored.scrubbed().damage().pop().map(|last| (last.path, last.position)), Some((segment(60), 0)));
    }
}

#[test]
fn a_batch_with_a_wrong_offset_is_neither_served_nor_skipped() {
    // The segment's last batch has no neighbour to overlap.
    for (batch, wrong) in [(5, 16_i64), (5, 1), (BATCHES - 1, 58)] {
        let stored = Stored::new();
        stored.file(&segment(0)).write(batch * stored.batch_bytes, &wrong.to_be_bytes()).unwrap();
        let (log, right) = (stored.scrubbed(), 3 * batch as i64);
        assert_eq!(log.damage().iter().map(|it| it.position).collect::<Vec<_>>(), [batch * stored.batch_bytes]);
        assert_eq!(first_offsets(&log, right - 3, 1 << 20).unwrap(), [right - 3]);
        assert!(matches!(first_offsets(&log, right, 0), Err(StorageError::Damaged(_))), "{batch} at {wrong}");
        assert_eq!(first_offsets(&log, right + 3, 0).unwrap(), [right + 3]);
    }
}

#[test]
fn an_index_entry_that_points_outside_its_segment_is_passed_over() {
    let stored = Stored::new();
    let mut entry = [3, -1, -1].map(i64::to_le_bytes).concat();
    entry.extend(crc_fast::crc32_iscsi(&entry).to_le_bytes());
    stored.file(&segment(0).with_extension("index")).write(0, &entry).unwrap();
    assert_eq!(first_offsets(&stored.scrubbed(), 4, 0).unwrap(), [3]);
}

#[test]
fn a_journal_resumes_in_a_file_with_any_number() {
    for number in [1 << 57, u64::MAX] {
        let (disk, start) = (Arc::new(SimulatedDisk::new(0)), Position::default());
        let resume = || {
            let files = JournalFiles::open(disk.clone(), "/journal".into(), 7, 4096, start).unwrap();
            let (chain, mut entries) = (journal::scan(&files, start).unwrap(), Vec::<u8>::new());
            chain.replay(&files, |entry| entries.push(entry)).unwrap();
            (JournalWriter::resume(files.clone(), &chain, true).unwrap(), files, entries)
        };
        let mut block = Block::default();
        block.push(&9_u8);
        resume().0.append(&mut block, true).unwrap();

        let path = PathBuf::from(format!("/journal/{number:020}.journal"));
        disk.rename(Path::new("/journal/00000000000000000001.journal"), &path).unwrap();
        let file = disk.open(&path, Open::Existing).unwrap();
        file.write(16, &number.to_le_bytes()).unwrap();
        file.write(4, &crc_fast::crc32_iscsi(&file.read(8, 49).unwrap()).to_le_bytes()).unwrap();

        let (mut writer, files, entries) = resume();
        assert_eq!((entries, files.prepare_spare().is_ok()), (vec![9], number < u64::MAX));
        writer.append(&mut block, true).unwrap();
        assert_eq!(resume().2, [9, 9]);
    }
}
