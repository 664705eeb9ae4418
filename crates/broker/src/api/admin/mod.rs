//! Requests that manage topics, settings and the broker.
//!
//! Each is a plain handler in the table of `api`. A change to topics holds `Cluster::controller` from its checks to its
//! end, and deleting records is a `Command::AdvanceStart`.
