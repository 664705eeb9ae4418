//! The records of `__consumer_offsets`, in Kafka's format so that lag monitors can read them.

use bytes::{BufMut, Bytes};
use ordlog_protocol::StrBytes;
use ordlog_protocol::batch::{BatchBuilder, Producer};
use ordlog_protocol::compression::Codec;

use crate::consumer::Part;
use crate::copy;
use crate::fields::{Fields, put_nullable_text, put_text};
use crate::group::Context;

const OFFSET_KEY: i16 = 1;
const GROUP_KEY: i16 = 2;
const OFFSET_VALUE: i16 = 3;
/// The only version with room for a client's own retention. It has none for the leader epoch.
const EXPIRING_OFFSET_VALUE: i16 = 1;
const GROUP_VALUE: i16 = 3;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum RecordError {
    #[error("a group or offset record ends in the middle of a field")]
    Truncated,
    #[error("a group or offset record has a negative length, or a string that is not UTF-8")]
    Malformed,
    #[error("a transaction holds a record that is not a commit")]
    NotACommit,
    #[error("{part} has version {version}, which this release cannot read; was it written by a newer one?")]
    UnknownVersion { part: &'static str, version: i16 },
}

/// Whether a record can hold this string. Flexible requests can carry longer ones.
pub fn fits(text: &str) -> bool {
    i16::try_from(text.len()).is_ok()
}

pub fn finish(batch: BatchBuilder) -> Vec<u8> {
    finish_as(batch, Producer::ANONYMOUS)
}

pub fn finish_as(batch: BatchBuilder, producer: Producer) -> Vec<u8> {
    batch.finish(Codec::None, producer).expect("only compression can fail")
}

pub enum Key<'a> {
    Offset { group: &'a str, topic: &'a str, partition: i32 },
    Group(&'a str),
    Consumer { group: &'a str, part: Part<'a> },
}

impl<'a> Key<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, RecordError> {
        let mut fields = Fields(bytes);
        match fields.i16()? {
            OFFSET_KEY => Ok(Self::Offset { group: fields.text()?, topic: fields.text()?, partition: fields.i32()? }),
            GROUP_KEY => Ok(Self::Group(fields.text()?)),
            version if Part::KEY_VERSIONS.contains(&version) => {
                Ok(Self::Consumer { group: fields.text()?, part: Part::parse(version, &mut fields)? })
            }
            version => Err(RecordError::UnknownVersion { part: "a key of __consumer_offsets", version }),
        }
    }

    /// Every kind of key, those of Kafka's newer groups too, has the group after its version.
    pub fn group_in(bytes: &'a [u8]) -> Option<&'a str> {
        Fields(bytes.get(size_of::<i16>()..)?).text().ok()
    }

    /// Replaces what `out` holds.
    pub fn write(&self, out: &mut Vec<u8>) {
        out.clear();
        match *self {
            Self::Offset { group, topic, partition } => {
                out.put_i16(OFFSET_KEY);
                put_text(out, group);
                put_text(out, topic);
                out.put_i32(partition);
            }
            Self::Group(group) => {
                out.put_i16(GROUP_KEY);
                put_text(out, group);
            }
            Self::Consumer { group, part } => {
                let (version, member_id) = part.key_version_and_member();
                out.put_i16(version);
                [group].into_iter().chain(member_id).for_each(|text| put_text(out, text));
            }
        }
    }

    pub fn to_vec(&self) -> Vec<u8> {
        let mut out = Vec::new();
        self.write(&mut out);
        out
    }
}

pub struct OffsetValue<'a> {
    pub offset: i64,
    pub leader_epoch: i32,
    pub metadata: &'a str,
    pub committed_at_ms: i64,
    pub expires_at_ms: Option<i64>,
}

