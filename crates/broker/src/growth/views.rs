//! What fetches need to know of the topics that have holds. The controller sends it to every node.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use uuid::Uuid;

use super::roll::GroupsByClientId;
use crate::cluster::{Epochs, Topic};
use crate::node::Node;
use crate::shard::ShardId;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Bulletin {
    /// The controller's epoch, and its count of bulletins.
    pub(super) serial: (i32, u64),
    pub(super) shards: Epochs,
    /// Each with its last growth.
    pub(super) topics: Vec<(Uuid, u32, GroupsByClientId)>,
}

pub struct View {
    /// The last growth, and when this process told clients of it.
    pub announced: Option<(u32, Instant)>,
    /// The groups that read the topic, by the client ids of their members.
    groups: GroupsByClientId,
    shards: Epochs,
}

impl View {
    /// `None` unless it was made for this leader, which may have missed later ones before it led.
    pub fn groups_of(&self, client_id: &str, shard: ShardId, epoch: i32) -> Option<Arc<[String]>> {
        (self.shards.get(&shard) == Some(&epoch)).then(|| self.groups.get(client_id).cloned().unwrap_or_default())
    }
}

pub struct Views {
    current: RwLock<HashMap<Uuid, Arc<View>>>,
    state: Mutex<State>,
}

struct State {
    serial: (i32, u64),
    /// The growths that clients need not be told of, as they connected afterwards or have been told.
    known: HashMap<Uuid, u32>,
}

impl Views {
    pub(super) fn new(topics: &[Arc<Topic>]) -> Self {
        let known = topics.iter().map(|topic| (topic.id, topic.last_growth())).collect();
        Self { current: RwLock::default(), state: Mutex::new(State { serial: (-1, 0), known }) }
    }

    pub fn get(&self, topic: Uuid) -> Option<Arc<View>> {
        self.current.read().get(&topic).cloned()
    }

    pub(super) fn topics(&self) -> Vec<Uuid> {
        self.current.read().keys().copied().collect()
    }

    /// False if a newer one has come first.
    pub(super) fn post(&self, node: &Node, Bulletin { serial, shards, topics }: Bulletin) -> bool {
        let mut state = self.state.lock();
        if serial <= state.serial {
            return false;
        }
        let (mut views, mut news) = (HashMap::default(), Vec::new());
        for (id, growth, groups) in topics {
            let (old, is_news) = (self.get(id), state.known.insert(id, growth) != Some(growth));
            let announced =
                if is_news { Some((growth, Instant::now())) } else { old.as_ref().and_then(|old| old.announced) };
            if is_news || old.is_none_or(|old| old.groups != groups || old.shards != shards) {
                news.extend(node.cluster.topic_by_id(id).map(|topic| (topic, is_news)));
            }
            views.insert(id, Arc::new(View { announced, groups, shards: shards.clone() }));
        }
        state.known.retain(|id, _| views.contains_key(id));
        (state.serial, *self.current.write()) = (serial, views);
        for (topic, has_grown) in news {
            topic.partitions.iter().for_each(|partition| partition.wake_watchers());
            if has_grown {
                node.groups
                    .run_each(&node.cluster, |coordinator, now| coordinator.rebalance_subscribers(now, &topic.name));
            }
        }
        true
    }
}
