//! Exactly once into a database: effects and offsets commit in one transaction.

mod batches;
mod clock;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;
mod tables;

use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "postgres")]
pub use postgres::{Postgres, Transaction};
#[cfg(feature = "sqlite")]
pub use rusqlite;
use tables::{Parameter, Row};
#[cfg(feature = "postgres")]
pub use tokio_postgres;

use super::scheduler::Tenure;
use super::{Job, ProcessError, Processor};

impl<K: 'static, V: 'static> Processor<K, V> {
    /// The most records in one database transaction. 1,000 by default.
    pub fn max_batch(mut self, records: usize) -> Self {
        self.policy.max_batch = records;
        self
    }

    /// Lets a partition that the database has never seen start from the group's commit. By default that is refused,
    /// since a new database would silently lack the records before it.
    pub fn adopt_group_offsets(mut self, adopt: bool) -> Self {
        self.policy.adopt_group_offsets = adopt;
        self
    }

    async fn run_in(self, database: impl Database) -> Result<(), ProcessError> {
        crate::config::require(self.policy.max_batch > 0, "a transaction must have room for at least 1 record")?;
        let runner = batches::Batches::new(&self.client, &self.group, &self.policy, Arc::new(database));
        self.drive(runner).await
    }
}

trait Database: Send + Sync + 'static {
    /// The next statement runs in this session or a later one. Between two, the database may have lost commits.
    fn session(&self) -> u64 {
        0
    }

    /// Runs a statement that gives at most one row of `ordlog_offsets`, in a transaction of its own.
    fn row(
        self: Arc<Self>,
        sql: &'static str,
        with: Vec<Parameter>,
    ) -> impl Future<Output = Result<Option<Row>, Fault>> + Send;

    /// Stores all of the batch, or none of it.
    fn apply(self: Arc<Self>, batch: Batch) -> impl Future<Output = Result<(), Fault>> + Send;
}

struct Batch {
    /// The parameters of [`tables::STORE`] for each partition, in an order that all members share.
    progress: Vec<(Tenure, Vec<Parameter>)>,
    /// Each lane's steps, in order.
    runs: Vec<Vec<Step>>,
    /// For each handler.
    timeout: Duration,
    /// The latest session in which its progress is known to follow on from what is stored.
    #[cfg(feature = "postgres")]
    session: u64,
}

struct Step {
    /// Its place in the batch.
    index: usize,
    job: Job,
    /// The parameters of [`tables::MARK_REPLAYED`], if the record was parked.
    replay: Option<Vec<Parameter>>,
}

/// Why a batch was not stored.
enum Fault {
    /// It was rolled back, most likely because of the record at this place.
    Rejected { suspect: Option<usize>, cause: String },
    /// It was rolled back, since another member has claimed this partition.
    Fenced(Tenure),
    /// It did not begin, since another writer has the database.
    #[cfg(feature = "sqlite")]
    Busy,
    /// It did not begin, since the session has been replaced.
    #[cfg(feature = "postgres")]
    Replaced,
    /// It may or may not have been stored.
    Unknown(String),
    /// A handler has ended the transaction, so that a retry could repeat its effects.
    Escaped,
}

impl Fault {
    fn unknown(error: impl std::error::Error) -> Self {
        Self::Unknown(super::describe(&error))
    }

    fn into_error(self) -> ProcessError {
        ProcessError::Database(match self {
            Self::Rejected { cause, .. } | Self::Unknown(cause) => cause,
            Self::Fenced(_) => "another member has claimed the partition".into(),
            #[cfg(feature = "sqlite")]
            Self::Busy => "another writer keeps it locked".into(),
            #[cfg(feature = "postgres")]
            Self::Replaced => "the connection was lost".into(),
            Self::Escaped => "a handler committed or rolled back the transaction, which only ordlog may do".into(),
        })
    }
}
