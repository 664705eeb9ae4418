//! The memory that large requests may take, over all connections.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Ordinary produce requests have a pool of their own, so that an outsized request cannot hold them up.
const LARGEST_ORDINARY: usize = 4 << 20;
const ORDINARY_POOL: usize = 64 << 20;

pub struct RequestMemory {
    ordinary: Pool,
    outsized: Pool,
}

pub(super) struct Pool {
    bytes: Arc<Semaphore>,
    waiting: AtomicUsize,
}

impl RequestMemory {
    pub fn new(max_request_bytes: usize) -> Self {
        let pool = |bytes| Pool { bytes: Arc::new(Semaphore::new(bytes)), waiting: AtomicUsize::new(0) };
        Self { ordinary: pool(ORDINARY_POOL), outsized: pool(max_request_bytes) }
    }

    pub(super) fn pool(&self, request_bytes: usize) -> &Pool {
        if request_bytes <= LARGEST_ORDINARY { &self.ordinary } else { &self.outsized }
    }
}

impl Pool {
    pub async fn take(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        struct Waiting<'a>(&'a AtomicUsize);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }
        self.waiting.fetch_add(1, Relaxed);
        let _waiting = Waiting(&self.waiting);
        self.bytes.clone().acquire_many_owned(u32::try_from(bytes).ok()?).await.ok()
    }

    pub fn is_wanted(&self) -> bool {
        self.waiting.load(Relaxed) > 0
    }
}
