//! Batches to send, and what is in the ones that come back.

use ordlog_protocol::batch::{self, BatchBuilder, HEADER_BYTES, Header, Producer};
use ordlog_protocol::compression::{Codec, Inflater};
use ordlog_protocol::messages::fetch_response::PartitionData;

use crate::wire::now_ms;

#[derive(Debug, Clone, PartialEq)]
pub struct Stored {
    pub offset: i64,
    pub timestamp: i64,
    pub key: Option<String>,
    pub value: Option<String>,
}

/// Records without keys.
pub fn values(values: &[&str]) -> Vec<u8> {
    builder(values).finish(Codec::None, Producer::ANONYMOUS).unwrap()
}

pub fn builder(values: &[&str]) -> BatchBuilder {
    let mut builder = BatchBuilder::with_capacity(0);
    values.iter().for_each(|value| builder.push(now_ms(), None, Some(value.as_bytes())));
    builder
}

/// One record of this size.
pub fn filler(bytes: usize) -> Vec<u8> {
    values(&[&"x".repeat(bytes)])
}

pub fn timed(codec: Codec, timestamps: &[i64]) -> Vec<u8> {
    let mut builder = BatchBuilder::with_capacity(0);
    timestamps.iter().for_each(|&timestamp| builder.push(timestamp, None, Some(b"timed")));
    builder.finish(codec, Producer::ANONYMOUS).unwrap()
}

pub fn keyed(codec: Codec, producer: Producer, records: &[(&str, Option<&str>)]) -> Vec<u8> {
    let mut builder = BatchBuilder::with_capacity(0);
    records.iter().for_each(|(key, value)| builder.push(now_ms(), Some(key.as_bytes()), value.map(str::as_bytes)));
    builder.finish(codec, producer).unwrap()
}

pub fn producer(id: i64, epoch: i16, base_sequence: i32) -> Producer {
    Producer { id, epoch, base_sequence, transactional: false }
}

pub fn sequenced(id: i64, epoch: i16, base_sequence: i32, count: usize) -> Vec<u8> {
    builder(&vec!["sequenced"; count]).finish(Codec::None, producer(id, epoch, base_sequence)).unwrap()
}

/// An uncompressed batch with another header, and a checksum that matches.
pub fn with_header(batch: &[u8], codec: Codec, change: impl FnOnce(&mut Header)) -> Vec<u8> {
    let mut header = Header::parse(batch).unwrap();
    change(&mut header);
    batch::rewrite(header, codec, &batch[HEADER_BYTES..]).unwrap()
}

/// The headers of the whole batches. Kafka may end a reply with part of one.
pub fn headers(fetched: &PartitionData) -> Vec<Header> {
    batch::batches(fetched.records.as_ref().unwrap()).map(|batch| batch.unwrap().header).collect()
}

pub fn base_offsets(fetched: &PartitionData) -> Vec<i64> {
    headers(fetched).iter().map(|header| header.base_offset).collect()
}

pub fn decode(fetched: &PartitionData) -> Vec<Stored> {
    let (mut stored, mut inflater) = (Vec::new(), Inflater::default());
    let string = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    for batch in batch::batches(fetched.records.as_ref().unwrap()).map(Result::unwrap) {
        batch.verify().unwrap();
        stored.extend(batch.records(&mut inflater, 1 << 30).unwrap().map(Result::unwrap).map(|record| Stored {
            offset: batch.header.base_offset + i64::from(record.offset_delta),
            timestamp: batch.header.timestamp(record.timestamp_delta),
            key: record.key.map(string),
            value: record.value.map(string),
        }));
    }
    stored
}
