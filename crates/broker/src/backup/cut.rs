//! Each node's part in a backup.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use futures_util::future::try_join_all;
use ordlog_storage::encode_into;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::cluster::Cluster;
use crate::shard::{ShardId, ShardSnapshot};

/// Writes wait no longer for a backup that has gone silent.
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
const LEASE: Duration = Duration::from_secs(30);

/// The backups for which retention and compaction wait, and when each was last heard of.
#[derive(Default)]
pub struct Standstill(Mutex<HashMap<u64, Instant>>);

impl Standstill {
    pub fn is_on(&self) -> bool {
        let mut backups = self.0.lock();
        backups.retain(|_, heard| heard.elapsed() < LEASE);
        !backups.is_empty()
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Errand {
    Pause { backup: u64 },
    Cut { backup: u64 },
    Renew { backup: u64 },
    End { backup: u64 },
}

#[derive(Serialize, Deserialize)]
pub struct Captured {
    pub shard: ShardId,
    pub epoch: i32,
    pub state: Bytes,
}

impl Errand {
    pub async fn run(self, cluster: &Arc<Cluster>) -> Result<Vec<Captured>, String> {
        let backups = &cluster.standstill.0;
        match self {
            Self::Pause { backup } => {
                backups.lock().insert(backup, Instant::now());
                cluster.proposals.pause(backup);
                let cluster = cluster.clone();
                tokio::spawn(async move {
                    tokio::time::sleep(LONGEST_PAUSE).await;
                    cluster.proposals.resume(backup)
                });
            }
            Self::Cut { backup } => {
                let captured = try_join_all(cluster.epochs().into_iter().map(|lead| capture(cluster, lead))).await;
                let (still_paused, captured) = (cluster.proposals.resume(backup), captured?.into_iter());
                let encode =
                    |(shard, epoch, state)| Captured { shard, epoch, state: encode_into(Vec::new(), &state).into() };
                let encode_all =
                    move || captured.filter(|(shard, ..)| still_paused.contains(shard)).map(encode).collect();
                return tokio::task::spawn_blocking(encode_all).await.map_err(|error| error.to_string());
            }
            Self::Renew { backup } => {
                *backups.lock().get_mut(&backup).ok_or("it has lost track of the backup")? = Instant::now()
            }
            Self::End { backup } => {
                backups.lock().remove(&backup);
                cluster.proposals.resume(backup);
            }
        }
        Ok(Vec::new())
    }
}

async fn capture(cluster: &Cluster, (shard, epoch): (ShardId, i32)) -> Result<(ShardId, i32, ShardSnapshot), String> {
    cluster.confirm(shard).await.map_err(|error| error.to_string())?;
    Ok((shard, epoch, cluster.store.shard(shard).snapshot().0))
}
