use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::FutureExt;
use ordlog_client::*;
use ordlog_protocol::messages::ApiKey;
use parking_lot::Mutex;

use crate::protocols::under_each_transaction_protocol;
use crate::proxy::{Fault, Proxy};
use crate::rig::*;

under_each_transaction_protocol!(
    only_committed_records_appear_and_in_all_topics,
    a_small_transaction_takes_only_the_requests_that_it_needs,
    a_successor_fences_the_producer_and_aborts_its_transaction,
    a_transaction_that_outlives_its_time_cannot_commit,
    a_failed_record_aborts_its_transaction_and_no_later_one,
    a_batch_that_is_too_large_is_halved_within_the_transaction,
    records_are_placed_anew_within_the_transaction_when_the_topic_grows,
    a_commit_without_an_answer_allows_nothing_but_resolving_it,
    transactions_survive_random_losses_on_every_kind_of_request,
);

async fn start(client: &Client, protocol: TransactionProtocol, id: &str) -> TransactionalProducer {
    soon(client.with(|config| config.transaction_protocol(protocol)).transactional_producer(id)).await.unwrap()
}

async fn write(producer: &mut TransactionalProducer, topic: &Numbers, value: i64) -> Result<(), TransactionError> {
    let transaction = producer.begin().await?;
    transaction.enqueue(topic, "key", value).await.unwrap();
    soon(transaction.commit()).await
}

async fn read(rig: &Rig, count: usize) -> Vec<i64> {
    take(&mut rig.client.reader(&rig.topic).unwrap(), count).await
}

async fn only_committed_records_appear_and_in_all_topics(protocol: TransactionProtocol) {
    let (rig, other) = (Rig::new(3).await, Numbers::new(unique("other")));
    rig.client.admin().create_topic(&NewTopic::new(other.name()).partitions(2)).await.unwrap();
    let mut producer = start(&rig.client, protocol, &unique("teller")).await;
    let mut readers = [&rig.topic, &other].map(|topic| rig.client.reader(topic).unwrap());
    producer.begin().await.unwrap().commit().await.unwrap();
    producer.begin().await.unwrap().abort().await.unwrap();
    for value in 0..6 {
        let transaction = producer.begin().await.unwrap();
        for topic in [&rig.topic, &other] {
            let delivery = transaction.enqueue(topic, "key", value).await.unwrap();
            // The others end with records that have not left yet.
            if value < 3 {
                soon(delivery).await.unwrap();
            }
        }
        if value == 2 {
            assert_quiet(&mut readers[0]).await;
        }
        match value % 3 {
            0 => transaction.abort().await.unwrap(),
            1 => drop(transaction),
            _ => transaction.commit().await.unwrap(),
        }
    }
    producer.close().await.unwrap();
    for reader in &mut readers {
        assert_eq!(take(reader, 2).await, [2, 5]);
    }
}

/// The requests of transactions from now on, without their repeats.
fn watch_requests(proxy: &Proxy) -> Arc<Mutex<Vec<ApiKey>>> {
    use ApiKey::*;
    let requests = Arc::<Mutex<Vec<_>>>::default();
    let noted = requests.clone();
    proxy.on_request(move |api| {
        let mut noted = noted.lock();
        noted.extend(matches!(api, InitProducerId | AddPartitionsToTxn | Produce | EndTxn).then_some(api));
        noted.dedup();
        None
    });
    requests
}

async fn a_small_transaction_takes_only_the_requests_that_it_needs(protocol: TransactionProtocol) {
    let rig = Rig::new(1).await;
    let (client, proxy) = rig.proxied().await;
    let mut producer = start(&client.with(|config| config.linger(millis(100_000))), protocol, &unique("teller")).await;
    let requests = watch_requests(&proxy);
    for value in 0..2 {
        write(&mut producer, &rig.topic, value).await.unwrap();
    }
    let each = [ApiKey::AddPartitionsToTxn, ApiKey::Produce, ApiKey::EndTxn];
    assert_eq!(*requests.lock(), each[usize::from(protocol == TransactionProtocol::Auto)..].repeat(2));
}

