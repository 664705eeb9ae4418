//! A result that many requests share, and that is never made more often than it is worth.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::http::Refusal;

pub struct Cached<T> {
    latest: Mutex<Option<Made<T>>>,
    turn: tokio::sync::Mutex<()>,
}

struct Made<T> {
    result: Result<Arc<T>, Refusal>,
    at: Instant,
    took: Duration,
}

/// A result lasts for `least`, and for `times` as long as it took to make.
#[derive(Clone, Copy)]
pub struct Pace {
    pub least: Duration,
    pub times: u32,
}

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self { latest: Mutex::new(None), turn: tokio::sync::Mutex::new(()) }
    }
}

impl<T> Cached<T> {
    pub fn latest(&self) -> Option<Result<Arc<T>, Refusal>> {
        self.latest.lock().as_ref().map(|made| made.result.clone())
    }

    /// Whether it is worth starting to make one now.
    pub fn is_due(&self, pace: Pace) -> bool {
        self.current(pace).is_none() && self.turn.try_lock().is_ok()
    }

    fn current(&self, Pace { least, times }: Pace) -> Option<Result<Arc<T>, Refusal>> {
        // A failure's time was spent waiting, not working.
        let lifetime = |made: &Made<T>| if made.result.is_ok() { least.max(made.took * times) } else { least };
        self.latest.lock().as_ref().filter(|made| made.at.elapsed() < lifetime(made)).map(|made| made.result.clone())
    }

    pub async fn get(&self, pace: Pace, make: impl Future<Output = Result<T, Refusal>>) -> Result<Arc<T>, Refusal> {
        let _turn = self.turn.lock().await;
        if let Some(result) = self.current(pace) {
            return result;
        }
        let began = Instant::now();
        let result = make.await.map(Arc::new);
        *self.latest.lock() = Some(Made { result: result.clone(), at: Instant::now(), took: began.elapsed() });
        result
    }
}
