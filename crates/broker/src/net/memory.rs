//! The memory that requests and replies may take, over all connections.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use crate::Settings;

/// Each size of request has a pool of its own, so that larger ones cannot hold it up.
pub(super) const LARGEST_SMALL: usize = 64 << 10;
const LARGEST_ORDINARY: usize = 4 << 20;
const SMALLEST_SHARE: usize = 4 << 10;
const SMALLEST_FETCH: usize = 64 << 10;
const READS_AT_ONCE: usize = 16;

pub struct Memory {
    small: Pool,
    ordinary: Pool,
    outsized: Pool,
    /// What all connections together may use without asking a pool.
    shared_out: usize,
    share: AtomicUsize,
    pub unread: Unread,
    /// Limits the fetches that copy from files.
    pub reads: Semaphore,
}

pub(super) struct Pool {
    bytes: Arc<Semaphore>,
    waiting: AtomicUsize,
}

impl Memory {
    pub fn new(settings: &Settings) -> Self {
        let pool = |bytes| Pool { bytes: Arc::new(Semaphore::new(bytes)), waiting: AtomicUsize::new(0) };
        let quarter = settings.request_memory_bytes / 4;
        let (waiting, bytes) = Default::default();
        Self {
            small: pool(quarter),
            ordinary: pool(2 * quarter),
            outsized: pool(settings.max_request_bytes),
            shared_out: quarter,
            share: quarter.into(),
            unread: Unread { limit: settings.reply_memory_bytes, patience: settings.stall_timeout, waiting, bytes },
            reads: Semaphore::new(READS_AT_ONCE),
        }
    }

    pub(super) fn pool(&self, request_bytes: usize) -> &Pool {
        match request_bytes {
            ..=LARGEST_SMALL => &self.small,
            bytes if bytes <= LARGEST_ORDINARY => &self.ordinary,
            _ => &self.outsized,
        }
    }

    /// What one connection may use for buffers and read-ahead without asking a pool.
    pub(super) fn share(&self) -> usize {
        self.share.load(Relaxed)
    }

    pub(super) fn share_among(&self, connections: usize) {
        self.share.store((self.shared_out / connections.max(1)).max(SMALLEST_SHARE), Relaxed);
    }
}

impl Pool {
    pub async fn take(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        self.waiting.fetch_add(1, Relaxed);
        let _waiting = OnDrop(|| _ = self.waiting.fetch_sub(1, Relaxed));
        self.bytes.clone().acquire_many_owned(u32::try_from(bytes).ok()?).await.ok()
    }

    pub fn is_wanted(&self) -> bool {
        self.waiting.load(Relaxed) > 0
    }
}

/// The replies that wait for their clients. When they take too much, those that have stood still longest are given up.
pub struct Unread {
    limit: usize,
    patience: Duration,
    /// The size of each, oldest first. Dropping its sender ends its wait.
    waiting: Mutex<(u64, BTreeMap<u64, (usize, oneshot::Sender<()>)>)>,
    bytes: AtomicUsize,
}

impl Unread {
    /// Shrinks as the limit nears, so that readers who keep reading do not reach it.
    pub fn room_for_a_fetch(&self) -> usize {
        (self.limit.saturating_sub(self.bytes.load(Relaxed)) / 4).max(SMALLEST_FETCH)
    }

    pub(super) async fn wait(&self, bytes: usize, writable: impl Future<Output = io::Result<()>>) -> io::Result<()> {
        let (sender, given_up) = oneshot::channel();
        let ticket = {
            let (last, waiting) = &mut *self.waiting.lock();
            let mut total = self.bytes.load(Relaxed) + bytes;
            while total > self.limit
                && let Some((_, (freed, _))) = waiting.pop_first()
            {
                total -= freed;
            }
            self.bytes.store(total, Relaxed);
            *last += 1;
            waiting.insert(*last, (bytes, sender));
            *last
        };
        let _waiting = OnDrop(|| {
            let waiting = &mut self.waiting.lock().1;
            self.bytes.fetch_sub(waiting.remove(&ticket).map_or(0, |(bytes, _)| bytes), Relaxed);
        });
        tokio::select! {
            biased;
            ready = tokio::time::timeout(self.patience, writable) => ready?,
            _ = given_up => Err(io::ErrorKind::TimedOut.into()),
        }
    }
}

pub(super) struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
