//! Fetches without a session: their layout, their limits and their waiting.

use ordlog_protocol::ErrorCode::*;
use ordlog_protocol::batch;
use ordlog_protocol::messages::FetchRequest;

use crate::records::{base_offsets, filler, values};
use crate::server::Server;
use crate::topic::{FETCH, Topic, fetched};
use crate::versions::versions;
use crate::wire::{Wire, outcome};

/// Longer than a test's patience, so that a fetch which should have woken fails the test.
pub const FOR_EVER_MS: i32 = 60_000;

/// Runs `check` while the records are in memory and, on ordlog, again once they are in files.
fn in_memory_and_in_files(mut server: Server, check: impl Fn(&mut Wire)) {
    check(&mut server.connect());
    if server.is_ordlog() {
        check(&mut server.restart());
    }
}

#[test]
fn every_version_carries_records_bounds_and_errors() {
    let server = Server::any();
    let wire = &mut server.connect();
    let (topic, other, missing) = (Topic::create(wire, 4, &[]), Topic::create(wire, 1, &[]), Topic::missing());
    // Small, medium and large ranges each take their own way to the socket.
    let mut batches = [10, 8_000, 300_000].map(filler);
    for (index, batch) in (0..).zip(&mut batches) {
        topic.produce_to(wire, index, batch).unwrap();
        batch::stamp(batch, 0, 0);
    }
    other.produce(wire, &batches[2]).unwrap();

    let mut request = topic.fetch_request(&[(0, 0), (1, 0), (2, 0), (3, 0), (4, 0)]);
    request.topics.extend([&other, &missing].into_iter().flat_map(|each| each.fetch_request(&[(0, 0)]).topics));
    in_memory_and_in_files(server, |wire| {
        for version in versions::<FetchRequest>(wire) {
            let isolation = (version % 2) as i8;
            let reply = wire.call(version, &request.clone().with_isolation_level(isolation));
            assert_eq!((reply.error_code, reply.session_id), (0, 0));
            let find = |topic: &Topic, index| {
                let named =
                    reply.responses.iter().filter(|it| it.topic.as_str() == topic.name || it.topic_id == topic.id);
                named.flat_map(|it| &it.partitions).find(|partition| partition.partition_index == index).unwrap()
            };
            let served = [find(&topic, 0), find(&topic, 1), find(&topic, 2), find(&other, 0), find(&topic, 3)];
            for (found, records) in
                served.into_iter().zip([&batches[0][..], &batches[1], &batches[2], &batches[2], &[]])
            {
                let end = i64::from(!records.is_empty());
                assert!(found.records.as_deref() == Some(records), "version {version}");
                assert_eq!((found.error_code, found.high_watermark, found.last_stable_offset), (0, end, end));
                assert_eq!(found.log_start_offset, if version >= 5 { 0 } else { -1 });
                assert_eq!(*found.preferred_read_replica, -1);
                assert!(found.aborted_transactions.as_ref().is_none_or(|all| all.is_empty() && isolation == 1));
            }
            let no_topic = if version >= 13 { UnknownTopicId } else { UnknownTopicOrPartition };
            for (found, error) in [(find(&topic, 4), UnknownTopicOrPartition), (find(&missing, 0), no_topic)] {
                assert_eq!((outcome(found.error_code), found.high_watermark), (Err(error), -1));
                assert_eq!(found.records.as_deref(), Some(&[][..]));
            }
        }
    });
}

#[test]
fn an_offset_inside_a_batch_gets_the_whole_batch() {
    let server = Server::any();
    let wire = &mut server.connect();
    let (topic, value) = (Topic::create(wire, 1, &[]), "x".repeat(700));
    for _ in 0..60 {
        topic.produce(wire, &values(&[&value, &value, &value])).unwrap();
    }
    in_memory_and_in_files(server, |wire| {
        for offset in (0..180).step_by(7) {
            let expected: Vec<_> = (offset / 3 * 3..180).step_by(3).collect();
            assert_eq!(base_offsets(&topic.fetch(wire, offset)), expected);
        }
    });
}

#[test]
fn only_the_first_partition_with_records_may_exceed_the_limits() {
    let server = Server::any();
    let wire = &mut server.connect();
    let (topic, batch) = (Topic::create(wire, 3, &[]), filler(1000));
    for index in [1, 1, 1, 2, 2, 2] {
        topic.produce_to(wire, index, &batch).unwrap();
    }
    let size = batch.len() as i32;
    in_memory_and_in_files(server, |wire| {
        for (max_bytes, partition_max_bytes, expected) in [
            (1, i32::MAX, [0, 1, 0]),
            (0, 0, [0, 1, 0]),
            (i32::MAX, 1, [0, 1, 0]),
            (i32::MAX, 2 * size, [0, 2, 2]),
            (i32::MAX, 2 * size - 1, [0, 1, 1]),
            (4 * size, i32::MAX, [0, 3, 1]),
            (4 * size - 1, i32::MAX, [0, 3, 0]),
        ] {
            let mut request = topic.fetch_request(&[(0, 0), (1, 0), (2, 0)]).with_max_bytes(max_bytes);
            request.topics[0].partitions.iter_mut().for_each(|each| each.partition_max_bytes = partition_max_bytes);
            let counts: Vec<_> = fetched(wire.call(FETCH, &request)).iter().map(|it| base_offsets(it).len()).collect();
            assert_eq!(counts, expected, "{max_bytes} in all, {partition_max_bytes} each");
        }
    });
}

