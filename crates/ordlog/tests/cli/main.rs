//! Runs the `ordlog` binary as a user would.
#![allow(clippy::unwrap_used, clippy::panic)]

mod process;
mod serve;
