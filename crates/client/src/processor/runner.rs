//! How handlers are run, and where their progress is kept.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::checkpoint::Checkpoint;
use super::driver::{Desk, Done, Outcome};
use super::error::verdict;
use super::policy::Policy;
use super::{HandlerError, Job, ProcessError};
use crate::{Commit, TopicPartition};

/// Where an owner starts.
pub(super) struct Start {
    /// Without one, `auto.offset.reset` decides.
    pub checkpoint: Option<Checkpoint>,
    /// What the database knows this owner by.
    pub fence: i64,
}

impl Start {
    pub fn from_commit(id: &TopicPartition, commit: Option<&Commit>, fence: i64) -> Result<Self, ProcessError> {
        let parse = |commit: &Commit| Checkpoint::parse(commit.offset, &commit.metadata, format!("the commit of {id}"));
        Ok(Self { checkpoint: commit.map(parse).transpose()?, fence })
    }
}

/// Takes over a partition, in which the group has this commit.
pub(super) type Claimer =
    Box<dyn FnOnce(TopicPartition, Option<Commit>) -> BoxFuture<'static, Result<Start, ProcessError>> + Send>;

pub(super) trait Runner: Send + 'static {
    /// What one of its tasks returns.
    type Report: Send + 'static;

    fn claimer(&self) -> Claimer;

    /// Starts as much of the ready work as it can.
    fn start(&mut self, desk: &mut Desk<Self::Report>);

    fn conclude(&mut self, desk: &mut Desk<Self::Report>, report: Self::Report);

    /// Asks that progress which no handler made, such as past parked records, be stored too.
    fn store_progress(&mut self) {}
}

/// A task for each attempt, with progress in the group's commits.
pub(super) struct Concurrent<H> {
    handler: Arc<H>,
    timeout: Duration,
}

impl<H> Concurrent<H> {
    pub fn new(policy: &Policy, handler: H) -> Self {
        Self { handler: Arc::new(handler), timeout: policy.timeout }
    }
}

impl<H, F> Runner for Concurrent<H>
where
    H: Fn(Job) -> F + Send + Sync + 'static,
    F: Future<Output = Result<(), HandlerError>> + Send + 'static,
{
    type Report = std::convert::Infallible;

    fn claimer(&self) -> Claimer {
        Box::new(|id, commit| std::future::ready(Start::from_commit(&id, commit.as_ref(), 0)).boxed())
    }

    fn start(&mut self, desk: &mut Desk<Self::Report>) {
        while let Some((lane, job)) = desk.next_job() {
            let (handler, limit) = (self.handler.clone(), self.timeout);
            desk.spawn(lane.tenure, async move {
                let result = attempt(limit, async move { handler(job).await }).await;
                Done::Lane(lane, result.map_or_else(Outcome::Failed, |()| Outcome::Handled(1)))
            });
        }
    }

    fn conclude(&mut self, _: &mut Desk<Self::Report>, report: Self::Report) {
        match report {}
    }
}

/// Gives the cause if the handler fails, panics or takes too long.
pub(super) async fn attempt(
    limit: Duration,
    handler: impl Future<Output = Result<(), HandlerError>>,
) -> Result<(), String> {
    let result = tokio::time::timeout(limit, AssertUnwindSafe(handler).catch_unwind()).await;
    verdict(result.map_err(|_| too_slow(limit))?)
}

pub(super) fn too_slow(limit: Duration) -> String {
    format!("the handler took more than {limit:?}")
}
