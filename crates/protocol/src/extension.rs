//! What ordlog's broker and client say to each other beyond Kafka's protocol: two tagged fields, which Kafka ignores,
//! and one request, which the broker lists only for a client whose software is named [`SOFTWARE_NAME`].

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::protocol::buf::ByteBuf;
use serde::{Deserialize, Serialize};

use crate::{ByteBufMut, Decodable, Encodable, ErrorCode, HeaderVersion, Message, Request, VersionRange};

pub const SOFTWARE_NAME: &str = "ordlog";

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
    DescribeGrowth { topic: Option<String> },
    /// Lifts a group's holds on one topic, or on all.
    Release { group: String, topic: Option<String> },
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
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TopicGrowth {
    pub topic: String,
    /// The client ids of the connected producers of keyed records that only a multiple keeps in order.
    pub stock_producers: Vec<String>,
    /// Fetches that passed a hold without belonging to a group, since the broker started.
    pub ungated_crossings: u64,
    /// Those whose earlier records are still stored.
    pub growths: Vec<GrowthReport>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GrowthReport {
    /// A topic's first growth is 1.
    pub number: u32,
    pub from: i32,
    pub to: i32,
    pub is_multiple: bool,
    pub started_ms: i64,
    /// Records that were placed under the old count and arrived after the growth.
    pub stragglers: u64,
    pub unverified_openings: u64,
    pub forced_openings: u64,
    /// The groups that have members.
    pub groups: Vec<GroupReport>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct GroupReport {
    pub group: String,
    pub gate: GroupGate,
    /// For how long it has been open or held, at most since the broker started.
    pub age_ms: i64,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum GroupGate {
    Open(Opening),
    /// The group has yet to commit `remaining` earlier records, the most of them in this partition.
    Undrained {
        partition: i32,
        remaining: i64,
    },
    /// Producers may still be placing records under the old count.
    AwaitingQuiet {
        remaining_ms: i64,
    },
    /// It has fetched the earlier records and committed none in this partition, so only time can open the gate.
    Uncommitted {
        partition: i32,
        remaining_ms: i64,
    },
    /// Its fetches cannot be told from those of a group that is held.
    SharesClientId {
        client_id: String,
        group: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Opening {
    Drained,
    /// Order is not verified: the group keeps its offsets elsewhere.
    Unverified,
    Released,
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
