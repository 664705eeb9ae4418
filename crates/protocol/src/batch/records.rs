//! Walks a batch's records without copying them.

use super::BatchError;
use crate::extension::SALTED_HEADER;
use crate::varint;

#[derive(Debug, Clone, Copy)]
pub struct Record<'a> {
    pub offset_delta: i32,
    pub timestamp_delta: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
    /// The whole record as it is stored.
    pub encoded: &'a [u8],
}

impl Headers<'_> {
    /// Whether the producer has spread the record's key over partitions on purpose.
    pub fn is_salted(mut self) -> bool {
        self.any(|(name, _)| name == SALTED_HEADER.as_bytes())
    }
}

/// The records in an uncompressed payload. It ends after the first error.
#[derive(Debug, Clone)]
pub struct Records<'a> {
    rest: &'a [u8],
}

impl<'a> Records<'a> {
    pub fn new(payload: &'a [u8]) -> Self {
        Self { rest: payload }
    }

    /// The bytes that have not been walked yet.
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline(always)]
    fn read(&mut self) -> Option<Record<'a>> {
        let start = self.rest;
        let mut body = nullable(&mut self.rest)??.get(1..)?; // after the unused attributes
        let timestamp_delta = varint::read(&mut body)?;
        let offset_delta = i32::try_from(varint::read(&mut body)?).ok()?;
        let key = nullable(&mut body)?;
        let value = nullable(&mut body)?;
        let count = usize::try_from(varint::read(&mut body)?).ok()?;
        let headers = Headers { count, bytes: body };
        for _ in 0..count {
            read_header(&mut body)?;
        }
        let encoded = &start[..start.len() - self.rest.len()];
        body.is_empty().then_some(Record { offset_delta, timestamp_delta, key, value, headers, encoded })
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Result<Record<'a>, BatchError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.is_empty() {
            return None;
        }
        Some(self.read().ok_or_else(|| {
            self.rest = &[];
            BatchError::MalformedRecord
        }))
    }
}

/// A record's headers, in order and with their repeats.
#[derive(Debug, Clone, Copy, Default)]
pub struct Headers<'a> {
    count: usize,
    bytes: &'a [u8],
}

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    fn next(&mut self) -> Option<Self::Item> {
        self.count = self.count.checked_sub(1)?;
        read_header(&mut self.bytes)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.count, Some(self.count))
    }
}

impl ExactSizeIterator for Headers<'_> {}

#[inline(always)]
fn read_header<'a>(input: &mut &'a [u8]) -> Option<(&'a [u8], Option<&'a [u8]>)> {
    Some((nullable(input)??, nullable(input)?))
}

/// The outer `None` is malformed input, and the inner one is null.
#[inline(always)]
fn nullable<'a>(input: &mut &'a [u8]) -> Option<Option<&'a [u8]>> {
    let Ok(length) = usize::try_from(varint::read(input)?) else {
        return Some(None);
    };
    let (bytes, rest) = input.split_at_checked(length)?;
    *input = rest;
    Some(Some(bytes))
}
