//! Keeps a passing error from looking like a gap in a producer's sequence.
//!
//! If a batch is refused while a leader changes, the one behind it may find the new leader ready, and be out of
//! sequence. librdkafka then sends everything again under a new epoch, even a batch whose fate it does not know, which
//! may be stored twice. So for a while a connection's gaps get the error that caused them. A new leader also
//! gets batches whose predecessors the old one has yet to turn away.

use std::time::{Duration, Instant};

use ordlog_protocol::ErrorCode::{self, *};

use crate::cluster::Cluster;

/// For the batches that were sent before the client heard of the error.
const AFTERMATH: Duration = Duration::from_secs(5);

/// A connection's last passing error.
#[derive(Default)]
pub struct Setback(Option<(ErrorCode, Instant)>);

impl Setback {
    pub(super) fn explain(&mut self, error: ErrorCode, cluster: &Cluster) -> ErrorCode {
        let is_new_leader = || cluster.epochs().into_keys().any(|shard| cluster.lead(shard).age() < AFTERMATH);
        match (error, self.0) {
            (OutOfOrderSequenceNumber, Some((cause, at))) if at.elapsed() < AFTERMATH => return cause,
            (OutOfOrderSequenceNumber, _) if cluster.quorum.is_some() && is_new_leader() => return NotLeaderOrFollower,
            (NotLeaderOrFollower | NotEnoughReplicas | NotEnoughReplicasAfterAppend | KafkaStorageError, _) => {
                self.0 = Some((error, Instant::now()));
            }
            _ => {}
        }
        error
    }
}
