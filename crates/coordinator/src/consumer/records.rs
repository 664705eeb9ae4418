//! A consumer group's records, in Kafka's formats: three for the group, and three for each member.

use bytes::BufMut;
use ordlog_protocol::StrBytes;

use super::state::{ClassicProfile, GroupState, Held, Member, Partitions, Profile, Progress, by_topic};
use crate::fields::*;
use crate::record::RecordError;
use crate::{TopicShape, copy};

const VALUE_VERSION: i16 = 0;

const STABLE: i8 = 0;
const UNREVOKED_PARTITIONS: i8 = 1;
const UNRELEASED_PARTITIONS: i8 = 2;

/// Which record of a consumer group a key names. Those of members have the member's id.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part<'a> {
    Epoch,
    Topics,
    AssignmentEpoch,
    Profile(&'a str),
    Target(&'a str),
    Progress(&'a str),
}

impl<'a> Part<'a> {
    pub(crate) const KEY_VERSIONS: std::ops::RangeInclusive<i16> = 3..=8;
    pub(crate) const OF_GROUP: [Self; 3] = [Self::Epoch, Self::Topics, Self::AssignmentEpoch];

    pub(crate) fn of_member(id: &'a str) -> [Self; 3] {
        [Self::Profile(id), Self::Target(id), Self::Progress(id)]
    }

    /// Reads what follows the group's name in a key.
    pub(crate) fn parse(key_version: i16, fields: &mut Fields<'a>) -> Result<Self, RecordError> {
        Ok(match key_version {
            3 => Self::Epoch,
            4 => Self::Topics,
            5 => Self::Profile(fields.text()?),
            6 => Self::AssignmentEpoch,
            7 => Self::Target(fields.text()?),
            _ => Self::Progress(fields.text()?),
        })
    }

    pub(crate) fn key_version_and_member(self) -> (i16, Option<&'a str>) {
        match self {
            Self::Epoch => (3, None),
            Self::Topics => (4, None),
            Self::Profile(id) => (5, Some(id)),
            Self::AssignmentEpoch => (6, None),
            Self::Target(id) => (7, Some(id)),
            Self::Progress(id) => (8, Some(id)),
        }
    }
}

/// A record's value, read in full before anything is changed.
pub enum Value<'a> {
    Epoch(i32),
    Topics(Vec<(StrBytes, TopicShape)>),
    AssignmentEpoch { epoch: i32, at_ms: i64 },
    Profile(&'a str, Box<Profile>),
    Target(&'a str, Partitions),
    Progress(&'a str, Progress),
}

impl<'a> Value<'a> {
    pub fn parse(part: Part<'a>, bytes: &[u8]) -> Result<Self, RecordError> {
        let fields = &mut Fields(bytes);
        let version = fields.i16()?;
        if version != VALUE_VERSION {
            return Err(RecordError::UnknownVersion { part: "a consumer group's record", version });
        }
        let mut value = match part {
            Part::Epoch => Self::Epoch(fields.i32()?),
            Part::Topics => Self::Topics(fields.list(parse_topic)?),
            Part::AssignmentEpoch => Self::AssignmentEpoch { epoch: fields.i32()?, at_ms: 0 },
            Part::Profile(id) => Self::Profile(id, Box::new(parse_profile(fields)?)),
            Part::Target(id) => Self::Target(id, parse_held(fields, 0)?.into_keys().collect()),
            Part::Progress(id) => Self::Progress(id, parse_progress(fields)?),
        };
        match (&mut value, fields.tags()?) {
            (Self::AssignmentEpoch { at_ms, .. }, Some(mut tag)) => *at_ms = tag.i64()?,
            (Self::Profile(_, profile), Some(mut tag)) => profile.classic = parse_classic(&mut tag)?,
            _ => {}
        }
        Ok(value)
    }
}

impl GroupState {
    pub fn parts(&self) -> impl DoubleEndedIterator<Item = Part<'_>> {
        Part::OF_GROUP.into_iter().chain(self.members.keys().flat_map(|id| Part::of_member(id)))
    }

    pub fn set(&mut self, value: Value<'_>) {
        match value {
            Value::Epoch(epoch) => self.epoch = epoch,
            Value::Topics(topics) => self.topics = topics.into_iter().collect(),
            Value::AssignmentEpoch { epoch, at_ms } => (self.assignment_epoch, self.assigned_at_ms) = (epoch, at_ms),
            Value::Profile(id, profile) => self.member_entry(id).profile = *profile,
            Value::Target(id, target) => self.member_entry(id).target = target,
            Value::Progress(id, progress) => self.member_entry(id).progress = progress,
        }
    }

    fn member_entry(&mut self, id: &str) -> &mut Member {
        self.members.entry(copy(id)).or_default()
    }

    /// Whether both have this part, and it is the same.
    pub fn agrees_with(&self, other: &Self, part: Part<'_>) -> bool {
        let both = |id: &str| self.members.get(id.as_bytes()).zip(other.members.get(id.as_bytes()));
        match part {
            Part::Epoch => self.epoch == other.epoch,
            Part::Topics => self.topics == other.topics,
            Part::AssignmentEpoch => self.assignment_epoch == other.assignment_epoch,
            Part::Profile(id) => both(id).is_some_and(|(ours, theirs)| ours.profile == theirs.profile),
            Part::Target(id) => both(id).is_some_and(|(ours, theirs)| ours.target == theirs.target),
            Part::Progress(id) => both(id).is_some_and(|(ours, theirs)| ours.progress == theirs.progress),
        }
    }

    /// Replaces what `out` holds, and gives it back. There is no value for a member that is not in the group.
    pub fn write<'a>(&self, part: Part<'_>, out: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        let member = |id: &str| self.members.get(id.as_bytes());
        out.clear();
        out.put_i16(VALUE_VERSION);
        match part {
            Part::Epoch => {
                out.put_i32(self.epoch);
                put_no_tags(out);
            }
            Part::Topics => {
                put_list(out, &self.topics, put_topic);
                put_no_tags(out);
            }
            Part::AssignmentEpoch => {
                out.put_i32(self.assignment_epoch);
                put_first_tag(out, |out| out.put_i64(self.assigned_at_ms));
            }
            Part::Profile(id) => put_profile(out, &member(id)?.profile),
            Part::Target(id) => put_target(out, &member(id)?.target),
            Part::Progress(id) => put_progress(out, &member(id)?.progress),
        }
        Some(out)
    }
}

fn put_topic(out: &mut Vec<u8>, (name, shape): (&StrBytes, &TopicShape)) {
    out.put_slice(shape.id.as_bytes());
    put_compact_bytes(out, name.as_bytes());
    out.put_i32(shape.partitions);
    put_list(out, [(); 0], |_, _racks| {});
    put_no_tags(out);
}

fn parse_topic(fields: &mut Fields<'_>) -> Result<(StrBytes, TopicShape), RecordError> {
    let (id, name, partitions) = (fields.uuid()?, copy(fields.compact_text()?), fields.i32()?);
    fields.list::<_, ()>(|racks| {
        racks.i32()?;
        racks.list::<_, ()>(|rack| rack.compact_text().map(drop))?;
        racks.tags().map(drop)
    })?;
    fields.tags()?;
    Ok((name, TopicShape { id, partitions }))
}

fn put_profile(out: &mut Vec<u8>, profile: &Profile) {
    put_compact_nullable_text(out, profile.instance_id.as_deref());
    put_compact_nullable_text(out, profile.rack_id.as_deref());
    put_compact_bytes(out, profile.client_id.as_bytes());
    put_compact_bytes(out, profile.host.as_bytes());
    put_list(out, &profile.topics, |out, topic| put_compact_bytes(out, topic.as_bytes()));
    put_compact_nullable_text(out, profile.pattern.as_deref());
    out.put_i32(profile.rebalance_timeout_ms);
    put_compact_nullable_text(out, profile.assignor.as_deref());
    let Some(classic) = &profile.classic else { return put_no_tags(out) };
    put_first_tag(out, |out| {
        out.put_i8(1); // not null
        out.put_i32(classic.session_timeout_ms);
        put_list(out, &classic.protocols, |out, (name, metadata)| {
            put_compact_bytes(out, name.as_bytes());
            put_compact_bytes(out, metadata);
            put_no_tags(out);
        });
        put_no_tags(out);
    });
}

fn parse_profile(fields: &mut Fields<'_>) -> Result<Profile, RecordError> {
    Ok(Profile {
        instance_id: fields.compact_nullable_text()?.map(copy),
        rack_id: fields.compact_nullable_text()?.map(copy),
        client_id: copy(fields.compact_text()?),
        host: copy(fields.compact_text()?),
        topics: fields.list(|topic| topic.compact_text().map(copy))?,
        pattern: fields.compact_nullable_text()?.filter(|pattern| !pattern.is_empty()).map(copy),
        rebalance_timeout_ms: fields.i32()?,
        assignor: fields.compact_nullable_text()?.map(copy),
        classic: None,
    })
}

fn parse_classic(fields: &mut Fields<'_>) -> Result<Option<ClassicProfile>, RecordError> {
    if fields.i8()? <= 0 {
        return Ok(None);
    }
    let session_timeout_ms = fields.i32()?;
    let protocols = fields.list(|fields| {
        let protocol = (copy(fields.compact_text()?), fields.compact_bytes()?);
        fields.tags().map(|_| protocol)
    })?;
    Ok(Some(ClassicProfile { session_timeout_ms, protocols }))
}

fn put_target(out: &mut Vec<u8>, target: &Partitions) {
    put_list(out, by_topic(target), |out, (topic, indexes)| {
        out.put_slice(topic.as_bytes());
        put_list(out, indexes, Vec::put_i32);
        put_no_tags(out);
    });
    put_no_tags(out);
}

fn put_progress(out: &mut Vec<u8>, progress: &Progress) {
    out.put_i32(progress.epoch);
    out.put_i32(progress.previous_epoch);
    out.put_i8(match progress {
        Progress { revoking, .. } if !revoking.is_empty() => UNREVOKED_PARTITIONS,
        Progress { awaits_release: true, .. } => UNRELEASED_PARTITIONS,
        _ => STABLE,
    });
    for held in [&progress.assigned, &progress.revoking] {
        let mut epochs = held.values().copied();
        put_list(out, by_topic(held.keys()), |out, (topic, indexes)| {
            out.put_slice(topic.as_bytes());
            put_list(out, indexes.iter().copied(), Vec::put_i32);
            put_first_tag(out, |out| put_list(out, epochs.by_ref().take(indexes.len()), Vec::put_i32));
        });
    }
    put_no_tags(out);
}

fn parse_progress(fields: &mut Fields<'_>) -> Result<Progress, RecordError> {
    let epoch = fields.i32()?;
    Ok(Progress {
        epoch,
        previous_epoch: fields.i32()?,
        awaits_release: fields.i8()? == UNRELEASED_PARTITIONS,
        assigned: parse_held(fields, epoch)?,
        revoking: parse_held(fields, epoch)?,
    })
}

fn parse_held(fields: &mut Fields<'_>, default_epoch: i32) -> Result<Held, RecordError> {
    let mut held = Held::new();
    fields.list::<_, ()>(|fields| {
        let (topic, indexes): (_, Vec<_>) = (fields.uuid()?, fields.list(Fields::i32)?);
        let epochs: Vec<_> = fields.tags()?.map(|mut tag| tag.list(Fields::i32)).transpose()?.unwrap_or_default();
        let epochs = epochs.into_iter().chain(std::iter::repeat(default_epoch));
        held.extend(indexes.into_iter().map(|index| (topic, index)).zip(epochs));
        Ok(())
    })?;
    Ok(held)
}
