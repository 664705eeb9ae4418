//! The broker as its clients see it.
//!
//! Apache Kafka is the oracle: with `ORDLOG_TEST_BROKER=host:port`, the tests that start with [`Server::any`] run
//! against that broker, and the others are skipped. It must have `group.initial.rebalance.delay.ms=0`.
//!
//! [`Server::any`]: server::Server::any

#![allow(clippy::unwrap_used, clippy::panic)]

mod admin;
mod admin_configs;
mod server;
mod wire;
