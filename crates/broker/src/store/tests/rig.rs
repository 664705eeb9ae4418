//! Drives a store without threads. What a record holds follows from its offset, so a check needs only the bounds.

use std::collections::BTreeMap;
use std::ops::{ControlFlow, Range};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ordlog_protocol::batch::{self, BatchBuilder, Producer};
use ordlog_protocol::compression::{Codec, Inflater};
use ordlog_storage::disk::SimulatedDisk;
use ordlog_storage::journal::{Block, JournalWriter};
use ordlog_storage::log::{CompactionPolicy, Limit, RollPolicy};
use uuid::Uuid;

use crate::shard::{Command, Entry, Outcome, Partition, PartitionKey, Placement, Settlement, ShardId};
use crate::store::{Sizes, Store};
use crate::{Settings, StartError};

const SIZES: Sizes = Sizes { journal_file_bytes: 24 << 10, checkpoint_bytes: 1 << 30, reserve_bytes: 0, open_files: 6 };
pub const KEYS: i64 = 7;

pub type Record = (i64, Vec<u8>, Option<Vec<u8>>);

pub fn record(offset: i64) -> Record {
    let value = (offset % 11 != 10).then(|| format!("{offset};").repeat(offset as usize % 90).into_bytes());
    (offset, format!("key-{}", offset * offset % KEYS).into_bytes(), value)
}

pub fn key(topic: u128, index: i32) -> PartitionKey {
    PartitionKey { topic: Uuid::from_u128(topic), index }
}

pub fn create(key: PartitionKey) -> Command {
    settle(key, Some(vec![key.index]))
}

pub fn settle(key: PartitionKey, indexes: Option<Vec<i32>>) -> Command {
    static VERSION: AtomicU64 = AtomicU64::new(1);
    let (version, topic) = (VERSION.fetch_add(1, Ordering::Relaxed), key.topic);
    Command::Settle(Box::new(Settlement { version, topic, name: "events".into(), indexes, growth: None }))
}

/// The only producer's sequences are the offsets, so sending a batch again is a retry.
pub fn append(to: PartitionKey, offsets: Range<i64>) -> Command {
    let mut builder = BatchBuilder::with_capacity(0);
    for (offset, key, value) in offsets.clone().map(record) {
        builder.push(offset, Some(&key), value.as_deref());
    }
    let codec = if offsets.start % 5 == 4 { Codec::Snappy } else { Codec::None };
    let producer = Producer { id: 1, epoch: 0, base_sequence: offsets.start as i32, transactional: false };
    Command::Append { to, batch: builder.finish(codec, producer).unwrap().into(), placement: Placement::Unkeyed }
}

fn shard_of(key: PartitionKey) -> ShardId {
    1 + key.index as ShardId
}

pub struct Rig {
    pub store: Store,
    writer: JournalWriter,
    fsync: bool,
    pub segment_bytes: u64,
}

pub fn settings() -> Settings {
    let mut settings = Settings::default();
    settings.data_dir = "/data".into();
    settings
}

pub fn files(disk: &SimulatedDisk, extension: &str) -> Vec<PathBuf> {
    disk.paths().into_iter().filter(|path| path.extension().is_some_and(|each| each == extension)).collect()
}

impl Rig {
    pub fn open(disk: &SimulatedDisk, settings: &Settings) -> Result<Self, StartError> {
        let (store, writer) = Store::open(settings, Arc::new(disk.clone()), SIZES)?;
        Ok(Self { store, writer, fsync: settings.fsync, segment_bytes: 3000 })
    }

    pub fn partition(&self, key: PartitionKey) -> Option<Arc<Partition>> {
        self.store.shard(shard_of(key)).partition(key)
    }

    /// Journals and applies one command. `None` is an unknown outcome.
    pub fn commit(&mut self, key: PartitionKey, command: Command) -> Option<Outcome> {
        if let Some(partition) = self.partition(key) {
            partition.log.set_roll_policy(RollPolicy { bytes: self.segment_bytes, ms: i64::MAX });
        }
        let (shard, sync) = (shard_of(key), self.fsync || command.needs_sync());
        let index = self.store.shard(shard).applied() + 1;
        let mut entry = Entry { shard, index, commands: vec![command], ..Entry::default() };
        let mut block = Block::default();
        block.push(&entry);
        let written = self.writer.append(&mut block, sync).ok()?;
        let mut outcome = None;
        self.store.apply(&mut entry, |applied| outcome = Some(applied));
        self.store.mark_applied(self.writer.position(), written);
        outcome
    }

    pub fn compact(&self, key: PartitionKey, now_ms: i64, memory_bytes: usize) -> bool {
        let policy = CompactionPolicy {
            min_dirty_ratio: 0.0,
            min_lag_ms: 0,
            max_lag_ms: i64::MAX,
            tombstone_ms: 5,
            memory_bytes,
        };
        let last_batches = || self.store.shard(shard_of(key)).producers_last_batches(key);
        self.partition(key).is_some_and(|partition| {
            partition.log.compact(&policy, now_ms, last_batches, &|| true).is_ok_and(|done| done)
        })
    }

    /// Reads as a consumer does, and insists on progress and on sound checksums.
    pub fn read(&self, key: PartitionKey, step_bytes: usize) -> Vec<Record> {
        let log = &self.partition(key).unwrap().log;
        let (bounds, mut records, mut inflater) = (log.bounds(), Vec::new(), Inflater::default());
        let mut offset = bounds.start;
        while offset < bounds.end {
            let limit = Limit::of(step_bytes);
            let (from, bytes) = (offset, log.read(offset, limit).unwrap().batches.unwrap().to_vec().unwrap());
            let batches: Vec<_> = batch::batches(&bytes).map(Result::unwrap).collect();
            assert!(bytes.len() <= step_bytes || batches.len() == 1);
            for batch in batches {
                batch.verify().unwrap();
                for record in batch.records(&mut inflater, 1 << 20).unwrap().map(Result::unwrap) {
                    let offset = batch.header.base_offset + i64::from(record.offset_delta);
                    records.extend(
                        (offset >= from)
                            .then(|| (offset, record.key.unwrap().to_vec(), record.value.map(<[u8]>::to_vec))),
                    );
                }
                offset = batch.header.next_offset();
            }
            assert!(offset > from, "a reader is stuck at {from} of {bounds:?}");
        }
        records
    }

    /// Every record is there or, if `compacted`, every key still has its newest value.
    pub fn assert_whole(&self, key: PartitionKey, compacted: bool, step_bytes: usize) {
        let log = &self.partition(key).unwrap().log;
        let written: Vec<_> = (log.bounds().start..log.bounds().end).map(record).collect();
        let stored = self.read(key, step_bytes);
        let values = |records: &[Record]| {
            let mut newest: BTreeMap<_, _> =
                records.iter().map(|(_, key, value)| (key.clone(), value.clone())).collect();
            newest.retain(|_, value| value.is_some());
            newest
        };
        assert!(stored.is_sorted_by(|one, next| one.0 < next.0) && stored.iter().all(|each| *each == record(each.0)));
        assert!(if compacted { values(&stored) == values(&written) } else { stored == written }, "records are missing");
        assert!(log.scrub(|_| ControlFlow::Continue(())).unwrap().is_continue());
        assert_eq!(log.damage(), []);
    }
}
