//! Opens a data folder: back to the checkpoint, then forward through the journal.

use std::collections::BTreeSet;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ordlog_coordinator::{ConsumerLimits, Limits};
use ordlog_replication::{Record, ShardLog};
use ordlog_storage::checkpoint::Encoded;
use ordlog_storage::disk::Disk;
use ordlog_storage::journal::{self, Block, Chain, JournalFiles, JournalWriter, Position};
use ordlog_storage::{IoContext, StorageError, Volume, checkpoint};
use parking_lot::Mutex;
use uuid::Uuid;

use super::checkpoint::{Checkpoint, Identity};
use super::{Health, Store};
use crate::file_shares::FileShares;
use crate::settings::Settings;
use crate::shard::{self, Command, Entry, METADATA_SHARD, MetadataChange, ShardSnapshot, Site};
use crate::{StartError, clock};

/// Beside the metadata shard. The count is stored, and has nothing to do with the machine.
const DATA_SHARDS: usize = 12;
const JOURNAL_FOLDER: &str = "journal";
const TOPICS_FOLDER: &str = "topics";
pub(super) const SKIP_PRODUCER_IDS: MetadataChange = MetadataChange::ReserveProducerIds { count: 1 << 40 };
pub const UNFINISHED_BACKUP: &str = "unfinished-backup";
const KAFKAS_MARK: &str = "meta.properties";

#[derive(Clone, Copy)]
pub struct Sizes {
    pub journal_file_bytes: u64,
    /// The least that is journalled between two checkpoints under load.
    pub checkpoint_bytes: u64,
    pub reserve_bytes: u64,
    pub open_files: usize,
}

impl Sizes {
    pub fn of(settings: &Settings) -> Self {
        let open_files = FileShares::of_this_process().segments;
        let reserve_bytes = settings.disk_reserve_bytes;
        Self { journal_file_bytes: 32 << 20, checkpoint_bytes: 256 << 20, reserve_bytes, open_files }
    }
}

impl Store {
    pub fn open(settings: &Settings, disk: Arc<dyn Disk>, sizes: Sizes) -> Result<(Self, JournalWriter), StartError> {
        let folder = std::path::absolute(&settings.data_dir).during("find", &settings.data_dir)?;
        disk.create_folder(&folder).during("create", &folder)?;
        let folder_lock = match disk.lock(&folder) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Err(StartError::FolderInUse(folder)),
            lock => lock.during("lock", &folder)?,
        };
        let Checkpoint { identity, journal: start, shards, logs } = load_or_create(&*disk, &folder)?;
        match identity.node_id {
            Some(id) if settings.peers.is_empty() || id != settings.node_id => {
                return Err(StartError::NodeOfCluster(id));
            }
            _ => {}
        }
        let shards = shards.into_iter().map(|shard| shard.decode(&folder)).collect::<Result<_, _>>()?;

        let journal_folder = folder.join(JOURNAL_FOLDER);
        let files =
            JournalFiles::open(disk.clone(), journal_folder, identity.journal_id, sizes.journal_file_bytes, start)?;
        let chain = journal::scan(&files, start)?;
        match (&chain.damage, &chain.torn) {
            (Some(damage), _) if !settings.discard_damaged_journal && identity.node_id.is_some() => {
                return Err(StartError::ReplicaDamaged(damage.clone()));
            }
            (Some(damage), _) if !settings.discard_damaged_journal => {
                return Err(StartError::JournalDamaged(damage.clone()));
            }
            (Some(damage), _) => tracing::error!("{damage}: giving up the journal from there on, as asked"),
            (None, Some(torn)) => tracing::warn!("{torn}: dropping it as a write that a crash cut short"),
            (None, None) => {}
        }
        // Nothing has been changed up to here. A killed process may have left the checkpoint's name unsynced.
        disk.sync_folder(&folder).during("sync", &folder)?;
        let mut writer = JournalWriter::resume(files.clone(), &chain, settings.fsync)?;

