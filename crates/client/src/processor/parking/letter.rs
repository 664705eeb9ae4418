//! The headers that start each record of a dead-letter topic.

use crate::processor::ProcessError;
use crate::{Record, TopicPartition};

const FORMAT: u32 = 1;

/// Always all of these and in this order, so that a parked record's own headers, which follow, may have any name.
pub const NAMES: [&str; 10] = [
    "ordlog.format",
    "ordlog.kind",
    "ordlog.group",
    "ordlog.topic",
    "ordlog.partition",
    "ordlog.owner",
    "ordlog.offset",
    "ordlog.timestamp",
    "ordlog.era",
    "ordlog.error",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A member takes the partition over, and the letters of earlier owners count no more.
    Claim,
    /// A record that failed.
    Failed,
    /// A later record of a parked key.
    Behind,
    /// The key's records up to this one have been replayed.
    Release,
    /// This record failed its replay, and the key stays parked.
    Halt,
    Replay,
    Drop,
}

const KINDS: [(Kind, &str); 7] = [
    (Kind::Claim, "claim"),
    (Kind::Failed, "failed"),
    (Kind::Behind, "behind"),
    (Kind::Release, "release"),
    (Kind::Halt, "halt"),
    (Kind::Replay, "replay"),
    (Kind::Drop, "drop"),
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Letter {
    pub kind: Kind,
    pub group: String,
    pub source: TopicPartition,
    /// The offset of its writer's claim. This and the next two are -1 where they do not apply.
    pub owner: i64,
    pub offset: i64,
    pub timestamp: i64,
    pub era: u32,
    pub error: String,
}

impl Letter {
    pub fn new(kind: Kind, group: &str, source: &TopicPartition) -> Self {
        let (group, source) = (group.to_owned(), source.clone());
        Self { kind, group, source, owner: -1, offset: -1, timestamp: -1, era: 0, error: String::new() }
    }

    /// In the order of [`NAMES`].
    pub fn values(&self) -> [String; 10] {
        let kind = KINDS.iter().find(|(kind, _)| *kind == self.kind).map_or("", |(_, name)| name);
        let Self { group, source, owner, offset, timestamp, era, error, .. } = self;
        let values: [&dyn ToString; 10] =
            [&FORMAT, &kind, group, &source.topic, &source.partition, owner, offset, timestamp, era, error];
        values.map(ToString::to_string)
    }

    /// `None` if another program wrote the record.
    pub fn read(record: &Record) -> Result<Option<Self>, ProcessError> {
        let mut values = record
            .headers()
            .zip(NAMES)
            .map_while(|((name, value), expected)| str::from_utf8(value?).ok().filter(|_| name == expected.as_bytes()));
        let Some(format) = values.next() else { return Ok(None) };
        let place = format!("the dead letter {record:?}");
        ProcessError::check_format(format, FORMAT, &place)?;
        let mut parse = || {
            let kind = values.next().and_then(|found| KINDS.iter().find(|(_, name)| *name == found))?.0;
            let group = values.next()?.to_owned();
            let source = TopicPartition::new(values.next()?, values.next()?.parse().ok()?);
            let mut number = || values.next()?.parse::<i64>().ok();
            let (owner, offset, timestamp) = (number()?, number()?, number()?);
            let era = number()?.try_into().ok()?;
            Some(Self { kind, group, source, owner, offset, timestamp, era, error: values.next()?.to_owned() })
        };
        parse().map(Some).ok_or(ProcessError::Damaged { place })
    }
}
