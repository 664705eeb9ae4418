//! Runs the `ordlog` binary as a user would.
#![allow(clippy::unwrap_used, clippy::panic)]

mod admin;
mod cluster;
mod consume;
mod copy;
#[path = "../../../client/tests/client/processor/database.rs"]
mod database;
mod growth;
mod keys;
mod post;
mod process;
mod produce;
mod security;
mod serve;
mod shell;
mod sink;
mod wallet;
