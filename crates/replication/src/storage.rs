//! A shard's log as openraft sees it.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogState, RaftLogReader};

use crate::entry::{Entry, ShardId, Stamp, Types, Vote};
use crate::outbox::{Change, Record};
use crate::{Outbox, ShardLog};

/// One message takes no further entry beyond this.
const MESSAGE_BYTES: usize = 4 << 20;

#[derive(Clone)]
pub(crate) struct Storage {
    pub shard: ShardId,
    pub log: Arc<ShardLog>,
    pub outbox: Arc<Outbox>,
}

impl Storage {
    fn read(&self, range: impl RangeBounds<u64>, most_bytes: usize) -> Vec<EntryOf<Types>> {
        let first = match range.start_bound() {
            Bound::Included(&first) => first,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let (recent, mut bytes) = (self.log.recent.lock(), 0);
        let fits = |entry: &&Entry| {
            let before = bytes;
            bytes += entry.size();
            before < most_bytes && range.contains(&entry.at.index)
        };
        recent.entries.range(recent.position(first)..).take_while(fits).cloned().map(Entry::raft).collect()
    }

    fn journal(&self, change: Change, flush: IOFlushed<Types>) {
        self.outbox.push(&Record { shard: self.shard, change }, flush);
    }
}

impl RaftLogReader<Types> for Storage {
    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<EntryOf<Types>>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        Ok(self.read(range, usize::MAX))
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<EntryOf<Types>>> {
        Ok(self.read(start..end, MESSAGE_BYTES))
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.log.recent.lock().vote.map(Vote::raft))
    }
}

/// Memory changes before the outbox does, so a checkpoint has everything that lies before its journal position.
impl RaftLogStorage<Types> for Storage {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let recent = self.log.recent.lock();
        Ok(LogState { last_purged_log_id: recent.purged.map(Stamp::id), last_log_id: recent.last().map(Stamp::id) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        use openraft::type_config::TypeConfigExt;
        let (vote, (flush, flushed)) = (Vote::of(*vote), Types::oneshot());
        self.log.recent.lock().vote = Some(vote);
        self.journal(Change::Vote(vote), IOFlushed::signal(flush));
        flushed.await.map_err(io::Error::other)?
    }

    async fn save_committed(&mut self, committed: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.log.recent.lock().committed = committed.map(Stamp::of);
        Ok(())
    }

    async fn read_committed(&mut self) -> io::Result<Option<LogIdOf<Types>>> {
        Ok(self.log.recent.lock().committed.map(Stamp::id))
    }

    async fn append<I>(&mut self, entries: I, flush: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
        I::IntoIter: Send,
    {
        let entries: Vec<_> = entries.into_iter().map(Entry::of).collect();
        let committed = {
            let mut recent = self.log.recent.lock();
            entries.iter().for_each(|entry| recent.push(entry.clone()));
            recent.committed
        };
        self.journal(Change::Append { committed, entries }, flush);
        Ok(())
    }

    async fn truncate_after(&mut self, after: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.log.recent.lock().truncate_from(after.map_or(0, |after| after.index + 1));
        self.journal(Change::Truncate { after: after.map(Stamp::of) }, IOFlushed::noop());
        Ok(())
    }

    /// Only memory is freed: the journal keeps entries until a checkpoint has passed them.
    async fn purge(&mut self, through: LogIdOf<Types>) -> io::Result<()> {
        self.log.recent.lock().purge(Stamp::of(through));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use futures_util::future::BoxFuture;
    use openraft::StorageError;
    use openraft::testing::log::{StoreBuilder, Suite};
    use tokio_util::task::AbortOnDropHandle;

    use super::*;
    use crate::machine::Adapter;
    use crate::{Machine, Reply, Stored};

    struct Stateless;

    impl Machine for Stateless {
        fn apply(&self, _: Stamp, _: &[u8]) -> io::Result<Reply> {
            Ok(Box::new(()))
        }
        fn capture(&self) -> Bytes {
            Bytes::new()
        }
        fn stage(self: Arc<Self>, _: i32, _: Bytes) -> BoxFuture<'static, Result<(), String>> {
            Box::pin(async { Ok(()) })
        }
        fn unstage(&self) {}
        fn install(&self, _: Bytes) -> io::Result<()> {
            Ok(())
        }
        fn clear(&self) {}
        fn persist(&self) -> io::Result<()> {
            Ok(())
        }
    }

    struct Builder;

    impl StoreBuilder<Types, Storage, Adapter, AbortOnDropHandle<()>> for Builder {
        async fn build(&self) -> Result<(AbortOnDropHandle<()>, Storage, Adapter), StorageError<Types>> {
            let (log, outbox) = (Arc::new(ShardLog::restore(Stored::default())), Arc::new(Outbox::default()));
            let storage = Storage { shard: 0, log: log.clone(), outbox: outbox.clone() };
            let journal = tokio::spawn(async move {
                loop {
                    outbox.filled().await;
                    outbox.take(&mut Default::default()).complete();
                }
            });
            Ok((AbortOnDropHandle::new(journal), storage, Adapter { log, machine: Arc::new(Stateless) }))
        }
    }

    #[tokio::test]
    async fn openrafts_storage_suite_passes() {
        Suite::test_all(Builder).await.unwrap();
    }
}
