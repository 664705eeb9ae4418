//! Whatever a client sends costs its own connection at most. [`Server`] fails a test in which the broker panics.

use ordlog_protocol::ErrorCode::*;
use ordlog_protocol::batch::{self, Producer};
use ordlog_protocol::compression::Codec;
use ordlog_protocol::messages::*;

use crate::group::{Group, Member};
use crate::records::{builder, filler, timed, values, with_header};
use crate::server::Server;
use crate::topic::{PRODUCE, Topic, produced, producer_id_request};
use crate::versions::versions;
use crate::wire::{Wire, encode, now_ms};

fn framed(body: &[u8]) -> Vec<u8> {
    [&(body.len() as u32).to_be_bytes(), body].concat()
}

/// A request with a header that is sound in any version, if `body` starts with 0.
fn raw_request(key: i16, version: i16, body: &[u8]) -> Vec<u8> {
    framed(&[&key.to_be_bytes()[..], &version.to_be_bytes(), &[0, 0, 0, 1, 0, 0], body].concat())
}

/// Sends one request and waits for the broker to finish with it. Says whether it replied.
fn is_answered(server: &Server, request: &[u8]) -> bool {
    let mut wire = server.connect();
    wire.send_bytes(request);
    wire.finish_sending();
    let reply = wire.receive_frame();
    assert_eq!(wire.receive_frame(), None, "one request got two replies");
    reply.is_some()
}

#[test]
fn a_malformed_request_closes_its_connection_after_the_replies_that_are_owed() {
    let server = Server::any();
    let bystander = &mut server.connect();
    let topic = Topic::create(bystander, 1, &[]);
    let sound = topic.produce_request(&[(0, &values(&["a"]))]);
    let cases = [
        ("no header", framed(&[])),
        ("half a header", framed(&[0, 3, 0, 1, 0])),
        ("an unknown API", raw_request(9999, 0, &[])),
        ("a version from the future", raw_request(ApiKey::Metadata as i16, 999, &[0; 8])),
        ("a retired version", raw_request(ApiKey::Produce as i16, 2, &[0; 10])),
        ("a missing body", raw_request(ApiKey::Fetch as i16, 4, &[])),
        ("an endless array", raw_request(ApiKey::Metadata as i16, 1, &i32::MAX.to_be_bytes())),
        ("a body cut short", framed(&encode(1, PRODUCE, &sound)[4..80])),
        ("a negative length", vec![0xff; 4]),
        ("a huge length", i32::MAX.to_be_bytes().into()),
        ("HTTP", b"GET / HTTP/1.1\r\n\r\n".into()),
    ];
    for (offset, (what, bytes)) in (0..).step_by(2).zip(cases) {
        let mut wire = server.connect();
        wire.send(PRODUCE, &sound);
        wire.send_bytes(&bytes);
        assert_eq!(produced(&wire.receive::<ProduceRequest>(PRODUCE)), [Ok(offset)], "{what}");
        assert_eq!(wire.receive_frame(), None, "{what}");
        assert_eq!(produced(&bystander.call(PRODUCE, &sound)), [Ok(offset + 1)], "{what}");
    }
}

#[test]
fn a_request_may_be_exactly_as_large_as_the_limit() {
    let request = |topic: &Topic, bytes| encode(1, PRODUCE, &topic.produce_request(&[(0, &filler(bytes))]));
    let limit = request(&Topic { name: "t".into(), ..Topic::missing() }, 100_000).len() - 4;
    let Some(server) = Server::ordlog(&[("socket.request.max.bytes", &limit.to_string())]) else { return };
    let topic = Topic::create_named(&mut server.connect(), "t", 1, &[]);
    assert_eq!([100_001, 100_000].map(|bytes| is_answered(&server, &request(&topic, bytes))), [false, true]);
    assert_eq!(topic.bounds(&mut server.connect()), (0, 1));
}

