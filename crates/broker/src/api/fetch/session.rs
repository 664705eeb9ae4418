//! The partitions that one connection fetches. A fetch looks only at those that have changed, so its cost does not
//! grow with the quiet ones. A session ends with its connection, after which clients start a new one.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use indexmap::IndexMap;
use ordlog_protocol::extension::{Era, INSPECTOR_ID};
use ordlog_protocol::messages::{FetchRequest, TopicName};
use ordlog_protocol::{ErrorCode, StrBytes};
use ordlog_storage::log::Bounds;
use uuid::Uuid;

use super::read::{Answer, Want};
use crate::access::{Rights, User};
use crate::api::{Client, rules};
use crate::cluster::Cluster;
use crate::shard::{Partition, Reading, ShardId, Signal};

const NEW_SESSION: i32 = 0;
const NO_SESSION: i32 = -1;
const FIRST_VERSION_WITH_IDS: i16 = 13;
/// A session that has grown beyond this is evicted.
const MOST_SLOTS: usize = 100_000;
const MOST_NAME_BYTES: usize = 4 << 20;
/// So is one that has asked this often for what does not exist.
const MOST_MISSES: usize = 1000;
/// With its entries in the partition.
const SLOT_BYTES: usize = 256;

#[derive(Default)]
pub struct Session {
    /// 0 while the client fetches without a session. Its slots are kept all the same, for their watches.
    pub(super) id: i32,
    next_epoch: i32,
    is_incremental: bool,
    uses_ids: bool,
    is_committed: bool,
    topics: IndexMap<TopicRef, HashMap<i32, usize>, foldhash::fast::RandomState>,
    name_bytes: usize,
    misses: usize,
    slots: Vec<Slot>,
    /// The slots to read, in order. The others have nothing to report until the signal names them.
    queue: Vec<usize>,
    signal: Arc<Signal>,
    client_id: Arc<str>,
    /// The last growth of each topic that this connection has been told of.
    told: HashMap<Uuid, u32>,
    /// The topics that may be read, under this version of the user's rights.
    readable: (u64, HashSet<usize>),
}

#[derive(PartialEq, Eq, Hash)]
pub enum TopicRef {
    Name(StrBytes),
    Id(Uuid),
}

#[derive(Default)]
struct Slot {
    topic: usize,
    index: i32,
    partition: Option<Arc<Partition>>,
    reading: Option<Arc<Reading>>,
    offset: i64,
    max_bytes: usize,
    leader_epoch: i32,
    reported: Option<Bounds>,
    is_wanted: bool,
    is_queued: bool,
    is_watched: bool,
}

impl Session {
    pub(super) fn update(&mut self, request: FetchRequest, version: i16) -> Result<(), ErrorCode> {
        let uses_ids = version >= FIRST_VERSION_WITH_IDS;
        self.is_committed = request.isolation_level == 1;
        self.is_incremental = !matches!(request.session_epoch, NEW_SESSION | NO_SESSION);
        if !self.is_incremental {
            self.id = if request.session_epoch == NEW_SESSION { fastrand::i32(1..) } else { 0 };
            (self.next_epoch, self.uses_ids) = (1, uses_ids);
            self.queue.clear();
            self.slots.iter_mut().for_each(|slot| (slot.is_wanted, slot.is_queued) = (false, false));
        } else if self.id == 0 || request.session_id != self.id {
            return Err(ErrorCode::FetchSessionIdNotFound);
        } else if request.session_epoch != self.next_epoch {
            return Err(ErrorCode::InvalidFetchSessionEpoch);
        } else if uses_ids != self.uses_ids {
            return Err(ErrorCode::FetchSessionTopicIdError);
        } else {
            self.next_epoch = self.next_epoch.checked_add(1).unwrap_or(1);
        }

        let refer = |name: TopicName, id| if uses_ids { TopicRef::Id(id) } else { TopicRef::Name(name.0) };
        for topic in request.topics {
            let topic_index = self.topic_index(refer(topic.topic, topic.topic_id));
            for wanted in topic.partitions {
                let position = *self.topics[topic_index].entry(wanted.partition).or_insert(self.slots.len());
                if position == self.slots.len() {
                    self.slots.push(Slot { topic: topic_index, index: wanted.partition, ..Slot::default() });
                }
                let slot = &mut self.slots[position];
                (slot.offset, slot.leader_epoch) = (wanted.fetch_offset, wanted.current_leader_epoch);
                slot.max_bytes = wanted.partition_max_bytes.max(0) as usize;
                if !std::mem::replace(&mut slot.is_wanted, true) {
                    slot.reported = None;
                }
                enqueue(&mut self.queue, slot, position);
            }
        }
        for topic in request.forgotten_topics_data.into_iter().filter(|_| self.is_incremental) {
            let Some(positions) = self.topics.get(&refer(topic.topic, topic.topic_id)) else { continue };
            for &position in topic.partitions.iter().filter_map(|index| positions.get(index)) {
                self.slots[position].is_wanted = false;
            }
        }
        Ok(())
    }

