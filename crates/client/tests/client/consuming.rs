use std::collections::BTreeSet;

use futures_util::FutureExt;
use ordlog_client::*;

use crate::rig::*;

#[tokio::test]
async fn seeks_go_to_an_offset_a_time_or_either_end() {
    let rig = Rig::new(1).await;
    let (producer, partition) = (rig.client.producer(&rig.topic).unwrap(), rig.topic.partition(0));
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as i64;
    for value in 0..10 {
        producer
            .enqueue_with("key", value, &Options { timestamp: Some(now + value * 10), ..Options::default() })
            .await
            .unwrap();
    }
    producer.flush().await.unwrap();
    let mut consumer = rig.client.assign([partition.clone()]).unwrap();
    for (offset, first) in [
        (Offset::At(7), 7),
        (Offset::Time(now + 25), 3),
        (Offset::Start, 0),
        (Offset::End, 10),
        (Offset::Time(now + 500), 10),
    ] {
        consumer.seek(&partition, offset).unwrap();
        assert_eq!(consumer.position(&partition).await.unwrap(), first);
        assert_eq!(take(&mut consumer, 10 - first as usize).await, all(first..10));
    }
    consumer.seek(&partition, Offset::At(11)).unwrap();
    assert_eq!(soon(consumer.poll()).await.unwrap_err(), Error::PastEnd { partition, offset: 11 });
    assert_eq!(consumer.seek(&rig.topic.partition(1), Offset::Start), Err(Error::NotAssigned(rig.topic.partition(1))));
}

#[tokio::test]
async fn the_request_versions_of_kafka_2_4_are_enough() {
    use ordlog_protocol::messages::{ApiKey::*, ApiVersionsResponse};
    let (rig, proxy) = (Rig::new(1).await, crate::proxy::Proxy::default());
    proxy.on_reply(ApiVersions, |reply: &mut ApiVersionsResponse| {
        let newest = [
            (Produce, 8),
            (Fetch, 11),
            (ListOffsets, 5),
            (Metadata, 9),
            (OffsetCommit, 8),
            (OffsetFetch, 6),
            (JoinGroup, 6),
            (SyncGroup, 4),
            (LeaveGroup, 4),
            (InitProducerId, 2),
        ];
        reply.api_keys.retain(|range| range.api_key != ConsumerGroupHeartbeat as i16);
        for (api, version) in newest {
            reply
                .api_keys
                .iter_mut()
                .filter(|range| range.api_key == api as i16)
                .for_each(|range| range.max_version = version);
        }
    });
    let client = Client::connect(proxy.front(rig.address.split(',').next().unwrap())).await.unwrap();
    let (producer, mut consumer) =
        (client.producer(&rig.topic).unwrap(), client.consumer(&rig.topic, &rig.group).unwrap());
    for value in 0..2 {
        producer.send("key", value).await.unwrap();
        assert_eq!(take(&mut consumer, 1).await, [value]);
    }
    consumer.close().await.unwrap();
    assert!(rig.committed(0).await == Some(2) && client.admin().group(&rig.group).await.unwrap().members.is_empty());
}

#[tokio::test]
async fn a_paused_partition_waits_and_resumes_where_it_was() {
    let rig = Rig::new(2).await;
    rig.write(0, 0..10).await;
    let mut consumer = rig
        .client
        .with(|config| config.max_poll_records(4).fetch_max_wait(millis(100_000)))
        .reader(&rig.topic)
        .unwrap();
    let mut values = take(&mut consumer, 1).await;
    assert!(values.len() <= 4);
    consumer.pause(&rig.topic.partition(0)).unwrap();
    rig.write(1, 100..101).await;
    assert_eq!(take(&mut consumer, 1).await, [100]);
    assert_quiet(&mut consumer).await;
    // The other partition's fetch is parked for longer than the test waits.
    consumer.resume(&rig.topic.partition(0)).unwrap();
    values.extend(take(&mut consumer, 10 - values.len()).await);
    assert_eq!(values, all(0..10));
}

#[tokio::test]
async fn cancelling_a_poll_loses_nothing() {
    let rig = Rig::new(1).await;
    rig.write(0, 0..2000).await;
    let (mut consumer, mut values) = (rig.consumer(|config| config.max_poll_records(7)), Vec::new());
    soon(async {
        while values.len() < 2000 {
            let records = consumer.poll().now_or_never().transpose().unwrap();
            values.extend(records.iter().flatten().map(|record| record.value().unwrap()));
            tokio::task::yield_now().await;
        }
    })
    .await;
    assert_eq!(values, all(0..2000));
}

#[tokio::test]
async fn batches_larger_than_the_fetch_limits_arrive_from_every_partition() {
    let rig = Rig::new(3).await;
    for partition in 0..3 {
        rig.write(partition, i64::from(partition) * 1000..i64::from(partition + 1) * 1000).await;
    }
    let mut consumer =
        rig.client.with(|config| config.fetch_max_bytes(100).partition_fetch_bytes(100)).reader(&rig.topic).unwrap();
    assert!(BTreeSet::from_iter(take(&mut consumer, 3000).await).into_iter().eq(0..3000));
}

