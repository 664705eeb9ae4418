//! Backups of embedded clusters that are being written to.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::SeqCst;

use ordlog_broker::backup::{self, BackupError};
use ordlog_broker::{Broker, LocalCluster, Settings};
use ordlog_client::*;
use tempfile::TempDir;

use crate::rig::{Numbers, eventually, millis, soon};

const PARTITIONS: i32 = 12;
const KEYS: i64 = 5;

fn settings() -> Settings {
    let mut settings = Settings::default();
    for (name, value) in
        [("log.cleaner.backoff.ms", "20"), ("offsets.topic.num.partitions", "3"), ("listeners", "127.0.0.1:0")]
    {
        settings.set(name, value).unwrap();
    }
    settings
}

/// Each step waits for the one before, so a copy of one moment has no step without all the earlier ones.
async fn write_steps(client: Client, done: Arc<AtomicI64>) {
    let client = client.with(|config| config.linger(millis(0)));
    let [chain, latest, pairs] = ["chain", "latest", "pairs"].map(Numbers::new);
    let (links, values) = (client.producer(&chain).unwrap(), client.producer(&latest).unwrap());
    let mut teller = client.transactional_producer("teller").await.unwrap();
    for step in 0.. {
        links.send(&step.to_string(), step).await.unwrap();
        values.send(&(step % KEYS).to_string(), step).await.unwrap();
        let transaction = teller.begin().await.unwrap();
        for side in ["debit", "credit"] {
            transaction.enqueue(&pairs, &format!("{side}{step}"), step).await.unwrap();
        }
        transaction.commit().await.unwrap();
        done.store(step + 1, SeqCst);
    }
}

/// All that is committed, once no transaction is in doubt.
async fn read(client: &Client, name: &str) -> Vec<i64> {
    let (admin, mut found) = (client.admin(), Vec::new());
    let partitions: Vec<_> = admin.topic(name).await.unwrap().partition_ids().collect();
    let extents = admin.offsets(partitions, Offset::End).await.unwrap().into_iter().map(|(id, end)| (id, 0..end));
    let note = |record: &Record| {
        found.push(<i64 as Format>::decode(record.raw_value()).unwrap());
        Step::Next
    };
    soon(client.scan(extents.collect(), note)).await.unwrap();
    found.sort_unstable();
    found
}

async fn check(client: &Client, at_least: i64) {
    // It ends the transaction that was open.
    soon(client.transactional_producer("teller")).await.unwrap();
    let (chain, latest) = (read(client, "chain").await, read(client, "latest").await);
    let steps = chain.len() as i64;
    assert!(steps >= at_least && chain == Vec::from_iter(0..steps), "{chain:?}");
    let newest: BTreeMap<_, _> = latest.iter().map(|step| (step % KEYS, *step)).collect();
    assert!(
        newest.len() == KEYS as usize && newest.values().all(|step| (steps - KEYS - 1..steps).contains(step)),
        "{steps}: {newest:?}"
    );
    let is_whole =
        |pairs: Vec<i64>| (steps - 1..=steps).any(|count| pairs == Vec::from_iter((0..2 * count).map(|it| it / 2)));
    eventually(async || is_whole(read(client, "pairs").await)).await;
}

async fn take(client: &Client, folder: &Path, done: &AtomicI64) -> Result<backup::Progress, BackupError<Error>> {
    let (line, asked) = (client.admin().backup_line().await.unwrap().unwrap(), AtomicI64::new(0));
    let ask = async |step| {
        // Meanwhile compaction could replace every value that the backup should have.
        if asked.fetch_add(1, SeqCst) == 1 {
            let later = done.load(SeqCst) + 4 * KEYS;
            eventually(async || done.load(SeqCst) >= later).await;
            tokio::time::sleep(millis(200)).await;
        }
        line.ask(step).await
    };
    backup::take(folder, ask, drop).await
}

async fn back_up_and_restore(cluster: LocalCluster) {
    let client = Client::connect(cluster.bootstrap_servers()).await.unwrap();
    let compacted = [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    let latest = compacted.iter().fold(NewTopic::new("latest"), |topic, (name, value)| topic.setting(name, value));
    for topic in [NewTopic::new("chain").partitions(PARTITIONS), NewTopic::new("pairs").partitions(PARTITIONS), latest]
    {
        client.admin().create_topic(&topic).await.unwrap();
    }
    let (done, folder) = (Arc::new(AtomicI64::new(0)), TempDir::new().unwrap());
    let writing = tokio::spawn(write_steps(client.clone(), done.clone()));
    eventually(async || done.load(SeqCst) > 2 * KEYS).await;
    let mut taken = Vec::new();
    for name in ["alone", "cluster/node-1"] {
        taken.push(done.load(SeqCst));
        soon(take(&client, &folder.path().join(name), &done)).await.unwrap();
    }
    assert!(matches!(take(&client, folder.path(), &done).await, Err(BackupError::NotEmpty(_))));
    let epoch = client.admin().topic("chain").await.unwrap().partitions.iter().map(|it| it.leader_epoch).max();
    writing.abort();
    cluster.stop().await.unwrap();

    for (name, at_least) in ["alone", "cluster"].into_iter().zip(taken) {
        let mut settings = settings();
        settings.data_dir = folder.path().join(name);
        let restored = match name {
            "alone" => Broker::start(settings).await.unwrap().into(),
            _ => LocalCluster::start(&settings, 3).await.unwrap(),
        };
        let client = Client::connect(restored.bootstrap_servers()).await.unwrap();
        check(&client, at_least).await;
        // Java ignores a leader whose epoch is below that of its group's commit.
        assert!(client.admin().topic("chain").await.unwrap().partitions.iter().all(|it| Some(it.leader_epoch) > epoch));
        soon(client.producer(&Numbers::new("chain")).unwrap().send("next", 0)).await.unwrap();
        restored.stop().await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_backup_of_one_broker_is_of_one_moment() {
    back_up_and_restore(Broker::temporary_with(settings()).await.unwrap().into()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_backup_of_a_cluster_is_of_one_moment() {
    back_up_and_restore(LocalCluster::temporary(settings(), 3).await.unwrap()).await;
}

#[tokio::test]
async fn a_backup_that_fails_leaves_nothing_and_one_that_is_cut_short_is_no_data_folder() {
    let (broker, folder) = (Broker::temporary().await.unwrap(), TempDir::new().unwrap());
    let line = Client::connect(broker.bootstrap_servers()).await.unwrap().admin().backup_line().await.unwrap().unwrap();
    let asked = AtomicI64::new(0);
    let ask = async |step| {
        if asked.fetch_add(1, SeqCst) < 3 {
            return line.ask(step).await;
        }
        let mut settings = settings();
        settings.data_dir = folder.path().into();
        assert!(Broker::start(settings).await.err().unwrap().to_string().contains("unfinished-backup"));
        Err(Error::Closed)
    };
    assert!(matches!(backup::take(folder.path(), ask, drop).await, Err(BackupError::Broker(Error::Closed))));
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
}
