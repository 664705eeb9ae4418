//! Deleting old records, by time and by size.

use ordlog_protocol::ErrorCode::*;
use ordlog_protocol::batch::{BatchBuilder, Producer};
use ordlog_protocol::compression::Codec;
use ordlog_storage::disk::SimulatedDisk;

use crate::group::{Group, Member};
use crate::records::{filler, sequenced, timed, values};
use crate::server::{Server, has_warned};
use crate::topic::{TINY_SEGMENTS, Topic};
use crate::wire::{Wire, eventually, now_ms, outcome};

const QUICK_RETENTION: (&str, &str) = ("log.retention.check.interval.ms", "20");
const AN_HOUR: (&str, &str) = ("retention.ms", "3600000");
const DAY_MS: i64 = 24 * 3_600_000;

/// Returns after a whole round of retention.
fn await_retention(wire: &mut Wire) {
    let topic = Topic::create(wire, 1, &[("retention.ms", "1")]);
    for end in 1..=2 {
        topic.produce(wire, &values(&["a"])).unwrap();
        eventually("a record has expired", || topic.bounds(wire) == (end, end));
    }
}

fn month_old(bytes: usize) -> Vec<u8> {
    let mut batch = BatchBuilder::with_capacity(0);
    batch.push(now_ms() - 30 * DAY_MS, Some(b"key"), Some(&vec![0; bytes]));
    batch.finish(Codec::None, Producer::ANONYMOUS).unwrap()
}

/// Writes four segments of one record each, and lets retention see them.
fn fill_with_old_segments(wire: &mut Wire, topic: &Topic) {
    (0..4).for_each(|offset| assert_eq!(topic.produce_in_new_segment(wire, || month_old(1000)), offset));
    await_retention(wire);
}

fn is_blamed(group: &Group) -> bool {
    has_warned(&format!("group {:?} has not read", group.id.as_str()))
}

#[test]
fn a_retention_time_deletes_the_leading_old_segments_whoever_has_yet_to_read_them() {
    let server = Server::any_with(&[QUICK_RETENTION]);
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[AN_HOUR, TINY_SEGMENTS]);
    Group::reading(wire, &topic).commit(wire, &Member::outsider(), &topic, 0).unwrap();
    for days in [3, 2, 0, 1] {
        topic.produce_in_new_segment(wire, || timed(Codec::None, &[now_ms() - 9 * DAY_MS, now_ms() - days * DAY_MS]));
    }
    eventually("the start has moved", || topic.bounds(wire).0 >= 4);
    await_retention(wire);
    assert_eq!(topic.consume(wire).iter().map(|record| record.offset).collect::<Vec<_>>(), [4, 5, 6, 7]);
    assert_eq!(outcome(topic.fetch(wire, 3).error_code), Err(OffsetOutOfRange));
}

#[test]
fn a_retention_size_deletes_whole_segments_and_leaves_at_least_that_much() {
    let server = Server::any_with(&[QUICK_RETENTION]);
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[("retention.bytes", "2500"), TINY_SEGMENTS]);
    for _ in 0..6 {
        topic.produce_in_new_segment(wire, || filler(1000));
    }
    eventually("the start has moved", || topic.bounds(wire).0 >= 3);
    await_retention(wire);
    assert_eq!((topic.bounds(wire), topic.consume(wire).len()), ((3, 6), 3));
}

#[test]
fn a_log_that_retention_empties_keeps_its_offsets_and_producers_and_frees_its_files() {
    let disk = SimulatedDisk::new(1);
    let Some(mut server) = Server::ordlog_on(disk.clone(), &[QUICK_RETENTION]) else { return };
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[("retention.ms", "1")]);
    // Long enough to be written to a file at once.
    topic.produce(wire, &filler(400_000)).unwrap();
    topic.produce(wire, &sequenced(1, 0, 0, 2)).unwrap();
    eventually("the log is empty", || topic.bounds(wire) == (3, 3));
    let is_segment = |path: &std::path::PathBuf| {
        path.extension().is_some_and(|ending| ending == "log") && path.to_string_lossy().contains(&topic.name)
    };
    eventually("its files are gone", || !disk.paths().iter().any(is_segment));

    let wire = &mut server.restart();
    assert_eq!((topic.bounds(wire), topic.fetch(wire, 3).error_code), ((3, 3), 0));
    assert_eq!([0, 2].map(|sequence| topic.produce(wire, &sequenced(1, 0, sequence, 2))), [Ok(1), Ok(3)]);
}

#[test]
fn old_records_stay_if_the_topic_keeps_them_for_ever_or_is_only_compacted() {
    let server = Server::any_with(&[QUICK_RETENTION]);
    let wire = &mut server.connect();
    let topics = [&[("retention.ms", "-1")][..], &[("cleanup.policy", "compact"), AN_HOUR]].map(|settings| {
        let topic = Topic::create(wire, 1, settings);
        topic.produce(wire, &month_old(10)).unwrap();
        topic
    });
    await_retention(wire);
    assert_eq!(topics.map(|topic| topic.bounds(wire)), [(0, 1); 2]);
}

