//! Finding offsets by landmark and by time.

use ordlog_protocol::ErrorCode::*;
use ordlog_protocol::batch::{BatchBuilder, Producer};
use ordlog_protocol::compression::Codec;
use ordlog_protocol::messages::ListOffsetsRequest;

use crate::records::timed;
use crate::server::Server;
use crate::topic::{EARLIEST, LATEST, Topic, listed};
use crate::versions::versions;
use crate::wire::{Wire, now_ms, outcome};

const NEWEST_TIMESTAMP: i64 = -3;
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;

#[test]
fn every_version_finds_the_landmarks_that_it_knows() {
    let server = Server::any();
    let wire = &mut server.connect();
    let (topic, time) = (Topic::create(wire, 1, &[]), now_ms());
    topic.produce(wire, &timed(Codec::None, &[time, time + 1, time + 9, time + 9, time + 2])).unwrap();
    topic.delete_records(wire, 1).unwrap();
    for version in versions::<ListOffsetsRequest>(wire) {
        let epoch = if version >= 4 { 0 } else { -1 };
        for (since, timestamp, expected) in [
            (1, LATEST, (5, -1, epoch)),
            (1, EARLIEST, (1, -1, epoch)),
            (1, 0, (1, time + 1, epoch)),
            (1, time + 2, (2, time + 9, epoch)),
            (1, time + 10, (-1, -1, -1)),
            (7, NEWEST_TIMESTAMP, (2, time + 9, epoch)),
            (8, EARLIEST_LOCAL, (1, -1, epoch)),
            (9, LATEST_TIERED, (-1, -1, -1)),
        ] {
            let found = listed(wire.call(version, &topic.list_offsets_request(timestamp)));
            assert_eq!(
                outcome(found.error_code).map(|()| (found.offset, found.timestamp, found.leader_epoch)),
                if version >= since { Ok(expected) } else { Err(UnsupportedVersion) },
                "timestamp {timestamp} in version {version}"
            );
        }
    }
}

#[test]
fn an_empty_partition_has_bounds_and_no_times() {
    let server = Server::any();
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[]);
    assert_eq!(topic.bounds(wire), (0, 0));
    assert_eq!([topic.locate(wire, 0), topic.locate(wire, NEWEST_TIMESTAMP)], [(-1, -1); 2]);
}

#[test]
fn a_partition_that_is_missing_repeated_or_led_later_is_an_error() {
    let server = Server::any();
    let wire = &mut server.connect();
    let request = Topic::create(wire, 1, &[]).list_offsets_request(LATEST);
    let (mut repeated, mut later) = (request.clone(), request);
    repeated.topics[0].partitions.extend_from_within(..);
    later.topics[0].partitions[0].current_leader_epoch = 1;
    let missing = Topic::missing().list_offsets_request(LATEST);
    for (request, error) in
        [(missing, UnknownTopicOrPartition), (repeated, InvalidRequest), (later, UnknownLeaderEpoch)]
    {
        let found = listed(wire.call(9, &request));
        assert_eq!((outcome(found.error_code), found.offset), (Err(error), -1));
    }
}

#[test]
fn a_time_finds_the_first_record_at_or_after_it_however_records_are_ordered_and_stored() {
    let mut server = Server::any();
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[("segment.bytes", "1048576")]);
    let (mut random, start, mut times) = (fastrand::Rng::with_seed(1), now_ms() - 100_000, Vec::new());
    // Three segments. The times drift upwards, with jumps back and ahead.
    for number in 0..120 {
        let mut batch = BatchBuilder::with_capacity(0);
        let codec = Codec::ALL[number % 5];
        let value = vec![b'x'; if codec == Codec::None { 25_000 } else { 10 }];
        for _ in 0..4 {
            let spread = if random.u8(..20) == 0 { 5000 } else { 200 };
            batch.push(*times.push_mut(start + 100 * number as i64 + random.i64(-spread..spread)), None, Some(&value));
        }
        topic.produce(wire, &batch.finish(codec, Producer::ANONYMOUS).unwrap()).unwrap();
    }
    let check = |wire: &mut Wire, first: usize| {
        let newest = *times.iter().max().unwrap();
        for time in times.iter().step_by(9).flat_map(|&time| [time, time + 1]).chain([0, newest, newest + 1]) {
            let expected = (0..).zip(times.iter().copied()).skip(first).find(|&(_, each)| each >= time);
            assert_eq!(topic.locate(wire, time), expected.unwrap_or((-1, -1)), "at {}", time - start);
        }
        assert_eq!(topic.locate(wire, NEWEST_TIMESTAMP), topic.locate(wire, newest));
    };
    check(wire, 0);
    if server.is_ordlog() {
        let wire = &mut server.restart();
        check(wire, 0);
        topic.delete_records(wire, 250).unwrap();
        check(wire, 250);
    }
}

#[test]
fn the_newest_timestamp_is_that_of_a_record_that_is_left() {
    let Some(server) = Server::ordlog(&[]) else { return };
    let wire = &mut server.connect();
    let (topic, time) = (Topic::create(wire, 1, &[]), now_ms());
    topic.produce(wire, &timed(Codec::None, &[time + 9, time + 1, time + 5, time + 5, time + 2])).unwrap();
    topic.delete_records(wire, 1).unwrap();
    assert_eq!(topic.locate(wire, NEWEST_TIMESTAMP), (2, time + 5));
}
