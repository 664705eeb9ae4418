//! Writes a Produce request around its batches, which the generated encoder would copy.

use bytes::{BufMut, Bytes, BytesMut};
use ordlog_protocol::extension::PLACED_UNDER_TAG;
use ordlog_protocol::messages::{ApiKey, ProduceRequest, RequestHeader};
use ordlog_protocol::{Encodable, HeaderVersion, StrBytes};

use crate::net::millis;
use crate::{Acks, Config, Error, Result};

const FIRST_FLEXIBLE: i16 = 9;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Sealed<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub placed_under: i32,
    pub bytes: Bytes,
}

/// The frame's pieces. The batches of a topic must be together.
pub(super) fn encode(
    config: &Config,
    client_id: &StrBytes,
    transactional_id: Option<&str>,
    id: i32,
    version: i16,
    batches: &[Sealed],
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
    out.string(transactional_id);
    out.pending.put_i16(config.acks as i16);
    out.pending.put_i32(millis(config.request_timeout));
    let topics = batches.chunk_by(|one, other| one.topic == other.topic);
    out.length(topics.clone().count());
    for partitions in topics {
        out.string(Some(partitions[0].topic));
        out.length(partitions.len());
        for batch in partitions {
            out.pending.put_i32(batch.partition);
            out.length(batch.bytes.len());
            out.pieces.extend([out.pending.split().freeze(), batch.bytes.clone()]);
            match config.acks {
                // A refusal would go unheard, and its records would be lost.
                Acks::None => out.end_of_struct(),
                _ => out.end_with_tag(PLACED_UNDER_TAG, batch.placed_under),
            }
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
        self.varint(length + 1);
    }

    fn varint(&mut self, mut rest: usize) {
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

    fn end_with_tag(&mut self, tag: i32, value: i32) {
        if self.flexible {
            [1, tag as usize, size_of::<i32>()].into_iter().for_each(|number| self.varint(number));
            self.pending.put_i32(value);
        }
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
        let batches = [("a", 0, 12, 300), ("a", 7, 0, 70_000), ("b", 1, 300, 61)].map(
            |(topic, partition, placed_under, size)| Sealed {
                topic,
                partition,
                placed_under,
                bytes: vec![size as u8; size].into(),
            },
        );
        for (version, acks) in (3..=12).flat_map(|version| [(version, Acks::All), (version, Acks::None)]) {
            let name = (version % 2 == 0).then_some("teller");
            let ours =
                encode(&Config::default().acks(acks), &"me".into(), name, 5, version, &batches).unwrap().concat();
            let (_, request) = frame::decode_request::<ProduceRequest>(ours[4..].to_vec().into(), version).unwrap();
            let mut theirs = Vec::new();
            frame::encode_request(&mut theirs, 5, &"me".into(), version, &request).unwrap();
            assert!(ours == theirs && request.transactional_id.as_ref().map(|id| id.as_str()) == name);
            let decoded = request.topic_data.iter().flat_map(|topic| {
                topic.partition_data.iter().map(|data| {
                    let tag = data.unknown_tagged_fields.get(&PLACED_UNDER_TAG).map(|tag| tag.to_vec());
                    (topic.name.as_str(), data.index, tag, data.records.clone().unwrap())
                })
            });
            let is_tagged = version >= FIRST_FLEXIBLE && acks == Acks::All;
            assert!(decoded.eq(batches.iter().map(|batch| {
                let tag = is_tagged.then(|| batch.placed_under.to_be_bytes().to_vec());
                (batch.topic, batch.partition, tag, batch.bytes.clone())
            })));
        }
    }
}
