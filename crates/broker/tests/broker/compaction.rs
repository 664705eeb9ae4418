//! Keeping each key's newest record, at its offset.

use std::collections::BTreeMap;

use ordlog_protocol::batch::{Header, Producer};
use ordlog_protocol::compression::Codec;

use crate::records::{self, keyed, producer};
use crate::server::Server;
use crate::topic::{TINY_SEGMENTS, Topic, new_producer_id};
use crate::wire::{Wire, eventually};

const QUICK_CLEANER: (&str, &str) = ("log.cleaner.backoff.ms", "20");

fn compacted(wire: &mut Wire, more: &[(&str, &str)]) -> Topic {
    let always = [("cleanup.policy", "compact"), ("min.cleanable.dirty.ratio", "0"), TINY_SEGMENTS];
    Topic::create(wire, 1, &[&always, more].concat())
}

/// Writes a segment. The newest one is never compacted.
fn write(wire: &mut Wire, topic: &Topic, records: &[(&str, Option<&str>)]) {
    topic.produce_in_new_segment(wire, || keyed(Codec::None, Producer::ANONYMOUS, records));
}

fn offsets(wire: &mut Wire, topic: &Topic) -> Vec<i64> {
    topic.consume(wire).iter().map(|record| record.offset).collect()
}

fn first_header(wire: &mut Wire, topic: &Topic, offset: i64) -> Header {
    records::headers(&topic.fetch(wire, offset))[0]
}

#[test]
fn a_thinned_batch_keeps_its_offsets_sequences_and_codec() {
    let server = Server::any_with(&[QUICK_CLEANER]);
    let wire = &mut server.connect();
    let (topic, id) = (compacted(wire, &[]), new_producer_id(wire));
    for (sequence, codec) in (0..).step_by(3).zip(Codec::ALL) {
        let records = [("a", Some("old")), (codec.name(), Some("kept")), ("b", Some("old"))];
        topic.produce(wire, &keyed(codec, producer(id, 0, sequence), &records)).unwrap();
    }
    write(wire, &topic, &[("a", Some("new")), ("b", Some(""))]);
    write(wire, &topic, &[("end", Some(""))]);
    eventually("the old values are gone", || offsets(wire, &topic) == [1, 4, 7, 10, 13, 15, 16, 17]);

    for (offset, codec) in (0..).step_by(3).zip(Codec::ALL) {
        let header = first_header(wire, &topic, offset + 2);
        assert_eq!((header.base_offset, header.last_offset_delta, header.record_count), (offset, 2, 1));
        assert_eq!((header.producer_id, header.base_sequence.into(), header.codec()), (id, offset, Ok(codec)));
    }
}

#[test]
fn a_fetch_in_a_hole_gets_the_next_batch_and_a_producers_last_batch_leaves_its_header() {
    let server = Server::any_with(&[QUICK_CLEANER]);
    let wire = &mut server.connect();
    let (topic, id) = (compacted(wire, &[]), new_producer_id(wire));
    let batch = |sequence| keyed(Codec::None, producer(id, 0, sequence), &[("a", Some("old"))]);
    for sequence in 0..3 {
        topic.produce_in_new_segment(wire, || batch(sequence));
    }
    for key in ["a", "a", "a", "end"] {
        write(wire, &topic, &[(key, Some("new"))]);
    }
    eventually("the old values are gone", || offsets(wire, &topic) == [5, 6]);

    let found = [0, 1, 2, 3, 4, 5].map(|offset| first_header(wire, &topic, offset).base_offset);
    assert_eq!(found, [2, 2, 2, 5, 5, 5]);
    let emptied = first_header(wire, &topic, 2);
    assert_eq!((emptied.record_count, emptied.producer_id, emptied.base_sequence), (0, id, 2));
    assert_eq!([2, 3].map(|sequence| topic.produce(wire, &batch(sequence))), [Ok(2), Ok(7)]);
}

