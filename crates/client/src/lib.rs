//! An async client for ordlog and Apache Kafka. By default each key's records stay in order and none is lost, through
//! retries, rebalances, crashes and added partitions.
//!
//! ```
//! use ordlog_client::{Client, NewTopic, Topic};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let broker = ordlog_broker::Broker::temporary().await?;
//! # let address = broker.bootstrap_servers();
//! let client = Client::connect(address).await?;
//! let deposits = Topic::<String, i64>::new("deposits");
//! client.admin().create_topic(&NewTopic::new(deposits.name()).partitions(12)).await?;
//!
//! let producer = client.producer(&deposits)?;
//! producer.send("acc-1", 100).await?;
//!
//! let mut consumer = client.consumer(&deposits, "balances")?;
//! for record in &consumer.poll().await? {
//!     assert_eq!((record.key()?, record.value()?), ("acc-1", 100));
//!     record.finish(); // only finished records are committed
//! }
//! consumer.close().await?;
//! # Ok(())
//! # }
//! ```

mod admin;
mod client;
mod config;
mod consumer;
mod error;
mod net;
pub mod processor;
mod producer;
mod topic;
mod transformer;

pub use admin::{
    Admin, BackupLine, GroupInfo, GroupState, GroupSummary, Lag, MemberInfo, NewTopic, Quotas, Resource, Setting,
};
pub use bytes::Bytes;
pub use client::Client;
pub use config::{
    Acks, Config, GroupProtocol, HostNameCheck, Isolation, Keyless, OffsetReset, Partitioner, Token,
    TransactionProtocol,
};
pub use consumer::{
    Consumer, Event, Extents, Iter, PendingCommit, Rebalance, Record, Records, Revocation, Step, Subscription,
};
pub use error::{Error, Outcome, Result, SendError};
pub use net::{Broker, Commit, Offset, PartitionInfo, TopicInfo};
pub use ordlog_assignors::Assignor;
pub use ordlog_protocol::ErrorCode;
pub use ordlog_protocol::batch::Headers;
pub use ordlog_protocol::compression::Codec;
pub use ordlog_protocol::extension::{
    Cause, ClusterNode, ClusterReport, GroupGate, GroupReport, GrowthReport, Habits, Move, NodeReport, NodeState,
    Opening, ProducerReport, RebalanceReport, ShardReport, TopicGrowth, Trigger, Who,
};
pub use ordlog_protocol::keys::KeyHash;
pub use ordlog_security::sasl::{Hash, Mechanism, SecurityProtocol};
pub use ordlog_security::{Secret, acl};
pub use producer::{Delivery, Options, Position, Producer, Transaction, TransactionError, TransactionalProducer};
pub use topic::{Format, FormatError, Json, Raw, Topic, TopicPartition};
pub use transformer::{TransformError, Transformer};

#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