#[test]
fn the_default_retention_keeps_what_the_slowest_group_has_not_read_and_names_it() {
    let Some(mut server) = Server::ordlog(&[QUICK_RETENTION]) else { return };
    let wire = &mut server.connect();
    let (topic, outsider) = (Topic::create(wire, 1, &[TINY_SEGMENTS]), Member::outsider());
    let (slow, quick) = (Group::reading(wire, &topic), Group::reading(wire, &topic));
    slow.commit(wire, &outsider, &topic, 1).unwrap();
    quick.commit(wire, &outsider, &topic, 3).unwrap();
    fill_with_old_segments(wire, &topic);
    assert_eq!((topic.bounds(wire), is_blamed(&slow), is_blamed(&quick)), ((1, 4), true, false));

    let wire = &mut server.restart();
    await_retention(wire);
    assert_eq!(topic.bounds(wire), (1, 4));
    slow.commit(wire, &outsider, &topic, 4).unwrap();
    await_retention(wire);
    assert_eq!((topic.bounds(wire), is_blamed(&quick)), ((3, 4), true));
    quick.delete(wire, 2).unwrap();
    eventually("nothing holds the records", || topic.bounds(wire) == (4, 4));
}

#[test]
fn a_group_with_commits_holds_a_partition_that_it_subscribes_to_but_has_never_committed() {
    let Some(server) = Server::ordlog(&[QUICK_RETENTION]) else { return };
    let wire = &mut server.connect();
    let (topic, other) = (Topic::create(wire, 1, &[TINY_SEGMENTS]), Topic::create(wire, 1, &[]));
    let group = Group::reading(wire, &topic);
    let member = group.found(wire);
    group.commit(wire, &member, &other, 0).unwrap();
    fill_with_old_segments(wire, &topic);
    assert_eq!(topic.bounds(wire), (0, 4));
}

#[test]
fn a_limit_that_the_user_set_wins_over_a_slow_group_even_if_it_equals_the_default() {
    for (broker, topic, start) in [
        (None, Some(("retention.ms", "604800000")), 4),
        (Some(("log.retention.hours", "168")), None, 4),
        (None, Some(("retention.bytes", "1500")), 2),
    ] {
        let Some(server) = Server::ordlog(&[&[QUICK_RETENTION], broker.as_slice()].concat()) else { return };
        let wire = &mut server.connect();
        let topic = Topic::create(wire, 1, &[&[TINY_SEGMENTS], topic.as_slice()].concat());
        Group::reading(wire, &topic).commit(wire, &Member::outsider(), &topic, 0).unwrap();
        fill_with_old_segments(wire, &topic);
        assert_eq!(topic.bounds(wire), (start, 4));
    }
}

#[test]
fn a_slow_group_is_not_blamed_for_records_that_are_too_young_to_go() {
    let Some(server) = Server::ordlog(&[QUICK_RETENTION]) else { return };
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[("retention.bytes", "1"), TINY_SEGMENTS]);
    let group = Group::reading(wire, &topic);
    group.commit(wire, &Member::outsider(), &topic, 0).unwrap();
    (0..2).for_each(|_| _ = topic.produce_in_new_segment(wire, || values(&["young"])));
    await_retention(wire);
    assert_eq!((topic.bounds(wire), is_blamed(&group)), ((1, 2), false));
}

#[test]
fn the_start_never_passes_the_end_or_moves_back() {
    let server = Server::any();
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[]);
    topic.produce(wire, &values(&["a", "b", "c"])).unwrap();
    assert_eq!(
        [4, 2, 1, -1].map(|below| topic.delete_records(wire, below)),
        [Err(OffsetOutOfRange), Ok(2), Ok(2), Ok(3)]
    );
    assert_eq!((topic.produce(wire, &values(&["d"])), topic.values(wire)), (Ok(3), vec!["d".to_owned()]));
}

#[test]
fn records_cannot_be_deleted_from_under_a_backup() {
    use ordlog_protocol::extension::{OrdlogRequest, OrdlogResponse};
    let Some(server) = Server::ordlog(&[]) else { return };
    let (wire, mut backup) = (&mut server.connect(), server.connect());
    let topic = Topic::create(wire, 1, &[]);
    topic.produce(wire, &values(&["a"])).unwrap();
    assert!(matches!(backup.call(0, &OrdlogRequest::Backup([1, 0].to_vec().into())), OrdlogResponse::Backup(_)));
    assert_eq!(topic.delete_records(wire, 1), Err(ordlog_protocol::ErrorCode::RequestTimedOut));
    drop(backup);
    eventually("the backup has ended with its connection", || topic.delete_records(wire, 1) == Ok(1));
}
