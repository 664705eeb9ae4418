//! What ordlog's broker and client say to each other beyond Kafka's protocol: two tagged fields, which Kafka ignores,
//! and one request, which the broker lists only for a client whose software is named [`SOFTWARE_NAME`].

mod cluster;
mod growth;
mod watch;

use bytes::{Buf, BufMut, Bytes};
pub use cluster::{ClusterNode, ClusterReport, NodeState, ShardReport};
pub use growth::{GroupGate, GroupReport, GrowthReport, Opening, TopicGrowth};
use kafka_protocol::protocol::buf::ByteBuf;
use serde::{Deserialize, Serialize};
pub use watch::{Cause, Habits, Move, NodeReport, ProducerReport, RebalanceReport, Trigger, Who};

use crate::{ByteBufMut, Decodable, Encodable, ErrorCode, HeaderVersion, Message, Request, VersionRange};

pub const SOFTWARE_NAME: &str = "ordlog";

/// The client id of reads that only look at records, and so cross no hold.
pub const INSPECTOR_ID: &str = "ordlog.inspector";

/// The header on a record whose key is spread over partitions on purpose.
pub const SALTED_HEADER: &str = "ordlog.salted";

/// On a partition of a Produce request: the partition count under which the batch's keys were placed, as an int32, or
/// 0 if none was placed by its hash.
pub const PLACED_UNDER_TAG: i32 = 10_000;

/// The answer to a batch that was placed under a count from before a growth. It was not written, and it is no duplicate.
pub const STALE_PLACEMENT: ErrorCode = ErrorCode::InvalidPartitions;

/// On a partition of a Fetch response, if its topic has grown in order: its [`Era`]s, oldest first.
pub const ERAS_TAG: i32 = 10_000;

/// From this offset on, a partition's records follow all that their keys had before growth number `growth`. Earlier
/// records are of era 0, so the pair of era and offset rises for each key.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Era {
    pub growth: u32,
    pub first_offset: i64,
}

impl Era {
    pub fn encode(eras: &[Self]) -> Vec<u8> {
        let mut bytes = Vec::new();
        for era in eras {
            bytes.put_u32(era.growth);
            bytes.put_i64(era.first_offset);
        }
        bytes
    }

    pub fn decode(mut bytes: &[u8]) -> impl Iterator<Item = Self> {
        std::iter::from_fn(move || {
            Some(Self { growth: bytes.try_get_u32().ok()?, first_offset: bytes.try_get_i64().ok()? })
        })
    }
}

/// Version 0: flexible headers, an int32 length, and the value in postcard's encoding. New variants go last.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum OrdlogRequest {
    /// Of one topic, or of all that have a growth with holds.
    DescribeGrowth {
        topic: Option<String>,
    },
    /// Lifts a group's holds on one topic, or on all.
    Release {
        group: String,
        topic: Option<String>,
    },
    DescribeNode,
    /// Those that this node has seen since then.
    DescribeProducers {
        since_ms: i64,
    },
    /// Those that ended since then, of one group or of all that this node coordinates.
    DescribeRebalances {
        group: Option<String>,
        since_ms: i64,
    },
    DescribeCluster,
    /// The address is the one for other nodes.
    AddNode {
        id: i32,
        address: String,
    },
    RemoveNode {
        id: i32,
    },
    /// One step of a backup, which lasts as long as its connection. Only the broker's crate knows the layout.
    Backup(Bytes),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum OrdlogResponse {
    Refused {
        error_code: i16,
        message: String,
    },
    Growth(Vec<TopicGrowth>),
    /// The topics on which the group had been held.
    Released(Vec<String>),
    Node(Box<NodeReport>),
    Producers(Vec<ProducerReport>),
    /// Each group with its rebalances, oldest first.
    Rebalances(Vec<(String, Vec<RebalanceReport>)>),
    Cluster(ClusterReport),
    Backup(Bytes),
}

impl Request for OrdlogRequest {
    const KEY: i16 = 10_000;
    type Response = OrdlogResponse;
}

macro_rules! message {
    ($message:ty, header: $header_version:literal) => {
        impl Message for $message {
            const VERSIONS: VersionRange = VersionRange { min: 0, max: 0 };
            const DEPRECATED_VERSIONS: Option<VersionRange> = None;
        }

        impl HeaderVersion for $message {
            fn header_version(_: i16) -> i16 {
                $header_version
            }
        }

        impl Encodable for $message {
            fn encode<B: ByteBufMut>(&self, out: &mut B, _: i16) -> anyhow::Result<()> {
                let body = postcard::to_stdvec(self)?;
                out.put_u32(body.len().try_into()?);
                out.put_slice(&body);
                Ok(())
            }

            fn compute_size(&self, _: i16) -> anyhow::Result<usize> {
                Ok(size_of::<u32>() + postcard::to_stdvec(self)?.len())
            }
        }

        impl Decodable for $message {
            fn decode<B: ByteBuf>(input: &mut B, _: i16) -> anyhow::Result<Self> {
                let length = input.try_get_u32()?;
                let body: Bytes = input.try_get_bytes(length as usize)?;
                Ok(postcard::from_bytes(&body)?)
            }
        }
    };
}

message!(OrdlogRequest, header: 2);
message!(OrdlogResponse, header: 1);
