use std::collections::BTreeSet;

use ordlog_client::*;
use tokio::time::timeout;

use crate::rig::*;

#[tokio::test]
async fn partitioners_place_keys_as_other_clients_do() {
    let rig = Rig::new(12).await;
    let by_length = Partitioner::custom(|key, count| key.len() as i32 % count);
    for (partitioner, expected) in
        [(Partitioner::Murmur2, [9, 8, 1]), (Partitioner::Crc32, [5, 3, 0]), (by_length, [5, 5, 6])]
    {
        let producer = rig.client.with(|config| config.partitioner(partitioner)).producer(&rig.topic).unwrap();
        for (key, partition) in ["acc-1", "acc-2", "acc-42"].into_iter().zip(expected) {
            assert_eq!(producer.send(key, 0).await.unwrap().partition, partition);
        }
        let to = |partition| Options { partition: Some(partition), ..Options::default() };
        assert_eq!(producer.enqueue_with("acc-1", 0, &to(7)).await.unwrap().await.unwrap().partition, 7);
        let error = producer.enqueue_with("acc-1", 0, &to(12)).await.unwrap_err();
        assert!(matches!(error.cause(), Error::NoSuchPartition { count: 12, .. }), "{error}");
    }
}

async fn keyless_partitions(client: &Client, topic: &Numbers, count: usize) -> Vec<i32> {
    let producer = client.producer(&Topic::<(), Bytes>::new(topic.name())).unwrap();
    let mut deliveries = Vec::new();
    for _ in 0..count {
        deliveries.push(producer.enqueue((), &[0; 88]).await.unwrap());
    }
    producer.close().await.unwrap();
    deliveries.iter().map(|delivery| delivery.result().unwrap().unwrap().partition).collect()
}

#[tokio::test]
async fn keyless_records_stick_for_a_batch_or_take_turns() {
    let rig = Rig::new(4).await;
    let sticky = keyless_partitions(&rig.client.with(|config| config.batch_size(1100)), &rig.topic, 1000).await;
    assert!(sticky.chunks(10).all(|batch| batch.iter().all(|&partition| partition == batch[0])), "{sticky:?}");
    assert_eq!(BTreeSet::from_iter(sticky).len(), 4);
    let in_turn =
        keyless_partitions(&rig.client.with(|config| config.keyless(Keyless::RoundRobin)), &rig.topic, 8).await;
    assert_eq!(in_turn, [1, 2, 3, 0, 1, 2, 3, 0]);
}

#[tokio::test]
async fn only_keyless_records_dodge_a_partition_without_a_leader() {
    use ordlog_protocol::messages::{ApiKey, MetadataResponse};
    let rig = Rig::new(12).await;
    let (client, proxy) = rig.proxied().await;
    proxy.on_reply(ApiKey::Metadata, |reply: &mut MetadataResponse| {
        let partitions = reply.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        partitions.filter(|partition| partition.partition_index == 9).for_each(|partition| partition.leader_id.0 = -1);
    });
    for keyless in [Keyless::Sticky, Keyless::RoundRobin] {
        let client = client.with(|config| config.keyless(keyless).batch_size(0));
        assert!(!keyless_partitions(&client, &rig.topic, 100).await.contains(&9));
    }
    let hasty = client.with(|config| config.delivery_timeout(QUIET)).producer(&rig.topic).unwrap();
    let waiting = client.producer(&rig.topic).unwrap().enqueue("acc-1", 2).await.unwrap();
    let error = hasty.send("acc-1", 1).await.unwrap_err();
    assert_eq!(
        (error.outcome(), error.partition(), error.cause().code()),
        (Outcome::NotWritten, Some(9), Some(ErrorCode::LeaderNotAvailable))
    );
    proxy.heal();
    assert_eq!(soon(waiting).await.unwrap(), Position { partition: 9, offset: 0 });
}

#[tokio::test]
async fn every_codec_and_acks_setting_round_trips() {
    let rig = Rig::new(1).await;
    let mut consumer = rig.client.reader(&rig.topic).unwrap();
    for (codec, acks) in Codec::ALL.into_iter().zip([Acks::None, Acks::Leader, Acks::All, Acks::All, Acks::All]) {
        let client = rig.client.with(|config| config.compression(codec).acks(acks).idempotence(acks == Acks::All));
        let producer = client.producer(&rig.topic).unwrap();
        for value in 0..20_000 {
            producer.enqueue("key", value).await.unwrap();
        }
        let last = producer.send("key", 20_000).await.unwrap();
        assert_eq!(last.offset, if acks == Acks::None { -1 } else { 20_001 * (codec as i64 + 1) - 1 });
        assert!(take(&mut consumer, 20_001).await == all(0..20_001));
    }
}

