//! A disk that fills up or fails costs producers an error, and nothing that was acknowledged.

use ordlog_protocol::ErrorCode::*;
use ordlog_protocol::batch::Producer;
use ordlog_protocol::compression::Codec;
use ordlog_storage::disk::{Disk, SimulatedDisk};

use crate::group::{Group, Member};
use crate::records::{filler, keyed, sequenced, values};
use crate::server::Server;
use crate::topic::{Topic, new_producer_id, produced};
use crate::wire::{Wire, eventually};

fn start(settings: &[(&str, &str)]) -> Option<(SimulatedDisk, Server, Wire, Topic)> {
    let disk = SimulatedDisk::new(1);
    let server = Server::ordlog_on(disk.clone(), settings)?;
    let mut wire = server.connect();
    let topic = Topic::create(&mut wire, 1, &[]);
    Some((disk, server, wire, topic))
}

/// A new folder's journal grows as it is written, until the first file with room set aside is ready.
fn await_journal_room(disk: &SimulatedDisk, wire: &mut Wire) {
    let (topic, free) = (Topic::create(wire, 1, &[]), || disk.space("/".as_ref()).unwrap().free);
    eventually("a record takes no new space", || {
        let before = free();
        topic.produce(wire, &filler(8192)).is_ok() && free() == before
    });
}

/// Produces until the broker refuses or, if `until_refused` is false, accepts. It notes what was acknowledged.
fn produce_until(until_refused: bool, wire: &mut Wire, topic: &Topic, acknowledged: &mut Vec<String>) {
    eventually("the broker has noticed the change", || {
        let value = format!("record {}", acknowledged.len());
        let outcome = topic.produce(wire, &values(&[&value]));
        if outcome != Err(KafkaStorageError) {
            assert_eq!(outcome, Ok(acknowledged.len() as i64));
            acknowledged.push(value);
        }
        outcome.is_err() == until_refused
    });
}

#[test]
fn a_full_disk_stops_producers_only_and_only_until_space_returns() {
    let Some((disk, mut server, mut wire, topic)) = start(&[]) else { return };
    let (wire, mut acknowledged) = (&mut wire, Vec::new());
    let (group, doomed) = (Group::reading(wire, &topic), Topic::create(wire, 1, &[]));
    produce_until(false, wire, &topic, &mut acknowledged);
    await_journal_room(&disk, wire);
    disk.set_free_space(0);
    produce_until(true, wire, &topic, &mut acknowledged);

    let oldest = wire.call(3, &topic.produce_request(&[(0, &values(&["refused"]))]));
    assert_eq!(produced(&oldest), [Err(NotLeaderOrFollower)], "version 3 retries only this error");
    assert_eq!(topic.values(wire), acknowledged);
    let member = group.found(wire);
    assert_eq!((group.commit(wire, &member, &topic, 1), group.committed(wire, &topic)), (Ok(()), 1));
    doomed.delete(wire);

    disk.set_free_space(1 << 30);
    produce_until(false, wire, &topic, &mut acknowledged);
    let wire = &mut server.restart_after(|| disk.reboot());
    assert_eq!((topic.values(wire), group.committed(wire, &topic)), (acknowledged, 1));
}

#[test]
fn records_that_found_no_room_in_their_segment_are_read_from_memory_and_written_later() {
    let Some((disk, mut server, mut wire, topic)) = start(&[("disk.reserve.bytes", "0")]) else { return };
    let wire = &mut wire;
    await_journal_room(&disk, wire);
    let mut acknowledged = Vec::new();
    eventually("a segment cannot be written", || {
        // Enough to be let in, and too little for the record.
        disk.set_free_space(390_000);
        let outcome = topic.produce(wire, &filler(400_000));
        acknowledged.extend(outcome.map(|_| "x".repeat(400_000)));
        outcome == Err(KafkaStorageError)
    });
    assert!(!acknowledged.is_empty() && topic.values(wire) == acknowledged);

    disk.set_free_space(1 << 30);
    produce_until(false, wire, &topic, &mut acknowledged);
    assert!(topic.values(&mut server.restart_after(|| disk.reboot())) == acknowledged);
}

