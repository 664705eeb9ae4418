//! The choices that a processor offers.

use std::time::Duration;

/// Which records must not run at the same time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Order {
    /// Those of one key. A partition's records without a key count as one key.
    #[default]
    Key,
    Partition,
    None,
}

/// What happens to a record that has failed its last attempt.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Exhausted {
    /// The processor drains, commits and returns an error. The record is the first of its key at the next start.
    #[default]
    Stop,
    /// The record goes to this topic, and so does every later one of its key, until they are replayed or dropped.
    DeadLetter(String),
}

/// How a failed record is tried again.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Backoff {
    first: Duration,
    longest: Duration,
    pub(super) attempts: u32,
}

impl Backoff {
    /// Ten attempts, with pauses that double from 100 ms to at most 30 s.
    pub const fn exponential() -> Self {
        Self { first: Duration::from_millis(100), longest: Duration::from_secs(30), attempts: 10 }
    }

    /// In all, the first one included.
    #[must_use]
    pub const fn attempts(self, attempts: u32) -> Self {
        Self { attempts, ..self }
    }

    #[must_use]
    pub const fn pauses(self, first: Duration, longest: Duration) -> Self {
        Self { first, longest, ..self }
    }

    /// It varies, so that records which failed together do not return together.
    pub(super) fn pause(&self, failures: u32) -> Duration {
        let full = self.first.saturating_mul(1 << failures.saturating_sub(1).min(31)).min(self.longest);
        full - full.mul_f64(0.2 * fastrand::f64())
    }
}

#[derive(Debug, Clone)]
pub(super) struct Policy {
    pub order: Order,
    pub concurrency: usize,
    pub max_buffered_bytes: usize,
    pub backoff: Backoff,
    pub exhausted: Exhausted,
    pub timeout: Duration,
    pub drain_timeout: Duration,
    pub max_batch: usize,
    pub adopt_group_offsets: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            order: Order::Key,
            concurrency: 64,
            max_buffered_bytes: 64 << 20,
            backoff: Backoff::exponential(),
            exhausted: Exhausted::Stop,
            timeout: Duration::from_secs(300),
            drain_timeout: Duration::from_secs(20),
            max_batch: 1000,
            adopt_group_offsets: false,
        }
    }
}
