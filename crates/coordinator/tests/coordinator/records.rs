//! Bytes written out by hand from Kafka's record schemas.

use ordlog_coordinator::{Pace, RecordError, partition_for};

use crate::harness::*;
use crate::members::*;

const OFFSET_KEY: &[u8] = b"\0\x01\0\x01g\0\x01t\0\0\0\0";
const GROUP_KEY: &[u8] = b"\0\x02\0\x01g";
const START: &[u8] = b"\0\0\x01\0\0\0\0\0";
const NULL: &[u8] = b"\xff\xff";

/// What is journalled next, which must also be what a snapshot gives back.
fn written(broker: &mut Broker) -> Vec<(Vec<u8>, Vec<u8>)> {
    let Some(Entry::Batch(_, batch)) = broker.journal.front() else { panic!("no batch is journalled") };
    let written: Vec<_> = records(batch).into_iter().map(|(key, value)| (key, value.unwrap())).collect();
    broker.flush();
    assert_eq!(broker.snapshot(), written);
    written
}

#[test]
fn offsets_are_version_3_or_version_1_with_an_expiry() {
    let mut broker = Broker::new();
    broker.slow_disk = true;
    let mut request = committing("", -1, "t", 42);
    request.topics[0].partitions[0].committed_leader_epoch = 5;
    request.topics[0].partitions[0].committed_metadata = Some(text("m"));
    let (offset, epoch, metadata) = (&42i64.to_be_bytes(), &5i32.to_be_bytes(), b"\0\x01m");

    broker.commit(request.clone()).unwrap();
    assert_eq!(written(&mut broker), [(OFFSET_KEY.into(), [&b"\0\x03"[..], offset, epoch, metadata, START].concat())]);

    broker.commit(request.with_retention_time_ms(9)).unwrap();
    let value = [&b"\0\x01"[..], offset, metadata, START, b"\0\0\x01\0\0\0\0\x09"].concat();
    assert_eq!(written(&mut broker), [(OFFSET_KEY.into(), value)]);
}

#[test]
fn groups_are_version_3() {
    let mut broker = Broker::new();
    broker.slow_disk = true;
    let [member] = broker.gather([instance("i", "")]);
    broker.sync(&member, &[(&member.member_id, "as")]);
    let id = &[b"\0\x26", member.member_id.as_bytes()].concat();
    let head = &b"\0\x03\0\x08consumer"[..];
    let group = [head, b"\0\0\0\x01", b"\0\x05range", id, START, b"\0\0\0\x01"].concat();
    let names = [&id[..], b"\0\x01i", b"\0\x01c", b"\0\x02/h"].concat();
    let timeouts = [60_000i32.to_be_bytes(), 10_000i32.to_be_bytes()].concat();
    let payloads = [&b"\0\0\0\x0d"[..], &subscription("t"), b"\0\0\0\x02as"].concat();
    assert_eq!(written(&mut broker), [(GROUP_KEY.into(), [group, names, timeouts, payloads].concat())]);

    broker.leave(&member.member_id).unwrap();
    let empty = [head, b"\0\0\0\x02", NULL, NULL, START, b"\0\0\0\0"].concat();
    assert_eq!(written(&mut broker), [(GROUP_KEY.into(), empty)]);
}

#[test]
fn consumer_groups_have_three_records_and_three_for_each_member() {
    let mut broker = with_topic(2);
    broker.slow_disk = true;
    broker.send_heartbeat(&Modern::new("m").request(), Pace::Ordinary);
    let key = |version: u8, member: &[u8]| [&[0, version], &b"\0\x01g"[..], member].concat();
    let value = |fields: &[&[u8]]| [&[0, 0], &fields.concat()[..]].concat();
    let (one, topic, both) = (&1i32.to_be_bytes(), &1u128.to_be_bytes(), b"\x03\0\0\0\0\0\0\0\x01");
    let epochs = b"\x01\0\x09\x03\0\0\0\x01\0\0\0\x01";
    let expected = [
        (key(3, b""), value(&[one, b"\0"])),
        (key(4, b""), value(&[b"\x02", topic, b"\x02t", b"\0\0\0\x02", b"\x01\0", b"\0"])),
        (key(6, b""), value(&[one, b"\x01\0\x08", START])),
        (key(5, b"\0\x01m"), value(&[b"\0\0\x02c\x03/h", b"\x02\x02t", b"\0", &60_000i32.to_be_bytes(), b"\0\0"])),
        (key(7, b"\0\x01m"), value(&[b"\x02", topic, both, b"\0\0"])),
        (key(8, b"\0\x01m"), value(&[one, b"\0\0\0\0", b"\0", b"\x02", topic, both, epochs, b"\x01", b"\0"])),
    ];
    assert_eq!(written(&mut broker), expected);
}

#[test]
fn a_damaged_record_is_an_error_and_changes_nothing() {
    let mut source = Broker::new();
    let [member] = source.settle([joining("")]);
    source.commit_as(&member, "t", 1).unwrap();
    let (mut broker, mut mixed) = (Broker::new(), with_topic(2));
    Classic::new(true).settle(&mut mixed);
    Modern::new("m").beat(&mut mixed).unwrap();
    for (key, value) in source.snapshot().into_iter().chain(mixed.snapshot()) {
        for cut in 0..key.len() {
            assert_eq!(broker.coordinator.replay(&key[..cut], Some(&value)), Err(RecordError::Truncated));
        }
        for cut in 0..value.len() {
            assert_eq!(broker.coordinator.replay(&key, Some(&value[..cut])), Err(RecordError::Truncated));
        }
        let from_the_future = broker.coordinator.replay(&key, Some(b"\0\x63"));
        assert!(matches!(from_the_future, Err(RecordError::UnknownVersion { version: 99, .. })));
    }
    assert_eq!(broker.coordinator.list().count(), 0);
}

#[test]
fn groups_land_on_the_partition_that_kafka_picks() {
    // Java's hashes are 99162322, -109829509, the lowest integer, and 1772899 from a surrogate pair.
    let groups = ["hello", "billing", "polygenelubricants", "\u{1f600}"];
    assert_eq!(groups.map(|group| partition_for(group, 50)), [22, 9, 0, 49]);
}