#[tokio::test]
async fn nulls_empties_headers_and_timestamps_survive() {
    let rig = Rig::new(1).await;
    let topic: Topic = Topic::new(rig.topic.name());
    let producer = rig.client.producer(&topic).unwrap();
    let headers = [("b", Some(&b"\xff"[..])), ("a", None), ("b", Some(&[][..]))];
    let options = Options { timestamp: Some(1_700_000_000_123), headers: &headers, partition: None };
    producer.enqueue_with(None, Some(&[]), &options).await.unwrap();
    producer.send(Some(&[]), None).await.unwrap();
    let mut consumer = rig.client.with(|config| config.max_poll_records(1)).reader(&topic).unwrap();
    let (first, second) = (soon(consumer.poll()).await.unwrap(), soon(consumer.poll()).await.unwrap());
    let (first, second) = (first.iter().next().unwrap(), second.iter().next().unwrap());
    assert_eq!(
        (first.key().unwrap(), first.shared_value(), first.timestamp()),
        (None, Some(Bytes::new()), 1_700_000_000_123)
    );
    assert!(first.headers().eq(headers.map(|(name, value)| (name.as_bytes(), value))));
    assert_eq!((second.key().unwrap(), second.value().unwrap(), second.headers().len()), (Some(&[][..]), None, 0));
}

#[tokio::test]
async fn typed_keys_are_javas_bytes_and_a_wrong_format_names_the_record() {
    let rig = Rig::new(1).await;
    let typed = Topic::<i32, Json<Vec<String>>>::new(rig.topic.name());
    rig.client.producer(&rig.topic).unwrap().for_topic(&typed).send(123, &vec!["é".to_owned()]).await.unwrap();
    let records = soon(rig.client.reader(&typed).unwrap().poll()).await.unwrap();
    let record = records.iter().next().unwrap();
    assert_eq!(
        (record.raw_key(), record.key().unwrap(), record.value().unwrap()),
        (Some(&[0, 0, 0, 123][..]), 123, vec!["é".into()])
    );
    let records = soon(rig.client.reader(&rig.topic).unwrap().poll()).await.unwrap();
    let message = records.iter().next().unwrap().value().unwrap_err().to_string();
    assert_eq!(
        message,
        format!("{}[0], offset 0: the value cannot be decoded: an i64 has 8 bytes, not 6", typed.name())
    );
}

#[tokio::test]
async fn a_batch_leaves_when_it_is_full_or_flushed() {
    let rig = Rig::new(1).await;
    let producer =
        rig.client.with(|config| config.linger(millis(100_000)).batch_size(1000)).producer(&rig.topic).unwrap();
    let mut first = producer.enqueue("key", 0).await.unwrap();
    assert!(timeout(QUIET, &mut first).await.is_err());
    for value in 1..60 {
        producer.enqueue("key", value).await.unwrap();
    }
    assert_eq!(soon(first).await.unwrap().offset, 0);
    let last = producer.enqueue("key", 60).await.unwrap();
    soon(producer.flush()).await.unwrap();
    assert_eq!(last.result().unwrap().unwrap().offset, 60);
}

#[tokio::test]
async fn a_dropped_producer_still_delivers_and_a_closed_one_refuses() {
    let rig = Rig::new(1).await;
    let client = rig.client.with(|config| config.linger(millis(100_000)));
    let delivery = client.producer(&rig.topic).unwrap().enqueue("key", 0).await.unwrap();
    assert_eq!(soon(delivery).await.unwrap().offset, 0);
    let producer = client.producer(&rig.topic).unwrap();
    producer.clone().close().await.unwrap();
    assert_eq!(producer.send("key", 1).await.unwrap_err().cause(), &Error::Closed);
}

