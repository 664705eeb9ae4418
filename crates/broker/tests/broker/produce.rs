//! What is stored, what is refused, and in which order it is answered.

use ordlog_protocol::ErrorCode::*;
use ordlog_protocol::batch::{self, Batch, BatchBuilder, HEADER_BYTES, Header, Producer};
use ordlog_protocol::compression::Codec;
use ordlog_protocol::messages::*;

use crate::group::{COMMIT, Group, Member, commit_outcome};
use crate::records::{self, builder, filler, timed, values, with_header};
use crate::server::Server;
use crate::topic::{FETCH, PRODUCE, Topic, fetched, produced};
use crate::wire::{encode, eventually, now_ms};

const HOUR_MS: i64 = 3_600_000;

#[test]
fn batches_in_every_codec_come_back_as_they_were_sent() {
    let server = Server::any();
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[]);
    for (offset, codec) in (0..).step_by(3).zip(Codec::ALL) {
        // Null is not empty, and headers keep their order and their repeats.
        let headers = [(&b"b"[..], None), (b"a", Some(&b""[..])), (b"b", Some(b"again"))];
        let mut records = BatchBuilder::with_capacity(0);
        records.push(now_ms(), None, Some(b""));
        records.push(now_ms(), Some(b""), None);
        records.push_with_headers(now_ms(), Some(b"key"), Some(b"value"), headers.into_iter());
        let mut sent = records.finish(codec, Producer::ANONYMOUS).unwrap();

        assert_eq!(topic.produce(wire, &sent), Ok(offset));
        batch::stamp(&mut sent, offset, 0);
        assert_eq!(topic.fetch(wire, offset).records.unwrap(), sent, "{codec:?}");
    }
}

#[test]
fn snappy_is_read_as_one_raw_block_too() {
    let server = Server::any();
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[]);
    let plain = values(&["raw"]);
    let (header, records) = plain.split_at(HEADER_BYTES);
    // The inflated length, then one short literal.
    let mut raw = [header, &[records.len() as u8, (records.len() as u8 - 1) << 2], records].concat();
    (raw[11], raw[22]) = (raw[11] + 2, Codec::Snappy as u8);
    batch::set_max_timestamp(&mut raw, Header::parse(&plain).unwrap().max_timestamp, false);
    assert_eq!(topic.produce(wire, &raw), Ok(0));
    assert_eq!(topic.values(wire), ["raw"]);
}

#[test]
fn zstd_needs_version_7() {
    let server = Server::any();
    let wire = &mut server.connect();
    let request = Topic::create(wire, 1, &[]).produce_request(&[(0, &timed(Codec::Zstd, &[now_ms()]))]);
    assert_eq!(produced(&wire.call(6, &request)), [Err(UnsupportedCompressionType)]);
    assert_eq!(produced(&wire.call(7, &request)), [Ok(0)]);
}

#[test]
fn a_topic_with_a_codec_stores_every_batch_in_it() {
    let server = Server::any();
    let wire = &mut server.connect();
    for stored in Codec::ALL {
        let name = if stored == Codec::None { "uncompressed" } else { stored.name() };
        let topic = Topic::create(wire, 1, &[("compression.type", name)]);
        for (sequence, sent) in (0..).step_by(2).zip(Codec::ALL) {
            let batch = builder(&["a", "b"]).finish(sent, records::producer(7, 0, sequence)).unwrap();
            assert_eq!([topic.produce(wire, &batch), topic.produce(wire, &batch)], [Ok(sequence.into()); 2]);
        }
        let headers = records::headers(&topic.fetch(wire, 0));
        assert!(headers.iter().all(|header| (header.codec(), header.producer_id) == (Ok(stored), 7)), "{headers:?}");
        assert_eq!(topic.values(wire), ["a", "b"].repeat(5));
    }
}

