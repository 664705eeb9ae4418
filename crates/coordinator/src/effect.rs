//! What the live side asks of the broker.

use foldhash::HashMap;
use ordlog_protocol::extension::RebalanceReport;
use ordlog_protocol::messages::{ConsumerGroupHeartbeatResponse, JoinGroupResponse, SyncGroupResponse};
use ordlog_protocol::{ErrorCode, StrBytes};

/// The broker's name for a parked request.
pub type Waiter = u64;

pub type StoreId = u64;

/// Every join, sync and consumer heartbeat gets exactly one reply this way, even an immediate error.
#[derive(Debug)]
pub enum Effect {
    Joined(Waiter, JoinGroupResponse),
    Synced(Waiter, SyncGroupResponse),
    Heard(Waiter, ConsumerGroupHeartbeatResponse),
    /// A record batch to journal. Call [`stored`](crate::Coordinator::stored) once it is replayed, or has failed.
    Store(StoreId, Vec<u8>),
    /// A group's rebalance to journal, and then to [`remember`](crate::Coordinator::remember).
    Rebalanced(StrBytes, Box<RebalanceReport>),
}

/// A join that awaits its reply.
#[derive(Clone, Copy)]
pub struct Joiner {
    pub waiter: Waiter,
    pub version: i16,
}

/// A store whose outcome is not yet known.
pub struct Storing {
    pub group: StrBytes,
    /// The static member whose new id it records.
    pub returning: Option<StrBytes>,
}

#[derive(Default)]
pub struct Outbox {
    pub effects: Vec<Effect>,
    pub storing: HashMap<StoreId, Storing>,
    last_store: StoreId,
}

impl Outbox {
    pub fn joined(&mut self, joiner: Joiner, response: JoinGroupResponse) {
        self.effects.push(Effect::Joined(joiner.waiter, response));
    }

    pub fn refuse_join(&mut self, joiner: Joiner, member_id: StrBytes, error: ErrorCode) {
        let protocol_is_nullable = joiner.version >= 7;
        let response = JoinGroupResponse::default()
            .with_error_code(error.code())
            .with_member_id(member_id)
            .with_protocol_name((!protocol_is_nullable).then(StrBytes::new));
        self.joined(joiner, response);
    }

    pub fn synced(&mut self, waiter: Waiter, response: SyncGroupResponse) {
        self.effects.push(Effect::Synced(waiter, response));
    }

    pub fn refuse_sync(&mut self, waiter: Waiter, error: ErrorCode) {
        self.synced(waiter, SyncGroupResponse::default().with_error_code(error.code()));
    }

    pub fn store(&mut self, storing: Storing, batch: Vec<u8>) -> StoreId {
        self.last_store += 1;
        self.storing.insert(self.last_store, storing);
        self.effects.push(Effect::Store(self.last_store, batch));
        self.last_store
    }
}