    fn topic_index(&mut self, topic: TopicRef) -> usize {
        self.topics.get_index_of(&topic).unwrap_or_else(|| {
            // A name from a request would keep the whole request in memory.
            let owned = match topic {
                TopicRef::Name(name) => {
                    self.name_bytes += name.len();
                    TopicRef::Name(name.to_string().into())
                }
                id => id,
            };
            self.topics.insert_full(owned, HashMap::default()).0
        })
    }

    pub(super) fn size(&self) -> usize {
        self.slots.len() * SLOT_BYTES + self.name_bytes
    }

    pub(super) fn is_worth_keeping(&self, room: usize) -> bool {
        self.size() <= room
            && self.slots.len().max(self.topics.len()) <= MOST_SLOTS
            && self.name_bytes <= MOST_NAME_BYTES
            && self.misses <= MOST_MISSES
    }

    /// Tells a client that asks for a new session that it has none. Any other finds that out at its next fetch.
    pub(super) fn decline(&mut self) {
        if !self.is_incremental {
            self.id = 0;
        }
    }

    pub(super) fn forget_partitions(&mut self) {
        *self = Self { told: std::mem::take(&mut self.told), ..Self::default() };
    }

    /// A full fetch of no partitions has nothing to wait for.
    pub(super) fn is_empty(&self) -> bool {
        !self.is_incremental && self.queue.is_empty()
    }

    pub(super) fn wanted(&mut self, client: &Client) -> Vec<Want> {
        if *self.client_id != *client.id {
            self.client_id = client.id.as_str().into();
        }
        let is_committed = self.is_committed;
        let (cluster, Self { slots, queue, topics, client_id, told, signal, readable, .. }) =
            (client.cluster, &mut *self);
        signal.take(|position| {
            let slot = &mut slots[position];
            slot.is_watched = false;
            enqueue(queue, slot, position);
        });
        queue.retain(|&position| {
            let slot = &mut slots[position];
            slot.is_queued = slot.is_wanted;
            slot.is_wanted
        });
        let is_inspection = client.id == INSPECTOR_ID;
        let rights = (!client.user.as_ref().is_some_and(User::is_unrestricted)).then(|| client.rights());
        if let Some(version) = rights.as_ref().map(Rights::version).filter(|&version| version != readable.0) {
            *readable = (version, HashSet::default());
        }
        let want = |&position: &usize| {
            let slot = &mut slots[position];
            let topic = topics.get_index(slot.topic).map(|(topic, _)| topic);
            let unchecked = rights.as_ref().filter(|_| !readable.1.contains(&slot.topic)).zip(topic);
            let right =
                unchecked.map(|(rights, topic)| rules::fetch(rights, topic).map(|()| readable.1.insert(slot.topic)));
            let partition = match (&slot.partition, topic) {
                _ if let Some(Err(error)) = right => {
                    (slot.partition, slot.reading) = (None, None);
                    Err(error)
                }
                (Some(partition), _) if !partition.log.is_closed() => Ok(partition.clone()),
                (_, topic) => {
                    let found =
                        topic.map_or(Err(ErrorCode::UnknownTopicOrPartition), |topic| topic.find(cluster, slot.index));
                    slot.partition = found.clone().ok();
                    slot.reading = slot.partition.as_ref().map(|partition| partition.readers.enter(client_id.clone()));
                    found
                }
            };
            let led = partition.and_then(|it| Ok(((it.shard, cluster.check_epoch(it.shard, slot.leader_epoch)?), it)));
            let (lead, mut partition) = (led.as_ref().ok().map(|(lead, _)| *lead), led.map(|(_, partition)| partition));
            let grown =
                partition.as_ref().ok().filter(|partition| partition.has_gate()).map(|partition| partition.key.topic);
            let view = grown.and_then(|topic| client.node.warden.views.get(topic));
            // Once, an older connection gets an error that makes Java look for the new partitions.
            if let Some((topic, (growth, announced))) = grown.zip(view.as_ref().and_then(|view| view.announced))
                && client.connected <= announced
                && told.insert(topic, growth) != Some(growth)
            {
                partition = Err(ErrorCode::NotLeaderOrFollower);
            }
            let groups = view.zip(lead).and_then(|(view, (shard, epoch))| view.groups_of(client_id, shard, epoch));
            Want {
                slot: position,
                partition,
                offset: slot.offset,
                max_bytes: slot.max_bytes,
                groups,
                is_inspection,
                is_committed,
            }
        };
        queue.iter().map(want).collect()
    }