        let site = Site::new(Volume::new(disk, sizes.open_files), folder.join(TOPICS_FOLDER), group_limits(settings));
        let store = Self {
            shards: shard::restore(&site, shards)?,
            logs: logs.into_iter().map(ShardLog::restore).map(Arc::new).collect(),
            site,
            journal_files: files,
            health: Health::default(),
            counters: Default::default(),
            folder,
            identity,
            applied: Mutex::new(writer.position()),
            checkpointed: Mutex::new(start),
            checkpoint_credit: sizes.checkpoint_bytes.into(),
            sizes,
            folder_lock: Mutex::new(Some(folder_lock)),
        };
        store.replay(&chain)?;
        if chain.damage.is_some() && store.logs.is_empty() {
            store.skip_lost_producer_ids(&mut writer)?;
        }
        store.remove_deleted_topics()?;
        store
            .partitions()
            .iter()
            .flat_map(|partition| partition.log.damage())
            .for_each(|damage| tracing::error!("{damage}"));
        Ok((store, writer))
    }

    /// A failure to write is reported, and leaves the records in memory for readers.
    fn replay(&self, chain: &Chain) -> Result<(), StorageError> {
        let relieve = || _ = self.wants_write_behind().then(|| self.write_behind());
        let mut outcome = Ok(());
        if self.logs.is_empty() {
            chain.replay(&self.journal_files, |mut entry: Entry| {
                self.apply(&mut entry, drop);
                relieve();
            })?;
        } else {
            chain.replay(&self.journal_files, |record: Record| {
                let shard = record.shard;
                if let Some(log) = self.logs.get(usize::from(shard)).filter(|_| outcome.is_ok()) {
                    outcome = log.replay(record, |at, payload| self.apply_payload(shard, at, payload).map(drop));
                }
                relieve();
            })?;
        }
        let _ = self.write_behind();
        outcome.during("replay the journal in", &self.folder)
    }

    /// An id that was issued twice would make one producer's batches pass for another's duplicates.
    fn skip_lost_producer_ids(&self, writer: &mut JournalWriter) -> Result<(), StorageError> {
        let commands = vec![Command::Metadata(Box::new(SKIP_PRODUCER_IDS))];
        let (index, time_ms) = (self.shard(METADATA_SHARD).applied() + 1, clock::unix_ms());
        let mut entry: Entry = Entry { shard: METADATA_SHARD, index, time_ms, commands, ..Entry::default() };
        let mut block = Block::default();
        block.push(&entry);
        let written = writer.append(&mut block, true)?;
        self.apply(&mut entry, drop);
        self.mark_applied(writer.position(), written);
        self.checkpoint()
    }

    fn remove_deleted_topics(&self) -> Result<(), StorageError> {
        let (disk, topics) = (self.site.volume.disk(), &self.site.topics_folder);
        let live: BTreeSet<_> = self.partitions().iter().map(|partition| partition.log.folder().clone()).collect();
        for folder in disk.list(topics).during("list", topics)?.iter().map(|folder| topics.join(&folder.name)) {
            if !live.contains(&*folder) && disk.list(&folder).is_ok_and(|files| files.is_empty()) {
                disk.remove(&folder).during("remove", &folder)?;
            }
        }
        Ok(())
    }
}

fn load_or_create(disk: &dyn Disk, folder: &Path) -> Result<Checkpoint, StartError> {
    if let Some(stored) = checkpoint::load(disk, folder)? {
        return Ok(stored);
    }
    let mut names = disk.list(folder).during("list", folder)?.into_iter().map(|listed| listed.name);
    if let Some(found) =
        names.find(|name| [JOURNAL_FOLDER, TOPICS_FOLDER, KAFKAS_MARK, UNFINISHED_BACKUP].contains(&name.as_str()))
    {
        return Err(StartError::ForeignFolder { folder: folder.to_owned(), found });
    }
    // The folder's own name must last too. One that is further up and unreadable was not made here.
    for parent in folder.ancestors().skip(1) {
        match disk.sync_folder(parent) {
            Err(error) if matches!(error.kind(), ErrorKind::PermissionDenied | ErrorKind::InvalidInput) => break,
            synced => synced.during("sync", parent)?,
        }
    }
    let random = Uuid::new_v4().as_u64_pair();
    let identity = Identity {
        cluster_id: URL_SAFE_NO_PAD.encode(Uuid::new_v4()),
        journal_id: random.0 ^ random.1,
        node_id: None,
        written_off: [].into(),
        first_epoch: 0,
    };
    let first = Checkpoint {
        identity,
        journal: Position::default(),
        shards: (0..=DATA_SHARDS).map(|_| Encoded::new(&ShardSnapshot::default())).collect(),
        logs: Vec::new(),
    };
    checkpoint::store(disk, folder, &first)?;
    Ok(first)
}

fn group_limits(settings: &Settings) -> Limits {
    Limits {
        min_session_timeout_ms: settings.group_min_session_timeout_ms,
        max_session_timeout_ms: settings.group_max_session_timeout_ms,
        initial_rebalance_delay_ms: settings.group_initial_rebalance_delay_ms,
        max_group_size: settings.group_max_size,
        max_metadata_bytes: settings.offset_metadata_max_bytes,
        offsets_retention_ms: clock::millis(settings.offsets_retention),
        consumer: ConsumerLimits {
            session_timeout_ms: settings.group_consumer_session_timeout_ms,
            heartbeat_interval_ms: settings.group_consumer_heartbeat_interval_ms,
            prompt_heartbeat_interval_ms: settings.group_consumer_ordlog_heartbeat_interval_ms,
            max_size: settings.group_consumer_max_size,
        },
    }
}
