//! Whether the disk can take more records. A fault that struck after an acknowledgement could not be reported to the
//! producer, so producers are turned away beforehand.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64};

use ordlog_protocol::ErrorCode;
use ordlog_storage::StorageError;

use crate::clock;
use crate::error::Refusal;

/// Longer than a client goes on retrying by default.
const RETRY_WINDOW_MS: i64 = 10 * 60 * 1000;

#[derive(Default)]
pub struct Health {
    low_on_space: AtomicBool,
    writes_failing: AtomicBool,
    checkpoints_failing: AtomicBool,
    journal_failing: AtomicBool,
    last_refusal_ms: AtomicI64,
}

impl Health {
    pub fn is_well(&self) -> bool {
        [&self.low_on_space, &self.writes_failing, &self.checkpoints_failing].iter().all(|fault| !fault.load(Relaxed))
    }

    pub fn is_journal_failing(&self) -> bool {
        self.journal_failing.load(Relaxed)
    }

    pub fn fault(&self) -> Option<&'static str> {
        if self.low_on_space.load(Relaxed) {
            Some("the broker's disk is full: free some space, or delete records or topics")
        } else if !self.is_well() || self.journal_failing.load(Relaxed) {
            Some("the broker's disk is failing: its log has the cause")
        } else {
            None
        }
    }

    pub fn admit_records(&self) -> Result<(), Refusal> {
        let Some(cause) = self.fault().filter(|_| !self.is_well()) else { return Ok(()) };
        self.note_refusal();
        Err(Refusal::new(ErrorCode::KafkaStorageError, cause))
    }

    pub fn note_refusal(&self) {
        self.last_refusal_ms.store(clock::unix_ms(), Relaxed);
    }

    pub fn refused_lately(&self, now_ms: i64) -> bool {
        now_ms.saturating_sub(self.last_refusal_ms.load(Relaxed)) < RETRY_WINDOW_MS
    }

    pub(super) fn report_space(&self, free: u64, needed: u64) {
        let fault =
            (free < needed).then(|| format!("{free} bytes are free, and {needed} are needed (disk.reserve.bytes)"));
        report(&self.low_on_space, "keeping space in reserve", fault);
    }

    pub(super) fn report_write(&self, outcome: &Result<(), StorageError>) {
        report(&self.writes_failing, "writing segments", outcome.as_ref().err());
    }

    pub(super) fn report_checkpoint(&self, outcome: &Result<(), StorageError>) {
        report(&self.checkpoints_failing, "taking a checkpoint", outcome.as_ref().err());
    }

    /// The journal needs no gate: its failures reach the requests that they concern.
    pub fn report_journal(&self, fault: Option<impl std::fmt::Display>) {
        if fault.is_some() {
            self.note_refusal();
        }
        report(&self.journal_failing, "writing the journal", fault);
    }
}

/// Logs changes only, as a failing step is tried again and again.
fn report(failing: &AtomicBool, step: &str, fault: Option<impl std::fmt::Display>) {
    match (failing.swap(fault.is_some(), Relaxed), fault) {
        (false, Some(fault)) => tracing::error!("{step} failed, so producers get an error until it works: {fault}"),
        (true, None) => tracing::info!("{step} works again"),
        _ => {}
    }
}
