//! The memory that requests and replies may take, over all connections.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit, oneshot};

use crate::Settings;

/// Each size of request has a pool of its own, so that larger ones cannot hold it up.
pub(super) const LARGEST_SMALL: usize = 64 << 10;
const LARGEST_ORDINARY: usize = 4 << 20;
const SMALLEST_SHARE: usize = 4 << 10;
const SMALLEST_FETCH: usize = 64 << 10;
const MOMENT: Duration = Duration::from_secs(1);
const READS_AT_ONCE: usize = 8;
const CROWD: usize = 1000;
const TURNS_AT_ONCE: usize = 2;
const MANY_PARTITIONS: usize = 256;

pub struct Memory {
    small: Pool,
    ordinary: Pool,
    outsized: Pool,
    /// What all connections together may use without asking a pool.
    shared_out: usize,
    share: AtomicUsize,
    is_crowded: AtomicBool,
    on_crowd: fn(bool),
    pub unread: Unread,
    /// Limits the fetches that copy from files.
    pub reads: Semaphore,
    turns: Semaphore,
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
            is_crowded: false.into(),
            on_crowd: settings.on_crowd,
            unread: Unread { limit: settings.reply_memory_bytes, patience: settings.stall_timeout, waiting, bytes },
            reads: Semaphore::new(READS_AT_ONCE),
            turns: Semaphore::new(TURNS_AT_ONCE),
        }
    }

    pub(super) fn pool(&self, request_bytes: usize) -> &Pool {
        match request_bytes {
            ..=LARGEST_SMALL => &self.small,
            bytes if bytes <= LARGEST_ORDINARY => &self.ordinary,
            _ => &self.outsized,
        }
    }

    /// Small requests about many partitions take turns, so that a crowd of them neither fills memory nor keeps other
    /// clients waiting.
    pub async fn turn_for(&self, partitions: usize) -> Option<SemaphorePermit<'_>> {
        let turn = Some(&self.turns).filter(|_| partitions > MANY_PARTITIONS)?.acquire().await.ok();
        tokio::task::yield_now().await;
        turn
    }

    /// What one connection may use for buffers and read-ahead without asking a pool.
    pub(super) fn share(&self) -> usize {
        self.share.load(Relaxed)
    }

    /// What a connection may keep from one fetch to the next.
    pub fn room_for_a_session(&self) -> usize {
        if self.is_crowded.load(Relaxed) { 4 * self.share() } else { usize::MAX }
    }

    pub(super) fn share_among(&self, connections: usize) {
        self.share.store((self.shared_out / connections.max(1)).max(SMALLEST_SHARE), Relaxed);
        let was_crowded = self.is_crowded.load(Relaxed);
        let is_crowded = connections >= if was_crowded { CROWD * 3 / 4 } else { CROWD };
        if is_crowded != was_crowded {
            self.is_crowded.store(is_crowded, Relaxed);
            (self.on_crowd)(is_crowded);
        }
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

/// The memory that replies hold until they have left.
#[derive(Clone, Copy, Default)]
pub(super) struct Held {
    pub own: usize,
    /// Recent records, which other replies may hold too, and what a connection keeps between requests.
    pub shared: usize,
}

/// The replies that wait for their clients. While they hold more than the limit, each has only a moment. If even their
/// own memory is more, those that have stood still longest are given up at once.
pub struct Unread {
    limit: usize,
    patience: Duration,
    waiting: Mutex<Waiting>,
    /// Own and shared.
    bytes: AtomicUsize,
}

#[derive(Default)]
struct Waiting {
    /// Oldest first, each with its own memory. Dropping its sender ends its wait.
    replies: BTreeMap<u64, (usize, oneshot::Sender<()>)>,
    last_ticket: u64,
    own_bytes: usize,
}

impl Unread {
    /// Shrinks as the limit nears, so that readers who keep reading do not reach it.
    pub fn room_for_a_fetch(&self) -> usize {
        (self.limit.saturating_sub(self.bytes.load(Relaxed)) / 4).max(SMALLEST_FETCH)
    }

    pub(super) async fn wait(&self, held: Held, writable: impl Future<Output = io::Result<()>>) -> io::Result<()> {
        let (sender, given_up) = oneshot::channel();
        let ticket = self.enter(held.own, sender).ok_or(io::ErrorKind::TimedOut)?;
        self.bytes.fetch_add(held.own + held.shared, Relaxed);
        let _waiting = OnDrop(|| {
            self.bytes.fetch_sub(held.own + held.shared, Relaxed);
            let mut waiting = self.waiting.lock();
            waiting.own_bytes -= waiting.replies.remove(&ticket).map_or(0, |(bytes, _)| bytes);
        });
        let crowded_out = async {
            tokio::time::sleep(MOMENT).await;
            while self.bytes.load(Relaxed) <= self.limit {
                tokio::time::sleep(MOMENT).await;
            }
        };
        tokio::select! {
            biased;
            ready = tokio::time::timeout(self.patience, writable) => ready?,
            _ = given_up => Err(io::ErrorKind::TimedOut.into()),
            () = crowded_out => Err(io::ErrorKind::TimedOut.into()),
        }
    }

    /// `None` for a reply so large that it would push out many others.
    fn enter(&self, bytes: usize, sender: oneshot::Sender<()>) -> Option<u64> {
        let Waiting { replies, last_ticket, own_bytes } = &mut *self.waiting.lock();
        if bytes > self.limit / 2 && !replies.is_empty() && *own_bytes + bytes > self.limit {
            return None;
        }
        while *own_bytes + bytes > self.limit
            && let Some((_, (freed, _))) = replies.pop_first()
        {
            *own_bytes -= freed;
        }
        (*last_ticket, *own_bytes) = (*last_ticket + 1, *own_bytes + bytes);
        replies.insert(*last_ticket, (bytes, sender));
        Some(*last_ticket)
    }
}

pub(super) struct OnDrop<F: FnMut()>(pub F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}