#[test]
fn nothing_is_acknowledged_or_shown_while_the_journal_cannot_sync() {
    let Some((disk, mut server, mut wire, topic)) = start(&[]) else { return };
    let (wire, mut acknowledged) = (&mut wire, Vec::new());
    let (group, outsider) = (Group::reading(wire, &topic), Member::outsider());
    produce_until(false, wire, &topic, &mut acknowledged);
    group.commit(wire, &outsider, &topic, 1).unwrap();

    disk.fail_syncs(Some("journal"));
    for _ in 0..3 {
        assert_eq!(topic.produce(wire, &values(&["refused"])), Err(KafkaStorageError));
        assert_eq!(group.commit(wire, &outsider, &topic, 2), Err(CoordinatorNotAvailable));
    }
    assert_eq!((topic.values(wire), group.committed(wire, &topic)), (acknowledged.clone(), 1));

    disk.fail_syncs(None);
    produce_until(false, wire, &topic, &mut acknowledged);
    group.commit(wire, &outsider, &topic, 3).unwrap();
    let wire = &mut server.restart_after(|| disk.reboot());
    assert_eq!((topic.values(wire), group.committed(wire, &topic)), (acknowledged, 3));
}

#[test]
fn a_segment_that_cannot_sync_stops_producers_only_and_only_until_it_can() {
    let Some((disk, mut server, mut wire, topic)) = start(&[("log.cleaner.backoff.ms", "20")]) else { return };
    let (wire, mut acknowledged) = (&mut wire, Vec::new());
    let group = Group::reading(wire, &topic);
    produce_until(false, wire, &topic, &mut acknowledged);
    disk.fail_syncs(Some(&topic.id.simple().to_string()));
    // Segments are synced at checkpoints, and compaction asks for one.
    let compacted = Topic::create(wire, 1, &[("cleanup.policy", "compact"), ("max.compaction.lag.ms", "1")]);
    compacted.produce(wire, &keyed(Codec::None, Producer::ANONYMOUS, &[("key", Some(""))])).unwrap();
    produce_until(true, wire, &topic, &mut acknowledged);
    assert_eq!(topic.values(wire), acknowledged);
    assert_eq!(group.commit(wire, &Member::outsider(), &topic, 1), Ok(()));

    disk.fail_syncs(None);
    produce_until(false, wire, &topic, &mut acknowledged);
    assert_eq!(topic.values(&mut server.restart_after(|| disk.reboot())), acknowledged);
}

#[test]
fn a_batch_cannot_overtake_one_that_the_disk_refused() {
    let Some((disk, _server, mut wire, topic)) = start(&[]) else { return };
    let wire = &mut wire;
    let id = new_producer_id(wire);
    topic.produce(wire, &values(&["another's"])).unwrap();
    disk.fail_syncs(Some("journal"));
    assert_eq!(topic.produce(wire, &sequenced(id, 0, 0, 1)), Err(KafkaStorageError));
    disk.fail_syncs(None);

    let second = sequenced(id, 0, 1, 1);
    eventually("the second batch is out of order", || topic.produce(wire, &second) == Err(OutOfOrderSequenceNumber));
    assert_eq!([topic.produce(wire, &sequenced(id, 0, 0, 1)), topic.produce(wire, &second)], [Ok(1), Ok(2)]);
}

#[test]
fn a_group_whose_assignment_cannot_be_stored_tries_again() {
    let Some((disk, _server, mut wire, topic)) = start(&[]) else { return };
    let wire = &mut wire;
    let group = Group::reading(wire, &topic);
    let newcomer = group.newcomer(wire);
    let member = group.join(wire, &newcomer);
    disk.fail_syncs(Some("journal"));
    assert_eq!(group.sync(wire, &member, &[(&member, "all")]), Err(CoordinatorNotAvailable));
    disk.fail_syncs(None);
    eventually("the group is stable", || {
        let member = group.join(wire, &member);
        group.sync(wire, &member, &[(&member, "all")]).is_ok_and(|assignment| assignment == "all")
    });
}
