//! The one look inside classic members' metadata: which topics consumers read, and which partitions they have.

use std::collections::BTreeSet;

use bytes::{Buf, Bytes};
use ordlog_protocol::messages::{ConsumerProtocolAssignment, ConsumerProtocolSubscription};
use ordlog_protocol::{StrBytes, frame};

pub const CONSUMER_PROTOCOL_TYPE: &str = "consumer";

/// The topics that a group's members read.
pub enum Subscriptions {
    Known(BTreeSet<StrBytes>),
    /// The members are not consumers, or their metadata is unreadable. Any topic may be in use.
    Unknown,
}

impl Subscriptions {
    pub const NONE: Self = Self::Known(BTreeSet::new());

    pub fn of<'a>(protocol_type: &str, metadata: impl Iterator<Item = &'a Bytes>) -> Self {
        let mut all = BTreeSet::new();
        for metadata in metadata {
            match (protocol_type == CONSUMER_PROTOCOL_TYPE).then(|| topics(metadata)).flatten() {
                Some(topics) => all.extend(topics),
                None => return Self::Unknown,
            }
        }
        Self::Known(all)
    }

    pub fn includes(&self, topic: &str) -> bool {
        matches!(self, Self::Known(_)) && self.may_include(topic)
    }

    pub fn may_include(&self, topic: &str) -> bool {
        match self {
            Self::Known(topics) => topics.contains(topic.as_bytes()),
            Self::Unknown => true,
        }
    }
}

fn topics(metadata: &Bytes) -> Option<Vec<StrBytes>> {
    let mut rest = metadata.clone();
    let _version = rest.try_get_i16().ok()?;
    // Every version starts as the first does, so this reads those yet to come too.
    let subscription: ConsumerProtocolSubscription = frame::decode(&mut rest, 0, frame::MAX_REQUEST_FIELDS).ok()?;
    Some(subscription.topics)
}

/// With the partitions that the member says it owns. Versions yet to come start as the last known one does.
pub fn parse_subscription(metadata: &Bytes) -> Option<ConsumerProtocolSubscription> {
    let mut rest = metadata.clone();
    let version = rest.try_get_i16().ok()?.clamp(0, 3);
    frame::decode(&mut rest, version, frame::MAX_REQUEST_FIELDS).ok()
}

pub fn parse_assignment(bytes: &Bytes) -> Option<ConsumerProtocolAssignment> {
    let mut rest = bytes.clone();
    let _version = rest.try_get_i16().ok()?;
    frame::decode(&mut rest, 0, frame::MAX_REQUEST_FIELDS).ok()
}
