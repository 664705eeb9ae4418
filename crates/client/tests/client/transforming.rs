//! Offsets in transactions, and the transformer.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ordlog_client::*;
use ordlog_protocol::messages::ApiKey;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::member::next_revocation;
use crate::protocols::under_each;
use crate::proxy::{Fault, Proxy};
use crate::rig::*;

type Protocols = (GroupProtocol, TransactionProtocol);

under_each!(
    classic = (super::GroupProtocol::Classic, super::TransactionProtocol::Classic),
    classic_group = (super::GroupProtocol::Classic, super::TransactionProtocol::Auto),
    classic_transactions = (super::GroupProtocol::Consumer, super::TransactionProtocol::Classic),
    current = (super::GroupProtocol::Consumer, super::TransactionProtocol::Auto);
    [
        offsets_move_only_with_a_commit_and_an_abort_rewinds,
        a_transaction_cannot_commit_a_partition_that_has_moved,
        a_new_owner_waits_for_pending_offsets,
        results_are_exact_through_rebalances_and_crashes,
    ]
);

fn speaking((group, transactions): Protocols) -> impl FnOnce(Config) -> Config {
    move |config| config.group_protocol(group).transaction_protocol(transactions).auto_commit_interval(millis(20))
}

async fn output_of(rig: &Rig, partitions: i32) -> Numbers {
    let output = Numbers::new(unique("output"));
    rig.client.admin().create_topic(&NewTopic::new(output.name()).partitions(partitions)).await.unwrap();
    output
}

async fn offsets_move_only_with_a_commit_and_an_abort_rewinds(protocols: Protocols) {
    let rig = Rig::new(1).await.configured(speaking(protocols));
    rig.write(0, 0..3).await;
    let mut consumer = rig.consumer(|config| config.max_poll_records(1));
    let mut producer = soon(rig.client.transactional_producer(&unique("teller"))).await.unwrap();
    let (first, second) = (soon(consumer.poll()).await.unwrap(), soon(consumer.poll()).await.unwrap());
    let skipping = producer.begin().await.unwrap();
    skipping.consume(&consumer, &second).unwrap();
    assert!(skipping.commit().await.unwrap_err().to_string().contains("earlier ones are unfinished"));
    let stale = producer.begin().await.unwrap();
    stale.consume(&consumer, &first).unwrap();
    assert_eq!(stale.commit().await, Err(TransactionError::Aborted(Error::PartitionsLost)));

    for commits in [false, true] {
        let (transaction, records) = (producer.begin().await.unwrap(), soon(consumer.poll()).await.unwrap());
        assert_eq!(records.iter().next().unwrap().offset(), 0);
        transaction.consume(&consumer, &records).unwrap();
        consumer.commit().await.unwrap();
        assert_eq!(rig.committed(0).await.unwrap_or(0), 0);
        if commits {
            transaction.commit().await.unwrap();
        }
    }
    eventually(async || rig.committed(0).await == Some(1)).await;
    assert_eq!(take(&mut consumer, 2).await, [1, 2]);
}

async fn a_transaction_cannot_commit_a_partition_that_has_moved(protocols: Protocols) {
    let rig = Rig::new(2).await.configured(speaking(protocols));
    let (output, mut first) = (output_of(&rig, 1).await, rig.consumer(|config| config));
    let mut producer = soon(rig.client.transactional_producer(&unique("teller"))).await.unwrap();
    let transaction = producer.begin().await.unwrap();
    for partition in 0..2 {
        rig.write(partition, 7..8).await;
        let records = soon(first.poll()).await.unwrap();
        transaction.consume(&first, &records).unwrap();
        soon(transaction.enqueue(&output, "key", 7).await.unwrap()).await.unwrap();
    }
    let mut second = rig.consumer(|config| config);
    drop(next_revocation(&mut first).await);
    assert_eq!(take(&mut second, 1).await, [7]);
    assert_eq!(transaction.commit().await, Err(TransactionError::Aborted(Error::PartitionsLost)));
    assert_eq!(take(&mut first, 1).await, [7]);
    assert_quiet(&mut rig.client.reader(&output).unwrap()).await;
}

/// Cuts every request to end a transaction, and counts them.
fn withhold_ends(proxy: &Proxy) -> Arc<AtomicUsize> {
    let count = Arc::new(AtomicUsize::new(0));
    let counted = count.clone();
    proxy.on_request(move |api| (api == ApiKey::EndTxn).then(|| counted.fetch_add(1, Relaxed)).map(|_| Fault::Cut));
    count
}