async fn a_successor_fences_the_producer_and_aborts_its_transaction(protocol: TransactionProtocol) {
    let (rig, id) = (Rig::new(1).await, unique("teller"));
    let fenced = Err(TransactionError::Fenced { id: id.clone(), may_have_committed: false });
    let mut first = start(&rig.client, protocol, &id).await;
    let transaction = first.begin().await.unwrap();
    soon(transaction.enqueue(&rig.topic, "key", 0).await.unwrap()).await.unwrap();
    let mut second = start(&rig.client, protocol, &id).await;
    assert_eq!(transaction.commit().await, fenced);
    assert_eq!(first.begin().await.map(drop), fenced);

    // One that was idle must not disturb its successor's transaction when it wakes.
    write(&mut second, &rig.topic, 1).await.unwrap();
    let mut third = start(&rig.client, protocol, &id).await;
    let transaction = third.begin().await.unwrap();
    soon(transaction.enqueue(&rig.topic, "key", 2).await.unwrap()).await.unwrap();
    assert_eq!(write(&mut second, &rig.topic, 3).await, fenced);
    transaction.commit().await.unwrap();
    assert_eq!(read(&rig, 2).await, [1, 2]);
}

async fn a_transaction_that_outlives_its_time_cannot_commit(protocol: TransactionProtocol) {
    let rig = Rig::new(1).await;
    let client = rig.client.with(|config| config.transaction_timeout(millis(1000)));
    let mut producer = start(&client, protocol, &unique("teller")).await;
    let transaction = producer.begin().await.unwrap();
    soon(transaction.enqueue(&rig.topic, "key", 0).await.unwrap()).await.unwrap();
    rig.write(0, 1..2).await;
    assert_eq!(read(&rig, 1).await, [1]);
    match soon(transaction.commit()).await {
        Err(TransactionError::Aborted(_)) => producer.close().await.unwrap(),
        result => {
            assert!(matches!(result, Err(TransactionError::Fenced { may_have_committed: false, .. })), "{result:?}")
        }
    }
}

async fn a_failed_record_aborts_its_transaction_and_no_later_one(protocol: TransactionProtocol) {
    let rig = Rig::with_topic(|topic| topic.partitions(1).setting("max.message.bytes", "1000")).await;
    let mut producer = start(&rig.client, protocol, &unique("teller")).await;
    // The broker refuses the first, and the client the second.
    for (size, value) in [(2000, 0), (2 << 20, 1)] {
        let transaction = producer.begin().await.unwrap();
        soon(transaction.enqueue(&rig.topic, "key", -1).await.unwrap()).await.unwrap();
        transaction.enqueue(&Topic::<String, String>::new(rig.topic.name()), "key", &"x".repeat(size)).await.ok();
        let error = soon(transaction.commit()).await.unwrap_err();
        assert!(
            matches!(error, TransactionError::Aborted(Error::Send(_))) && error.to_string().contains("max."),
            "{error}"
        );
        write(&mut producer, &rig.topic, value).await.unwrap();
    }
    assert_eq!(read(&rig, 2).await, [0, 1]);
}

async fn a_batch_that_is_too_large_is_halved_within_the_transaction(protocol: TransactionProtocol) {
    let rig = Rig::with_topic(|topic| topic.partitions(1).setting("max.message.bytes", "1000")).await;
    let client = rig.client.with(|config| config.batch_size(3000).retry_backoff(millis(1)));
    let mut producer = start(&client, protocol, &unique("teller")).await;
    for values in [0..500, 500..1000] {
        let transaction = producer.begin().await.unwrap();
        for value in values {
            transaction.enqueue(&rig.topic, "key", value).await.unwrap();
        }
        soon(transaction.commit()).await.unwrap();
    }
    assert_eq!(read(&rig, 1000).await, all(0..1000));
}

async fn records_are_placed_anew_within_the_transaction_when_the_topic_grows(protocol: TransactionProtocol) {
    let rig = Rig::new(1).await;
    let mut producer =
        start(&rig.client.with(|config| config.linger(millis(60_000))), protocol, &unique("teller")).await;
    write(&mut producer, &rig.topic, 0).await.unwrap();
    let (transaction, mut deliveries) = (producer.begin().await.unwrap(), Vec::new());
    let pinned = Options { partition: Some(0), ..Options::default() };
    for (options, value) in [pinned, Options::default(), pinned, Options::default()].iter().zip(1..) {
        deliveries.push(transaction.enqueue_with(&rig.topic, "acc-3", value, options).await.unwrap());
    }
    rig.grow(12).await;
    soon(transaction.commit()).await.unwrap();
    let partitions: Vec<_> = deliveries.iter().map(|it| it.result().unwrap().unwrap().partition).collect();
    assert_eq!(partitions, if rig.is_ordlog().await { [0, 11, 0, 11] } else { [0; 4] });
    let mut values = read(&rig, 5).await;
    values.sort();
    assert_eq!(values, all(0..5));
}

