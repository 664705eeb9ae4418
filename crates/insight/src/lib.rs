//! Finds out why order broke or lag grew. Everything here is learnt as a client, without joining or disturbing a group,
//! so it works on Apache Kafka too. Results are typed, and rendering them is left to the caller.
//!
//! A [`Survey`] is the cluster at one moment. [`keys`] looks at records' keys, [`groups`] at lag and rebalances, and the
//! [`doctor`] draws on both.

pub mod doctor;
pub mod groups;
pub mod growth;
pub mod keys;
pub mod sizing;
mod survey;
pub mod words;

use std::time::UNIX_EPOCH;

pub use survey::{Group, Scope, Survey, Topic, length, size};

pub fn now_ms() -> i64 {
    UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}
