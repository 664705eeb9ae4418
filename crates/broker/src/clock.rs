use std::time::{Duration, SystemTime, UNIX_EPOCH};

pub fn unix_ms() -> i64 {
    millis(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}

pub fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}

/// A negative count is no time at all.
pub fn duration(millis: impl Into<i64>) -> Duration {
    Duration::from_millis(millis.into().max(0).unsigned_abs())
}
