//! Which client ids belong to which groups. A fetch names no group, so its client id is all there is to go by.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use ordlog_coordinator::{Consumers, Subscriptions};
use ordlog_protocol::StrBytes;
use ordlog_protocol::messages::JoinGroupRequest;
use parking_lot::Mutex;

use crate::groups::Groups;

/// A membership that lasts as long as its connection. A paused member fetches before it learns that its session has
/// expired, so it must still count.
pub struct Seat {
    pub group: StrBytes,
    client_id: StrBytes,
    protocol_type: String,
    metadata: Vec<Bytes>,
}

impl Seat {
    pub fn new(client_id: &str, request: &JoinGroupRequest) -> Arc<Self> {
        Arc::new(Self {
            group: request.group_id.to_string().into(),
            client_id: client_id.to_owned().into(),
            protocol_type: request.protocol_type.to_string(),
            metadata: request
                .protocols
                .iter()
                .take(1)
                .map(|protocol| Bytes::copy_from_slice(&protocol.metadata))
                .collect(),
        })
    }
}

pub struct Seats {
    taken: Mutex<Vec<Weak<Seat>>>,
    /// The groups that had members when the broker started. What those had been served is not known.
    restored: BTreeSet<StrBytes>,
}

#[derive(Default)]
pub(super) struct Roll {
    consumers: Vec<Consumers>,
    restored: BTreeSet<StrBytes>,
}

/// The groups that read one topic.
#[derive(Default)]
pub(super) struct Readers {
    pub by_group: BTreeMap<String, Members>,
    pub by_client_id: BTreeMap<String, Arc<[String]>>,
}

#[derive(Default)]
pub(super) struct Members {
    pub client_ids: BTreeSet<String>,
    /// Everything that these client ids have been served since the start was served to this group.
    pub is_traceable: bool,
}

fn consumers(groups: &Groups) -> Vec<Consumers> {
    groups
        .hosts()
        .iter()
        .flat_map(|host| host.run(|coordinator, _| coordinator.consumers().collect::<Vec<_>>()))
        .collect()
}

impl Seats {
    pub(super) fn new(groups: &Groups) -> Self {
        Self { taken: Mutex::default(), restored: consumers(groups).into_iter().map(|each| each.group).collect() }
    }

    pub fn take(&self, seat: &Arc<Seat>) {
        let mut taken = self.taken.lock();
        if taken.len() == taken.capacity() {
            taken.retain(|seat| seat.strong_count() > 0);
        }
        taken.push(Arc::downgrade(seat));
    }

    pub(super) fn call_roll(&self, groups: &Groups) -> Roll {
        let seats: Vec<_> = self.taken.lock().iter().filter_map(Weak::upgrade).collect();
        let mut consumers = consumers(groups);
        consumers.extend(seats.iter().map(|seat| Consumers {
            group: seat.group.clone(),
            client_ids: [seat.client_id.clone()].into(),
            subscriptions: Subscriptions::of(&seat.protocol_type, seat.metadata.iter()),
        }));
        Roll { consumers, restored: self.restored.clone() }
    }
}

impl Roll {
    pub fn reads(&self, group: &str, topic: &str) -> bool {
        self.consumers.iter().any(|each| each.group == *group && each.subscriptions.includes(topic))
    }

    pub fn readers_of(&self, topic: &str) -> Readers {
        let (mut readers, mut by_client_id) = (Readers::default(), BTreeMap::<_, BTreeSet<_>>::new());
        for each in self.consumers.iter().filter(|each| each.subscriptions.includes(topic)) {
            let members = readers.by_group.entry(each.group.to_string()).or_default();
            members.is_traceable = !self.restored.contains(&each.group);
            for client_id in &each.client_ids {
                members.client_ids.insert(client_id.to_string());
                by_client_id.entry(client_id.to_string()).or_default().insert(each.group.to_string());
            }
        }
        for members in readers.by_group.values_mut() {
            members.is_traceable &=
                members.client_ids.iter().all(|id| by_client_id.get(id).is_some_and(|groups| groups.len() == 1));
        }
        readers.by_client_id =
            by_client_id.into_iter().map(|(id, groups)| (id, groups.into_iter().collect())).collect();
        readers
    }
}
