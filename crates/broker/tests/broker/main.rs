//! The broker as its clients see it.
//!
//! Apache Kafka is the oracle: with `ORDLOG_TEST_BROKER=host:port`, the tests that start with [`Server::any`] run
//! against that broker, and the others are skipped. Its background work must be as prompt as the tests make ordlog's:
//!
//! ```text
//! scripts/kafka serve --data-dir "$(mktemp -d)" --listen 127.0.0.1:19092 -X group.initial.rebalance.delay.ms=0 \
//!   -X log.initial.task.delay.ms=0 -X log.retention.check.interval.ms=200 -X log.cleaner.backoff.ms=200 \
//!   -X offsets.retention.check.interval.ms=200
//! ```
//!
//! [`Server::any`]: server::Server::any

#![allow(clippy::unwrap_used, clippy::panic)]

// What the tests are written with.
mod group;
mod records;
mod server;
mod topic;
mod transactor;
mod users;
mod wire;

mod access;
mod admin;
mod admin_configs;
mod bad_requests;
mod cluster;
mod compaction;
mod differential;
mod disk_faults;
mod fetch;
mod fetch_sessions;
mod groups;
mod growth;
mod idempotence;
mod limits;
mod list_offsets;
mod offsets;
mod produce;
mod retention;
mod transactions;
mod versions;
