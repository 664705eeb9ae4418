//! A whole record as JSON: what `consume --json` prints and `produce` reads back.

use std::borrow::Cow;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ordlog_client::processor::Job;
use ordlog_client::{Record, TopicPartition};
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Envelope<'a> {
    pub topic: Option<Cow<'a, str>>,
    pub partition: Option<i32>,
    pub offset: Option<i64>,
    pub timestamp: Option<i64>,
    pub key: Option<Data<'a>>,
    /// Must be there even if it is null, since a value that is forgotten would delete its key.
    #[serde(deserialize_with = "Option::deserialize")]
    pub value: Option<Data<'a>>,
    #[serde(default)]
    pub headers: Vec<Header<'a>>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Header<'a> {
    pub key: Data<'a>,
    pub value: Option<Data<'a>>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "a key or value must be a string, null or {\"base64\": \"...\"}")]
pub enum Data<'a> {
    Text(Cow<'a, str>),
    Binary { base64: String },
}

impl<'a> Data<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        str::from_utf8(bytes)
            .map_or_else(|_| Self::Binary { base64: STANDARD.encode(bytes) }, |text| Self::Text(text.into()))
    }

    pub fn into_bytes(self) -> Result<Vec<u8>, String> {
        match self {
            Self::Text(text) => Ok(text.into_owned().into_bytes()),
            Self::Binary { base64 } => {
                STANDARD.decode(base64).map_err(|cause| format!("its base64 is damaged: {cause}"))
            }
        }
    }
}

impl<'a> Envelope<'a> {
    pub fn of(record: &Record<'a>) -> Self {
        let content = (record.raw_key(), record.raw_value());
        Self::new(record.source(), record.offset(), record.timestamp(), content, record.headers())
    }

    pub fn of_job(job: &'a Job) -> Self {
        Self::new(job.source(), job.offset(), job.timestamp(), (job.raw_key(), job.raw_value()), job.headers())
    }

    fn new(
        source: &'a TopicPartition,
        offset: i64,
        timestamp: i64,
        (key, value): (Option<&'a [u8]>, Option<&'a [u8]>),
        headers: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>,
    ) -> Self {
        Self {
            topic: Some((*source.topic).into()),
            partition: Some(source.partition),
            offset: Some(offset),
            timestamp: Some(timestamp),
            key: key.map(Data::new),
            value: value.map(Data::new),
            headers: headers
                .map(|(name, value)| Header { key: Data::new(name), value: value.map(Data::new) })
                .collect(),
        }
    }

    /// Whether `line` has every field that `consume --json` prints, and no other.
    pub fn is_printed(line: &[u8]) -> bool {
        let parsed = serde_json::from_slice::<Envelope>(line);
        parsed.is_ok_and(|it| {
            it.topic.is_some() && it.partition.is_some() && it.offset.is_some() && it.timestamp.is_some()
        })
    }
}
