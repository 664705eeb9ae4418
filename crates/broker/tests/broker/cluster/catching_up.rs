//! Replicas that have fallen behind, or are damaged.

use std::collections::BTreeMap;

use ordlog_protocol::batch::{self, Producer};
use ordlog_protocol::compression::Codec;

use super::nodes::Nodes;
use crate::records::{filler, keyed};
use crate::topic::{TINY_SEGMENTS, Topic};
use crate::wire::eventually;

const BATCH_BYTES: usize = 256 << 10;

fn fill(nodes: &Nodes, topic: &Topic, batches: usize) {
    (0..batches).for_each(|_| _ = nodes.reach.produce(topic, 0, &filler(BATCH_BYTES)));
}

fn follower_of(nodes: &Nodes, topic: &Topic) -> i32 {
    *nodes.reach.partition(topic, 0).replica_nodes[2]
}

#[test]
fn a_node_that_was_away_copies_only_what_it_missed() {
    let mut nodes = Nodes::three(&[]);
    let topic = Topic::create_anywhere(&mut nodes.connect(1), "events", 1, &[]);
    let (away, gone) = (follower_of(&nodes, &topic), Topic::create_anywhere(&mut nodes.connect(1), "gone", 12, &[]));
    fill(&nodes, &gone, 1);
    fill(&nodes, &topic, 64);
    nodes.stop(away).unwrap();
    gone.delete(&mut nodes.connect(away % 3 + 1));
    fill(&nodes, &topic, 24);
    // Only a snapshot can help once the entries have left the others' memory, as they do at a restart.
    (1..=3).filter(|&node| node != away).for_each(|node| nodes.stop(node).unwrap());
    nodes.start_all();
    let copied = nodes.counters(away).copied_bytes as usize / BATCH_BYTES;
    assert!((24..40).contains(&copied), "{copied} batches were copied");
    nodes.assert_replicas_equal(&topic, 1);
    assert_eq!(nodes.segments(away, &gone, 0), [] as [std::path::PathBuf; 0]);
}

#[test]
fn an_emptied_node_copies_everything_while_writes_and_retention_go_on() {
    let mut nodes = Nodes::three(&[("log.retention.check.interval.ms", "20")]);
    let limits = [("segment.bytes", "1048576"), ("retention.bytes", "8000000")];
    let topic = Topic::create_anywhere(&mut nodes.connect(1), "events", 1, &limits);
    let emptied = nodes.reach.leader(&topic, 0);
    fill(&nodes, &topic, 48);
    nodes.stop(emptied).unwrap();
    nodes.wipe(emptied);
    nodes.launch(emptied);
    let (reach, mut last) = (nodes.reach, 0);
    eventually("the emptied node leads again", || {
        last = reach.produce(&topic, 0, &filler(BATCH_BYTES));
        reach.leader(&topic, 0) == emptied
    });
    nodes.start_all();
    let mut wire = nodes.connect(emptied);
    eventually("retention has come to rest", || topic.bounds(&mut wire).0 > last - 36);
    let offsets: Vec<_> = topic.consume(&mut wire).iter().map(|record| record.offset).collect();
    assert!(offsets.len() >= 30 && offsets == Vec::from_iter(offsets[0]..=last), "{offsets:?}");
}

#[test]
fn a_key_that_was_deleted_while_a_replica_was_away_stays_deleted_there() {
    let mut nodes = Nodes::three(&[("log.cleaner.backoff.ms", "20")]);
    let eager = [
        ("cleanup.policy", "compact"),
        TINY_SEGMENTS,
        ("delete.retention.ms", "0"),
        ("min.cleanable.dirty.ratio", "0"),
    ];
    let topic = Topic::create_anywhere(&mut nodes.connect(1), "balances", 1, &eager);
    let (reach, away) = (nodes.reach, nodes.reach.leader(&topic, 0));
    let write = |key, value| {
        std::thread::sleep(std::time::Duration::from_millis(3));
        reach.produce(&topic, 0, &keyed(Codec::None, Producer::ANONYMOUS, &[(key, value)]))
    };
    write("closed", Some("100"));
    write("open", Some("5"));
    nodes.stop(away).unwrap();
    write("closed", None);
    for node in (1..=3).filter(|&node| node != away).collect::<Vec<_>>() {
        let has_key = |batch: &Vec<u8>| batch.windows(6).any(|bytes| bytes == b"closed");
        eventually("compaction has dropped the tombstone", || {
            write("open", Some("6"));
            let files = nodes.segments(node, &topic, 0).into_iter().filter_map(|path| std::fs::read(path).ok());
            let files: Vec<_> = files.collect();
            files.iter().any(|file| batch::batches(file).count() > 0) && !files.iter().any(has_key)
        });
    }
    (1..=3).filter(|&node| node != away).for_each(|node| nodes.stop(node).unwrap());
    nodes.start_all();
    assert_eq!(reach.leader(&topic, 0), away);
    let newest: BTreeMap<_, _> =
        topic.consume(&mut nodes.connect(away)).into_iter().map(|it| (it.key.unwrap(), it.value)).collect();
    assert_eq!(newest, [("open".to_owned(), Some("6".to_owned()))].into());
}

#[test]
fn a_damaged_segment_is_repaired_from_a_replica() {
    let mut nodes = Nodes::three(&[]);
    let topic = Topic::create_anywhere(&mut nodes.connect(1), "events", 1, &[("segment.bytes", "1048576")]);
    let damaged = nodes.reach.leader(&topic, 0);
    fill(&nodes, &topic, 12);
    nodes.stop(damaged).unwrap();
    let segments = nodes.segments(damaged, &topic, 0);
    std::fs::remove_file(&segments[0]).unwrap();
    std::fs::File::options().write(true).open(&segments[2]).unwrap().set_len(300_000).unwrap();
    nodes.start_all();
    eventually("the damage is gone", || nodes.counters(damaged).damage_count == 0);
    assert_eq!(nodes.counters(damaged).copied_bytes as usize / BATCH_BYTES, 6);
    assert_eq!(topic.consume(&mut nodes.connect(damaged)).len(), 12);
    nodes.assert_replicas_equal(&topic, 1);
}
