// Helpers outside `#[test]` functions fail by panicking too.
#![allow(clippy::unwrap_used, clippy::panic)]

mod expiry;
mod harness;
mod history;
mod model;
mod offsets;
mod rebalances;
mod records;
mod static_members;
