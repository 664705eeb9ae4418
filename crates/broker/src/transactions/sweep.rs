//! Ends what producers and crashes have left open.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;
use futures_util::future::join_all;
use ordlog_coordinator::transactions::{Action, Phase, Step};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::clock;
use crate::cluster::{Cluster, Epochs};
use crate::quorum::Errand;
use crate::shard::{Command, ShardId};

const PAUSE: Duration = Duration::from_millis(250);
const MOST_AT_ONCE: usize = 1000;

/// The transactions that one node's coordinators have yet to finish, by producer id and serial number.
#[derive(Serialize, Deserialize)]
pub struct Unfinished {
    shards: Epochs,
    transactions: HashSet<(i64, u64)>,
}

impl Unfinished {
    pub async fn here(cluster: &Cluster) -> Self {
        let (mut shards, mut transactions) = (Epochs::new(), HashSet::default());
        for (shard, epoch) in cluster.epochs() {
            // A leader that has been replaced would not know the newest.
            if cluster.confirm(shard).await.is_err() {
                continue;
            }
            shards.insert(shard, epoch);
            cluster.store.shard(shard).transactions(|all| {
                transactions.extend(all.unfinished().map(|(_, transaction)| match transaction.phase {
                    Phase::Ending(ending) => (ending.producer.id, ending.serial),
                    _ => (transaction.producer.id, transaction.serial),
                }));
            });
        }
        Self { shards, transactions }
    }
}

pub async fn keep_sweeping(cluster: &Arc<Cluster>) {
    let quickly = async |shard| loop {
        sleep(PAUSE).await;
        if cluster.epoch(shard).is_ok() {
            end_overdue(cluster, shard).await;
        }
    };
    let slowly = async {
        loop {
            sleep(cluster.settings.transaction_check_interval).await;
            abort_orphans(cluster).await;
            expire_ids(cluster).await;
        }
    };
    // Each on its own, so that markers which wait for one shard hold up few others.
    tokio::join!(join_all(cluster.store.shard_ids().map(quickly)), slowly);
}

/// Aborts what has timed out, and finishes what a failure or another coordinator has left ending.
async fn end_overdue(cluster: &Cluster, shard: ShardId) {
    let now_ms = clock::unix_ms();
    let due: Vec<_> = cluster.store.shard(shard).transactions(|all| {
        let due = all.unfinished().filter(|(_, it)| match it.phase {
            Phase::Ending(_) => now_ms.abs_diff(it.changed_ms) > PAUSE.as_millis() as u64,
            _ => it.is_overdue(now_ms),
        });
        due.take(MOST_AT_ONCE).map(|(id, it)| (id.to_owned(), it.is_overdue(now_ms).then_some(it.serial))).collect()
    });
    let end = async |(id, overdue): (String, Option<u64>)| {
        if let Some(serial) = overdue {
            tracing::info!("the transaction of {id:?} has timed out, and is aborted");
            let _ = cluster.apply_step(&id, Action::TimeOut { serial }).await;
        }
        cluster.finish(&id).await
    };
    join_all(due.into_iter().map(end)).await;
}

/// A coordinator forgets a transaction only when a disaster has cost it entries. Its partitions must not wait for ever.
async fn abort_orphans(cluster: &Cluster) {
    let cutoff_ms = clock::unix_ms() - clock::millis(cluster.settings.transaction_check_interval);
    let of_shard =
        |&shard: &_| cluster.store.shard(shard).aborts_of_open_since(cutoff_ms).into_iter().map(move |it| (shard, it));
    let mut orphans: Vec<_> = cluster.epochs().keys().flat_map(of_shard).collect();
    if orphans.is_empty() {
        return;
    }
    // Asked afterwards. A transaction that has finished meanwhile has its marker, and a second one does nothing.
    let mut all = Unfinished::here(cluster).await;
    for (_, other) in cluster.ask_others::<Unfinished>(&Errand::UnfinishedTransactions).await {
        all.shards.extend(other.shards);
        all.transactions.extend(other.transactions);
    }
    let is_certain = cluster.is_covered_by(&all.shards);
    orphans.retain(|(_, (_, abort))| is_certain && !all.transactions.contains(&(abort.producer.id, abort.serial)));
    let markers =
        orphans.into_iter().map(|(shard, (to, ending))| (shard, Command::Marker { to, ending, coordinator_epoch: -1 }));
    cluster.proposals.propose_all(markers).outcomes().await;
}

async fn expire_ids(cluster: &Cluster) {
    let idle_since_ms = clock::unix_ms().saturating_sub(clock::millis(cluster.settings.transactional_id_expiry));
    for shard in cluster.epochs().into_keys() {
        let steps: Vec<_> = cluster.store.shard(shard).transactions(|all| {
            let idle = all.all().filter(|(_, it)| !it.phase.is_unfinished() && it.changed_ms <= idle_since_ms);
            idle.map(|(id, _)| Step { id: id.into(), action: Action::Expire { idle_since_ms } }).collect()
        });
        let commands = steps.into_iter().map(|step| (shard, Command::Transaction(Box::new(step))));
        cluster.proposals.propose_all(commands).outcomes().await;
    }
}

#[cfg(test)]
mod tests {
    use ordlog_coordinator::transactions::Producer as Owner;
    use ordlog_protocol::batch::{BatchBuilder, Producer};
    use ordlog_protocol::compression::Codec;
    use ordlog_storage::disk::OsDisk;

    use super::*;
    use crate::Settings;
    use crate::engine::Engine;
    use crate::shard::Placement;
    use crate::transactions::Enlistment;

    #[tokio::test]
    async fn a_transaction_that_no_coordinator_knows_is_aborted_and_a_known_one_is_not() {
        let (folder, mut settings) = (tempfile::TempDir::new().unwrap(), Settings::default());
        (settings.data_dir, settings.transaction_check_interval) = (folder.path().to_owned(), Duration::from_millis(1));
        let mut engine = Engine::start(settings, Arc::new(OsDisk), Vec::new()).await.unwrap();
        let cluster = engine.open().await.unwrap().cluster.clone();
        cluster.create_by_default("events").await.unwrap();
        let partition = cluster.partition("events", 0).unwrap();

        let init = Action::Init { timeout_ms: 600_000, claimed: None, spare_id: 1 };
        let producer = Owner { id: cluster.step("known", init).await.unwrap().first, epoch: 0 };
        let partitions = vec![(partition.shard, partition.key)];
        let serial = cluster.enlist(Enlistment { id: "known".into(), producer, partitions, adds: true }).await.unwrap();
        for id in [99, producer.id] {
            let mut builder = BatchBuilder::with_capacity(0);
            builder.push(0, None, None);
            let batch = builder.finish(Codec::None, Producer { id, epoch: 0, base_sequence: 0, transactional: true });
            let (to, batch) = (partition.key, batch.unwrap().into());
            let append = Command::AppendInTransaction { to, batch, placement: Placement::Unkeyed, serial };
            cluster.commit(partition.shard, append).await.unwrap();
        }
        sleep(Duration::from_millis(5)).await;
        abort_orphans(&cluster).await;
        let open = cluster.store.shard(partition.shard).aborts_of_open_since(i64::MAX);
        assert_eq!(open.iter().map(|(_, abort)| abort.producer).collect::<Vec<_>>(), [producer]);
        assert_eq!(partition.log.committed_view(0).unwrap().aborted[0].producer_id, 99);
    }
}
