//! What the producer's background task knows of the open transaction.

use std::collections::BTreeSet;

use ordlog_protocol::StrBytes;
use ordlog_protocol::batch::Producer;

use crate::Error;
use crate::producer::dispatch::Lane;

/// The newest request versions of a protocol. A broker tells the two protocols apart by these.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(in crate::producer) struct Dialect {
    pub produce: i16,
    pub offset_commit: i16,
    pub end: i16,
}

impl Dialect {
    /// The producer adds partitions and groups before it writes to them, and keeps its epoch.
    pub const CLASSIC: Self = Self { produce: 11, offset_commit: 4, end: 4 };
    /// KIP-890: brokers add them, and each transaction has an epoch of its own.
    pub const EPOCHS: Self = Self { produce: 12, offset_commit: 5, end: 5 };
}

pub(in crate::producer) struct Open {
    pub id: StrBytes,
    pub dialect: Dialect,
    pub identity: Producer,
    /// The coordinator may know of it, so it must be ended there.
    pub has_begun: bool,
    /// Why it cannot commit.
    pub doom: Option<Error>,
    /// Partitions whose batches wait for the coordinator to add them.
    pub wanted: BTreeSet<Lane>,
    pub enrolled: BTreeSet<Lane>,
}

impl Open {
    pub fn new(id: StrBytes, dialect: Dialect, identity: Producer) -> Self {
        Self { id, dialect, identity, has_begun: false, doom: None, wanted: BTreeSet::new(), enrolled: BTreeSet::new() }
    }

    pub fn admits(&self, lane: Lane) -> bool {
        self.dialect == Dialect::EPOCHS || self.enrolled.contains(&lane)
    }

    /// Takes the partitions that have a batch, and whether that is due. Once one must be added, all are, in one request.
    pub fn want(&mut self, lanes: impl Iterator<Item = (Lane, bool)> + Clone) -> bool {
        let outside = lanes.filter(|(lane, _)| !self.admits(*lane));
        let is_due = outside.clone().any(|(_, is_due)| is_due);
        self.wanted = outside.filter(|_| is_due).map(|(lane, _)| lane).collect();
        is_due
    }
}
