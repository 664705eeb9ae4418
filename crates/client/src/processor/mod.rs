//! Runs a handler on each record: in parallel across keys, in order within each, with retries and commits.
//!
//! ```no_run
//! use ordlog_client::processor::{Backoff, Exhausted};
//! use ordlog_client::{Client, Topic};
//!
//! # async fn example(ctrl_c: impl Future + Send + 'static) -> Result<(), Box<dyn std::error::Error>> {
//! let client = Client::connect("localhost:9092").await?;
//! client
//!     .processor(&Topic::<String, i64>::new("deposits"), "billing")
//!     .concurrency(64)
//!     .retry(Backoff::exponential().attempts(5))
//!     .on_exhausted(Exhausted::DeadLetter("deposits.failed".into()))
//!     .shutdown_on(ctrl_c)
//!     .run(|job| async move {
//!         println!("{} paid {}", job.key()?, job.value()?);
//!         Ok(()) // an error is tried again, while its key waits
//!     })
//!     .await?;
//! # Ok(())
//! # }
//! ```

// Without a database, what only transactions need lies idle.
#![cfg_attr(not(any(feature = "postgres", feature = "sqlite")), allow(dead_code))]

mod checkpoint;
mod driver;
mod error;
mod job;
mod ledger;
mod parking;
mod policy;
mod runner;
mod scheduler;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub mod sql;
mod version;
mod workers;

use std::time::Duration;

use driver::Driver;
pub use error::{HandlerError, ProcessError, describe};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
pub use job::Job;
pub use parking::{DeadLetters, ParkedKey};
use policy::Policy;
pub use policy::{Backoff, Exhausted, Order};
use runner::Runner;
pub use version::{Version, Versioned};
use workers::Workers;

use crate::config::require;
use crate::{Client, Raw, Topic};

/// A processor at work. It is boxed, since the compiler cannot always tell that a handler's errors leave it `Send`.
pub type Running = BoxFuture<'static, Result<(), ProcessError>>;

/// A member of a group that has yet to be given its handler.
#[must_use = "a processor does nothing until it runs"]
pub struct Processor<K = Raw, V = Raw> {
    client: Client,
    topic: Topic<K, V>,
    group: String,
    policy: Policy,
    shutdown: BoxFuture<'static, ()>,
}

impl Client {
    /// A member of `group` that runs a handler on each record, and sees to scheduling, retries and offsets.
    pub fn processor<K, V>(&self, topic: &Topic<K, V>, group: &str) -> Processor<K, V> {
        Processor {
            client: self.clone(),
            topic: topic.clone(),
            group: group.to_owned(),
            policy: Policy::default(),
            shutdown: std::future::pending().boxed(),
        }
    }
}

impl<K: 'static, V: 'static> Processor<K, V> {
    pub fn order(mut self, order: Order) -> Self {
        self.policy.order = order;
        self
    }

    /// The most handlers at once. 64 by default.
    pub fn concurrency(mut self, handlers: usize) -> Self {
        self.policy.concurrency = handlers;
        self
    }

    /// The memory for unfinished records, which the partitions share. 64 MiB by default.
    pub fn max_buffered_bytes(mut self, bytes: usize) -> Self {
        self.policy.max_buffered_bytes = bytes;
        self
    }

    pub fn retry(mut self, backoff: Backoff) -> Self {
        self.policy.backoff = backoff;
        self
    }

    pub fn on_exhausted(mut self, exhausted: Exhausted) -> Self {
        self.policy.exhausted = exhausted;
        self
    }

    /// A handler that takes longer is cancelled, and has failed that attempt. Five minutes by default.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.policy.timeout = limit;
        self
    }

    /// How long running handlers may go on at a revocation or a shutdown, before they are cancelled. 20 s by default.
    pub fn drain_timeout(mut self, limit: Duration) -> Self {
        self.policy.drain_timeout = limit;
        self
    }

    /// Once `signal` completes, the processor drains, commits, leaves the group and returns.
    pub fn shutdown_on(mut self, signal: impl Future + Send + 'static) -> Self {
        self.shutdown = signal.map(drop).boxed();
        self
    }

    /// Runs until the shutdown or an error. `Ok` finishes a record; an error, a panic or a time-out fails the attempt.
    ///
    /// Delivery is at least once. Dropping the future is like a crash: handlers are cancelled, and what was finished
    /// since the last commit is delivered again.
    pub fn run<H, F>(self, handler: H) -> Running
    where
        H: Fn(Job<K, V>) -> F + Send + Sync + 'static,
        F: Future<Output = Result<(), HandlerError>> + Send + 'static,
    {
        let runner = Workers::new(&self.policy, move |job: Job| handler(job.typed()));
        self.drive(runner).boxed()
    }

    async fn drive(self, runner: impl Runner) -> Result<(), ProcessError> {
        let Self { client, topic, group, policy, shutdown } = self;
        require(policy.concurrency > 0, "a processor's concurrency must be at least 1")?;
        require(policy.backoff.attempts > 0, "a record needs at least 1 attempt")?;
        let dead_letters = match &policy.exhausted {
            Exhausted::Stop => None,
            Exhausted::DeadLetter(name) => {
                require(name != topic.name(), "the dead-letter topic must not be the one that is processed")?;
                require(policy.order != Order::None, "parking a key needs order by key or by partition")?;
                Some(DeadLetters::prepare(&client, name).await?)
            }
        };
        Driver::new(&client, topic.name(), group, policy, dead_letters, runner)?.run(shutdown).await
    }
}
