//! A partition as requests see it, and the way a waiting fetch hears of its records.

use std::sync::{Arc, Weak};

use ordlog_coordinator::Coordinator;
use ordlog_storage::log::{Bounds, Log};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{PartitionKey, ShardId};

pub struct Partition {
    pub key: PartitionKey,
    pub shard: ShardId,
    pub log: Log,
    /// The groups that a partition of the offsets topic holds.
    pub coordinator: Option<Arc<Mutex<Coordinator>>>,
    pub(super) watchers: Mutex<Vec<(Weak<Signal>, usize)>>,
}

/// Tells one fetcher which of its partitions have changed.
#[derive(Default)]
pub struct Signal {
    changed: Mutex<Vec<usize>>,
    notify: Notify,
}

impl Partition {
    /// Raises `token` on `signal`, once, when the log is no longer as `seen`.
    pub fn watch(&self, signal: &Arc<Signal>, token: usize, seen: Bounds) {
        let mut watchers = self.watchers.lock();
        if self.log.bounds() != seen || self.log.is_closed() {
            return signal.raise(token);
        }
        if watchers.len() == watchers.capacity() {
            watchers.retain(|(signal, _)| signal.strong_count() > 0);
        }
        watchers.push((Arc::downgrade(signal), token));
    }

    pub(super) fn wake_watchers(&self) {
        for (signal, token) in self.watchers.lock().drain(..) {
            if let Some(signal) = signal.upgrade() {
                signal.raise(token);
            }
        }
    }
}

impl Signal {
    fn raise(&self, token: usize) {
        let mut changed = self.changed.lock();
        changed.push(token);
        if changed.len() == 1 {
            self.notify.notify_one();
        }
    }

    pub fn take(&self, each: impl FnMut(usize)) {
        self.changed.lock().drain(..).for_each(each);
    }

    /// Waits until there is something to take.
    pub async fn raised(&self) {
        while self.changed.lock().is_empty() {
            self.notify.notified().await;
        }
    }
}
