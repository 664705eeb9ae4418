//! Writes a Produce request around its batches, which the generated encoder would copy.

use bytes::{BufMut, Bytes, BytesMut};
use ordlog_protocol::messages::{ApiKey, ProduceRequest, RequestHeader};
use ordlog_protocol::{Encodable, HeaderVersion, StrBytes};

use crate::net::millis;
use crate::{Config, Error, Result};

const FIRST_FLEXIBLE: i16 = 9;

/// The frame's pieces. `batches` holds each one's topic and partition, with those of a topic together.
pub(super) fn encode(
    config: &Config,
    client_id: &StrBytes,
    id: i32,
    version: i16,
    batches: &[(&str, i32, Bytes)],
) -> Result<Vec<Bytes>> {
    let mut out = Writer {
        pending: BytesMut::with_capacity(256),
        pieces: vec![Bytes::new()],
        flexible: version >= FIRST_FLEXIBLE,
    };
    RequestHeader::default()
        .with_request_api_key(ApiKey::Produce as i16)
        .with_request_api_version(version)
        .with_correlation_id(id)
        .with_client_id(Some(client_id.clone()))
        .encode(&mut out.pending, ProduceRequest::header_version(version))
        .map_err(|cause| Error::Encode(cause.to_string()))?;
    out.string(None); // the transactional id
    out.pending.put_i16(config.acks as i16);
    out.pending.put_i32(millis(config.request_timeout));
    let topics = batches.chunk_by(|one, other| one.0 == other.0);
    out.length(topics.clone().count());
    for partitions in topics {
        out.string(Some(partitions[0].0));
        out.length(partitions.len());
        for (_, partition, batch) in partitions {
            out.pending.put_i32(*partition);
            out.length(batch.len());
            out.pieces.extend([out.pending.split().freeze(), batch.clone()]);
            out.end_of_struct();
        }
        out.end_of_struct();
    }
    out.end_of_struct();
    out.pieces.push(out.pending.freeze());
    let length = out.pieces.iter().map(Bytes::len).sum::<usize>() as u32;
    out.pieces[0] = Bytes::copy_from_slice(&length.to_be_bytes());
    Ok(out.pieces)
}

struct Writer {
    pending: BytesMut,
    pieces: Vec<Bytes>,
    flexible: bool,
}

impl Writer {
    fn length(&mut self, length: usize) {
        if !self.flexible {
            return self.pending.put_u32(length as u32);
        }
        let mut rest = length + 1;
        while rest >= 0x80 {
            self.pending.put_u8(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.pending.put_u8(rest as u8);
    }

    fn string(&mut self, text: Option<&str>) {
        match text {
            _ if !self.flexible => self.pending.put_i16(text.map_or(-1, |text| text.len() as i16)),
            Some(text) => self.length(text.len()),
            None => self.pending.put_u8(0),
        }
        self.pending.put_slice(text.unwrap_or_default().as_bytes());
    }

    fn end_of_struct(&mut self) {
        if self.flexible {
            self.pending.put_u8(0); // no tagged fields
        }
    }
}

#[cfg(test)]
mod tests {
    use ordlog_protocol::frame;

    use super::*;

    #[test]
    fn every_version_matches_the_generated_encoder() {
        let batches = [("a", 0, vec![1; 300].into()), ("a", 7, vec![2; 70_000].into()), ("b", 1, vec![3; 61].into())];
        for version in 3..=12 {
            let ours = encode(&Config::default(), &"me".into(), 5, version, &batches).unwrap().concat();
            let (_, request) = frame::decode_request::<ProduceRequest>(ours[4..].to_vec().into(), version).unwrap();
            let mut theirs = Vec::new();
            frame::encode_request(&mut theirs, 5, &"me".into(), version, &request).unwrap();
            assert!(ours == theirs);
            let decoded = request.topic_data.iter().flat_map(|topic| {
                topic.partition_data.iter().map(|data| (topic.name.as_str(), data.index, data.records.clone().unwrap()))
            });
            assert!(decoded.eq(batches.clone()));
        }
    }
}
