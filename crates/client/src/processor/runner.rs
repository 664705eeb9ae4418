//! How handlers are run, and where their progress is kept.

use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::task::coop::unconstrained;
use tokio::time::{Instant, Sleep, sleep};

use super::checkpoint::Checkpoint;
use super::driver::Desk;
use super::error::verdict;
use super::scheduler::Tenure;
use super::{HandlerError, ProcessError};
use crate::net::later;
use crate::{Commit, TopicPartition};

/// Where an owner starts.
pub(super) struct Start {
    /// Without one, `auto.offset.reset` decides.
    pub checkpoint: Option<Checkpoint>,
    pub fence: Fence,
}

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Fence {
    /// What the database knows this owner by.
    pub owner: i64,
    /// The database session that it claimed in.
    pub session: u64,
}

impl Start {
    pub fn from_commit(id: &TopicPartition, commit: Option<&Commit>) -> Result<Self, ProcessError> {
        let parse = |commit: &Commit| Checkpoint::parse(commit.offset, &commit.metadata, format!("the commit of {id}"));
        Ok(Self { checkpoint: commit.map(parse).transpose()?, fence: Fence::default() })
    }
}

/// Takes over a partition, in which the group has this commit.
pub(super) type Claimer =
    Box<dyn FnOnce(TopicPartition, Option<Commit>) -> BoxFuture<'static, Result<Start, ProcessError>> + Send>;

pub(super) trait Runner: Send + 'static {
    /// What one of its tasks returns.
    type Report: Send + 'static;

    /// With this many lanes ready, more records would only crowd the CPU's cache.
    const ENOUGH_READY: usize = usize::MAX;

    fn claimer(&self) -> Claimer;

    /// Tells the desk what has happened that no task returns.
    fn catch_up(&mut self, desk: &mut Desk<Self::Report>);

    /// Starts as much of the ready work as it can. The membership was sure at `now`.
    fn start(&mut self, desk: &mut Desk<Self::Report>, now: Instant);

    fn conclude(&mut self, desk: &mut Desk<Self::Report>, report: Self::Report);

    /// Gives back the work that it has taken and not started.
    fn recall(&mut self, _: &mut Desk<Self::Report>) {}

    /// Cancels the handlers of a tenure that has ended.
    fn cancel(&mut self, _: &mut Desk<Self::Report>, _: Tenure) {}

    /// Asks that progress which no handler made, such as past parked records, be stored too.
    fn store_progress(&mut self) {}
}

/// Times one attempt after another. Moving a timer on costs far less than starting one.
pub(super) struct Timer {
    alarm: Pin<Box<Sleep>>,
    has_waited: bool,
}

impl Timer {
    pub fn new() -> Self {
        Self { alarm: Box::pin(sleep(Duration::ZERO)), has_waited: false }
    }

    /// Whether the last attempt let other tasks run.
    pub fn has_waited(&self) -> bool {
        self.has_waited
    }

    /// Gives the cause if the handler fails, panics or takes too long.
    pub async fn attempt(
        &mut self,
        start: Instant,
        limit: Duration,
        handler: impl Future<Output = Result<(), HandlerError>>,
    ) -> Result<(), String> {
        self.has_waited = false;
        let late = async {
            self.has_waited = true;
            self.alarm.as_mut().reset(later(start, limit));
            // A busy handler may have used up the task's budget.
            unconstrained(&mut self.alarm).await;
        };
        tokio::select! {
            biased;
            result = AssertUnwindSafe(handler).catch_unwind() => verdict(result),
            () = late => Err(too_slow(limit)),
        }
    }
}

pub(super) fn too_slow(limit: Duration) -> String {
    format!("the handler took more than {limit:?}")
}
