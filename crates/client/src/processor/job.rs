//! A record that a handler owns.

use std::marker::PhantomData;
use std::sync::Arc;

use super::Version;
use crate::topic::Formats;
use crate::{Error, Format, FormatError, Raw, Record, Result, TopicPartition};

/// What a record takes in memory besides its bytes: its allocations and its places in the scheduler.
const OVERHEAD: usize = 256;

type Header = (Box<[u8]>, Option<Box<[u8]>>);

/// A copy, since one slow record would otherwise keep its whole fetch in memory.
pub(super) struct Stored {
    pub source: TopicPartition,
    pub offset: i64,
    pub era: u32,
    pub timestamp: i64,
    /// It comes from the dead-letter topic.
    pub replayed: bool,
    pub headers: Box<[Header]>,
    /// The key, then the value.
    bytes: Box<[u8]>,
    key_length: Option<u32>,
    has_value: bool,
}

impl Stored {
    pub fn copy(record: &Record) -> Self {
        let (key, value) = (record.raw_key(), record.raw_value());
        Self {
            source: record.source().clone(),
            offset: record.offset(),
            era: record.era(),
            timestamp: record.timestamp(),
            replayed: false,
            headers: record.headers().map(|(name, value)| (name.into(), value.map(Into::into))).collect(),
            bytes: [key.unwrap_or_default(), value.unwrap_or_default()].concat().into(),
            key_length: key.map(|key| key.len() as u32),
            has_value: value.is_some(),
        }
    }

    pub fn key(&self) -> Option<&[u8]> {
        self.bytes.get(..self.key_length? as usize)
    }

    pub fn value(&self) -> Option<&[u8]> {
        self.bytes.get(self.key_length.unwrap_or(0) as usize..).filter(|_| self.has_value)
    }

    pub fn size(&self) -> usize {
        let header =
            |(name, value): &Header| size_of::<Header>() + name.len() + value.as_deref().map_or(0, <[u8]>::len);
        OVERHEAD + self.bytes.len() + self.headers.iter().map(header).sum::<usize>()
    }
}

/// One attempt at one record. It is cheap to clone.
pub struct Job<K = Raw, V = Raw> {
    pub(super) record: Arc<Stored>,
    attempt: u32,
    formats: Formats<K, V>,
}

impl<K, V> Job<K, V> {
    pub(super) fn new(record: Arc<Stored>, attempt: u32) -> Self {
        Self { record, attempt, formats: PhantomData }
    }

    pub(super) fn typed<L, W>(self) -> Job<L, W> {
        Job::new(self.record, self.attempt)
    }

    pub fn source(&self) -> &TopicPartition {
        &self.record.source
    }

    pub fn partition(&self) -> i32 {
        self.source().partition
    }

    pub fn offset(&self) -> i64 {
        self.record.offset
    }

    /// Milliseconds since 1970.
    pub fn timestamp(&self) -> i64 {
        self.record.timestamp
    }

    /// Rises from each of a key's records to the next, and is the same whenever this one is delivered. On
    /// ordlog it also rises when a growth moves the key to another partition.
    pub fn version(&self) -> Version {
        Version::new(self.record.era, self.offset())
    }

    /// From 1. The count starts again when the partition changes hands.
    pub fn attempt(&self) -> u32 {
        self.attempt
    }

    pub fn raw_key(&self) -> Option<&[u8]> {
        self.record.key()
    }

    pub fn raw_value(&self) -> Option<&[u8]> {
        self.record.value()
    }

    /// Names and values, in order and with their repeats.
    pub fn headers(&self) -> impl ExactSizeIterator<Item = (&[u8], Option<&[u8]>)> {
        self.record.headers.iter().map(|(name, value)| (&**name, value.as_deref()))
    }

    fn undecodable(&self, part: &'static str) -> impl FnOnce(FormatError) -> Error {
        move |cause| Error::Decode {
            partition: self.source().clone(),
            offset: self.offset(),
            part,
            cause: cause.to_string(),
        }
    }
}

impl<K: Format, V: Format> Job<K, V> {
    pub fn key(&self) -> Result<K::Output<'_>> {
        K::decode(self.raw_key()).map_err(self.undecodable("key"))
    }

    pub fn value(&self) -> Result<V::Output<'_>> {
        V::decode(self.raw_value()).map_err(self.undecodable("value"))
    }
}

impl<K, V> Clone for Job<K, V> {
    fn clone(&self) -> Self {
        Self::new(self.record.clone(), self.attempt)
    }
}

impl<K, V> std::fmt::Debug for Job<K, V> {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}@{}", self.source(), self.offset())
    }
}
