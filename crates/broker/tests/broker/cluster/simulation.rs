//! Seeded faults under load: cut and slow links, and power cuts that drop or tear whatever was not synced. The seed
//! fixes the faults and what the disks lose; the threads' timing is the machine's.
//!
//! `SIMULATION_SEEDS=0..50 cargo test -p ordlog-broker simulation` runs more.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::Duration;

use ordlog_protocol::compression::Codec;
use ordlog_storage::disk::SimulatedDisk;

use super::links::Fault;
use super::membership::Raise;
use super::nodes::{Nodes, Reach};
use crate::group::{Group, Member, commit_outcome};
use crate::records::{self, builder, producer};
use crate::topic::{FETCH, Topic, fetched, new_producer_id};
use crate::wire::{Wire, eventually};

const PARTITIONS: i32 = 3;
const FAULTS: usize = 8;

#[test]
fn nothing_acknowledged_is_lost_repeated_or_taken_back() {
    let seeds = std::env::var("SIMULATION_SEEDS").unwrap_or("0..1".into());
    let (first, end) = seeds.split_once("..").unwrap();
    (first.parse().unwrap()..end.parse().unwrap()).for_each(simulate);
}

fn simulate(seed: u64) {
    println!("seed {seed}");
    let (mut nodes, mut random) = (Nodes::stopped(3, &[]), fastrand::Rng::with_seed(seed));
    nodes.disks = (1..=3).map(|node| (node, SimulatedDisk::new(random.u64(..)))).collect();
    nodes.start_all();
    let topic = Topic::create_anywhere(&mut nodes.connect(1), "events", PARTITIONS, &[("segment.ms", "500")]);
    let (reach, id, is_over) = (nodes.reach, new_producer_id(&mut nodes.connect(1)), AtomicBool::new(false));
    let counts: Vec<i32> = std::thread::scope(|scope| {
        let (topic, is_over) = (&topic, &is_over);
        let writers: Vec<_> =
            (0..PARTITIONS).map(|index| scope.spawn(move || write(reach, topic, index, id, is_over))).collect();
        scope.spawn(move || commit(reach, topic, is_over));
        {
            let _ends_load = Raise(is_over);
            (0..FAULTS).for_each(|_| strike(&mut nodes, &mut random));
            nodes.start_all();
        }
        writers.into_iter().map(|writer| writer.join().unwrap()).collect()
    });
    for (index, count) in (0..).zip(counts) {
        let (mut wire, mut read) = (nodes.connect(reach.leader(&topic, index)), Vec::new());
        while read.len() < count as usize {
            let reply = fetched(wire.call(FETCH, &topic.fetch_request(&[(index, read.len() as i64)]))).remove(0);
            assert_eq!((reply.error_code, reply.high_watermark), (0, i64::from(count)));
            read.extend(records::decode(&reply).into_iter().map(|record| record.value.unwrap()));
        }
        assert!(count > FAULTS as i32 && read == (0..count).map(value).collect::<Vec<_>>());
    }
    nodes.assert_replicas_equal(&topic, PARTITIONS);
}

fn strike(nodes: &mut Nodes, random: &mut fastrand::Rng) {
    let (node, step) = (random.i32(1..=3), random.i32(1..=2));
    let other = (node - 1 + step) % 3 + 1;
    match random.u8(..7) {
        0 => nodes.links.isolate(node),
        1 => nodes.links.set(node, other, Fault::Cut),
        2 => (1..=3).for_each(|to| nodes.links.set(node, to, Fault::Slow(Duration::from_millis(random.u64(5..400))))),
        3 => nodes.cut_power(node),
        4 => (1..=3).for_each(|node| nodes.cut_power(node)),
        // The only other node that has the newest entries loses its power.
        5 => {
            nodes.links.isolate(other);
            sleep(Duration::from_millis(random.u64(..1500)));
            nodes.cut_power(node);
            nodes.links.heal();
        }
        _ => nodes.disks[&node].fail_syncs(Some("journal")),
    }
    sleep(Duration::from_millis(random.u64(100..2000)));
    nodes.links.heal();
    nodes.disks[&node].fail_syncs(None);
    (1..=3).filter(|&node| !nodes.is_running(node)).collect::<Vec<_>>().into_iter().for_each(|node| nodes.launch(node));
    // Sometimes the next fault strikes in mid-recovery.
    sleep(Duration::from_millis(random.u64(..1500)));
}

fn value(number: i32) -> String {
    format!("{number};").repeat(number as usize % 200 + 1)
}

/// Each record's offset must be its sequence, however often it is sent.
fn write(reach: Reach, topic: &Topic, index: i32, id: i64, is_over: &AtomicBool) -> i32 {
    let send = |&sequence: &i32| {
        let batch = builder(&[&value(sequence)]).finish(Codec::None, producer(id, 0, sequence)).unwrap();
        assert_eq!(reach.produce(topic, index, &batch), i64::from(sequence));
        sleep(Duration::from_millis(5));
    };
    (0..).take_while(|_| !is_over.load(Relaxed)).inspect(send).count() as i32
}

/// No node may ever show less than the last commit that was acknowledged.
fn commit(reach: Reach, topic: &Topic, is_over: &AtomicBool) {
    let group = Group::named("billing", topic);
    for offset in (0..).take_while(|_| !is_over.load(Relaxed)) {
        let request = group.commit_request(&Member::outsider(), topic, offset);
        let stored_at =
            |node| Wire::try_call(&reach.clients(node), 8, &request).is_some_and(|it| commit_outcome(&it).is_ok());
        eventually("a commit is acknowledged", || (1..=3).any(stored_at));
        let replies = (1..=3)
            .filter_map(|node| Wire::try_call(&reach.clients(node), 7, &group.offset_fetch_request(topic, &[0])));
        for reply in replies.filter(|reply| reply.error_code == 0) {
            assert_eq!(reply.topics[0].partitions[0].committed_offset, offset);
        }
        sleep(Duration::from_millis(5));
    }
}
