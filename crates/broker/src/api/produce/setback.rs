//! Keeps a passing error from looking like a gap in a producer's sequence.
//!
//! If a batch is refused while a leader changes, the one behind it may find the new leader ready, and be out of
//! sequence. librdkafka then sends everything again under a new epoch, even a batch whose fate it does not know, which
//! may be stored twice. So for a while a connection's gaps get the error that caused them.

use std::time::{Duration, Instant};

use ordlog_protocol::ErrorCode::{self, *};

/// For the batches that were sent before the client heard of the error.
const AFTERMATH: Duration = Duration::from_secs(5);

/// A connection's last passing error.
#[derive(Default)]
pub struct Setback(Option<(ErrorCode, Instant)>);

impl Setback {
    pub(super) fn explain(&mut self, error: ErrorCode) -> ErrorCode {
        match (error, self.0) {
            (OutOfOrderSequenceNumber, Some((cause, at))) if at.elapsed() < AFTERMATH => return cause,
            (NotLeaderOrFollower | NotEnoughReplicas | NotEnoughReplicasAfterAppend | KafkaStorageError, _) => {
                self.0 = Some((error, Instant::now()));
            }
            _ => {}
        }
        error
    }
}
