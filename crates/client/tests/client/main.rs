//! The client's suite. It runs on an embedded ordlog, or on the cluster in `KAFKA_BROKERS`.
#![allow(clippy::unwrap_used, clippy::panic)]

mod admin;
mod commits;
mod consuming;
mod embedded;
mod faults;
mod groups;
mod growth;
mod processor;
mod producing;
mod proxy;
mod rig;
mod scanning;
mod settings;
