use std::collections::BTreeMap;

use ordlog_client::*;
use ordlog_protocol::messages::{ApiKey, FetchResponse, OffsetFetchResponse};
use tokio::time::{sleep, timeout};

use crate::proxy::Fault;
use crate::rig::*;

/// The log after the request with 1 was lost while that with 2 got through, and the reply to 3 was lost.
async fn log_after_losses(idempotence: bool) -> Vec<i64> {
    let rig = Rig::new(1).await;
    let (client, proxy) = rig.proxied().await;
    let producer = client.with(|config| config.idempotence(idempotence).batch_size(0)).producer(&rig.topic).unwrap();
    producer.send("key", 0).await.unwrap();
    proxy.next_requests(ApiKey::Produce, &[Fault::DropRequest]);
    producer.enqueue("key", 1).await.unwrap();
    producer.send("key", 2).await.unwrap();
    proxy.next_requests(ApiKey::Produce, &[Fault::DropReply]);
    producer.send("key", 3).await.unwrap();
    producer.close().await.unwrap();
    rig.read_all().await.remove("key").unwrap()
}

#[tokio::test]
async fn retries_reorder_and_repeat_without_idempotence_and_not_with_it() {
    assert_eq!(log_after_losses(false).await, [0, 2, 1, 2, 3, 3]);
    assert_eq!(log_after_losses(true).await, [0, 1, 2, 3]);
}

fn key_of(value: i64) -> String {
    format!("key-{}", value % 50)
}

fn by_key(values: impl IntoIterator<Item = i64>) -> BTreeMap<String, Vec<i64>> {
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    values.into_iter().for_each(|value| by_key.entry(key_of(value)).or_default().push(value));
    by_key
}

#[tokio::test]
async fn a_stream_survives_random_losses_on_every_kind_of_request() {
    let rig = Rig::new(6).await;
    let (client, proxy) = rig.proxied().await;
    let mut dice = fastrand::Rng::with_seed(1);
    proxy.on_request(move |api| match dice.u8(..24) {
        // A member that loses a join's reply leaves a ghost behind, which only its session's end removes.
        _ if api == ApiKey::JoinGroup => None,
        0 if api == ApiKey::Produce => Some(Fault::DropRequest),
        1 => Some(Fault::DropReply),
        2 => Some(Fault::Cut),
        _ => None,
    });
    let client = client.with(|config| config.batch_size(500).retry_backoff(millis(2)).partition_fetch_bytes(2000));
    let producer = client.with(|config| config.request_timeout(millis(1000))).producer(&rig.topic).unwrap();
    for value in 0..10_000 {
        producer.enqueue(&key_of(value), value).await.unwrap();
    }
    soon(producer.close()).await.unwrap();
    let mut consumer = client.consumer(&rig.topic, &rig.group).unwrap();
    assert!(by_key(take(&mut consumer, 10_000).await) == by_key(0..10_000));
    consumer.close().await.unwrap();
    assert!(rig.client.admin().lag(&rig.group).await.unwrap().values().all(|lag| lag.behind() == 0));
}

#[tokio::test]
async fn a_lost_reply_is_an_unknown_outcome_and_what_never_left_is_not_written() {
    let rig = Rig::new(1).await;
    let (client, proxy) = rig.proxied().await;
    let producer = client
        .with(|config| config.delivery_timeout(millis(2500)).batch_size(0).max_in_flight(1))
        .producer(&rig.topic)
        .unwrap();
    producer.send("key", 0).await.unwrap();
    proxy.on_request(|api| (api == ApiKey::Produce).then_some(Fault::DropReply));
    let (sent, queued) = (producer.enqueue("key", 1).await.unwrap(), producer.enqueue("key", 2).await.unwrap());
    assert_eq!(
        (sent.await.unwrap_err().outcome(), queued.await.unwrap_err().outcome()),
        (Outcome::Unknown, Outcome::NotWritten)
    );
    proxy.heal();
    producer.resume_all();
    assert_eq!(producer.send("key", 3).await.unwrap().offset, 2);
    assert_eq!(rig.read_all().await["key"], [0, 1, 3]);
}