#[test]
fn a_tombstone_removes_its_key_and_stays_for_its_retention() {
    let server = Server::any_with(&[QUICK_CLEANER]);
    let wire = &mut server.connect();
    let [lasting, brief] = ["3600000", "1"].map(|retention| {
        let topic = compacted(wire, &[("delete.retention.ms", retention)]);
        write(wire, &topic, &[("deleted", Some("old")), ("empty", Some(""))]);
        write(wire, &topic, &[("deleted", None)]);
        write(wire, &topic, &[("end", Some(""))]);
        topic
    });
    eventually("the tombstone is gone", || {
        // Kafka comes back to a log only when it has new records.
        write(wire, &brief, &[("end", Some(""))]);
        matches!(offsets(wire, &brief)[..], [1, next, ..] if next > 2)
    });
    eventually("the value is gone", || offsets(wire, &lasting) == [1, 2, 3]);
    write(wire, &lasting, &[("end", Some(""))]);
    write(wire, &lasting, &[("end", Some(""))]);
    eventually("another pass has run", || !offsets(wire, &lasting).contains(&3));
    assert_eq!(offsets(wire, &lasting), [1, 2, 4, 5]);
}

#[test]
fn a_log_that_compaction_empties_still_leads_a_consumer_to_its_end() {
    let Some(mut server) = Server::ordlog(&[QUICK_CLEANER]) else { return };
    let wire = &mut server.connect();
    let topic = compacted(wire, &[("delete.retention.ms", "1"), ("max.compaction.lag.ms", "1")]);
    write(wire, &topic, &[("a", Some("old"))]);
    write(wire, &topic, &[("a", None)]);
    eventually("no record is left", || offsets(wire, &topic).is_empty());

    let wire = &mut server.restart();
    write(wire, &topic, &[("a", Some("new"))]);
    assert_eq!(offsets(wire, &topic), [2]);
}

#[test]
fn records_younger_than_the_minimum_lag_are_left_alone() {
    let server = Server::any_with(&[QUICK_CLEANER]);
    let wire = &mut server.connect();
    let [spared, cleaned] = ["3600000", "0"].map(|lag| {
        let topic = compacted(wire, &[("min.compaction.lag.ms", lag)]);
        (0..3).for_each(|_| write(wire, &topic, &[("a", Some(""))]));
        topic
    });
    eventually("the cleaner has been by", || offsets(wire, &cleaned) == [1, 2]);
    assert_eq!(offsets(wire, &spared), [0, 1, 2]);
}

#[test]
fn more_keys_than_fit_in_memory_take_several_passes_and_no_reader_sees_a_wrong_value() {
    let Some(mut server) = Server::ordlog(&[QUICK_CLEANER, ("log.cleaner.dedupe.buffer.size", "1024")]) else { return };
    let mut wire = server.connect();
    let topic = compacted(&mut wire, &[("delete.retention.ms", "1"), ("max.compaction.lag.ms", "1")]);
    let (mut random, mut newest, mut offset) = (fastrand::Rng::with_seed(1), BTreeMap::new(), 0..);
    let table = |wire: &mut Wire| {
        let mut table: BTreeMap<_, _> =
            topic.consume(wire).into_iter().map(|it| (it.key.unwrap(), (it.offset, it.value))).collect();
        table.retain(|_, (_, value)| value.is_some());
        table
    };
    for _ in 0..2 {
        for codec in Codec::ALL {
            let keys: Vec<_> = (0..30).map(|_| random.u8(..60).to_string()).collect();
            let records: Vec<_> = keys.iter().map(|key| (&key[..], (random.u8(..4) > 0).then_some("value"))).collect();
            topic.produce_in_new_segment(&mut wire, || keyed(codec, Producer::ANONYMOUS, &records));
            for ((key, value), offset) in records.into_iter().zip(&mut offset) {
                match value {
                    Some(value) => newest.insert(key.to_owned(), (offset, Some(value.to_owned()))),
                    None => newest.remove(key),
                };
            }
        }
        eventually("one record is left of each key", || {
            // A reader that a pass overtakes may miss a tombstone that lasts a millisecond, but never a value.
            let seen = table(&mut wire);
            assert!(newest.iter().all(|(key, record)| seen.get(key) == Some(record)));
            topic.consume(&mut wire).len() == newest.len()
        });
        wire = server.restart();
        assert_eq!(table(&mut wire), newest);
    }
}
