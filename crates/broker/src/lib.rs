//! A durable Kafka-compatible broker. `ordlog serve` runs one, and a test can start its own in one call:
//!
//! ```
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let broker = ordlog_broker::Broker::temporary().await?;
//! // Give this to any Kafka client.
//! let address = broker.bootstrap_servers();
//! assert!(address.starts_with("127.0.0.1:"));
//! broker.stop().await?;
//! # Ok(()) }
//! ```
//!
//! A record travels `net` → `api` → `commit` → `shard`, and is read back through `api::fetch`. `store` owns the data
//! folder, `cluster` the topics, `quorum` the replication between nodes, `groups` and `transactions` the coordinators,
//! `growth` the order of keys across added partitions, `access` users' rights and quotas, `watch` what the doctor and
//! the metrics are told, and `chores` the background work.

mod access;
mod api;
pub mod backup;
mod broker;
mod census;
mod chores;
mod clock;
mod cluster;
mod commit;
mod engine;
mod error;
mod file_shares;
mod groups;
mod growth;
mod local;
mod net;
mod node;
mod quorum;
pub mod recovery;
pub mod settings;
mod shard;
mod store;
mod transactions;
mod watch;

pub use broker::{Broker, Port, runtime};
pub use error::{StartError, StopError};
pub use local::LocalCluster;
pub use settings::Settings;