async fn a_new_owner_waits_for_pending_offsets(protocols: Protocols) {
    let rig = Rig::new(1).await.configured(speaking(protocols));
    rig.write(0, 0..2).await;
    let (client, proxy) = rig.proxied().await;
    let mut producer = soon(client.with(speaking(protocols)).transactional_producer(&unique("teller"))).await.unwrap();
    let mut first = rig.consumer(|config| config.max_poll_records(1));
    let (transaction, records) = (producer.begin().await.unwrap(), soon(first.poll()).await.unwrap());
    transaction.consume(&first, &records).unwrap();
    let ends = withhold_ends(&proxy);
    let handover = async {
        eventually(async || ends.load(Relaxed) > 0).await;
        first.close().await.unwrap();
        let mut second = rig.consumer(|config| config);
        eventually(async || !second.assignment().is_empty()).await;
        assert_quiet(&mut second).await;
        proxy.heal();
        take(&mut second, 1).await
    };
    assert_eq!(tokio::join!(transaction.commit(), handover), (Ok(()), vec![1]));
}

struct Copier {
    shutdown: CancellationToken,
    task: JoinHandle<Result<(), TransformError>>,
}

impl Copier {
    fn start(client: &Client, rig: &Rig, output: &Numbers, name: &str) -> Self {
        let (shutdown, output) = (CancellationToken::new(), output.clone());
        let transformer = client
            .with(|config| config.max_poll_records(10))
            .transformer(&rig.topic, &rig.group, &format!("{}-{name}", rig.group))
            .shutdown_on(shutdown.clone().cancelled_owned());
        let task = tokio::spawn(transformer.run(async move |record, transaction| {
            if record.value()? < 0 {
                return Err("it is negative".into());
            }
            transaction.enqueue(&output, record.key()?, record.value()?).await?;
            Ok(())
        }));
        Self { shutdown, task }
    }

    async fn stop(self) {
        self.shutdown.cancel();
        soon(self.task).await.unwrap().unwrap();
    }
}

async fn results_are_exact_through_rebalances_and_crashes(protocols: Protocols) {
    const KEYS: i64 = 20;
    let rig = Rig::new(4).await.configured(speaking(protocols));
    let (output, input) = (output_of(&rig, 3).await, rig.client.producer(&rig.topic).unwrap());
    let mut written = 0;
    let mut write_more = async || {
        for value in written..written + KEYS {
            input.enqueue(&format!("key-{}", value % KEYS), value).await.unwrap();
        }
        written += KEYS;
        input.flush().await.unwrap();
    };
    let steady = Copier::start(&rig.client, &rig, &output, "steady");
    for _ in 0..3 {
        // It dies with records and offsets in an open transaction, which only its next start aborts.
        let (client, proxy) = rig.proxied().await;
        let ends = withhold_ends(&proxy);
        let doomed = Copier::start(&client.with(speaking(protocols)), &rig, &output, "restless");
        eventually(async || {
            write_more().await;
            tokio::time::sleep(millis(50)).await;
            ends.load(Relaxed) > 0
        })
        .await;
        doomed.task.abort();
    }
    let restless = Copier::start(&rig.client, &rig, &output, "restless");
    write_more().await;
    eventually(async || rig.client.admin().group(&rig.group).await.unwrap().members.len() == 2).await;
    write_more().await;
    steady.stop().await;

    let (mut reader, mut by_key) = (rig.client.reader(&output).unwrap(), BTreeMap::<_, Vec<_>>::new());
    for value in take(&mut reader, written as usize).await {
        by_key.entry(value % KEYS).or_default().push(value);
    }
    restless.stop().await;
    assert_quiet(&mut reader).await;
    assert_eq!(by_key, (0..KEYS).map(|key| (key, (key..written).step_by(KEYS as usize).collect())).collect());
}

#[tokio::test]
async fn a_failing_handler_stops_the_transformer_and_nothing_is_skipped() {
    let rig = Rig::new(1).await;
    let output = output_of(&rig, 1).await;
    rig.write(0, 0..10).await;
    let copier = Copier::start(&rig.client, &rig, &output, "only");
    eventually(async || rig.committed(0).await == Some(10)).await;
    rig.write(0, -1..3).await;
    let (partition, cause) = (rig.topic.partition(0), "it is negative".into());
    assert_eq!(soon(copier.task).await.unwrap(), Err(TransformError::Handler { partition, offset: 10, cause }));
    assert_eq!(rig.committed(0).await, Some(10));
}

#[tokio::test]
async fn a_transformer_commits_past_markers_and_aborted_records() {
    let rig = Rig::new(1).await.configured(|config| config.auto_commit_interval(millis(20)));
    let copier = Copier::start(&rig.client, &rig, &output_of(&rig, 1).await, "only");
    let mut producer = soon(rig.client.transactional_producer(&unique("teller"))).await.unwrap();
    for (commits, end) in [(true, 2), (false, 4)] {
        let transaction = producer.begin().await.unwrap();
        soon(transaction.enqueue(&rig.topic, "key", 1).await.unwrap()).await.unwrap();
        if commits { transaction.commit().await } else { transaction.abort().await }.unwrap();
        eventually(async || rig.committed(0).await == Some(end)).await;
    }
    copier.stop().await;
}
