use ordlog_protocol::ErrorCode::*;
use ordlog_protocol::messages::*;

use crate::group::{Group, Member};
use crate::records::{decode, values};
use crate::server::Server;
use crate::topic::{LATEST, TINY_SEGMENTS, Topic, listed};
use crate::transactor::{Transactor, read_committed};
use crate::wire::{Wire, eventually, outcome, text, unique};

const MINUTE: i32 = 60_000;
const ALL: i32 = 1 << 20;

fn stable_offset(wire: &mut Wire, topic: &Topic) -> i64 {
    listed(wire.call(9, &topic.list_offsets_request(LATEST).with_isolation_level(1))).offset
}

fn await_stable(wire: &mut Wire, topic: &Topic) {
    eventually("no transaction is open", || stable_offset(wire, topic) == topic.bounds(wire).1);
}

#[test]
fn readers_stop_at_an_open_transaction_and_skip_an_aborted_one() {
    let server = Server::any();
    let wire = &mut server.connect();
    for is_new in [false, true] {
        let (topic, mut producer) =
            (Topic::create(wire, 2, &[]), Transactor::init(wire, &unique("id"), is_new, MINUTE).unwrap());
        topic.produce(wire, &values(&["before"])).unwrap();
        assert_eq!(producer.send(wire, &topic, 0, "k", "aborted"), Ok(1));
        topic.produce(wire, &values(&["between"])).unwrap();
        assert_eq!(
            (read_committed(wire, &topic, 0, 0, ALL), stable_offset(wire, &topic)),
            (vec!["before".to_owned()], 1)
        );
        assert_eq!(read_committed(wire, &topic, 0, 2, ALL), [""; 0]);
        assert_eq!(decode(&topic.fetch(wire, 0)).len(), 3);
        producer.end(wire, false).unwrap();

        (0..2).for_each(|partition| _ = producer.send(wire, &topic, partition, "k", "committed").unwrap());
        producer.end(wire, true).unwrap();
        await_stable(wire, &topic);
        assert_eq!(read_committed(wire, &topic, 0, 0, ALL), ["before", "between", "committed"]);
        assert_eq!(topic.bounds(wire).1, 6);
        assert!(topic.fetch(wire, 0).aborted_transactions.is_none_or(|listed| listed.is_empty()));
        eventually("the other partition has its marker", || read_committed(wire, &topic, 1, 0, ALL) == ["committed"]);
    }
}

#[test]
fn a_new_instance_fences_the_old_and_aborts_its_transaction() {
    let server = Server::any();
    let wire = &mut server.connect();
    for is_new in [false, true] {
        let (topic, name) = (Topic::create(wire, 1, &[]), unique("id"));
        let mut old = Transactor::init(wire, &name, is_new, MINUTE).unwrap();
        old.send(wire, &topic, 0, "k", "old").unwrap();
        let mut new = Transactor::init(wire, &name, is_new, MINUTE).unwrap();
        assert_eq!(old.send_only(wire, &topic, 0, "k", "late"), Err(InvalidProducerEpoch));
        assert_eq!((old.add(wire, &topic, 0), old.end(wire, true)), (Err(ProducerFenced), Err(ProducerFenced)));
        new.send(wire, &topic, 0, "k", "new").unwrap();
        new.end(wire, true).unwrap();
        await_stable(wire, &topic);
        assert_eq!(read_committed(wire, &topic, 0, 0, ALL), ["new"]);
    }
}

#[test]
fn a_batch_outside_a_transaction_never_opens_one() {
    let server = Server::any();
    let wire = &mut server.connect();
    for (is_new, refusal) in [(false, InvalidTxnState), (true, InvalidProducerEpoch)] {
        let (topic, mut producer) =
            (Topic::create(wire, 2, &[]), Transactor::init(wire, &unique("id"), is_new, MINUTE).unwrap());
        producer.send(wire, &topic, 0, "k", "in time").unwrap();
        let mut delayed = producer.clone();
        producer.end(wire, true).unwrap();
        await_stable(wire, &topic);
        eventually("the markers are written", || delayed.send_only(wire, &topic, 0, "k", "late") == Err(refusal));
        assert_eq!(delayed.send_only(wire, &topic, 1, "k", "never added"), Err(refusal));
        assert_eq!((stable_offset(wire, &topic), topic.bounds(wire).1), (2, 2));
    }
}