#[tokio::test]
async fn a_refused_record_stops_its_key_and_no_other() {
    let rig = Rig::with_topic(|topic| topic.partitions(1).setting("max.message.bytes", "2000")).await;
    let producer = rig.client.with(|config| config.linger(millis(100_000))).producer(&rig.topic).unwrap();
    let bulky = Options { headers: &[("padding", Some(&[0; 3000]))], ..Options::default() };
    let mut deliveries = Vec::new();
    for value in 0..300 {
        let options = if value == 100 { bulky } else { Options::default() };
        deliveries.push(producer.enqueue_with(["even", "odd"][value as usize % 2], value, &options).await.unwrap());
    }
    assert_eq!(soon(producer.flush()).await.unwrap_err().cause().code(), Some(ErrorCode::MessageTooLarge));
    let results: Vec<_> = deliveries.iter().map(|delivery| delivery.result().unwrap()).collect();
    assert!(results.iter().flatten().map(|position| position.offset).eq(0..200));
    let failures = results.iter().filter_map(|result| result.as_ref().err());
    assert!(
        failures.skip(1).all(|error| (error.outcome(), error.cause()) == (Outcome::NotWritten, &Error::KeyStopped))
    );

    assert_eq!(producer.enqueue("even", 300).await.unwrap_err().cause(), &Error::KeyStopped);
    producer.resume("even");
    producer.enqueue("even", 100).await.unwrap();
    producer.close().await.unwrap();
    let written = rig.read_all().await;
    assert!(
        written["even"].iter().copied().eq((0..=100).step_by(2))
            && written["odd"].iter().copied().eq((1..300).step_by(2))
    );
}

#[tokio::test]
async fn a_record_too_large_to_send_spares_the_earlier_ones() {
    let rig = Rig::new(1).await;
    let producer = rig.client.producer(&Topic::<String, Bytes>::new(rig.topic.name())).unwrap();
    let earlier = producer.enqueue("key", b"small").await.unwrap();
    let error = producer.enqueue("key", &vec![0; 2 << 20]).await.unwrap_err();
    assert!(matches!(error.cause(), Error::RecordTooLarge { .. }), "{error}");
    assert_eq!(producer.send("key", b"later").await.unwrap_err().cause(), &Error::KeyStopped);
    assert_eq!(earlier.await.unwrap().offset, 0);
}

#[tokio::test]
async fn a_missing_or_misnamed_topic_is_named() {
    let client = Rig::new(1).await;
    let client = client.client.with(|config| config.auto_create_topics(false).max_block(millis(2000)));
    for (name, code) in
        [("absent", ErrorCode::UnknownTopicOrPartition), ("not a name", ErrorCode::InvalidTopicException)]
    {
        let error = client.producer(&Numbers::new(name)).unwrap().send("key", 0).await.unwrap_err();
        assert_eq!((error.topic(), error.outcome(), error.cause().code()), (name, Outcome::NotWritten, Some(code)));
    }
}

#[tokio::test]
async fn sends_that_are_polled_together_keep_their_keys_order() {
    let rig = Rig::new(2).await;
    let producer = rig.client.with(|config| config.batch_size(200).buffer_memory(4000)).producer(&rig.topic).unwrap();
    // At first the topic is unknown, and later a batch or the buffer fills up.
    for round in 0..2 {
        let sends = (round * 500..round * 500 + 500).map(|value| producer.send("key", value));
        soon(futures_util::future::try_join_all(sends)).await.unwrap();
    }
    assert_eq!(rig.read_all().await["key"], all(0..1000));
}

#[tokio::test]
async fn a_salted_key_takes_turns_over_its_partitions_and_others_stay_put() {
    let rig = Rig::new(12).await;
    for (ways, expected) in [("0", BTreeSet::from_iter(0..12)), ("4", [9, 10, 11, 0].into())] {
        let salted = |config: Config| {
            config.set("partitioner.salted.keys", "big, acc-1")?.set("partitioner.salt.partitions", ways)
        };
        let producer = rig.client.with(|config| salted(config).unwrap()).producer(&rig.topic).unwrap();
        let mut partitions = BTreeSet::new();
        for value in 0..12 {
            partitions.insert(producer.send("acc-1", value).await.unwrap().partition);
            assert_eq!(producer.send("acc-2", value).await.unwrap().partition, 8);
        }
        assert_eq!(partitions, expected);
    }
}

#[tokio::test]
async fn a_key_over_its_rate_waits_in_order_or_fails_while_others_go_on() {
    let rig = Rig::new(1).await;
    let producer = rig.client.with(|config| config.key_rate_limit(100)).producer(&rig.topic).unwrap();
    let started = std::time::Instant::now();
    soon(futures_util::future::try_join_all((0..150).map(|value| producer.send("hot", value)))).await.unwrap();
    assert!(started.elapsed() >= millis(490), "50 records were over the burst");
    assert_eq!(rig.read_all().await["hot"], all(0..150));

    let producer =
        rig.client.with(|config| config.key_rate_limit(1).max_block(millis(0))).producer(&rig.topic).unwrap();
    eventually(async || producer.send("first", 0).await.inspect_err(|_| producer.resume_all()).is_ok()).await;
    producer.enqueue("hot", 0).await.unwrap();
    assert_eq!(producer.enqueue("hot", 1).await.unwrap_err().cause(), &Error::KeyRateLimit);
    producer.send("calm", 0).await.unwrap();
}
