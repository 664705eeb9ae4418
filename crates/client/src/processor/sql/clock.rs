//! The time that a transaction's handlers have.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::{Batch, Fault};

/// Several records share a transaction for no longer than this, since a partition's next owner waits for it.
const LONGEST_BATCH: Duration = Duration::from_secs(3);

pub struct Clock {
    timeout: Duration,
    /// A record that is alone has its whole time-out. Only then does a failure count, so a cut blames none.
    cut_at: Option<Instant>,
    handled: AtomicUsize,
}

impl Clock {
    pub fn start(batch: &Batch) -> Self {
        let is_shared = batch.runs.iter().flatten().nth(1).is_some();
        let cut_at = is_shared.then(|| Instant::now() + LONGEST_BATCH);
        Self { timeout: batch.timeout, cut_at, handled: AtomicUsize::new(0) }
    }

    /// How long the next handler may take.
    pub fn allowance(&self) -> Result<Duration, Fault> {
        match self.cut_at.map(|cut_at| cut_at.saturating_duration_since(Instant::now())) {
            Some(Duration::ZERO) => Err(Fault::Rejected {
                suspect: Some(self.handled.load(Ordering::Relaxed)),
                cause: format!("the transaction took more than {LONGEST_BATCH:?}"),
            }),
            left => Ok(left.map_or(self.timeout, |left| left.min(self.timeout))),
        }
    }

    /// Takes in what became of the handler at this place in the batch.
    pub fn judge(&self, index: usize, result: Result<(), String>) -> Result<(), Fault> {
        if let Err(cause) = result {
            self.allowance()?;
            return Err(Fault::Rejected { suspect: Some(index), cause });
        }
        self.handled.fetch_add(1, Ordering::Relaxed);
        Ok(())
    }
}