#[tokio::test]
async fn a_full_buffer_holds_the_sender_back() {
    let rig = Rig::new(1).await;
    let (client, proxy) = rig.proxied().await;
    let producer = client.with(|config| config.buffer_memory(10_000)).producer(&rig.topic).unwrap();
    producer.send("key", 0).await.unwrap();
    proxy.on_request(|api| (api == ApiKey::Produce).then_some(Fault::Cut));
    let mut next = 1;
    while let Ok(accepted) = timeout(QUIET, producer.enqueue("key", next)).await {
        accepted.unwrap();
        next += 1;
        assert!(next < 600);
    }
    proxy.heal();
    soon(producer.send("key", next)).await.unwrap();
    assert_eq!(rig.read_all().await["key"], all(0..next + 1));
}

#[tokio::test]
async fn nothing_leaves_under_a_new_partition_count_before_the_old_records_are_acknowledged() {
    let rig = Rig::new(12).await;
    let (client, proxy) = rig.proxied().await;
    let producer = client
        .with(|config| config.metadata_max_age(millis(20)).retry_backoff(millis(1000)))
        .producer(&rig.topic)
        .unwrap();
    assert_eq!(producer.send("acc-3", 0).await.unwrap().partition, 11);
    proxy.on_reply(ApiKey::Produce, |reply: &mut ordlog_protocol::messages::ProduceResponse| {
        let answers = reply.responses.iter_mut().flat_map(|topic| &mut topic.partition_responses);
        answers
            .filter(|answer| answer.index == 11)
            .for_each(|answer| answer.error_code = ErrorCode::RequestTimedOut.code());
    });
    let old = producer.enqueue("acc-3", 1).await.unwrap();
    // It must be in the log first, or ordlog would have it placed anew.
    let end = async || rig.client.admin().offsets([rig.topic.partition(11)], Offset::End).await.unwrap();
    eventually(async || end().await.into_values().eq([2])).await;
    rig.grow(24).await;
    // This is accepted only once the producer knows of the new partitions.
    let probe =
        producer.enqueue_with("probe", 0, &Options { partition: Some(23), ..Options::default() }).await.unwrap();
    let new = producer.enqueue("acc-3", 2).await.unwrap();
    sleep(QUIET).await;
    assert!(old.result().is_none() && new.result().is_none() && probe.result().is_none());
    assert_eq!(
        rig.client.admin().offsets([rig.topic.partition(23)], Offset::End).await.unwrap().into_values().sum::<i64>(),
        0
    );
    proxy.heal();
    assert_eq!(soon(new).await.unwrap().partition, 23);
    assert_eq!(old.result().unwrap().unwrap(), Position { partition: 11, offset: 1 });
}

#[tokio::test]
async fn a_failed_lookup_of_the_commit_is_not_taken_for_none() {
    let rig = Rig::new(1).await;
    rig.write(0, 0..10).await;
    rig.client.admin().commit(&rig.group, [(rig.topic.partition(0), 6)]).await.unwrap();
    let (client, proxy) = rig.proxied().await;
    let mut failures = 0..3;
    proxy.on_reply(ApiKey::OffsetFetch, move |reply: &mut OffsetFetchResponse| {
        if failures.next().is_some() {
            (reply.error_code, reply.topics) = (ErrorCode::CoordinatorLoadInProgress.code(), Vec::new());
        }
    });
    assert_eq!(take(&mut client.consumer(&rig.topic, &rig.group).unwrap(), 4).await, all(6..10));
}