#[test]
fn a_transaction_that_times_out_is_aborted() {
    let Some(server) = Server::ordlog(&[]) else { return };
    let wire = &mut server.connect();
    assert_eq!(Transactor::init(wire, "id", true, 16 * MINUTE).err(), Some(InvalidTransactionTimeout));
    let (topic, mut producer) = (Topic::create(wire, 1, &[]), Transactor::init(wire, "id", true, 1000).unwrap());
    producer.send(wire, &topic, 0, "k", "abandoned").unwrap();
    await_stable(wire, &topic);
    assert_eq!((producer.end(wire, true), read_committed(wire, &topic, 0, 0, ALL)), (Err(ProducerFenced), vec![]));
}

#[test]
fn offsets_count_from_the_commit_and_everything_survives_a_restart() {
    let Some(mut server) = Server::ordlog(&[]) else { return };
    let mut wire = server.connect();
    for is_new in [false, true] {
        let topic = Topic::create(&mut wire, 1, &[]);
        let (group, mut producer) =
            (Group::reading(&mut wire, &topic), Transactor::init(&mut wire, "id", is_new, MINUTE).unwrap());
        group.commit(&mut wire, &Member::outsider(), &topic, 1).unwrap();
        for (offset, commits, expected) in [(5, false, 1), (7, true, 7)] {
            producer.send(&mut wire, &topic, 0, "k", &offset.to_string()).unwrap();
            producer.commit_offset(&mut wire, &group, &topic, offset).unwrap();
            wire = server.restart();
            let stable = wire.call(7, &group.offset_fetch_request(&topic, &[0]).with_require_stable(true));
            assert_eq!(outcome(stable.topics[0].partitions[0].error_code), Err(UnstableOffsetCommit));
            assert_eq!((group.committed(&mut wire, &topic), read_committed(&mut wire, &topic, 0, 0, ALL)), (1, vec![]));
            producer.end(&mut wire, commits).unwrap();
            assert_eq!(group.committed(&mut wire, &topic), expected);
        }
        assert_eq!(read_committed(&mut server.restart(), &topic, 0, 0, ALL), ["7"]);
        wire = server.connect();
    }
}

/// With more aborts than one reply lists, from every starting point, from memory and from files.
#[test]
fn seeded_interleavings_show_exactly_the_committed_records() {
    let Some(mut server) = Server::ordlog(&[("fsync", "off")]) else { return };
    let (mut wire, mut random) = (server.connect(), fastrand::Rng::with_seed(9));
    let topic = Topic::create(&mut wire, 1, &[("segment.ms", "50")]);
    let start = |number: usize| {
        (Transactor::init(&mut wire, &number.to_string(), number.is_multiple_of(2), MINUTE).unwrap(), Vec::new())
    };
    let (mut producers, mut committed): (Vec<_>, Vec<(i64, String)>) = ((0..4).map(start).collect(), Vec::new());
    for step in 0..2400 {
        let (producer, sent) = &mut producers[if step < 2396 { random.usize(..4) } else { step % 4 }];
        if sent.is_empty() || random.bool() {
            sent.push((producer.send(&mut wire, &topic, 0, "k", &step.to_string()).unwrap(), step.to_string()));
        }
        if step >= 2396 || random.u8(..3) == 0 {
            let commits = random.u8(..3) == 0;
            producer.end(&mut wire, commits).unwrap();
            committed.extend(std::mem::take(sent).into_iter().filter(|_| commits));
        }
    }
    committed.sort();
    for _ in 0..2 {
        for from in (0..topic.bounds(&mut wire).1).step_by(331) {
            let expected: Vec<_> =
                committed.iter().filter(|(offset, _)| *offset >= from).map(|(_, value)| value.clone()).collect();
            assert_eq!(read_committed(&mut wire, &topic, 0, from, [2000, ALL][random.usize(..2)]), expected);
        }
        wire = server.restart();
    }
}

