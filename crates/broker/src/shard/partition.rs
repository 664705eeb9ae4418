//! A partition as requests see it, and the way a waiting fetch hears of its records.

use std::ops::Deref;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use ordlog_coordinator::Coordinator;
use ordlog_storage::log::{Bounds, Log};
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use super::readers::Readers;
use super::{Gate, GateChange, PartitionKey, ShardId};

pub struct Partition {
    pub key: PartitionKey,
    pub shard: ShardId,
    pub log: Log,
    /// The groups that a partition of the offsets topic holds.
    pub coordinator: Option<Arc<Mutex<Coordinator>>>,
    pub readers: Readers,
    pub ungated_crossings: AtomicU64,
    gate: Mutex<Gate>,
    /// Counts the gate's changes. While it is 0 the topic has never grown, and nothing need look at the gate.
    gate_changes: AtomicU64,
    watchers: Mutex<Vec<(Weak<Signal>, usize)>>,
}

/// Tells one fetcher which of its partitions have changed.
#[derive(Default)]
pub struct Signal {
    changed: Mutex<Vec<usize>>,
    notify: Notify,
}

impl Partition {
    pub(super) fn new(
        key: PartitionKey,
        shard: ShardId,
        log: Log,
        coordinator: Option<Arc<Mutex<Coordinator>>>,
    ) -> Self {
        let (readers, ungated_crossings, gate, gate_changes, watchers) = Default::default();
        Self { key, shard, log, coordinator, readers, ungated_crossings, gate, gate_changes, watchers }
    }

    pub(super) fn set_gate(&self, gate: Option<Gate>) {
        if gate.is_some() || self.has_gate() {
            *self.gate.lock() = gate.unwrap_or_default();
            self.gate_changes.fetch_add(1, SeqCst);
        }
    }

    pub fn gate(&self) -> impl Deref<Target = Gate> {
        self.gate.lock()
    }

    pub fn gate_changes(&self) -> u64 {
        self.gate_changes.load(SeqCst)
    }

    pub fn has_gate(&self) -> bool {
        self.gate_changes() > 0
    }

    pub(super) fn gate_mut(&self) -> Option<MutexGuard<'_, Gate>> {
        self.has_gate().then(|| self.gate.lock())
    }

    pub(super) fn change_gate(&self, change: GateChange) {
        self.gate.lock().apply(change, self.log.bounds().end);
        self.gate_changes.fetch_add(1, SeqCst);
        self.wake_watchers();
    }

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

    pub fn wake_watchers(&self) {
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
