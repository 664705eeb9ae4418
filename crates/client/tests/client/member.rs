//! Members of a group that a test watches.

use std::collections::BTreeSet;
use std::sync::Arc;

use ordlog_client::*;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::rig::*;

/// A consumer that polls in a task, finishes everything, and notes what it sees.
pub struct Member {
    pub seen: Arc<Mutex<Seen>>,
    stop: oneshot::Sender<()>,
    pub task: JoinHandle<Result<()>>,
}

#[derive(Default)]
pub struct Seen {
    pub owned: BTreeSet<i32>,
    pub revoked: Vec<i32>,
    pub lost: Vec<i32>,
    pub values: Vec<i64>,
}

impl Member {
    pub fn start(mut consumer: NumberConsumer) -> Self {
        let (seen, (stop, mut stopped)) = (Arc::<Mutex<Seen>>::default(), oneshot::channel());
        let (in_listener, in_task) = (seen.clone(), seen.clone());
        consumer.on_rebalance(move |rebalance| {
            let Seen { owned, revoked, lost, .. } = &mut *in_listener.lock();
            let (gone, partitions) = match rebalance {
                Rebalance::Assigned(partitions) => return owned.extend(partitions.iter().map(|id| id.partition)),
                Rebalance::Revoking(revocation) => (revoked, &revocation.partitions),
                Rebalance::Lost(partitions) => (lost, partitions),
            };
            gone.extend(partitions.iter().map(|id| owned.take(&id.partition).unwrap()));
        });
        let task = tokio::spawn(async move {
            loop {
                let records = tokio::select! {
                    records = consumer.poll() => records?,
                    _ = &mut stopped => return consumer.close().await,
                };
                in_task.lock().values.extend(records.iter().map(|record| record.value().unwrap()));
                records.finish();
                consumer.commit().await?;
            }
        });
        Self { seen, stop, task }
    }

    pub fn owned(&self) -> Vec<i32> {
        self.seen.lock().owned.iter().copied().collect()
    }

    pub async fn close(self) {
        drop(self.stop);
        soon(self.task).await.unwrap().unwrap();
    }
}

/// Waits until the members own this many partitions, in some order, and checks all along that none has two owners.
pub async fn settle(members: &[&Member], expected: &[usize]) {
    eventually(async || {
        let shares: Vec<_> = members.iter().map(|member| member.owned()).collect();
        assert_eq!(BTreeSet::from_iter(shares.concat()).len(), shares.concat().len(), "{shares:?}");
        let mut sizes: Vec<_> = shares.iter().map(Vec::len).collect();
        sizes.sort();
        sizes == expected
    })
    .await;
}

pub async fn next_revocation(consumer: &mut NumberConsumer) -> Revocation {
    loop {
        if let Event::Rebalance(Rebalance::Revoking(revocation)) = soon(consumer.next_event()).await.unwrap() {
            return revocation;
        }
    }
}
