//! Which client ids belong to which groups. A fetch names no group, so its client id is all there is to go by.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use ordlog_coordinator::{Consumers, Membership, Subscriptions};
use ordlog_protocol::StrBytes;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::groups::{Groups, Host};

/// For how long after a start a member that has not been heard from may still wake up and fetch.
const ABSENCE: Duration = Duration::from_secs(600);

/// A membership that lasts as long as its connection. A paused member fetches before it learns that its session has
/// expired, so it must still count.
pub struct Seat {
    pub member: Membership,
    /// When the connection first joined the group, if it did so itself.
    pub joined: Option<Instant>,
}

pub struct Seats {
    /// Those of the members that were stored, until each is back or [`ABSENCE`] has passed.
    kept: Mutex<Vec<Arc<Seat>>>,
    started: Instant,
    taken: Mutex<Vec<Weak<Seat>>>,
    /// The groups that had members when the broker started. What those had been served is not known.
    restored: BTreeSet<StrBytes>,
}

#[derive(Default)]
pub(super) struct Roll {
    consumers: Vec<Consumers>,
    joined: BTreeMap<StrBytes, Instant>,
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
    /// When the first of its present connections joined.
    pub joined: Option<Instant>,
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
        let stored = |host: &Arc<Host>| host.run(|coordinator, _| coordinator.memberships().collect::<Vec<_>>());
        let kept: Vec<_> =
            groups.hosts().iter().flat_map(stored).map(|member| Arc::new(Seat { member, joined: None })).collect();
        let restored = kept.iter().map(|seat| seat.member.group.clone()).collect();
        Self {
            taken: Mutex::new(kept.iter().map(Arc::downgrade).collect()),
            kept: kept.into(),
            started: Instant::now(),
            restored,
        }
    }

    /// A stored member is back, or has left.
    pub fn release_kept(&self, member_id: &str) {
        self.kept.lock().retain(|seat| seat.member.member_id != *member_id);
    }

    pub fn take(&self, seat: &Arc<Seat>) {
        let mut taken = self.taken.lock();
        if taken.len() == taken.capacity() {
            taken.retain(|seat| seat.strong_count() > 0);
        }
        taken.push(Arc::downgrade(seat));
    }

    pub(super) fn call_roll(&self, groups: &Groups) -> Roll {
        if self.started.elapsed() > ABSENCE {
            self.kept.lock().clear();
        }
        let seats: Vec<_> = self.taken.lock().iter().filter_map(Weak::upgrade).collect();
        let (mut consumers, mut joined) = (consumers(groups), BTreeMap::<_, Instant>::new());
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
        Roll { consumers, joined, restored: self.restored.clone() }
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
            members.joined = self.joined.get(&each.group).copied();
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