#[test]
fn a_request_may_arrive_in_any_pieces_and_half_of_one_stores_nothing() {
    let server = Server::any();
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[]);
    for (offset, (bytes, piece)) in (0..).zip([(10, 1), (200_000, 7_001)]) {
        let request = encode(1, PRODUCE, &topic.produce_request(&[(0, &filler(bytes))]));
        let (most, last) = request.split_at(request.len() - 1);
        assert!(!is_answered(&server, most));

        let mut slow = server.connect();
        most.chunks(piece).for_each(|piece| slow.send_bytes(piece));
        assert!(slow.is_quiet());
        assert_eq!(topic.bounds(wire), (0, offset));
        slow.send_bytes(last);
        assert!(slow.receive_frame().is_some());
        assert_eq!(topic.bounds(wire), (0, offset + 1));
    }
}

#[test]
fn half_sent_requests_cannot_keep_the_request_memory_from_others() {
    let Some(server) = Server::ordlog(&[]) else { return };
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[]);
    let opening =
        [&(4_u32 << 20).to_be_bytes()[..], &raw_request(ApiKey::Produce as i16, PRODUCE, &[0; 100])[4..]].concat();
    let mut hogs: Vec<Wire> = (0..20).map(|_| server.connect()).collect();
    hogs.iter_mut().for_each(|hog| hog.send_bytes(&opening));
    assert!(hogs[19].is_quiet());
    assert_eq!([10, 500_000].map(|bytes| topic.produce(wire, &filler(bytes))), [Ok(0), Ok(1)]);
}

#[test]
fn an_idle_connection_is_closed() {
    let Some(server) = Server::ordlog(&[("connections.max.idle.ms", "20")]) else { return };
    assert_eq!(server.connect().receive_frame(), None);
}

#[test]
fn a_request_may_inflate_to_the_size_of_the_largest_request_and_no_further() {
    let Some(server) = Server::ordlog(&[("socket.request.max.bytes", "8000000")]) else { return };
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 3, &[]);
    let inflating = |codec, bytes| builder(&[&"0".repeat(bytes)]).finish(codec, Producer::ANONYMOUS).unwrap();
    for codec in [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd] {
        assert_eq!(topic.produce(wire, &inflating(codec, 8_000_001)), Err(MessageTooLarge), "{codec:?}");
    }
    let large = inflating(Codec::Zstd, 5_000_000);
    let reply = wire.call(PRODUCE, &topic.produce_request(&[(0, &large), (1, &large), (2, &values(&["plain"]))]));
    assert_eq!(produced(&reply), [Ok(0), Err(MessageTooLarge), Ok(0)]);
    assert_eq!(topic.values(wire)[0].len(), 5_000_000);

    // A batch that is refused once it has been inflated has cost as much.
    let miscounted =
        with_header(&filler(5_000_000), Codec::Zstd, |it| (it.record_count, it.last_offset_delta) = (2, 1));
    let reply = wire.call(PRODUCE, &topic.produce_request(&[(0, &miscounted), (1, &large)]));
    assert_eq!(produced(&reply), [Err(InvalidRecord), Err(MessageTooLarge)]);
}

/// Bytes that lengths, counts and varints make the most of.
fn awkward_byte(random: &mut fastrand::Rng) -> u8 {
    let any = random.u8(..);
    [0, 0, 0, 0, 0, 1, 1, 2, 0x7f, 0x80, 0xff, 0xff, any][random.usize(..13)]
}

fn mutate(bytes: &mut [u8], random: &mut fastrand::Rng) {
    for _ in 0..random.usize(1..4) {
        let (at, run) = (random.usize(..bytes.len()), [1, 1, 4, 8][random.usize(..4)]);
        let (first, rest) = (awkward_byte(random), awkward_byte(random));
        bytes[at..].iter_mut().take(run).for_each(|byte| *byte = rest);
        bytes[at] = first;
    }
}

