// Helpers outside `#[test]` functions fail by panicking too.
#![allow(clippy::unwrap_used, clippy::panic)]

mod consumer_model;
mod consumers;
mod conversion;
mod expiry;
mod harness;
mod history;
mod members;
mod model;
mod offsets;
mod rebalances;
mod records;
mod static_members;
mod transaction_states;
mod transactions;