async fn a_commit_without_an_answer_allows_nothing_but_resolving_it(protocol: TransactionProtocol) {
    let rig = Rig::new(1).await;
    let (client, proxy) = rig.proxied().await;
    let (client, id) = (client.with(|config| config.api_timeout(millis(3000))), unique("teller"));
    // The coordinator's first start may take longer than that.
    start(&rig.client, protocol, &id).await;
    let mut producer = start(&client, protocol, &id).await;
    proxy.on_request(|api| (api == ApiKey::EndTxn).then_some(Fault::DropReply));
    assert!(matches!(write(&mut producer, &rig.topic, 0).await, Err(TransactionError::InDoubt(_))));
    assert!(matches!(producer.begin().await, Err(TransactionError::InDoubt(_))));
    proxy.heal();
    producer.resolve().await.unwrap();

    let transaction = producer.begin().await.unwrap();
    transaction.enqueue(&rig.topic, "key", 1).await.unwrap();
    assert!(tokio::task::coop::unconstrained(transaction.commit()).now_or_never().is_none());
    assert_eq!(producer.begin().await.map(drop), Err(TransactionError::InDoubt(Error::CommitCancelled)));
    producer.resolve().await.unwrap();
    write(&mut producer, &rig.topic, 2).await.unwrap();
    assert_eq!(read(&rig, 3).await, [0, 1, 2]);
}

async fn transactions_survive_random_losses_on_every_kind_of_request(protocol: TransactionProtocol) {
    let rig = Rig::new(4).await;
    let (client, proxy) = rig.proxied().await;
    let client = client.with(|config| config.batch_size(200).retry_backoff(millis(2)));
    let mut producer = start(&client, protocol, &unique("teller")).await;
    let mut dice = fastrand::Rng::with_seed(1);
    proxy.on_request(move |_| [Some(Fault::DropReply), Some(Fault::Cut)].get(dice.usize(..16)).copied().flatten());
    let (key_of, mut expected) = (|value: i64| format!("key-{}", value % 7), BTreeMap::<_, Vec<_>>::new());
    for round in 0..30 {
        let (transaction, values) = (producer.begin().await.unwrap(), round * 50..round * 50 + 50);
        for value in values.clone() {
            transaction.enqueue(&rig.topic, &key_of(value), value).await.unwrap();
        }
        if round % 4 == 0 {
            soon(transaction.enqueue(&rig.topic, "written", 0).await.unwrap()).await.unwrap();
            soon(transaction.abort()).await.unwrap();
        } else {
            soon(transaction.commit()).await.unwrap();
            values.for_each(|value| expected.entry(key_of(value)).or_default().push(value));
        }
    }
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for value in read(&rig, expected.values().flatten().count()).await {
        found.entry(key_of(value)).or_default().push(value);
    }
    assert_eq!(found, expected);
}

#[tokio::test]
async fn markers_are_no_lag_but_records_are() {
    let rig = Rig::new(1).await;
    let (admin, id) = (rig.client.admin(), rig.topic.partition(0));
    let mut producer = start(&rig.client, TransactionProtocol::Auto, &unique("teller")).await;
    write(&mut producer, &rig.topic, 0).await.unwrap();
    // As clients do that commit the offset after their last record.
    admin.commit(&rig.group, [(id.clone(), 1)]).await.unwrap();
    let lag = async || admin.lag(&rig.group).await.unwrap()[&id];
    eventually(async || lag().await.end == 2).await;
    assert_eq!(lag().await.behind(), 0);
    write(&mut producer, &rig.topic, 1).await.unwrap();
    eventually(async || lag().await.end == 4).await;
    assert_eq!(lag().await.behind(), 3);
}