#[tokio::test]
async fn records_deleted_unread_are_an_error_unless_skipping_is_asked_for() {
    let rig = Rig::new(1).await;
    let partition = rig.topic.partition(0);
    rig.write(0, 0..10).await;
    rig.client.admin().commit(&rig.group, [(partition.clone(), 2)]).await.unwrap();
    rig.client.admin().delete_records(&partition, 6).await.unwrap();
    let mut consumer = rig.consumer(|config| config);
    for _ in 0..2 {
        assert_eq!(
            soon(consumer.poll()).await.unwrap_err(),
            Error::RecordsLost { partition: partition.clone(), offset: 2, first_kept: 6 }
        );
    }
    consumer.close().await.unwrap();
    assert_eq!(rig.committed(0).await, Some(2));
    assert_eq!(take(&mut rig.consumer(|config| config.skip_lost_records(true)), 4).await, all(6..10));
}

#[tokio::test]
async fn without_a_commit_the_reset_setting_decides() {
    let rig = Rig::new(1).await;
    rig.write(0, 0..5).await;
    let reader = |reset| rig.client.with(|config| config.offset_reset(reset)).assign([rig.topic.partition(0)]).unwrap();
    assert_eq!(soon(reader(OffsetReset::None).poll()).await.unwrap_err(), Error::NoOffset(rig.topic.partition(0)));
    let mut latest = reader(OffsetReset::Latest);
    assert!(matches!(soon(latest.next_event()).await, Ok(Event::AtEnd(_))));
    rig.write(0, 5..6).await;
    assert_eq!(take(&mut latest, 1).await, [5]);
}

#[tokio::test]
async fn an_added_partition_is_read_from_its_start_even_under_latest() {
    let rig = Rig::new(1).await;
    // Otherwise the broker would do the consumer's work.
    if rig.is_ordlog().await {
        let as_on_kafka = [("ordered.growth", Some("false"))];
        rig.client.admin().alter_settings(Resource::Topic(rig.topic.name()), &as_on_kafka).await.unwrap();
    }
    rig.write(0, 0..5).await;
    let latest = |config: Config| config.offset_reset(OffsetReset::Latest).metadata_max_age(millis(500));
    let mut consumer = rig.consumer(latest);
    while !matches!(soon(consumer.next_event()).await.unwrap(), Event::AtEnd(_)) {}
    rig.grow(2).await;
    rig.write(1, 10..13).await;
    assert_eq!(take(&mut consumer, 3).await, all(10..13));
    consumer.close().await.unwrap();

    rig.grow(4).await;
    rig.write(3, 20..23).await;
    assert_eq!(take(&mut rig.consumer(latest), 3).await, all(20..23));
}

#[tokio::test]
async fn a_pattern_picks_up_new_topics_and_a_subscription_can_change() {
    let rig = Rig::new(1).await;
    rig.write(0, 0..1).await;
    let client = rig.client.with(|config| config.group_id(Some(rig.group.clone())).metadata_max_age(millis(100)));
    let mut consumer =
        client.subscribe(Subscription::pattern(&format!("{}(-new)?", rig.topic.name())).unwrap()).unwrap();
    assert_eq!(take(&mut consumer, 1).await, [0]);
    let [other, new] = ["-newer", "-new"].map(|ending| Numbers::new(format!("{}{ending}", rig.topic.name())));
    for (topic, value) in [(&other, 1), (&new, 2)] {
        client.admin().create_topic(&NewTopic::new(topic.name()).partitions(1)).await.unwrap();
        client.producer(topic).unwrap().send("key", value).await.unwrap();
    }
    assert_eq!(take(&mut consumer, 1).await, [2]);
    consumer.subscribe(Subscription::topics([other.name()])).unwrap();
    assert_eq!((take(&mut consumer, 1).await, consumer.assignment()), (vec![1], vec![other.partition(0)]));
    consumer.unsubscribe().unwrap();
    eventually(async || {
        assert_quiet(&mut consumer).await;
        client.admin().group(&rig.group).await.unwrap().members.is_empty()
    })
    .await;
    assert_eq!(rig.committed(0).await, Some(1));
}

#[tokio::test]
async fn a_topic_that_is_created_again_is_read_from_its_start() {
    let rig = Rig::new(1).await;
    let producer = rig.client.producer(&rig.topic).unwrap();
    producer.send("key", 0).await.unwrap();
    let mut consumer = rig.client.reader(&rig.topic).unwrap();
    assert_eq!(take(&mut consumer, 1).await, [0]);
    let admin = rig.client.admin();
    let old = admin.topic(rig.topic.name()).await.unwrap().id;
    admin.delete_topic(rig.topic.name()).await.unwrap();
    admin.create_topic(&NewTopic::new(rig.topic.name()).partitions(1)).await.unwrap();
    eventually(async || admin.topic(rig.topic.name()).await.is_ok_and(|topic| topic.id != old)).await;
    rig.write(0, 10..13).await;
    assert_eq!(take(&mut consumer, 3).await, all(10..13));
    assert_eq!(producer.send("key", 13).await.unwrap().offset, 3);
}
