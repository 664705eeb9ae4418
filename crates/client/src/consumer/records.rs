//! What `poll` returns: views into the fetched bytes.

use std::marker::PhantomData;
use std::sync::Arc;

use bytes::Bytes;
use ordlog_protocol::batch::{self, Headers};

use super::progress::Tenure;
use crate::topic::Formats;
use crate::{Error, Format, FormatError, Raw, Result, TopicPartition};

/// Some records of one batch.
pub(super) struct Chunk {
    pub tenure: Arc<Tenure>,
    pub payload: Bytes,
    pub offsets: std::ops::Range<i64>,
    pub era: u32,
    pub producer_id: i64,
}

pub(super) struct Entry {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Span,
    pub value: Span,
    /// Where the record starts in its chunk's payload.
    pub start: u32,
    pub chunk: u32,
}

/// A part of a payload. Null is a part that lies outside it.
#[derive(Clone, Copy)]
pub(super) struct Span(u32, u32);

impl Span {
    #[inline]
    pub fn within(payload: &[u8], part: Option<&[u8]>) -> Self {
        part.map_or(Self(u32::MAX, u32::MAX), |part| {
            let start = part.as_ptr().addr() - payload.as_ptr().addr();
            Self(start as u32, (start + part.len()) as u32)
        })
    }

    #[inline]
    fn of(self, payload: &[u8]) -> Option<&[u8]> {
        payload.get(self.0 as usize..self.1 as usize)
    }
}

#[derive(Default)]
pub(super) struct Index {
    pub chunks: Vec<Chunk>,
    pub entries: Vec<Entry>,
}

/// Records from one `poll`, in order within each partition. They may be moved to another task and finished there.
pub struct Records<K = Raw, V = Raw> {
    pub(super) index: Index,
    formats: Formats<K, V>,
}

impl<K, V> Records<K, V> {
    pub(super) fn new(index: Index) -> Self {
        Self { index, formats: PhantomData }
    }

    pub fn len(&self) -> usize {
        self.index.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.index.entries.is_empty()
    }

    pub fn iter(&self) -> Iter<'_, K, V> {
        Iter { chunks: &self.index.chunks, entries: self.index.entries.iter(), formats: PhantomData }
    }

    /// Marks them all as finished. See [`Record::finish`].
    pub fn finish(&self) {
        for chunk in &self.index.chunks {
            chunk.tenure.progress.lock().finish(chunk.offsets.clone());
        }
    }
}

impl<'a, K, V> IntoIterator for &'a Records<K, V> {
    type Item = Record<'a, K, V>;
    type IntoIter = Iter<'a, K, V>;

    fn into_iter(self) -> Iter<'a, K, V> {
        self.iter()
    }
}

impl<K, V> std::fmt::Debug for Records<K, V> {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.debug_list().entries(self).finish()
    }
}

pub struct Iter<'a, K, V> {
    chunks: &'a [Chunk],
    entries: std::slice::Iter<'a, Entry>,
    formats: Formats<K, V>,
}

impl<'a, K, V> Iterator for Iter<'a, K, V> {
    type Item = Record<'a, K, V>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.nth(0)
    }

    #[inline]
    fn nth(&mut self, skipped: usize) -> Option<Self::Item> {
        let entry = self.entries.nth(skipped)?;
        Some(Record { chunk: self.chunks.get(entry.chunk as usize)?, entry, formats: PhantomData })
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.entries.size_hint()
    }
}

impl<K, V> ExactSizeIterator for Iter<'_, K, V> {}

pub struct Record<'a, K = Raw, V = Raw> {
    chunk: &'a Chunk,
    entry: &'a Entry,
    formats: Formats<K, V>,
}

impl<'a, K, V> Record<'a, K, V> {
    pub fn source(&self) -> &'a TopicPartition {
        &self.chunk.tenure.id
    }

    pub fn topic(&self) -> &'a str {
        &self.source().topic
    }

    pub fn partition(&self) -> i32 {
        self.source().partition
    }

    pub fn offset(&self) -> i64 {
        self.entry.offset
    }

    /// The number of the last growth that may have moved its key here, or 0. The pair of era and offset rises for
    /// each key, even when it changes partition. On Apache Kafka it is always 0.
    pub fn era(&self) -> u32 {
        self.chunk.era
    }

    /// `None` if its producer was not idempotent.
    pub fn producer_id(&self) -> Option<i64> {
        Some(self.chunk.producer_id).filter(|&id| id >= 0)
    }

    /// Milliseconds since 1970.
    pub fn timestamp(&self) -> i64 {
        self.entry.timestamp
    }

    #[inline]
    pub fn raw_key(&self) -> Option<&'a [u8]> {
        self.entry.key.of(&self.chunk.payload)
    }

    #[inline]
    pub fn raw_value(&self) -> Option<&'a [u8]> {
        self.entry.value.of(&self.chunk.payload)
    }

    /// The value without a copy or a borrow. It keeps its whole fetch in memory while it lives.
    pub fn shared_value(&self) -> Option<Bytes> {
        self.raw_value().map(|value| self.chunk.payload.slice_ref(value))
    }

    /// Names and values, in order and with their repeats.
    pub fn headers(&self) -> Headers<'a> {
        let record = batch::Records::new(&self.chunk.payload[self.entry.start as usize..]).next();
        record.and_then(Result::ok).map(|record| record.headers).unwrap_or_default()
    }

    /// Marks the record as processed, in any order. A partition is committed up to its first unfinished record, so
    /// that one and those after it are read again after a crash or a rebalance.
    pub fn finish(&self) {
        self.chunk.tenure.progress.lock().finish(self.offset()..self.offset() + 1);
    }

    #[cold]
    fn undecodable(&self, part: &'static str, cause: FormatError) -> Error {
        Error::Decode { partition: self.source().clone(), offset: self.offset(), part, cause: cause.to_string() }
    }
}

impl<'a, K: Format, V: Format> Record<'a, K, V> {
    #[inline]
    pub fn key(&self) -> Result<K::Output<'a>> {
        K::decode(self.raw_key()).map_err(|cause| self.undecodable("key", cause))
    }

    #[inline]
    pub fn value(&self) -> Result<V::Output<'a>> {
        V::decode(self.raw_value()).map_err(|cause| self.undecodable("value", cause))
    }
}

impl<K, V> std::fmt::Debug for Record<'_, K, V> {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}@{}", self.source(), self.offset())
    }
}
