//! Journals a group's changes, and holds replies back until then.
//!
//! A group has one batch under way at a time, with all that changed since the last. So the ledger always holds a state
//! that the live group once had, in which no partition has two owners, whichever batches fail.

use std::collections::BTreeSet;

use ordlog_protocol::batch::BatchBuilder;
use ordlog_protocol::messages::{ConsumerGroupHeartbeatResponse, JoinGroupResponse, SyncGroupResponse};
use ordlog_protocol::{ErrorCode, StrBytes};

use super::{ConsumerGroup, Part};
use crate::effect::{Joiner, Outbox, Storing};
use crate::group::Context;
use crate::record::{self, Key};
use crate::{Effect, StoreId, Waiter};

/// How long after a failed store the next is tried, unless a member asks first.
const RETRY_MS: i32 = 1_000;

pub enum Reply {
    Heartbeat(Waiter, ConsumerGroupHeartbeatResponse),
    Join(Joiner, JoinGroupResponse),
    Sync(Waiter, SyncGroupResponse),
}

impl Reply {
    pub fn send(self, outbox: &mut Outbox) {
        match self {
            Self::Heartbeat(waiter, response) => outbox.effects.push(Effect::Heard(waiter, response)),
            Self::Join(joiner, response) => outbox.joined(joiner, response),
            Self::Sync(waiter, response) => outbox.synced(waiter, response),
        }
    }

    /// Clients answer this error by finding the coordinator and asking again.
    fn fail(self, outbox: &mut Outbox) {
        let error = ErrorCode::CoordinatorNotAvailable;
        match self {
            Self::Heartbeat(waiter, _) => {
                let response = ConsumerGroupHeartbeatResponse::default().with_error_code(error.code());
                outbox.effects.push(Effect::Heard(waiter, response));
            }
            Self::Join(joiner, response) => outbox.refuse_join(joiner, response.member_id, error),
            Self::Sync(waiter, _) => outbox.refuse_sync(waiter, error),
        }
    }
}

#[derive(Default)]
pub struct Saving {
    has_changes: bool,
    changed_members: BTreeSet<StrBytes>,
    /// The next batch holds every record, and not only those that differ from the ledger's.
    writes_all: bool,
    /// The log may hold a classic record of the group.
    replaces_classic: bool,
    /// Those that await the next batch.
    replies: Vec<Reply>,
    under_way: Option<Flight>,
    retry_at: Option<i64>,
    /// The last batch stored the group as a classic one.
    is_stored_as_classic: bool,
}

struct Flight {
    id: StoreId,
    is_classic: bool,
    replies: Vec<Reply>,
}

impl Saving {
    pub fn mark_group(&mut self) {
        self.has_changes = true;
    }

    pub fn mark_member(&mut self, id: &StrBytes) {
        self.has_changes = true;
        self.changed_members.insert(id.clone());
    }

    /// The ledger is no guide to what the next batch can leave out.
    pub fn start_afresh(&mut self, replaces_classic: bool) {
        self.writes_all = true;
        self.replaces_classic |= replaces_classic;
    }

    pub fn is_done(&self) -> bool {
        !self.has_changes && self.under_way.is_none()
    }

    pub fn has_turned_classic(&self) -> bool {
        self.is_done() && self.is_stored_as_classic
    }

    pub fn retry_at(&self) -> Option<i64> {
        self.retry_at
    }

    /// Sends the reply once all changes so far are stored.
    pub fn reply(&mut self, outbox: &mut Outbox, reply: Reply) {
        match &mut self.under_way {
            _ if self.has_changes => {
                self.retry_at = None;
                self.replies.push(reply);
            }
            Some(flight) => flight.replies.push(reply),
            None => reply.send(outbox),
        }
    }
}

impl ConsumerGroup {
    pub(super) fn save(&mut self, context: &mut Context<'_>) {
        let is_resting = self.saving.retry_at.is_some_and(|retry_at| context.now.monotonic_ms < retry_at);
        if !self.saving.has_changes || self.saving.under_way.is_some() || is_resting {
            return;
        }
        let mut batch = BatchBuilder::with_capacity(0);
        let classic_record = self.classic_record(context.now);
        match &classic_record {
            Some(record) => record.push_to(&mut batch, context, &self.name),
            None => self.push_changes(&mut batch, context),
        }
        let saving = &mut self.saving;
        (saving.has_changes, saving.writes_all, saving.retry_at) = (false, false, None);
        saving.changed_members.clear();
        let replies = std::mem::take(&mut saving.replies);
        if batch.record_count() == 0 {
            return replies.into_iter().for_each(|reply| reply.send(context.outbox));
        }
        let id = context.outbox.store(Storing { group: self.name.clone(), returning: None }, record::finish(batch));
        saving.under_way = Some(Flight { id, is_classic: classic_record.is_some(), replies });
    }

    fn push_changes(&self, batch: &mut BatchBuilder, context: &Context<'_>) {
        let (stored, saving) = (context.stored_consumer_group(), &self.saving);
        let mut ids: BTreeSet<_> = saving.changed_members.iter().collect();
        if saving.writes_all {
            ids.extend(self.state.members.keys().chain(stored.iter().flat_map(|stored| stored.members.keys())));
        }
        let (mut key, mut value) = (Vec::new(), Vec::new());
        for part in Part::OF_GROUP.into_iter().chain(ids.into_iter().flat_map(|id| Part::of_member(id))) {
            if saving.writes_all || stored.is_none_or(|stored| !self.state.agrees_with(stored, part)) {
                Key::Consumer { group: &self.name, part }.write(&mut key);
                batch.push(context.now.unix_ms, Some(&key), self.state.write(part, &mut value));
            }
        }
        // Last, or the ledger would drop a group that has no commits, and its history with it.
        if saving.replaces_classic {
            batch.push(context.now.unix_ms, Some(&Key::Group(&self.name).to_vec()), None);
        }
    }

    pub(super) fn stored(&mut self, context: &mut Context<'_>, id: StoreId, succeeded: bool) {
        let saving = &mut self.saving;
        let Some(flight) = saving.under_way.take_if(|flight| flight.id == id) else { return };
        saving.is_stored_as_classic = succeeded && flight.is_classic;
        if succeeded {
            saving.replaces_classic = false;
            flight.replies.into_iter().for_each(|reply| reply.send(context.outbox));
        } else {
            (saving.has_changes, saving.retry_at) = (true, Some(context.now.after(RETRY_MS)));
            flight.replies.into_iter().chain(saving.replies.drain(..)).for_each(|reply| reply.fail(context.outbox));
        }
        if flight.is_classic || !succeeded {
            saving.start_afresh(flight.is_classic);
        }
    }
}