#[test]
fn only_offsets_outside_the_log_are_out_of_range() {
    let server = Server::any();
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[]);
    topic.produce(wire, &values(&["a", "b", "c"])).unwrap();
    topic.delete_records(wire, 1).unwrap();
    in_memory_and_in_files(server, |wire| {
        for offset in [i64::MIN, -1, 0, 4, i64::MAX] {
            assert_eq!(outcome(topic.fetch(wire, offset).error_code), Err(OffsetOutOfRange), "offset {offset}");
        }
        for (offset, batches) in [(1, 1), (2, 1), (3, 0)] {
            let reply = topic.fetch(wire, offset);
            assert_eq!((reply.error_code, reply.log_start_offset, base_offsets(&reply).len()), (0, 1, batches));
        }
    });
}

#[test]
fn a_leader_epoch_from_the_future_is_unknown() {
    let server = Server::any();
    let wire = &mut server.connect();
    let mut request = Topic::create(wire, 1, &[]).fetch_request(&[(0, 0)]);
    for (epoch, expected) in [(-1, Ok(())), (0, Ok(())), (1, Err(UnknownLeaderEpoch))] {
        request.topics[0].partitions[0].current_leader_epoch = epoch;
        assert_eq!(outcome(fetched(wire.call(FETCH, &request))[0].error_code), expected);
    }
}

#[test]
fn a_fetch_waits_until_its_partitions_together_have_enough() {
    let server = Server::any();
    let (wire, consumer) = (&mut server.connect(), &mut server.connect());
    let (topic, batch) = (Topic::create(wire, 2, &[]), filler(1000));
    let request = topic.fetch_request(&[(0, 0), (1, 0)]).with_max_wait_ms(FOR_EVER_MS);
    consumer.send(FETCH, &request.with_min_bytes(3 * batch.len() as i32));
    for index in [0, 1, 0] {
        assert!(consumer.is_quiet());
        topic.produce_to(wire, index, &batch).unwrap();
    }
    let reply = fetched(consumer.receive::<FetchRequest>(FETCH));
    assert_eq!([base_offsets(&reply[0]), base_offsets(&reply[1])], [vec![0, 1], vec![0]]);
}

#[test]
fn a_fetch_gives_what_there_is_when_its_time_is_up() {
    let server = Server::any();
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[]);
    topic.produce(wire, &values(&["a"])).unwrap();
    for (offset, expected) in [(0, vec![0]), (1, vec![])] {
        let request = topic.fetch_request(&[(0, offset)]).with_min_bytes(1 << 20).with_max_wait_ms(20);
        assert_eq!(base_offsets(&fetched(wire.call(FETCH, &request))[0]), expected);
    }
}

#[test]
fn a_fetch_does_not_wait_with_an_error_or_with_nothing_to_wait_for() {
    let server = Server::any();
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 2, &[]);
    for (positions, min_bytes) in [(&[(0, 0), (1, 9)][..], 1), (&[(0, 0)], 0), (&[], 1)] {
        let request = topic.fetch_request(positions).with_min_bytes(min_bytes).with_max_wait_ms(FOR_EVER_MS);
        assert_eq!(fetched(wire.call(FETCH, &request)).len(), positions.len());
    }
}

#[test]
fn deleting_a_topic_wakes_its_fetches_without_resetting_their_offsets() {
    let server = Server::any();
    let (wire, consumer) = (&mut server.connect(), &mut server.connect());
    let topic = Topic::create(wire, 1, &[]);
    topic.produce(wire, &values(&["a"])).unwrap();
    consumer.send(FETCH, &topic.fetch_request(&[(0, 1)]).with_min_bytes(1).with_max_wait_ms(FOR_EVER_MS));
    assert!(consumer.is_quiet());
    topic.delete(wire);
    let error = outcome(fetched(consumer.receive::<FetchRequest>(FETCH))[0].error_code);
    assert!(matches!(error, Err(UnknownTopicOrPartition | NotLeaderOrFollower)), "{error:?}");
}

#[test]
fn a_stopping_broker_answers_a_parked_fetch() {
    let Some(mut server) = Server::ordlog(&[]) else { return };
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[]);
    wire.send(FETCH, &topic.fetch_request(&[(0, 0)]).with_min_bytes(1).with_max_wait_ms(FOR_EVER_MS));
    assert!(wire.is_quiet());
    server.restart();
    assert_eq!(fetched(wire.receive::<FetchRequest>(FETCH))[0].error_code, 0);
}

#[test]
fn a_consumer_that_follows_a_busy_producer_misses_nothing() {
    let server = Server::any();
    let (wire, consumer) = (&mut server.connect(), &mut server.connect());
    let topic = Topic::create(wire, 1, &[("segment.bytes", "1048576")]);
    std::thread::scope(|scope| {
        // Enough that records leave memory, and segments roll, under the reader.
        scope.spawn(|| (0..200).for_each(|offset| assert_eq!(topic.produce(wire, &filler(20_000)), Ok(offset))));
        let mut position = 0;
        while position < 200 {
            let request = topic.fetch_request(&[(0, position)]).with_min_bytes(1).with_max_wait_ms(FOR_EVER_MS);
            let records = crate::records::decode(&fetched(consumer.call(FETCH, &request))[0]);
            assert!(!records.is_empty() && records.iter().zip(position..).all(|(record, at)| record.offset == at));
            position += records.len() as i64;
        }
    });
}
