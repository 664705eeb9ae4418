use ordlog_protocol::ErrorCode;
use ordlog_protocol::batch::*;
use ordlog_protocol::compression::{Codec, Inflater};
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;

const RULES: Rules = Rules {
    require_keys: false,
    earliest_timestamp: i64::MIN,
    latest_timestamp: i64::MAX,
    max_inflated_bytes: 1 << 20,
};

type Nullable = Option<Vec<u8>>;
type Owned = (i64, Nullable, Nullable, Vec<(Vec<u8>, Nullable)>);

fn records() -> impl Strategy<Value = Vec<Owned>> {
    let bytes = |most| vec(any::<u8>(), 0..most);
    let headers = vec((bytes(2), option::of(bytes(4))), 0..4);
    vec((0..i64::MAX, option::of(bytes(9)), option::of(bytes(200)), headers), 1..9)
}

fn build(records: &[Owned], codec: Codec) -> Vec<u8> {
    let mut builder = BatchBuilder::with_capacity(0);
    for (timestamp, key, value, headers) in records {
        let headers = headers.iter().map(|(name, value)| (name.as_slice(), value.as_deref()));
        builder.push_with_headers(*timestamp, key.as_deref(), value.as_deref(), headers);
    }
    builder.finish(codec, Producer::ANONYMOUS).unwrap()
}

fn two_records() -> Vec<u8> {
    build(&[(7, Some(b"k".into()), None, vec![]), (5, None, Some(b"v".into()), vec![])], Codec::None)
}

fn edited(edit: impl FnOnce(&mut Header)) -> Vec<u8> {
    let bytes = two_records();
    let mut batch = Batch::parse(&bytes).unwrap();
    edit(&mut batch.header);
    rewrite(batch.header, Codec::None, batch.payload()).unwrap()
}

fn refusal(bytes: &[u8], rules: Rules) -> ErrorCode {
    validate(bytes, &rules, &mut Inflater::default()).unwrap_err().code()
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn records_come_back_with_nulls_and_repeated_headers(sent in records(), codec in 0..5u16) {
        let bytes = build(&sent, Codec::from_id(codec).unwrap());
        let mut inflater = Inflater::default();
        let valid = validate(&bytes, &RULES, &mut inflater).unwrap();
        let own = |bytes: Option<&[u8]>| bytes.map(<[u8]>::to_vec);
        let read: Vec<Owned> = Records::new(valid.records).map(Result::unwrap).map(|record| {
            let headers = record.headers.map(|(name, value)| (name.to_vec(), own(value))).collect();
            (valid.header.timestamp(record.timestamp_delta), own(record.key), own(record.value), headers)
        }).collect();
        prop_assert_eq!(Some(valid.max_timestamp), sent.iter().map(|record| record.0).max());
        prop_assert_eq!(read, sent);
    }

    #[test]
    fn a_mangled_batch_with_a_right_checksum_is_refused_or_whole(
        sent in records(), codec in 0..5u16, edits in vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
    ) {
        let mut bytes = build(&sent, Codec::from_id(codec).unwrap());
        for (at, byte) in edits {
            *at.get_mut(&mut bytes) = byte;
        }
        set_max_timestamp(&mut bytes, 0, false);
        if let Ok(valid) = validate(&bytes, &RULES, &mut Inflater::default()) {
            prop_assert_eq!(Records::new(valid.records).flatten().count() as i32, valid.header.record_count);
        }
    }
}

#[test]
fn unsound_batches_get_kafkas_error_codes() {
    let mut flipped = two_records();
    *flipped.last_mut().unwrap() ^= 1;
    assert_eq!(refusal(&flipped, RULES), ErrorCode::CorruptMessage);
    assert_eq!(refusal(&two_records()[..70], RULES), ErrorCode::CorruptMessage);
    assert_eq!(refusal(&two_records().repeat(2), RULES), ErrorCode::InvalidRecord);
    assert_eq!(refusal(&edited(|header| header.last_offset_delta = 5), RULES), ErrorCode::InvalidRecord);
    assert_eq!(refusal(&edited(|header| header.attributes = 1 << 5), RULES), ErrorCode::InvalidRecord);
    assert_eq!(refusal(&edited(|header| header.producer_id = 3), RULES), ErrorCode::InvalidRecord);
    let three = edited(|header| (header.record_count, header.last_offset_delta) = (3, 2));
    assert_eq!(refusal(&three, RULES), ErrorCode::InvalidRecord);
    assert_eq!(refusal(&two_records(), Rules { require_keys: true, ..RULES }), ErrorCode::InvalidRecord);
    assert_eq!(refusal(&two_records(), Rules { latest_timestamp: 6, ..RULES }), ErrorCode::InvalidTimestamp);
}

#[test]
fn the_newest_timestamp_comes_from_the_records() {
    let unset = edited(|header| header.max_timestamp = -1);
    assert_eq!(validate(&unset, &RULES, &mut Inflater::default()).unwrap().max_timestamp, 7);
}

#[test]
fn stamping_keeps_the_checksum() {
    let mut bytes = two_records();
    stamp(&mut bytes, 40, 3);
    let batch = Batch::parse(&bytes).unwrap();
    assert_eq!((batch.verify(), batch.header.next_offset(), batch.header.leader_epoch), (Ok(()), 42, 3));
}

#[test]
fn sequences_wrap_to_zero() {
    assert_eq!(following_sequence(i32::MAX - 1, 1), i32::MAX);
    assert_eq!(following_sequence(i32::MAX, 1), 0);
    assert_eq!(following_sequence(i32::MAX - 1, 5), 3);
}

#[test]
fn a_cut_batch_at_the_end_is_left_out() {
    let bytes = two_records().repeat(3);
    assert_eq!(batches(&bytes[..bytes.len() - 1]).map(Result::unwrap).count(), 2);
}
