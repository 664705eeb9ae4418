//! Growing a topic in order, which only ordlog does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ordlog_client::*;
use tokio::time::sleep;

use crate::protocols::under_each_group_protocol;
use crate::rig::*;

const KEYS: usize = 100;

/// Writes rounds of values to its own keys until told to stop, and gives where each key's went.
async fn write_rounds(producer: Producer<String, i64>, name: usize, stop: Arc<AtomicBool>) -> Places {
    let mut deliveries = Vec::new();
    for value in (0..).take_while(|_| !stop.load(Relaxed)) {
        for key in (0..KEYS).map(|key| format!("{name}-{key}")) {
            deliveries.push((producer.enqueue(&key, value).await.unwrap(), key, value));
        }
        sleep(millis(2)).await;
    }
    producer.close().await.unwrap();
    let mut places = Places::new();
    for (delivery, key, value) in deliveries {
        places.entry(key).or_default().push((value, delivery.await.unwrap()));
    }
    places
}

type Places = BTreeMap<String, Vec<(i64, Position)>>;

async fn keys_stay_in_order(protocol: GroupProtocol, counts: &[i32]) {
    let rig = Rig::speaking(protocol, 12).await;
    if !rig.is_ordlog().await {
        return;
    }
    let (admin, stop) = (rig.client.admin(), Arc::new(AtomicBool::new(false)));
    let writers = [Codec::None, Codec::Lz4, Codec::Zstd].into_iter().enumerate().map(|(name, codec)| {
        let producer = rig.client.with(|config| config.compression(codec)).producer(&rig.topic).unwrap();
        tokio::spawn(write_rounds(producer, name, stop.clone()))
    });
    let writers: Vec<_> = writers.collect();
    // Small fetches take the partitions in turn, so that without holds new records would overtake the backlog.
    let mut consumer = rig.consumer(|config| config.partition_fetch_bytes(2000).auto_commit_interval(millis(50)));
    while !matches!(soon(consumer.next_event()).await.unwrap(), Event::Rebalance(_)) {}
    let reaches = async |partition, end| {
        let ends = admin.offsets([rig.topic.partition(partition)], Offset::End).await.unwrap();
        ends.into_values().all(|offset| offset >= end)
    };
    eventually(async || reaches(0, 500).await).await;
    for &count in counts {
        rig.grow(count).await;
        eventually(async || reaches(count - 1, 200).await).await;
    }
    stop.store(true, Relaxed);
    let mut written = Places::new();
    for writer in writers {
        written.extend(soon(writer).await.unwrap());
    }
    let growths = admin.growths(Some(rig.topic.name())).await.unwrap().unwrap().remove(0).growths;
    assert_eq!(
        growths.iter().map(|growth| (growth.to, growth.stragglers)).collect::<Vec<_>>(),
        Vec::from_iter(counts.iter().map(|&count| (count, 0)))
    );
    // Its first automatic commit tells the broker that no timer may open the gate.
    let gate = async || {
        admin.growths(Some(rig.topic.name())).await.unwrap().unwrap().remove(0).growths.remove(0).groups.remove(0).gate
    };
    eventually(async || matches!(gate().await, GroupGate::Undrained { .. })).await;

    let (mut read, mut versions, mut left) = (Places::new(), BTreeMap::new(), written.values().flatten().count());
    while left > 0 {
        let records = soon(consumer.poll()).await.unwrap();
        for record in &records {
            let (key, partition, offset) = (record.key().unwrap(), record.partition(), record.offset());
            read.entry(key.to_owned()).or_default().push((record.value().unwrap(), Position { partition, offset }));
            let version = (record.era(), offset);
            assert!(versions.insert(key.to_owned(), version) < Some(version), "{key} went back to {version:?}");
        }
        records.finish();
        left -= records.len();
    }
    assert_eq!(written.iter().filter(|(key, places)| read[*key] != **places).count(), 0, "keys out of order");
    let has_moved =
        |places: &&Vec<(i64, Position)>| BTreeSet::from_iter(places.iter().map(|it| it.1.partition)).len() > 1;
    assert!(read.values().filter(has_moved).count() > KEYS, "the growth must move keys");
}

#[tokio::test]
async fn a_lagging_group_reads_live_keys_in_order_from_12_to_16() {
    keys_stay_in_order(GroupProtocol::Auto, &[16]).await;
}

#[tokio::test]
async fn a_lagging_group_reads_live_keys_in_order_from_12_to_13() {
    keys_stay_in_order(GroupProtocol::Auto, &[13]).await;
}

under_each_group_protocol!(a_lagging_group_reads_live_keys_in_order_through_two_growths);

async fn a_lagging_group_reads_live_keys_in_order_through_two_growths(protocol: GroupProtocol) {
    keys_stay_in_order(protocol, &[13, 17]).await;
}

#[tokio::test]
async fn only_the_records_that_the_partitioner_placed_move() {
    let rig = Rig::new(1).await;
    let producer = rig.client.with(|config| config.linger(millis(60_000))).producer(&rig.topic).unwrap();
    let (mut deliveries, pinned) = (Vec::new(), Options { partition: Some(0), ..Options::default() });
    for options in [pinned, Options::default(), pinned, Options::default()] {
        deliveries.push(producer.enqueue_with("acc-3", 0, &options).await.unwrap());
    }
    rig.grow(12).await;
    soon(producer.close()).await.unwrap();
    let places = deliveries.iter().map(|it| it.result().unwrap().unwrap()).map(|it| (it.partition, it.offset));
    let expected = match rig.is_ordlog().await {
        true => [(0, 0), (11, 0), (0, 1), (11, 1)],
        false => [(0, 0), (0, 1), (0, 2), (0, 3)],
    };
    assert_eq!(places.collect::<Vec<_>>(), expected);
}

#[tokio::test]
async fn a_producer_without_acknowledgements_allows_only_a_multiple() {
    let rig = Rig::new(2).await;
    let client = rig.client.with(|config| config.acks(Acks::None).idempotence(false));
    let producer = client.producer(&rig.topic).unwrap();
    producer.send("key", 0).await.unwrap();
    eventually(async || !rig.read_all().await.is_empty()).await;
    let admin = rig.client.admin();
    let refusal = admin.check_partitions(rig.topic.name(), 3).await.err().and_then(|error| error.code());
    assert_eq!(refusal, rig.is_ordlog().await.then_some(ErrorCode::PolicyViolation));
    admin.check_partitions(rig.topic.name(), 4).await.unwrap();
    assert_eq!(admin.topic(rig.topic.name()).await.unwrap().partitions.len(), 2);
}
