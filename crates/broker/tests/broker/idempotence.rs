//! A retry is harmless and a gap is an error, whatever has happened to the broker or the records.

use std::collections::HashSet;

use ordlog_protocol::ErrorCode::*;
use ordlog_protocol::messages::ProduceRequest;
use ordlog_storage::disk::SimulatedDisk;

use crate::records::{sequenced, values};
use crate::server::Server;
use crate::topic::{PRODUCE, Topic, new_producer_id, produced};
use crate::wire::{Wire, eventually};

/// Sends all the batches before it reads a reply.
fn pipeline(wire: &mut Wire, topic: &Topic, batches: &[Vec<u8>]) -> Vec<Result<i64, ordlog_protocol::ErrorCode>> {
    batches.iter().for_each(|batch| wire.send(PRODUCE, &topic.produce_request(&[(0, batch)])));
    batches.iter().flat_map(|_| produced(&wire.receive::<ProduceRequest>(PRODUCE))).collect()
}

#[test]
fn the_last_five_batches_can_be_retried() {
    let server = Server::any();
    let wire = &mut server.connect();
    let (topic, id) = (Topic::create(wire, 1, &[]), new_producer_id(wire));
    let batches: Vec<_> = (0..6).map(|number| sequenced(id, 0, 2 * number, 2)).collect();
    let offsets = [0, 2, 4, 6, 8, 10].map(Ok);

    assert_eq!(pipeline(wire, &topic, &[&batches[..5], &batches[..5]].concat()), offsets[..5].repeat(2));
    assert_eq!(pipeline(&mut server.connect(), &topic, &batches[1..]), offsets[1..]);
    assert_eq!(topic.produce(wire, &batches[0]), Err(OutOfOrderSequenceNumber));
    assert_eq!(topic.bounds(wire), (0, 12));
}

#[test]
fn gaps_overlaps_and_old_epochs_are_refused() {
    let server = Server::any();
    let wire = &mut server.connect();
    let (topic, id) = (Topic::create(wire, 1, &[]), new_producer_id(wire));
    for (epoch, sequence, count, expected) in [
        (1, 0, 2, Ok(0)),
        (1, 3, 1, Err(OutOfOrderSequenceNumber)),
        (1, 1, 2, Err(OutOfOrderSequenceNumber)),
        (1, 0, 1, Err(OutOfOrderSequenceNumber)),
        (0, 2, 1, Err(InvalidProducerEpoch)),
        (2, 2, 1, Err(OutOfOrderSequenceNumber)),
        (1, 2, 1, Ok(2)),
        (2, 0, 2, Ok(3)),
        (1, 2, 1, Err(InvalidProducerEpoch)),
    ] {
        assert_eq!(topic.produce(wire, &sequenced(id, epoch, sequence, count)), expected, "{epoch}, {sequence}");
    }
}

#[test]
fn an_unknown_producer_may_start_anywhere_in_a_partition_that_has_had_records() {
    let server = Server::any();
    let wire = &mut server.connect();
    let (topic, id) = (Topic::create(wire, 1, &[]), new_producer_id(wire));
    topic.produce(wire, &values(&["another's"])).unwrap();
    topic.delete_records(wire, 1).unwrap();
    assert_eq!(topic.produce(wire, &sequenced(id, 0, 1, 1)), Ok(1));
}

/// Kafka 4.4 stores the second batch, after which the first can never be written.
#[test]
fn a_second_batch_cannot_overtake_the_first_into_a_new_partition() {
    let Some(server) = Server::ordlog(&[]) else { return };
    let wire = &mut server.connect();
    let (topic, id) = (Topic::create(wire, 1, &[]), new_producer_id(wire));
    let batches = [1, 0, 1].map(|sequence| sequenced(id, 0, sequence, 1));
    assert_eq!(pipeline(wire, &topic, &batches), [Err(OutOfOrderSequenceNumber), Ok(0), Ok(1)]);
}

#[test]
fn sequences_wrap_to_0_between_batches_and_within_one() {
    let server = Server::any();
    let wire = &mut server.connect();
    let (topic, between, within) = (Topic::create(wire, 1, &[]), new_producer_id(wire), new_producer_id(wire));
    topic.produce(wire, &values(&["another's"])).unwrap();
    let batches = [
        sequenced(between, 0, i32::MAX, 1),
        sequenced(between, 0, 0, 1),
        sequenced(within, 0, i32::MAX - 1, 4),
        sequenced(within, 0, 2, 1),
    ];
    for _ in 0..2 {
        assert_eq!(pipeline(wire, &topic, &batches), [1, 2, 3, 7].map(Ok));
    }
}

#[test]
fn a_producer_is_remembered_after_its_records_are_deleted() {
    let server = Server::any();
    let wire = &mut server.connect();
    let (topic, id) = (Topic::create(wire, 1, &[]), new_producer_id(wire));
    topic.produce(wire, &sequenced(id, 0, 0, 3)).unwrap();
    assert_eq!(topic.delete_records(wire, -1), Ok(3));
    let batches = [sequenced(id, 0, 0, 3), sequenced(id, 0, 4, 1), sequenced(id, 0, 3, 1)];
    assert_eq!(pipeline(wire, &topic, &batches), [Ok(0), Err(OutOfOrderSequenceNumber), Ok(3)]);
}

#[test]
fn an_idle_producer_is_forgotten() {
    let Some(server) = Server::ordlog(&[("producer.id.expiration.ms", "20")]) else { return };
    let wire = &mut server.connect();
    let (topic, id) = (Topic::create(wire, 1, &[]), new_producer_id(wire));
    topic.produce(wire, &sequenced(id, 0, 0, 1)).unwrap();
    eventually("a gap is accepted", || topic.produce(wire, &sequenced(id, 0, 9, 1)) == Ok(1));
}

#[test]
fn retries_are_recognised_after_a_restart() {
    let Some(mut server) = Server::ordlog(&[]) else { return };
    let mut wire = server.connect();
    let (topic, id) = (Topic::create(&mut wire, 1, &[]), new_producer_id(&mut wire));
    let batches: Vec<_> = (0..7).map(|sequence| sequenced(id, 3, sequence, 1)).collect();
    for first in 0..3 {
        let offsets: Vec<_> = (first..first + 5).map(Ok).collect();
        assert_eq!(pipeline(&mut wire, &topic, &batches[first as usize..][..5]), offsets);
        wire = server.restart();
    }
    let wrong = [sequenced(id, 3, 8, 1), sequenced(id, 2, 7, 1)];
    assert_eq!(pipeline(&mut wire, &topic, &wrong), [Err(OutOfOrderSequenceNumber), Err(InvalidProducerEpoch)]);
    assert_eq!(topic.bounds(&mut wire), (0, 7));
}

#[test]
fn no_producer_id_is_issued_twice() {
    let disk = SimulatedDisk::new(1);
    let Some(mut server) = Server::ordlog_on(disk.clone(), &[("fsync", "off")]) else { return };
    let (mut wire, mut issued) = (server.connect(), HashSet::new());
    for count in [1, 1500, 1] {
        assert!((0..count).all(|_| issued.insert(new_producer_id(&mut wire))));
        wire = server.restart_after(|| disk.reboot());
    }
}
