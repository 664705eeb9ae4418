//! Record batches and their codecs. The input is a byte for the limit, and a batch whose length and checksum are put right.

#![no_main]

use ordlog_fuzz::{memory, plant};
use ordlog_protocol::batch::{self, Batch, BatchBuilder, HEADER_BYTES, Producer, Records, Rules};
use ordlog_protocol::compression::{self, Codec, CompressionError, Inflater};

/// The most bytes that each codec can make of one.
const RATIOS: [usize; 5] = [0, 1032, 22, 255, 32 << 10];
/// An inflater's first step, which for LZ4 is a whole block.
const FIRST_STEPS: [usize; 5] = [0, 256 << 10, 0, 4 << 20, 256 << 10];

libfuzzer_sys::fuzz_target!(init: plant("batches", seeds()), |input: &[u8]| check(input));

fn check(input: &[u8]) {
    let Some((&choice, raw)) = input.split_first() else { return };
    let walked: usize = batch::batches(raw).flatten().map(|batch| batch.bytes().len()).sum();
    assert!(walked <= raw.len());
    if raw.len() < HEADER_BYTES {
        return assert!(Batch::parse(raw).is_err());
    }
    let mut bytes = raw.to_vec();
    bytes[8..12].copy_from_slice(&(raw.len() as u32 - 12).to_be_bytes());
    bytes[17..21].copy_from_slice(&crc_fast::crc32_iscsi(&raw[21..]).to_be_bytes());
    let Ok(batch) = Batch::parse(&bytes) else { return };
    assert_eq!(batch.verify(), Ok(()));
    std::hint::black_box((batch.header.next_offset(), batch.header.last_sequence()));
    let Ok(codec) = batch.header.codec() else { return };

    let (limit, mut inflater) = (1 << (choice % 26), Inflater::default());
    // Room grows up to fourfold in a step, and a vector may double.
    let room = FIRST_STEPS[codec as usize] + 4 * RATIOS[codec as usize] * batch.payload().len();
    let inflated =
        memory::within((128 << 10) + 2 * room.min(limit), || inflater.inflate(codec, batch.payload(), limit));
    let Some(payload) = inflated.ok().filter(|payload| payload.len() <= 1 << 16).map(<[u8]>::to_vec) else { return };
    if codec != Codec::None && !payload.is_empty() {
        assert!(payload.len() <= limit);
        assert_eq!(inflater.inflate(codec, batch.payload(), payload.len()), Ok(&payload[..]));
        let limit = payload.len() - 1;
        assert_eq!(inflater.inflate(codec, batch.payload(), limit), Err(CompressionError::TooLarge { limit }));
    }
    for record in Records::new(&payload).flatten() {
        assert_eq!(record.headers.len(), record.headers.count());
    }

    let rules = Rules {
        require_keys: choice > 127,
        earliest_timestamp: -9,
        latest_timestamp: i64::MAX,
        max_inflated_bytes: limit,
    };
    let Ok(valid) = batch::validate(&bytes, &rules, &mut inflater) else { return };
    assert_eq!(valid.records, payload);
    let (records, max_timestamp) = (owned(valid.records, valid.header.base_timestamp), valid.max_timestamp);
    assert_eq!(records.len() as i32, valid.header.record_count);

    let rebuilt = build(&records, Codec::ALL[usize::from(choice) % 5]);
    let again = batch::validate(&rebuilt, &Rules { max_inflated_bytes: 1 << 20, ..rules }, &mut inflater).unwrap();
    assert_eq!((owned(again.records, again.header.base_timestamp), again.max_timestamp), (records, max_timestamp));
}

type Nullable = Option<Vec<u8>>;
type Owned = (i64, Nullable, Nullable, Vec<(Vec<u8>, Nullable)>);

fn owned(payload: &[u8], base_timestamp: i64) -> Vec<Owned> {
    let own = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
    let records = Records::new(payload).map(Result::unwrap).map(|record| {
        let headers = record.headers.map(|(name, value)| (name.to_vec(), own(value))).collect();
        (base_timestamp.wrapping_add(record.timestamp_delta), own(record.key), own(record.value), headers)
    });
    records.collect()
}

fn build(records: &[Owned], codec: Codec) -> Vec<u8> {
    let mut builder = BatchBuilder::with_capacity(0);
    for (timestamp, key, value, headers) in records {
        let headers = headers.iter().map(|(name, value)| (name.as_slice(), value.as_deref()));
        builder.push_with_headers(*timestamp, key.as_deref(), value.as_deref(), headers);
    }
    builder.finish(codec, Producer::ANONYMOUS).unwrap()
}

fn seeds() -> Vec<Vec<u8>> {
    let headers = vec![(b"name".into(), Some(b"value".into())), (vec![], None)];
    let records = [(7, Some(b"key".into()), Some(b"value ".repeat(40)), headers), (5, None, None, vec![])];
    let mut batches = Codec::ALL.map(|codec| build(&records, codec)).to_vec();

    let mut block = Vec::new();
    compression::compress(Codec::Snappy, &batches[0][HEADER_BYTES..], &mut block).unwrap();
    let (header, length) = (&batches[Codec::Snappy as usize][..HEADER_BYTES], (block.len() as u32).to_be_bytes());
    batches.push([header, b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01", &length, &block].concat());
    batches.push(batch::marker(1, 0, true, 0, 7).unwrap());
    batches.iter().flat_map(|batch| [10, 25].map(|choice| [&[choice], &batch[..]].concat())).collect()
}
