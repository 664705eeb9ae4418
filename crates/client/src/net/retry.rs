use std::time::Duration;

use tokio::time::{Instant, sleep, timeout_at};

use crate::{Config, Error, ErrorCode, Result};

const MAX_BACKOFF: Duration = Duration::from_secs(1);

/// This many failures in a row take a few seconds, and are worth a warning.
pub(crate) const PERSISTENT: usize = 8;

/// Further than any wait, and near enough to add to an instant.
const FOREVER: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

pub(crate) fn later(start: Instant, wait: Duration) -> Instant {
    start + wait.min(FOREVER)
}

pub(crate) async fn sleep_until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

/// The pause after `failures` failures in a row. It varies, so that clients do not return all at once.
pub(crate) fn backoff(config: &Config, failures: usize) -> Duration {
    backoff_from(config.retry_backoff, failures)
}

/// As [`backoff`], but shorter while a transaction waits for the markers of the one before, which take milliseconds.
pub(crate) fn backoff_after(config: &Config, failures: usize, error: &Error) -> Duration {
    let is_brief = error.code() == Some(ErrorCode::ConcurrentTransactions);
    backoff_from(if is_brief { Duration::ZERO } else { config.retry_backoff }, failures)
}

fn backoff_from(first: Duration, failures: usize) -> Duration {
    let first = first.clamp(Duration::from_millis(1), FOREVER);
    let doubled = first * (1 << failures.saturating_sub(1).min(10));
    doubled.min(MAX_BACKOFF.max(first)).mul_f64(0.8 + 0.4 * fastrand::f64())
}

/// Repeats `attempt` while its error may pass, for up to `default.api.timeout.ms`.
pub(crate) async fn retrying<T, F>(config: &Config, mut attempt: impl FnMut() -> F) -> Result<T>
where
    F: Future<Output = Result<T>>,
{
    let mut last = Error::Unreachable { tried: vec![format!("{} (no reply)", config.bootstrap_servers)] };
    let attempts = async {
        let mut failures = 0;
        loop {
            match attempt().await {
                Err(error) if error.is_retriable() => last = error,
                result => return result,
            }
            failures += 1;
            sleep(backoff_after(config, failures, &last)).await;
        }
    };
    let result = timeout_at(later(Instant::now(), config.api_timeout), attempts).await;
    result.unwrap_or_else(|_| Err(last.after(config.api_timeout)))
}