#[test]
fn garbage_at_every_version_of_every_api_is_answered_or_dropped() {
    let Some(server) = Server::ordlog(&[("fsync", "off")]) else { return };
    let (wire, mut random, mut outcomes) = (&mut server.connect(), fastrand::Rng::with_seed(1), [0; 2]);
    for api in wire.call(0, &ApiVersionsRequest::default()).api_keys {
        for version in (api.min_version..=api.max_version).flat_map(|version| [version; 10]) {
            let body: Vec<_> = (0..random.usize(..100)).map(|_| awkward_byte(&mut random)).collect();
            outcomes[usize::from(is_answered(&server, &raw_request(api.api_key, version, &body)))] += 1;
        }
    }
    assert!(outcomes.iter().all(|&count| count > 50), "dropped and answered: {outcomes:?}");
    assert_eq!(Topic::create(wire, 1, &[]).produce(wire, &values(&["a"])), Ok(0));
}

/// Garbage seldom gets past the decoder. These reach the handlers, with real names and absurd numbers.
#[test]
fn sound_requests_with_mutations_leave_the_broker_sound() {
    let Some(mut server) = Server::ordlog(&[("fsync", "off")]) else { return };
    let (wire, mut random, mut requests) = (&mut server.connect(), fastrand::Rng::with_seed(1), Vec::new());
    let topic = Topic::create(wire, 1, &[]);
    let (group, empty) = (Group::reading(wire, &topic), Group::reading(wire, &topic));
    let member = group.found(wire);
    fn add<R: ordlog_protocol::Request>(all: &mut Vec<Vec<u8>>, wire: &mut Wire, request: &R) {
        all.extend(versions::<R>(wire).map(|version| encode(1, version, request)));
    }
    add(&mut requests, wire, &topic.produce_request(&[(0, &values(&["a"]))]));
    add(&mut requests, wire, &topic.fetch_request(&[(0, 0)]));
    add(&mut requests, wire, &topic.list_offsets_request(now_ms()));
    add(&mut requests, wire, &producer_id_request());
    add(&mut requests, wire, &empty.commit_request(&Member::outsider(), &topic, 1));
    add(&mut requests, wire, &group.heartbeat_request(&member));
    add(&mut requests, wire, &group.sync_request(&member, &[(&member, "all")]));
    add(&mut requests, wire, &group.join_request(&member, &["range"]));

    let mut answered = 0;
    for mut request in requests.iter().flat_map(|request| [request; 20]).cloned() {
        mutate(&mut request[18..], &mut random);
        answered += usize::from(is_answered(&server, &request));
    }
    assert!(answered > 300, "only {answered} reached a handler");
    let (records, groups) = (topic.consume(wire), wire.call(0, &ListGroupsRequest::default()).groups.len());
    assert!(!records.is_empty() && groups >= 2);
    assert_eq!(topic.consume(&mut server.restart()), records);
}

#[test]
fn a_mutated_batch_with_a_good_checksum_is_refused_or_can_be_read_back() {
    let Some(mut server) = Server::ordlog(&[("fsync", "off")]) else { return };
    let (wire, mut random, mut accepted) = (&mut server.connect(), fastrand::Rng::with_seed(1), 0);
    let (topic, time) = (Topic::create(wire, 1, &[]), now_ms());
    for codec in Codec::ALL.repeat(200) {
        let mut batch = timed(codec, &[time, time + 2, time + 1]);
        mutate(&mut batch, &mut random);
        batch::set_max_timestamp(&mut batch, time + 2, false);
        accepted += usize::from(topic.produce(wire, &batch).is_ok());
    }
    assert!((50..950).contains(&accepted), "{accepted} were accepted");
    let wire = &mut server.restart();
    assert!(topic.consume(wire).iter().map(|record| record.offset).eq(0..3 * accepted as i64));
    assert!(topic.locate(wire, time + 2).1 >= time + 2);
}
