//! A shard is an ordered log of commands, and the state that applying them builds: some partitions with their
//! producers, groups and transactions or, for shard 0, the metadata.
//!
//! Applying reads only the entry and the shard, does no I/O, and fails no more than the one command. So the same
//! entries give the same state, whether they come from requests or from the journal after a crash.

mod access;
mod command;
mod gate;
mod metadata;
mod open;
mod partition;
mod readers;
mod replica;
mod roster;
mod site;
mod snapshot;

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use ordlog_coordinator::Forget;
use ordlog_coordinator::transactions::{Answer, Ending, Producer, Transactions};
use ordlog_protocol::ErrorCode;
use ordlog_storage::producers::Producers;
use parking_lot::Mutex;
use uuid::Uuid;

pub use access::{Access, AccessChange, Entity, Flow, Whom};
pub use command::{
    Applied, Command, Entry, NEWEST_LEVEL, Outcome, PartitionKey, Settlement, ShardId, TRANSACTIONS_LEVEL, Target,
};
pub use gate::{Fetcher, Gate, GateChange, Holds, Mark, Pass, Passage, Placement};
pub use metadata::{Growth, Metadata, MetadataChange, TopicChange, TopicRecord};
pub use open::OpenTransactions;
pub use partition::{Partition, Signal};
pub use readers::{Evidence, Readership, Reading};
use replica::Replica;
pub use roster::{COPIES, NodeRecord, Roster};
pub use site::Site;
pub use snapshot::{ShardSnapshot, restore};

pub const METADATA_SHARD: ShardId = 0;
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";

pub struct Shard {
    id: ShardId,
    site: Arc<Site>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    applied: u64,
    /// The version of the last [`Settlement`].
    settled: u64,
    metadata: Metadata,
    replicas: HashMap<PartitionKey, Replica>,
    transactions: Transactions<Target>,
}

/// When an entry was made, and by whom.
#[derive(Clone, Copy)]
struct Moment {
    term: i32,
    time_ms: i64,
    after_refusal: bool,
}

impl Shard {
    pub fn applied(&self) -> u64 {
        self.state.lock().applied
    }

    pub fn metadata<T>(&self, read: impl FnOnce(&Metadata) -> T) -> T {
        read(&self.state.lock().metadata)
    }

    /// Shows the metadata with the topics that have changed since the last call, or with `None` if any may have.
    pub fn take_changes<T>(&self, read: impl FnOnce(&Metadata, Option<BTreeSet<Uuid>>) -> T) -> T {
        let metadata = &mut self.state.lock().metadata;
        let changed = metadata.changed.replace(BTreeSet::new());
        read(metadata, changed)
    }

    /// Changes the metadata outside the log, while a folder is made the only source of a cluster.
    pub fn force(&self, change: MetadataChange) -> Outcome {
        self.state.lock().metadata.apply(change)
    }

    /// Like [`Self::force`], for partitions that may exist already.
    pub fn force_partitions(&self, topic: Uuid, name: String, indexes: Vec<i32>) {
        let settlement = Settlement { version: 0, topic, name, indexes: Some(indexes), growth: None };
        let moment = Moment { term: 0, time_ms: 0, after_refusal: false };
        let _ = self.settle(&mut self.state.lock().replicas, moment, settlement);
    }