#[test]
fn under_log_append_time_every_record_has_the_time_in_the_reply() {
    let server = Server::any();
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[("message.timestamp.type", "LogAppendTime")]);
    for (offset, codec) in (0..).step_by(2).zip(Codec::ALL) {
        let before = now_ms();
        let reply = wire.call(PRODUCE, &topic.produce_request(&[(0, &timed(codec, &[5, before + 9 * HOUR_MS]))]));
        let time = reply.responses[0].partition_responses[0].log_append_time_ms;
        assert!((before..=now_ms()).contains(&time), "{reply:?}");
        let stored = records::decode(&topic.fetch(wire, offset));
        assert_eq!(stored.iter().map(|record| record.timestamp).collect::<Vec<_>>(), [time; 2]);
    }
    let first = topic.consume(wire)[0].timestamp;
    assert_eq!([topic.locate(wire, 6), topic.locate(wire, now_ms() + HOUR_MS)], [(0, first), (-1, -1)]);
}

#[test]
fn a_header_without_its_newest_timestamp_is_given_it() {
    let server = Server::any();
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[]);
    for (offset, codec) in (0..).step_by(3).zip(Codec::ALL) {
        let time = now_ms() + 1000 * offset;
        let batch = timed(Codec::None, &[time, time + 9, time + 1]);
        topic.produce(wire, &with_header(&batch, codec, |header| header.max_timestamp = -1)).unwrap();

        let stored = topic.fetch(wire, offset).records.unwrap();
        let stored = Batch::parse(&stored).unwrap();
        assert_eq!((stored.verify(), stored.header.max_timestamp), (Ok(()), time + 9));
        assert_eq!(topic.locate(wire, time + 5), (offset + 1, time + 9));
    }
}

#[test]
fn a_bad_batch_is_refused_by_its_cause_and_its_neighbour_is_stored() {
    let server = Server::any();
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 2, &[("max.message.bytes", "1000")]);
    let good = values(&["a", "b"]);
    let changed = |change: fn(&mut Header)| with_header(&good, Codec::None, change);
    let flipped = |at: usize| {
        let mut batch = good.clone();
        batch[at] ^= 1;
        batch
    };
    let cases = [
        ("two batches", good.repeat(2), InvalidRecord),
        ("no batch", Vec::new(), InvalidRecord),
        ("a range beyond its count", changed(|header| header.last_offset_delta = 5), InvalidRecord),
        ("a count beyond its records", changed(|it| (it.record_count, it.last_offset_delta) = (3, 2)), InvalidRecord),
        ("records beyond its count", changed(|it| (it.record_count, it.last_offset_delta) = (1, 0)), InvalidRecord),
        ("a control batch", changed(|header| header.attributes |= 1 << 5), InvalidRecord),
        ("a producer without a sequence", changed(|it| (it.producer_id, it.producer_epoch) = (1, 0)), InvalidRecord),
        ("a flipped bit", flipped(good.len() - 2), CorruptMessage),
        ("too large", filler(1000), MessageTooLarge),
        ("from the future", timed(Codec::None, &[now_ms() + 2 * HOUR_MS]), InvalidTimestamp),
    ];
    let (mut expected, mut actual) = (Vec::new(), Vec::new());
    for (offset, (what, bad, error)) in (0..).step_by(2).zip(cases) {
        expected.push((what, vec![Err(error), Ok(offset)]));
        actual.push((what, produced(&wire.call(PRODUCE, &topic.produce_request(&[(0, &bad), (1, &good)])))));
    }
    assert_eq!(actual, expected);
    assert_eq!(topic.bounds(wire), (0, 0));
}

#[test]
fn many_bad_batches_do_not_spend_their_neighbours_allowance_for_inflating() {
    let server = Server::any();
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 9, &[]);
    let times: Vec<_> = (0..2000).map(|step| now_ms() + 2 * HOUR_MS + step).collect();
    let bad = timed(Codec::Lz4, &times);
    let good = timed(Codec::Lz4, &[now_ms()]);
    let batches: Vec<_> = (0..8).map(|index| (index, &bad[..])).chain([(8, &good[..])]).collect();
    let outcomes = produced(&wire.call(PRODUCE, &topic.produce_request(&batches)));
    assert_eq!(outcomes, [&[Err(InvalidTimestamp); 8][..], &[Ok(0)]].concat());
}

#[test]
fn a_compacted_topic_needs_keys() {
    let server = Server::any();
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[("cleanup.policy", "compact")]);
    for codec in Codec::ALL {
        assert_eq!(topic.produce(wire, &timed(codec, &[now_ms()])), Err(InvalidRecord));
    }
    assert_eq!(topic.produce(wire, &records::keyed(Codec::None, Producer::ANONYMOUS, &[("", None)])), Ok(0));
}