impl<'a> OffsetValue<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, RecordError> {
        let mut fields = Fields(bytes);
        let expiring = match fields.i16()? {
            OFFSET_VALUE => false,
            EXPIRING_OFFSET_VALUE => true,
            version => return Err(RecordError::UnknownVersion { part: "an offset record", version }),
        };
        Ok(Self {
            offset: fields.i64()?,
            leader_epoch: if expiring { -1 } else { fields.i32()? },
            metadata: fields.text()?,
            committed_at_ms: fields.i64()?,
            expires_at_ms: if expiring { known_time(fields.i64()?) } else { None },
        })
    }

    /// Replaces what `out` holds.
    pub fn write(&self, out: &mut Vec<u8>) {
        out.clear();
        out.put_i16(if self.expires_at_ms.is_some() { EXPIRING_OFFSET_VALUE } else { OFFSET_VALUE });
        out.put_i64(self.offset);
        if self.expires_at_ms.is_none() {
            out.put_i32(self.leader_epoch);
        }
        put_text(out, self.metadata);
        out.put_i64(self.committed_at_ms);
        if let Some(expires_at_ms) = self.expires_at_ms {
            out.put_i64(expires_at_ms);
        }
    }
}

/// A group as it was when it last became stable or empty.
pub struct GroupRecord {
    pub protocol_type: StrBytes,
    pub generation: i32,
    pub protocol: Option<StrBytes>,
    pub leader: Option<StrBytes>,
    pub changed_at_ms: Option<i64>,
    pub members: Vec<MemberRecord>,
}

#[derive(Clone)]
pub struct MemberRecord {
    pub id: StrBytes,
    pub instance_id: Option<StrBytes>,
    pub client_id: StrBytes,
    pub host: StrBytes,
    pub rebalance_timeout_ms: i32,
    pub session_timeout_ms: i32,
    pub subscription: Bytes,
    pub assignment: Bytes,
}

impl GroupRecord {
    pub fn parse(bytes: &[u8]) -> Result<Self, RecordError> {
        let mut fields = Fields(bytes);
        let version = fields.i16()?;
        if version != GROUP_VALUE {
            return Err(RecordError::UnknownVersion { part: "a group record", version });
        }
        Ok(Self {
            protocol_type: copy(fields.text()?),
            generation: fields.i32()?,
            protocol: fields.nullable_text()?.map(copy),
            leader: fields.nullable_text()?.map(copy),
            changed_at_ms: known_time(fields.i64()?),
            members: (0..fields.length()?).map(|_| MemberRecord::parse(&mut fields)).collect::<Result<_, _>>()?,
        })
    }

    /// Replaces what `out` holds.
    pub fn write(&self, out: &mut Vec<u8>) {
        out.clear();
        out.put_i16(GROUP_VALUE);
        put_text(out, &self.protocol_type);
        out.put_i32(self.generation);
        put_nullable_text(out, self.protocol.as_deref());
        put_nullable_text(out, self.leader.as_deref());
        out.put_i64(self.changed_at_ms.unwrap_or(-1));
        out.put_i32(self.members.len() as i32);
        for member in &self.members {
            member.append(out);
        }
    }

    /// Adds the record to a batch, and tombstones for the consumer group that it replaces, if there is one.
    pub(crate) fn push_to(&self, batch: &mut BatchBuilder, context: &Context<'_>, group: &str) {
        let mut value = Vec::new();
        self.write(&mut value);
        batch.push(context.now.unix_ms, Some(&Key::Group(group).to_vec()), Some(&value));
        for part in context.stored_consumer_group().into_iter().flat_map(|state| state.parts().rev()) {
            batch.push(context.now.unix_ms, Some(&Key::Consumer { group, part }.to_vec()), None);
        }
    }
}

impl MemberRecord {
    fn parse(fields: &mut Fields<'_>) -> Result<Self, RecordError> {
        Ok(Self {
            id: copy(fields.text()?),
            instance_id: fields.nullable_text()?.map(copy),
            client_id: copy(fields.text()?),
            host: copy(fields.text()?),
            rebalance_timeout_ms: fields.i32()?,
            session_timeout_ms: fields.i32()?,
            subscription: fields.bytes()?,
            assignment: fields.bytes()?,
        })
    }

    fn append(&self, out: &mut Vec<u8>) {
        put_text(out, &self.id);
        put_nullable_text(out, self.instance_id.as_deref());
        put_text(out, &self.client_id);
        put_text(out, &self.host);
        out.put_i32(self.rebalance_timeout_ms);
        out.put_i32(self.session_timeout_ms);
        for bytes in [&self.subscription, &self.assignment] {
            out.put_i32(bytes.len() as i32);
            out.put_slice(bytes);
        }
    }
}

fn known_time(unix_ms: i64) -> Option<i64> {
    (unix_ms != -1).then_some(unix_ms)
}