    pub fn retire_transactional_producers(&self) {
        self.state.lock().transactions.retire_producers();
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

    /// Each producer counts once for each partition that remembers it.
    pub fn count_producers(&self) -> usize {
        self.state.lock().replicas.values().map(|replica| replica.producers.count()).sum()
    }

    pub fn transactions<T>(&self, read: impl FnOnce(&Transactions<Target>) -> T) -> T {
        read(&self.state.lock().transactions)
    }

    pub fn producers<T>(&self, key: PartitionKey, read: impl FnOnce(&Producers, &OpenTransactions) -> T) -> Option<T> {
        self.state.lock().replicas.get(&key).map(|replica| read(&replica.producers, &replica.open))
    }

    /// The abort of each transaction that has been open in a partition since then.
    pub fn aborts_of_open_since(&self, cutoff_ms: i64) -> Vec<(PartitionKey, Ending)> {
        let mut aborts = Vec::new();
        for (&key, replica) in &self.state.lock().replicas {
            for (&id, open) in replica.open.by_producer.iter().filter(|(_, open)| open.began_ms <= cutoff_ms) {
                aborts.push((
                    key,
                    Ending { producer: Producer { id, epoch: open.epoch }, serial: open.serial, commits: false },
                ));
            }
        }
        aborts
    }

    pub fn producers_last_batches(&self, key: PartitionKey) -> HashSet<i64> {
        self.state.lock().replicas.get(&key).map(|replica| replica.producers.last_batches()).unwrap_or_default()
    }

    /// Takes the commands out of a committed entry, and reports each one's outcome in order. An entry that the shard
    /// has already applied is passed over.
    pub fn apply<B: AsRef<[u8]>>(&self, entry: &mut Entry<B>, mut report: impl FnMut(Outcome)) {
        let mut state = self.state.lock();
        let moment = Moment { term: entry.term, time_ms: entry.time_ms, after_refusal: entry.after_refusal };
        if entry.index > state.applied {
            state.applied = entry.index;
            entry.commands.drain(..).for_each(|command| report(self.apply_command(&mut state, moment, command)));
        }
        entry.commands.clear();
    }

    fn apply_command(&self, state: &mut State, moment: Moment, command: Command<impl AsRef<[u8]>>) -> Outcome {
        let (site, missing) = (&*self.site, ErrorCode::UnknownTopicOrPartition);
        let replicas = &mut state.replicas;
        match command {
            Command::Append { to, batch, placement } => {
                return replicas.get_mut(&to).ok_or(missing)?.append(site, moment, batch.as_ref(), placement, None);
            }
            Command::AppendInTransaction { to, batch, placement, serial } => {
                return replicas.get_mut(&to).ok_or(missing)?.append(
                    site,
                    moment,
                    batch.as_ref(),
                    placement,
                    Some(serial),
                );
            }
            Command::Marker { to, ending, coordinator_epoch } => {
                replicas.get_mut(&to).ok_or(missing)?.end_transaction(site, moment, ending, coordinator_epoch)?;
            }
            Command::Transaction(step) => {
                let Answer { producer, serial } = state.transactions.apply(*step, moment.time_ms)?;
                return Ok(Applied { first: producer.id, epoch: producer.epoch, serial, ..Applied::default() });
            }
            Command::AdvanceStart { of, offset } => {
                return Ok(replicas.get(&of).ok_or(missing)?.advance_start(site, offset));
            }
            Command::ForgetOffsets { within, which } => {
                replicas.get_mut(&within).ok_or(missing)?.forget(site, moment, &which)?
            }
            Command::ExpireProducers { idle_since_ms } => {
                for Replica { producers, open, .. } in replicas.values_mut() {
                    producers.expire(idle_since_ms, |id| open.by_producer.contains_key(&id));
                }
            }
            Command::Settle(settlement) if settlement.version > state.settled => {
                state.settled = settlement.version;
                self.settle(replicas, moment, *settlement)?;
            }
            Command::Settle(_) => {}
            Command::Gate { of, change } => replicas.get(&of).ok_or(missing)?.partition.change_gate(*change),
            Command::NoteRebalance { within, group, report } => {
                replicas.get(&within).ok_or(missing)?.remember_rebalances(&group, [*report]);
            }
            Command::Metadata(change) => {
                site.metadata_changed.notify_one();
                return state.metadata.apply(*change);
            }
        }
        Ok(Applied::default())
    }

    fn settle(
        &self,
        replicas: &mut HashMap<PartitionKey, Replica>,
        moment: Moment,
        Settlement { topic, name, indexes, growth, .. }: Settlement,
    ) -> Result<(), ErrorCode> {
        let (site, has_groups) = (&*self.site, |replica: &&mut Replica| replica.partition.coordinator.is_some());
        let Some(indexes) = indexes else {
            replicas.extract_if(|key, _| key.topic == topic).for_each(|(_, replica)| replica.close(site));
            let which = Forget::Topic { name };
            return replicas
                .values_mut()
                .filter(has_groups)
                .try_for_each(|replica| replica.forget(site, moment, &which));
        };
        let (folder, name) = (site.topic_folder(topic, &name), Arc::<str>::from(name));
        for key in indexes.into_iter().map(|index| PartitionKey { topic, index }) {
            let create = || Replica::new(site.partition(self.id, key, &name, &folder), name.clone());
            let replica = replicas.entry(key).or_insert_with(create);
            if let Some((growth, Growth { from, to, is_multiple, .. })) = growth {
                let is_new = key.index >= from;
                replica.grow(GateChange::Grow { growth, partitions: to, is_multiple, is_new });
            }
        }
        let Some((_, Growth { from, to, .. })) = growth else { return Ok(()) };
        replicas
            .values_mut()
            .filter(has_groups)
            .try_for_each(|replica| replica.start_offsets(site, moment, &name, from..to))
    }
}
