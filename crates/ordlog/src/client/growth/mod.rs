//! Changing a topic's partition count without putting its keys out of order.

mod grow;
pub mod holds;
mod migrate;

use std::time::Duration;

pub use grow::Grow;
pub use migrate::Migrate;
use serde_json::Value;

use super::output::report;
use super::{Outcome, interruption, refuse};

const PAUSE: Duration = Duration::from_secs(1);

/// How far something that takes a while has come.
struct Progress {
    text: String,
    value: Value,
    is_done: bool,
}

/// Prints each change until it is done. `if_interrupted` tells what Ctrl-C leaves behind.
async fn follow(json: bool, if_interrupted: &str, mut look: impl AsyncFnMut() -> Outcome<Progress>) -> Outcome {
    let watching = async {
        let mut shown = Value::Null;
        loop {
            let Progress { text, value, is_done } = look().await?;
            if value != shown {
                report(json, format_args!("\n{text}"), &value)?;
            }
            if is_done {
                return Ok(());
            }
            shown = value;
            tokio::time::sleep(PAUSE).await;
        }
    };
    match interruption()?.run_until_cancelled(watching).await {
        // Success says that it is done, so a closed pipe must not pass for it.
        None | Some(Err(super::Failure::Output(_))) => refuse(format!("interrupted: {if_interrupted}")),
        Some(result) => result,
    }
}