#[test]
fn compaction_stops_at_an_open_transaction_and_lets_no_aborted_record_win() {
    let Some(server) = Server::ordlog(&[("log.cleaner.backoff.ms", "10")]) else { return };
    let wire = &mut server.connect();
    let eager = [
        ("cleanup.policy", "compact"),
        TINY_SEGMENTS,
        ("delete.retention.ms", "0"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    let topic = Topic::create(wire, 1, &eager);
    let [mut producer, mut slow] = ["quick", "slow"].map(|name| Transactor::init(wire, name, false, MINUTE).unwrap());
    let mut write = |wire: &mut Wire, key, value, commits| {
        std::thread::sleep(std::time::Duration::from_millis(3));
        producer.send(wire, &topic, 0, key, value).unwrap();
        producer.end(wire, commits).unwrap();
    };
    [("a", "1", true), ("a", "2", true), ("a", "aborted", false), ("b", "1", true)]
        .into_iter()
        .for_each(|(key, value, commits)| write(wire, key, value, commits));
    std::thread::sleep(std::time::Duration::from_millis(3));
    slow.send(wire, &topic, 0, "b", "undecided").unwrap();
    eventually("the superseded and the aborted record are gone", || {
        write(wire, "c", "1", true);
        let stored = topic.consume(wire);
        stored.iter().filter(|record| record.key.as_deref() == Some("a")).count() == 1
    });
    assert_eq!(read_committed(wire, &topic, 0, 0, ALL), ["2", "1"]);

    slow.end(wire, false).unwrap();
    eventually("the markers without records are gone", || {
        write(wire, "c", "1", true);
        let offsets: Vec<_> =
            topic.consume(wire).iter().map(|record| record.offset).filter(|&offset| offset < 9).collect();
        offsets == [2, 3, 6, 7]
    });
    assert_eq!(read_committed(wire, &topic, 0, 0, ALL)[..3], ["2", "1", "1"]);
}

#[test]
fn transactions_and_producers_can_be_listed_and_described() {
    let server = Server::any();
    let wire = &mut server.connect();
    let (topic, name) = (Topic::create(wire, 2, &[]), unique("id"));
    let mut producer = Transactor::init(wire, &name, true, MINUTE).unwrap();
    producer.send(wire, &topic, 1, "k", "open").unwrap();

    let ids = vec![text(&name), text("unknown")];
    let described =
        wire.call(0, &DescribeTransactionsRequest::default().with_transactional_ids(ids)).transaction_states;
    assert_eq!(
        (described[0].transaction_state.as_str(), &described[0].topics[0].partitions[..]),
        ("Ongoing", &[1][..])
    );
    assert_eq!(outcome(described[1].error_code), Err(TransactionalIdNotFound));
    for (state, count) in [("Ongoing", 1), ("Empty", 0)] {
        let request = ListTransactionsRequest::default().with_state_filters(vec![text(state), text("Odd")]);
        let reply = wire.call(2, &request.with_transactional_id_pattern(Some(text(&name.replace('-', ".")))));
        assert_eq!((reply.transaction_states.len(), reply.unknown_state_filters), (count, vec![text("Odd")]));
    }
    let wanted = describe_producers_request::TopicRequest::default()
        .with_name(text(&topic.name))
        .with_partition_indexes(vec![1]);
    let active = &wire.call(0, &DescribeProducersRequest::default().with_topics(vec![wanted])).topics[0].partitions[0]
        .active_producers[0];
    assert_eq!((*active.producer_id, active.last_sequence, active.current_txn_start_offset), (producer.id, 0, 0));
}