    /// Asks to hear when any of these partitions differs from its answer.
    pub(super) fn watch(&mut self, answers: &[Answer]) {
        for answer in answers {
            if let Ok((bounds, _)) = answer.found {
                self.slots[answer.slot].watch(&self.signal, answer.slot, bounds);
            }
        }
    }

    pub(super) async fn changed(&self) {
        self.signal.raised().await;
    }

    /// Keeps the answers that the client needs, and queues the slots that the next fetch must look at. Those that
    /// were served go last, so that a busy partition cannot starve the others.
    pub(super) fn conclude(&mut self, mut answers: Vec<Answer>) -> Vec<Answer> {
        self.queue.clear();
        answers.retain(|answer| {
            let slot = &mut self.slots[answer.slot];
            slot.is_queued = false;
            let Ok((bounds, batches)) = &answer.found else {
                (slot.reported, self.misses) = (None, self.misses + usize::from(slot.partition.is_none()));
                enqueue(&mut self.queue, slot, answer.slot);
                return true;
            };
            if let Some((partition, reading)) = slot.partition.as_ref().zip(slot.reading.as_ref()) {
                partition.readers.note(reading, slot.offset, batches.size > 0, partition.has_gate());
            }
            if slot.offset == bounds.end && self.id != 0 {
                slot.watch(&self.signal, answer.slot, *bounds);
            } else if batches.size == 0 {
                enqueue(&mut self.queue, slot, answer.slot);
            }
            slot.reported.replace(*bounds) != Some(*bounds) || batches.size > 0 || !self.is_incremental
        });
        for answer in answers.iter().filter(|answer| answer.found.as_ref().is_ok_and(|(_, batches)| batches.size > 0)) {
            enqueue(&mut self.queue, &mut self.slots[answer.slot], answer.slot);
        }
        if self.is_incremental {
            answers.sort_by_key(|answer| self.slots[answer.slot].topic);
        }
        answers
    }

    /// The slot's topic, as a number that is the same for all its partitions, and its index.
    pub(super) fn locate(&self, slot: usize) -> (usize, i32) {
        (self.slots[slot].topic, self.slots[slot].index)
    }

    pub(super) fn shard(&self, slot: usize) -> Option<ShardId> {
        self.slots[slot].partition.as_ref().map(|partition| partition.shard)
    }

    pub(super) fn eras(&self, slot: usize) -> Option<Vec<u8>> {
        let partition = self.slots[slot].partition.as_ref().filter(|partition| partition.has_gate())?;
        Some(Era::encode(&partition.gate().eras))
    }

    pub(super) fn topic(&self, topic: usize) -> Option<&TopicRef> {
        self.topics.get_index(topic).map(|(topic, _)| topic)
    }
}

fn enqueue(queue: &mut Vec<usize>, slot: &mut Slot, position: usize) {
    if !std::mem::replace(&mut slot.is_queued, true) {
        queue.push(position);
    }
}

impl Slot {
    fn watch(&mut self, signal: &Arc<Signal>, position: usize, seen: Bounds) {
        if let Some(partition) = self.partition.as_ref().filter(|_| !self.is_watched) {
            self.is_watched = true;
            partition.watch(signal, position, seen);
        }
    }
}

impl TopicRef {
    fn find(&self, cluster: &Cluster, index: i32) -> Result<Arc<Partition>, ErrorCode> {
        match self {
            Self::Name(name) => cluster.partition(name, index),
            Self::Id(id) => {
                let topic = cluster.topic_by_id(*id).ok_or(ErrorCode::UnknownTopicId)?;
                topic.partition(index).cloned().ok_or(ErrorCode::UnknownTopicOrPartition)
            }
        }
    }
}
