//! Leads a backup for the client of one connection.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ordlog_protocol::ErrorCode;
use ordlog_storage::encode_into;
use ordlog_storage::log::Excerpt;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::cut::{Captured, Errand};
use super::{Outline, Step, VERSION};
use crate::cluster::Cluster;
use crate::error::Refusal;
use crate::quorum;
use crate::shard::ShardId;

const RENEWAL: Duration = Duration::from_secs(5);
const CHUNK_BYTES: usize = 1 << 20;
const ATTEMPTS: usize = 10;
const RETRY_PAUSE: Duration = Duration::from_secs(1);

pub struct Source {
    backup: u64,
    /// Each shard, with the node that captured it.
    shards: BTreeMap<ShardId, (i32, Captured)>,
    _renewal: DropGuard,
}

impl Source {
    pub async fn answer(slot: &mut Option<Box<Self>>, cluster: &Arc<Cluster>, step: &[u8]) -> Result<Bytes, Refusal> {
        let step = step.strip_prefix(&[VERSION]).and_then(|step| postcard::from_bytes(step).ok());
        let other =
            || Refusal::new(ErrorCode::InvalidRequest, "Take the backup with the release that the broker runs.");
        let answer = match (step.ok_or_else(other)?, &slot) {
            (Step::Begin, _) => Self::begin(cluster).await.map(|source| slot.insert(source.into()).outline()),
            (step, Some(source)) => source.step(cluster, step).await,
            (_, None) => Err("none has begun on this connection".into()),
        };
        answer.map_err(|cause| Refusal::new(ErrorCode::OperationNotAttempted, cause))
    }

    async fn begin(cluster: &Arc<Cluster>) -> Result<Self, String> {
        for _ in 0..ATTEMPTS {
            let (backup, ended) = (fastrand::u64(..), CancellationToken::new());
            let (renewing, _renewal) = (cluster.clone(), ended.clone().drop_guard());
            tokio::spawn(async move {
                while ended.run_until_cancelled(tokio::time::sleep(RENEWAL)).await.is_some() {
                    everywhere(&renewing, Errand::Renew { backup }).await;
                }
                everywhere(&renewing, Errand::End { backup }).await
            });
            // A node whose answer is missing may pause too late, so its capture does not count.
            let paused = everywhere(cluster, Errand::Pause { backup }).await;
            let cut = everywhere(cluster, Errand::Cut { backup }).await.into_iter();
            let captured = cut.filter(|(node, _)| paused.contains_key(node));
            let with_node =
                |(node, shards): (i32, Vec<Captured>)| shards.into_iter().map(move |it| (it.shard, (node, it)));
            let shards: BTreeMap<_, _> = captured.flat_map(with_node).collect();
            if shards.keys().copied().eq(cluster.store.shard_ids()) {
                return Ok(Self { backup, shards, _renewal });
            }
            drop(_renewal);
            tokio::time::sleep(RETRY_PAUSE).await;
        }
        Err("some shards have no leader, or their leaders keep changing".into())
    }

    fn outline(&self) -> Bytes {
        let captured = || self.shards.values().map(|(_, captured)| captured);
        let newest_epoch = captured().map(|it| it.epoch).max().unwrap_or_default();
        encode_into(Vec::new(), &Outline { state_bytes: captured().map(|it| it.state.len()).collect(), newest_epoch })
            .into()
    }

    async fn step(&self, cluster: &Arc<Cluster>, step: Step) -> Result<Bytes, String> {
        let find = |shard| self.shards.get(&shard).ok_or("there is no such shard");
        match step {
            Step::State { shard, from } => {
                let state = &find(shard)?.1.state;
                Ok(state.slice(from.min(state.len())..from.saturating_add(CHUNK_BYTES).min(state.len())))
            }
            Step::Records { shard, of, offsets } => {
                let node = find(shard)?.0;
                let excerpt: Excerpt = match cluster.quorum.as_ref().filter(|_| node != cluster.settings.node_id) {
                    Some(quorum) => {
                        let asked = quorum.ask(node, &quorum::Errand::Excerpt { shard, of, offsets }).await;
                        asked.map_err(|cause| format!("node {node}: {cause}"))?
                    }
                    None => cluster.excerpt(shard, of, offsets).await?,
                };
                Ok(encode_into(Vec::with_capacity(excerpt.size() + 64), &excerpt).into())
            }
            Step::Begin | Step::Finish => {
                let waiting = everywhere(cluster, Errand::Renew { backup: self.backup }).await;
                match self.shards.values().find(|(node, _)| !waiting.contains_key(node)) {
                    Some((node, _)) => Err(format!("node {node} was restarted or out of reach meanwhile")),
                    None => Ok(Bytes::new()),
                }
            }
        }
    }
}

/// The answers of the nodes on which it succeeded.
async fn everywhere(cluster: &Arc<Cluster>, errand: Errand) -> BTreeMap<i32, Vec<Captured>> {
    let wrapped = quorum::Errand::Backup(errand);
    let (others, own) = tokio::join!(cluster.ask_others(&wrapped), errand.run(cluster));
    others.into_iter().chain(own.map(|own| (cluster.settings.node_id, own))).collect()
}
