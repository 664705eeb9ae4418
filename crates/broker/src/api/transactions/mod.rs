//! Requests about transactions.

pub mod add;
pub mod describe;
pub mod describe_producers;
pub mod end;
pub mod offsets;

use ordlog_coordinator::transactions::Producer;
use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::ProducerId;

fn producer(id: ProducerId, epoch: i16) -> Producer {
    Producer { id: *id, epoch }
}

/// Older clients do not know that they can be fenced by that name.
pub fn code<T>(outcome: &Result<T, ErrorCode>, knows_fencing: bool) -> i16 {
    match outcome {
        Err(ErrorCode::ProducerFenced) if !knows_fencing => ErrorCode::InvalidProducerEpoch.code(),
        outcome => super::code_of(outcome),
    }
}
