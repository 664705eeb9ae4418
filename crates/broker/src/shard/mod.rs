//! A shard is an ordered log of commands, and the state that applying them builds: some partitions with their
//! producers and groups or, for shard 0, the metadata.
//!
//! Applying reads only the entry and the shard, does no I/O, and fails no more than the one command. So the same
//! entries give the same state, whether they come from requests or from the journal after a crash.

mod command;
mod gate;
mod metadata;
mod partition;
mod readers;
mod replica;
mod snapshot;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use ordlog_coordinator::Limits;
use ordlog_protocol::ErrorCode;
use ordlog_storage::Volume;
use ordlog_storage::log::Log;
use parking_lot::Mutex;
use uuid::Uuid;

pub use command::{Applied, Command, Entry, Outcome, PartitionKey, ShardId};
pub use gate::{Fetcher, Gate, GateChange, Holds, Mark, Pass, Passage, Placement};
pub use metadata::{Growth, Metadata, MetadataChange, TopicRecord};
pub use partition::{Partition, Signal};
pub use readers::{Evidence, Reading};
use replica::Replica;
pub use snapshot::{ShardSnapshot, restore};

pub const METADATA_SHARD: ShardId = 0;
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

/// The term of every entry and so the epoch of every leader, for as long as one machine leads everything.
pub const LEADER_EPOCH: i32 = 0;

/// What a node's shards share.
pub struct Site {
    pub volume: Arc<Volume>,
    pub topics_folder: PathBuf,
    pub group_limits: Limits,
    /// Partitions with a long tail to write, or files to remove.
    pub awaiting_io: Mutex<Vec<Arc<Partition>>>,
}

impl Site {
    /// The id keeps a new topic apart from a deleted one of its name.
    pub fn topic_folder(&self, id: Uuid, name: &str) -> Arc<Path> {
        self.topics_folder.join(format!("{name:.200}-{}", id.simple())).into()
    }
}

pub struct Shard {
    id: ShardId,
    site: Arc<Site>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    applied: u64,
    metadata: Metadata,
    replicas: HashMap<PartitionKey, Replica>,
}

impl Shard {
    pub fn applied(&self) -> u64 {
        self.state.lock().applied
    }

    pub fn metadata<T>(&self, read: impl FnOnce(&Metadata) -> T) -> T {
        read(&self.state.lock().metadata)
    }

    pub fn partition(&self, key: PartitionKey) -> Option<Arc<Partition>> {
        self.state.lock().replicas.get(&key).map(|replica| replica.partition.clone())
    }

    pub fn partitions(&self) -> Vec<Arc<Partition>> {
        self.state.lock().replicas.values().map(|replica| replica.partition.clone()).collect()
    }

    pub fn has_producers_idle_since(&self, cutoff_ms: i64) -> bool {
        self.state.lock().replicas.values().any(|replica| replica.producers.any_idle_since(cutoff_ms))
    }

    pub fn producers_last_batches(&self, key: PartitionKey) -> HashSet<i64> {
        self.state.lock().replicas.get(&key).map(|replica| replica.producers.last_batches()).unwrap_or_default()
    }

    /// Takes the commands out of a committed entry, and reports each one's outcome in order. An entry that the shard
    /// has already applied is passed over.
    pub fn apply(&self, entry: &mut Entry, mut report: impl FnMut(Outcome)) {
        let mut state = self.state.lock();
        let mut commands = std::mem::take(&mut entry.commands);
        if entry.index > state.applied {
            state.applied = entry.index;
            commands.drain(..).for_each(|command| report(self.apply_command(&mut state, entry, command)));
        }
        commands.clear();
        entry.commands = commands;
    }

    fn apply_command(&self, state: &mut State, entry: &Entry, command: Command) -> Outcome {
        let (site, missing) = (&*self.site, ErrorCode::UnknownTopicOrPartition);
        let replicas = &mut state.replicas;
        match command {
            Command::Append { to, batch, placement } => {
                return replicas.get_mut(&to).ok_or(missing)?.append(site, entry, &batch, placement);
            }
            Command::AdvanceStart { of, offset } => {
                return Ok(replicas.get(&of).ok_or(missing)?.advance_start(site, offset));
            }
            Command::ForgetOffsets { within, which } => {
                replicas.get_mut(&within).ok_or(missing)?.forget(site, entry, &which)?
            }
            Command::ExpireProducers { idle_since_ms } => {
                replicas.values_mut().for_each(|replica| replica.producers.expire(idle_since_ms));
            }
            Command::EnsurePartitions { topic, name, indexes } => {
                let (folder, name) = (site.topic_folder(topic, &name), Arc::<str>::from(name));
                for key in indexes.into_iter().map(|index| PartitionKey { topic, index }) {
                    let log = || Log::new(site.volume.clone(), folder.clone(), key.index);
                    replicas.entry(key).or_insert_with(|| Replica::new(site, self.id, key, name.clone(), log(), None));
                }
            }
            Command::DropTopic { topic } => {
                replicas.extract_if(|key, _| key.topic == topic).for_each(|(_, replica)| replica.close(site));
            }
            Command::Gate { of, change } => replicas.get(&of).ok_or(missing)?.partition.change_gate(*change),
            Command::StartOffsets { within, topic, partitions } => {
                replicas.get_mut(&within).ok_or(missing)?.start_offsets(site, entry, &topic, partitions)?;
            }
            Command::NoteRebalance { within, group, report } => {
                replicas.get(&within).ok_or(missing)?.remember_rebalances(&group, [*report]);
            }
            Command::Metadata(change) => return Ok(state.metadata.apply(*change)),
        }
        Ok(Applied::default())
    }
}
