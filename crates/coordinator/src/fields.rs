//! The fields that records are made of, in Kafka's fixed layout and in its flexible one.

use bytes::{BufMut, Bytes};
use ordlog_protocol::varint;
use uuid::Uuid;

use crate::record::{RecordError, fits};

pub fn put_text(out: &mut Vec<u8>, text: &str) {
    debug_assert!(fits(text), "strings are checked where they enter");
    out.put_i16(text.len() as i16);
    out.put_slice(text.as_bytes());
}

pub fn put_nullable_text(out: &mut Vec<u8>, text: Option<&str>) {
    match text {
        Some(text) => put_text(out, text),
        None => out.put_i16(-1),
    }
}

fn put_varint(out: &mut Vec<u8>, value: usize) {
    varint::write_unsigned(out, value as u64);
}

pub fn put_compact_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    put_varint(out, bytes.len() + 1);
    out.put_slice(bytes);
}

pub fn put_compact_nullable_text(out: &mut Vec<u8>, text: Option<&str>) {
    match text {
        Some(text) => put_compact_bytes(out, text.as_bytes()),
        None => out.put_u8(0),
    }
}

pub fn put_list<T>(
    out: &mut Vec<u8>,
    items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
    mut put: impl FnMut(&mut Vec<u8>, T),
) {
    let items = items.into_iter();
    put_varint(out, items.len() + 1);
    items.for_each(|item| put(out, item));
}

/// Ends a flexible structure that has no tagged field.
pub fn put_no_tags(out: &mut Vec<u8>) {
    out.put_u8(0);
}

/// Ends a flexible structure with the field whose tag is 0.
pub fn put_first_tag(out: &mut Vec<u8>, put: impl FnOnce(&mut Vec<u8>)) {
    let mut field = Vec::new();
    put(&mut field);
    out.put_slice(&[1, 0]);
    put_varint(out, field.len());
    out.put_slice(&field);
}

/// The unread part of a key or value.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    fn take(&mut self, length: usize) -> Result<&'a [u8], RecordError> {
        self.0.split_off(..length).ok_or(RecordError::Truncated)
    }

    fn array<const N: usize>(&mut self) -> Result<[u8; N], RecordError> {
        self.take(N)?.try_into().map_err(|_| RecordError::Truncated)
    }

    pub fn i8(&mut self) -> Result<i8, RecordError> {
        self.array().map(i8::from_be_bytes)
    }

    pub fn i16(&mut self) -> Result<i16, RecordError> {
        self.array().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32, RecordError> {
        self.array().map(i32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Result<i64, RecordError> {
        self.array().map(i64::from_be_bytes)
    }

    pub fn uuid(&mut self) -> Result<Uuid, RecordError> {
        self.array().map(Uuid::from_bytes)
    }

    pub fn length(&mut self) -> Result<usize, RecordError> {
        usize::try_from(self.i32()?).map_err(|_| RecordError::Malformed)
    }

    pub fn bytes(&mut self) -> Result<Bytes, RecordError> {
        let length = self.length()?;
        self.take(length).map(Bytes::copy_from_slice)
    }

    pub fn nullable_text(&mut self) -> Result<Option<&'a str>, RecordError> {
        usize::try_from(self.i16()?).ok().map(|length| self.text_of(length)).transpose()
    }

    pub fn text(&mut self) -> Result<&'a str, RecordError> {
        self.nullable_text()?.ok_or(RecordError::Malformed)
    }

    fn text_of(&mut self, length: usize) -> Result<&'a str, RecordError> {
        str::from_utf8(self.take(length)?).ok().filter(|text| fits(text)).ok_or(RecordError::Malformed)
    }

    fn varint(&mut self) -> Result<usize, RecordError> {
        let mut value = 0;
        for shift in (0..32).step_by(7) {
            let [byte] = self.array()?;
            value |= usize::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err(RecordError::Malformed)
    }

    pub fn compact_bytes(&mut self) -> Result<Bytes, RecordError> {
        let length = self.varint()?.checked_sub(1).ok_or(RecordError::Malformed)?;
        self.take(length).map(Bytes::copy_from_slice)
    }

    pub fn compact_nullable_text(&mut self) -> Result<Option<&'a str>, RecordError> {
        self.varint()?.checked_sub(1).map(|length| self.text_of(length)).transpose()
    }

    pub fn compact_text(&mut self) -> Result<&'a str, RecordError> {
        self.compact_nullable_text()?.ok_or(RecordError::Malformed)
    }

    /// A null list reads as an empty one.
    pub fn list<T, C: FromIterator<T>>(
        &mut self,
        mut item: impl FnMut(&mut Self) -> Result<T, RecordError>,
    ) -> Result<C, RecordError> {
        (1..self.varint()?).map(|_| item(self)).collect()
    }

    /// Reads the end of a flexible structure, and gives the field whose tag is 0.
    pub fn tags(&mut self) -> Result<Option<Self>, RecordError> {
        let mut first = None;
        for _ in 0..self.varint()? {
            let (tag, length) = (self.varint()?, self.varint()?);
            let field = self.take(length)?;
            first = first.or((tag == 0).then_some(Self(field)));
        }
        Ok(first)
    }
}