#[test]
fn only_the_broker_writes_to_the_offsets_topic() {
    let server = Server::any();
    let wire = &mut server.connect();
    Group::reading(wire, &Topic::missing());
    let offsets = Topic { name: "__consumer_offsets".into(), ..Topic::missing() };
    assert_eq!(offsets.produce(wire, &values(&["forged"])), Err(InvalidTopicException));
}

#[test]
fn acks_is_0_1_or_all() {
    let server = Server::any();
    let wire = &mut server.connect();
    let request = Topic::create(wire, 1, &[]).produce_request(&[(0, &values(&["a"]))]);
    for (acks, expected) in [(2, Err(InvalidRequiredAcks)), (-2, Err(InvalidRequiredAcks)), (1, Ok(0)), (-1, Ok(1))] {
        assert_eq!(produced(&wire.call(PRODUCE, &request.clone().with_acks(acks))), [expected]);
    }
}

#[test]
fn acks_all_asks_for_no_more_replicas_than_the_topic_has() {
    let server = Server::any();
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[("min.insync.replicas", "2")]);
    assert_eq!(topic.produce(wire, &values(&["a"])), Ok(0));
    assert_eq!(topic.values(wire), ["a"]);
}

#[test]
fn acks_0_gets_no_reply_and_a_failure_closes_the_connection() {
    let server = Server::any();
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[]);
    let unacknowledged = |index| encode(-1, PRODUCE, &topic.produce_request(&[(index, &values(&["a"]))]).with_acks(0));
    wire.send_bytes(&unacknowledged(0));
    assert_eq!(topic.produce(wire, &values(&["b"])), Ok(1));
    wire.send_bytes(&unacknowledged(1));
    assert_eq!(wire.receive_frame(), None);
}

#[test]
fn acks_0_is_stored_although_the_client_has_closed() {
    let server = Server::any();
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[]);
    let sent: Vec<_> = (0..300).map(|number| format!("{number:0200}")).collect();
    let request = |value: &String| encode(0, PRODUCE, &topic.produce_request(&[(0, &values(&[value]))]).with_acks(0));
    server.connect().send_bytes(&sent.iter().flat_map(request).collect::<Vec<_>>());
    eventually("all records are stored", || topic.bounds(wire) == (0, 300));
    assert_eq!(topic.values(wire), sent);
}

#[test]
fn pipelined_requests_take_effect_and_are_answered_in_order() {
    let server = Server::any();
    let wire = &mut server.connect();
    let (topic, quiet) = (Topic::create(wire, 1, &[]), Topic::create(wire, 1, &[]));
    let group = Group::reading(wire, &topic);

    wire.send(FETCH, &quiet.fetch_request(&[(0, 0)]).with_min_bytes(1).with_max_wait_ms(60_000));
    for offset in 0..20 {
        wire.send(PRODUCE, &topic.produce_request(&[(0, &values(&["a"]))]));
        wire.send(PRODUCE, &topic.produce_request(&[(1, &values(&["refused at once"]))]));
        wire.send(COMMIT, &group.commit_request(&Member::outsider(), &topic, offset));
        wire.send(7, &group.offset_fetch_request(&topic, &[0]));
        wire.send(FETCH, &topic.fetch_request(&[(0, offset)]));
    }
    assert!(wire.is_quiet(), "a reply overtook the parked fetch");
    quiet.produce(&mut server.connect(), &values(&["wake up"])).unwrap();

    assert_eq!(records::base_offsets(&fetched(wire.receive::<FetchRequest>(FETCH))[0]), [0]);
    for offset in 0..20 {
        assert_eq!(produced(&wire.receive::<ProduceRequest>(PRODUCE)), [Ok(offset)]);
        assert_eq!(produced(&wire.receive::<ProduceRequest>(PRODUCE)), [Err(UnknownTopicOrPartition)]);
        assert_eq!(commit_outcome(&wire.receive::<OffsetCommitRequest>(COMMIT)), Ok(()));
        assert_eq!(wire.receive::<OffsetFetchRequest>(7).topics[0].partitions[0].committed_offset, offset);
        assert_eq!(records::base_offsets(&fetched(wire.receive::<FetchRequest>(FETCH))[0]), [offset]);
    }
}
