//! The client's suite. It runs on an embedded ordlog, or on the cluster in `KAFKA_BROKERS`.
#![allow(clippy::unwrap_used, clippy::panic)]

mod admin;
mod backup;
mod commits;
mod consuming;
mod embedded;
mod faults;
mod groups;
mod growth;
mod member;
mod processor;
mod producing;
mod protocols;
mod proxy;
mod rig;
mod scanning;
mod security;
mod server_assigned;
mod settings;
mod transactions;
mod transforming;
