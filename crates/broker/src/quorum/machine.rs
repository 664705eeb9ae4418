//! A shard as its Raft group sees it.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use ordlog_replication::{Machine, Peers, Reply, Stamp};
use ordlog_storage::log::Copy;
use parking_lot::Mutex;

use super::copying::{self, blocking};
use crate::chores::Bells;
use crate::shard::{Partition, ShardId, ShardSnapshot};
use crate::store::Store;

const RETRY_PAUSE: Duration = Duration::from_millis(250);

pub(super) struct ShardMachine {
    shard: ShardId,
    store: Arc<Store>,
    bells: Arc<Bells>,
    peers: Arc<Peers>,
    staged: Mutex<Vec<(Arc<Partition>, Copy)>>,
}

impl ShardMachine {
    pub fn new(shard: ShardId, store: Arc<Store>, bells: Arc<Bells>, peers: Arc<Peers>) -> Self {
        Self { shard, store, bells, peers, staged: Mutex::default() }
    }
}

fn decode(state: &[u8]) -> io::Result<ShardSnapshot> {
    postcard::from_bytes(state).map_err(io::Error::other)
}

impl Machine for ShardMachine {
    fn apply(&self, at: Stamp, payload: &[u8]) -> io::Result<Reply> {
        let outcomes = self.store.apply_payload(self.shard, at, payload)?;
        self.bells.ring_after_apply(&self.store);
        Ok(Box::new(outcomes))
    }

    fn capture(&self) -> Bytes {
        ordlog_storage::encode_into(Vec::new(), &self.store.shard(self.shard).snapshot().0).into()
    }

    fn stage(self: Arc<Self>, from_node: i32, state: Bytes) -> BoxFuture<'static, Result<(), String>> {
        Box::pin(async move {
            let snapshot = decode(&state).map_err(|cause| cause.to_string())?;
            for (partition, manifest) in self.store.shard(self.shard).partitions_of(&snapshot) {
                let (target, manifest) = (partition.clone(), manifest.clone());
                let copy = blocking(move || target.log.begin_catching_up(&manifest)).await?;
                let copy = copying::fetch(&self.store, &self.peers, from_node, &partition, copy).await.inspect_err(
                    |cause| {
                        tracing::warn!(
                            "copying shard {} from node {from_node} will be tried again: {cause}",
                            self.shard
                        )
                    },
                )?;
                self.staged.lock().push((partition, copy));
            }
            Ok(())
        })
    }

    fn unstage(&self) {
        // What cannot be removed now is removed at the next start.
        let staged = std::mem::take(&mut *self.staged.lock());
        staged.into_iter().for_each(|(partition, copy)| _ = partition.log.abandon(copy));
    }

    fn install(&self, state: Bytes) -> io::Result<()> {
        let (shard, snapshot, staged) =
            (self.store.shard(self.shard), decode(&state)?, std::mem::take(&mut *self.staged.lock()));
        if staged.len() != shard.partitions_of(&snapshot).len() {
            return Err(io::Error::other("a snapshot arrived without its records"));
        }
        shard.install(snapshot, staged);
        Ok(())
    }

    fn clear(&self) {
        self.store.shard(self.shard).clear();
    }

    /// The store reports each failure.
    fn persist(&self) -> io::Result<()> {
        while self.bells.checkpoint.pause(Duration::ZERO) {
            if self.store.checkpoint().is_ok() {
                return Ok(());
            }
            self.bells.checkpoint.pause(RETRY_PAUSE);
        }
        Err(io::Error::other("the node is stopping"))
    }
}
