//! Requests and responses as length-prefixed frames.

use std::ops::Range;

use bytes::{Buf, Bytes};
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};

use crate::messages::{ApiKey, RequestHeader, ResponseHeader};
use crate::{ByteBufMut, Decodable, Encodable, HeaderVersion, Request, StrBytes};

/// The size of the length that precedes every frame.
pub const LENGTH_BYTES: usize = 4;

/// The most fields in one request. A decoded field takes up to 100 bytes, however few it took on the wire.
pub const MAX_REQUEST_FIELDS: usize = 500_000;

/// The most fields in one response, which may describe a whole cluster.
pub const MAX_RESPONSE_FIELDS: usize = 20_000_000;

#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("the frame is too short for a header")]
    NoHeader,
    #[error("API key {0} is unknown")]
    UnknownApi(i16),
    #[error("the message is malformed, or has more than {limit} fields: {cause}")]
    Malformed { limit: usize, cause: String },
    #[error("the message cannot be encoded: {0}")]
    Unencodable(String),
}

/// Decodes one message from the front of `bytes`, sharing its strings and payloads.
pub fn decode<M: Decodable>(bytes: &mut Bytes, version: i16, max_fields: usize) -> Result<M, FrameError> {
    M::decode(&mut Metered { bytes, fields_left: max_fields }, version)
        .map_err(|cause| FrameError::Malformed { limit: max_fields, cause: cause.to_string().trim().to_owned() })
}

/// The API and version of a request frame that has lost its length.
pub fn peek_api(mut frame: &[u8]) -> Result<(ApiKey, i16), FrameError> {
    let (Ok(key), Ok(version)) = (frame.try_get_i16(), frame.try_get_i16()) else {
        return Err(FrameError::NoHeader);
    };
    Ok((ApiKey::try_from(key).map_err(|()| FrameError::UnknownApi(key))?, version))
}

/// Decodes a request frame that has lost its length.
pub fn decode_request<R: Request>(mut frame: Bytes, version: i16) -> Result<(RequestHeader, R), FrameError> {
    let header = decode(&mut frame, R::header_version(version), MAX_HEADER_FIELDS)?;
    Ok((header, decode(&mut frame, version, MAX_REQUEST_FIELDS)?))
}

/// Decodes a response frame that has lost its length, and gives its correlation id too.
pub fn decode_response<R: Decodable + HeaderVersion>(mut frame: Bytes, version: i16) -> Result<(i32, R), FrameError> {
    let header: ResponseHeader = decode(&mut frame, R::header_version(version), MAX_HEADER_FIELDS)?;
    Ok((header.correlation_id, decode(&mut frame, version, MAX_RESPONSE_FIELDS)?))
}

/// Appends a whole request frame.
pub fn encode_request<R: Request>(
    out: &mut impl ByteBufMut,
    correlation_id: i32,
    client_id: &StrBytes,
    version: i16,
    request: &R,
) -> Result<(), FrameError> {
    let header = RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(client_id.clone()));
    encode_frame(out, &header, version, request)
}

/// Appends a whole response frame.
pub fn encode_response<R: Encodable + HeaderVersion>(
    out: &mut impl ByteBufMut,
    correlation_id: i32,
    version: i16,
    response: &R,
) -> Result<(), FrameError> {
    encode_frame(out, &ResponseHeader::default().with_correlation_id(correlation_id), version, response)
}

fn encode_frame<M: Encodable + HeaderVersion>(
    out: &mut impl ByteBufMut,
    header: &impl Encodable,
    version: i16,
    body: &M,
) -> Result<(), FrameError> {
    let start = out.offset();
    out.put_i32(0);
    let length = header
        .encode(out, M::header_version(version))
        .and_then(|()| body.encode(out, version))
        .and_then(|()| Ok(i32::try_from(out.offset() - start - LENGTH_BYTES)?))
        .map_err(|cause| FrameError::Unencodable(cause.to_string()))?;
    out.range(start..start + LENGTH_BYTES).copy_from_slice(&length.to_be_bytes());
    Ok(())
}

const MAX_HEADER_FIELDS: usize = 256;

/// Bounds a decoder's memory. It reserves room for as many array items as `remaining` allows, so that answers with
/// the fields that are left rather than the bytes.
struct Metered<'a> {
    bytes: &'a mut Bytes,
    fields_left: usize,
}

impl Buf for Metered<'_> {
    #[inline]
    fn remaining(&self) -> usize {
        self.bytes.len().min(self.fields_left)
    }

    #[inline]
    fn chunk(&self) -> &[u8] {
        &self.bytes[..self.remaining()]
    }

    #[inline]
    fn advance(&mut self, count: usize) {
        self.fields_left = self.fields_left.saturating_sub(1);
        self.bytes.advance(count);
    }
}

impl ByteBuf for Metered<'_> {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.bytes.peek_bytes(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.bytes.get_bytes(size)
    }

    #[inline]
    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        self.bytes.try_get_bytes(size)
    }
}
