//! What entries are applied to, and its adapter for openraft.

use std::any::Any;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{RaftSnapshotBuilder, Snapshot};

use crate::ShardLog;
use crate::entry::{Applied, Entry, Stamp, Types};

/// What applying an entry tells the node that proposed it.
pub type Reply = Box<dyn Any + Send + Sync>;

/// An error from `apply` or `install` ends the group.
pub trait Machine: Send + Sync + 'static {
    fn apply(&self, at: Stamp, payload: &[u8]) -> io::Result<Reply>;

    /// The state, without what [`Self::stage`] can fetch.
    fn capture(&self) -> Bytes;

    /// Fetches from a node what this one lacks of a captured state. Nothing is applied between this and `install`.
    fn stage(self: Arc<Self>, from_node: i32, state: Bytes) -> BoxFuture<'static, Result<(), String>>;

    /// Drops what was staged and not installed.
    fn unstage(&self);

    fn install(&self, state: Bytes) -> io::Result<()>;

    /// Drops the whole state.
    fn clear(&self);

    /// Blocks until a checkpoint has the present state.
    fn persist(&self) -> io::Result<()>;
}

#[derive(Clone)]
pub(crate) struct Adapter {
    pub log: Arc<ShardLog>,
    pub machine: Arc<dyn Machine>,
}

impl RaftStateMachine<Types> for Adapter {
    type SnapshotData = Bytes;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let meta = self.log.applied.lock().meta();
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            let apply = |at, payload: &[u8]| self.machine.apply(at, payload);
            let reply = self.log.advance(&mut self.log.applied.lock(), Entry::of(entry), apply)?;
            if let Some(responder) = responder {
                responder.send(reply);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, state: Bytes) -> io::Result<()> {
        let (Self { log, machine }, reached) = (self.clone(), Applied::of(meta));
        let install = move || {
            {
                let mut applied = log.applied.lock();
                machine.install(state)?;
                *applied = reached;
                log.set_hollow(false);
            }
            machine.persist()
        };
        tokio::task::spawn_blocking(install).await?
    }

    /// Always of this moment, as the machine can capture any.
    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Bytes>>> {
        let applied = self.log.applied.lock();
        Ok(applied.at.map(|_| Snapshot { meta: applied.meta(), snapshot: self.machine.capture() }))
    }
}

impl RaftSnapshotBuilder<Types> for Adapter {
    type SnapshotData = Bytes;

    /// Building only lets openraft purge: it never reads the result's data.
    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Bytes>> {
        Ok(Snapshot { meta: self.log.applied.lock().meta(), snapshot: Bytes::new() })
    }
}
