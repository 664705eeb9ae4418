//! Runs the `ordlog` binary as a user would.
#![allow(clippy::unwrap_used, clippy::panic)]

mod admin;
mod consume;
mod process;
mod produce;
mod serve;
mod shell;