#[tokio::test]
async fn damaged_or_truncated_logs_are_errors_that_skip_nothing() {
    let rig = Rig::new(1).await;
    rig.write(0, 0..10).await;
    let (client, proxy) = rig.proxied().await;
    let change_fetches = |change: fn(&mut ordlog_protocol::messages::fetch_response::PartitionData)| {
        let each = move |reply: &mut FetchResponse| {
            reply.responses.iter_mut().flat_map(|topic| &mut topic.partitions).for_each(change)
        };
        proxy.on_reply(ApiKey::Fetch, each);
    };
    change_fetches(|partition| {
        let mut records = partition.records.take().unwrap_or_default().to_vec();
        records.get_mut(70).into_iter().for_each(|byte| *byte ^= 1);
        partition.records = Some(records.into());
    });
    let mut consumer = client.reader(&rig.topic).unwrap();
    assert!(matches!(soon(consumer.poll()).await, Err(Error::Corrupt { offset: 0, .. })));
    proxy.heal();
    assert_eq!(take(&mut consumer, 10).await, all(0..10));
    change_fetches(|partition| (partition.diverging_epoch.epoch, partition.diverging_epoch.end_offset) = (0, 4));
    assert!(matches!(soon(consumer.poll()).await, Err(Error::Truncated { offset: 10, end: 4, .. })));
}

#[tokio::test]
async fn an_unreachable_cluster_is_one_line_that_says_what_was_tried() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let (silent, closed) = (silent.local_addr().unwrap(), closed.local_addr().unwrap());
    let error =
        Client::new(Config::new(format!("{closed},{silent}")).connect_timeout(QUIET)).await.unwrap_err().to_string();
    assert!(error.starts_with(&format!("no broker answered: tried {closed} (Connection refused")), "{error}");
    assert!(error.ends_with(&format!("{silent} (no answer within 400ms)")), "{error}");
}

/// Kills the process that leads the first partition, which `scripts/with-kafka` then starts again.
async fn kill_leader(rig: &mut Rig) {
    if let Some(broker) = &mut rig.broker {
        return broker.crash_and_restart();
    }
    let leader = rig.client.admin().topic(rig.topic.name()).await.unwrap().partitions[0].leader.unwrap();
    let pid = std::fs::read_to_string(format!("{}/{leader}", std::env::var("KAFKA_PIDS").unwrap())).unwrap();
    let pid = rustix::process::Pid::from_raw(pid.trim().parse().unwrap()).unwrap();
    rustix::process::kill_process(pid, rustix::process::Signal::KILL).unwrap();
}

#[tokio::test]
async fn nothing_is_lost_repeated_or_reordered_when_the_leader_is_killed() {
    const COUNT: i64 = 100_000;
    let mut rig = Rig::new(6).await;
    let producer =
        rig.client.with(|config| config.batch_size(2000).buffer_memory(50_000)).producer(&rig.topic).unwrap();
    let mut consumer = rig.consumer(|config| config.auto_commit_interval(millis(100)));
    let mut values = {
        producer.send(&key_of(0), 0).await.unwrap();
        take(&mut consumer, 1).await
    };
    let (started, has_started) = tokio::sync::oneshot::channel();
    let writing = tokio::spawn(async move {
        let mut started = Some(started);
        for value in 1..COUNT {
            producer.enqueue(&key_of(value), value).await.unwrap();
            started.take_if(|_| value == COUNT / 4).map(|started| started.send(()));
        }
        producer.close().await.unwrap();
    });
    let reading = tokio::spawn(async move { (take(&mut consumer, COUNT as usize - 1).await, consumer.close().await) });
    has_started.await.unwrap();
    kill_leader(&mut rig).await;
    assert!(!writing.is_finished(), "the kill came too late to prove anything");
    writing.await.unwrap();
    let (later, closed) = reading.await.unwrap();
    values.extend(later);
    assert!(by_key(values) == by_key(0..COUNT) && rig.read_all().await == by_key(0..COUNT));
    assert_eq!(closed, Ok(()));
}
