//! Which client ids belong to which groups. A fetch names no group, so its client id is all there is to go by.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use ordlog_coordinator::{Consumers, Membership, Subscriptions};
use ordlog_protocol::StrBytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::cluster::Epochs;
use crate::groups::Host;
use crate::node::Node;

/// For how long after this node takes a group over, a member that has not been heard from may still wake up and fetch.
const ABSENCE: Duration = Duration::from_secs(600);

/// A membership that lasts as long as its connection. A paused member fetches before it learns that its session has
/// expired, so it must still count.
pub struct Seat {
    pub member: Membership,
    /// When the connection first joined the group, if it did so itself.
    pub joined: Option<Instant>,
}

#[derive(Default)]
pub struct Seats {
    /// Those of the members that were stored, until each is back or [`ABSENCE`] has passed.
    kept: Mutex<Vec<(Arc<Seat>, Instant)>>,
    taken: Mutex<Vec<Weak<Seat>>>,
    /// The groups that had members when this node took them over. What those had been served is not known.
    restored: Mutex<BTreeSet<StrBytes>>,
}

/// The members that one node knows of.
pub(super) struct Roll {
    /// The shards whose groups are all here.
    pub shards: Epochs,
    consumers: Vec<Consumers>,
    joined: BTreeMap<StrBytes, Instant>,
    restored: BTreeSet<StrBytes>,
}

/// The groups that read one topic.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Readers {
    pub by_group: BTreeMap<String, Members>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Members {
    pub client_ids: BTreeSet<String>,
    pub is_restored: bool,
    /// Since the first of its present connections joined.
    pub joined_ago: Option<Duration>,
}

pub(super) type GroupsByClientId = BTreeMap<String, Arc<[String]>>;

impl Seats {
    pub fn keep_stored(&self, host: &Arc<Host>) {
        for member in host.run(|coordinator, _| coordinator.memberships().collect::<Vec<_>>()).unwrap_or_default() {
            self.restored.lock().insert(member.group.clone());
            let seat = Arc::new(Seat { member, joined: None });
            self.take(&seat);
            self.kept.lock().push((seat, Instant::now()));
        }
    }

    /// A stored member is back, or has left.
    pub fn release_kept(&self, member_id: &str) {
        self.kept.lock().retain(|(seat, _)| seat.member.member_id != *member_id);
    }

    pub(super) fn expire_kept(&self) {
        self.kept.lock().retain(|(_, since)| since.elapsed() < ABSENCE);
    }

    pub fn take(&self, seat: &Arc<Seat>) {
        let mut taken = self.taken.lock();
        if taken.len() == taken.capacity() {
            taken.retain(|seat| seat.strong_count() > 0);
        }
        taken.push(Arc::downgrade(seat));
    }

    pub(super) fn call_roll(&self, node: &Node) -> Roll {
        let seats: Vec<_> = self.taken.lock().iter().filter_map(Weak::upgrade).collect();
        let (mut consumers, mut joined) = (Vec::new(), BTreeMap::<_, Instant>::new());
        let shards = node.groups.run_each(&node.cluster, |coordinator, _| consumers.extend(coordinator.consumers()));
        for Seat { member, joined: since } in seats.iter().map(Arc::as_ref) {
            consumers.push(Consumers {
                group: member.group.clone(),
                client_ids: [member.client_id.clone()].into(),
                subscriptions: Subscriptions::of(&member.protocol_type, [&member.metadata].into_iter()),
            });
            if let Some(since) = *since {
                joined.entry(member.group.clone()).and_modify(|first| *first = since.min(*first)).or_insert(since);
            }
        }
        Roll { shards, consumers, joined, restored: self.restored.lock().clone() }
    }
}

impl Roll {
    pub fn readers_of(&self, topic: &str) -> Readers {
        let mut readers = Readers::default();
        for each in self.consumers.iter().filter(|each| each.subscriptions.includes(topic)) {
            let members = readers.by_group.entry(each.group.to_string()).or_default();
            members.is_restored = self.restored.contains(&each.group);
            members.joined_ago = self.joined.get(&each.group).map(Instant::elapsed);
            members.client_ids.extend(each.client_ids.iter().map(ToString::to_string));
        }
        readers
    }
}

impl Readers {
    pub fn merge(&mut self, other: Self) {
        for (group, more) in other.by_group {
            let members = self.by_group.entry(group).or_default();
            members.client_ids.extend(more.client_ids);
            members.is_restored |= more.is_restored;
            members.joined_ago = members.joined_ago.max(more.joined_ago);
        }
    }

    pub fn by_client_id(&self) -> GroupsByClientId {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (group, members) in &self.by_group {
            members.client_ids.iter().for_each(|id| groups.entry(id.clone()).or_default().push(group.clone()));
        }
        groups.into_iter().map(|(id, groups)| (id, groups.into())).collect()
    }
}
