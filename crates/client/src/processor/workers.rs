//! Runs handlers on long-lived tasks, with progress in the group's commits.
//!
//! A task for each record would cost more than all else that the processor does. Jobs are queued ahead, so that a
//! worker goes from one to the next without waiting for the driver.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::driver::{Desk, Done, Outcome};
use super::policy::Policy;
use super::runner::{Claimer, Runner, Start, Timer};
use super::scheduler::{LaneId, Tenure};
use super::{HandlerError, Job};

/// A worker goes on to another job only this soon after the driver has been sure of its membership.
const TRUST: Duration = Duration::from_millis(10);
/// How long handlers that never wait may keep the runtime's other tasks waiting.
const TIME_SLICE: Duration = Duration::from_micros(250);

type Report = (LaneId, Result<(), String>);

pub(super) struct Workers<H> {
    shared: Arc<Shared<H>>,
    /// No more than the concurrency, nor than have ever been needed at once.
    tasks: Vec<AbortHandle>,
    /// These two are filled and emptied outside the lock.
    jobs: Vec<(LaneId, Job)>,
    reports: Vec<Report>,
}

struct Shared<H> {
    handler: H,
    timeout: Duration,
    board: Mutex<Board>,
}

#[derive(Default)]
struct Board {
    /// No more than the concurrency.
    jobs: VecDeque<(LaneId, Job)>,
    trusted_until: Option<Instant>,
    /// What each worker is running.
    lanes: Vec<Option<LaneId>>,
    busy: usize,
    /// The bells of those that sleep.
    idle: Vec<Arc<Notify>>,
    reports: Vec<Report>,
}

impl Board {
    fn take_or_rest(&mut self, place: usize, bell: &Arc<Notify>, may_take: bool) -> Option<(LaneId, Job)> {
        let next = self.jobs.pop_front_if(|_| may_take);
        match next {
            Some((lane, _)) => (self.lanes[place], self.busy) = (Some(lane), self.busy + 1),
            None => self.idle.push(bell.clone()),
        }
        next
    }
}

impl<H, F> Shared<H>
where
    H: Fn(Job) -> F,
    F: Future<Output = Result<(), HandlerError>>,
{
    /// Ends only if its job's tenure has.
    async fn work(self: Arc<Self>, place: usize, driver: Arc<Notify>) -> Done<Infallible> {
        let (bell, mut timer) = (Arc::new(Notify::new()), Timer::new());
        loop {
            let mut now = Instant::now();
            let (mut slice_start, mut next) = (now, self.board.lock().take_or_rest(place, &bell, true));
            while let Some((lane, job)) = next {
                let result = timer.attempt(now, self.timeout, async { (self.handler)(job).await }).await;
                now = Instant::now();
                if timer.has_waited() {
                    slice_start = now;
                } else if now > slice_start + TIME_SLICE {
                    tokio::task::yield_now().await;
                    now = Instant::now();
                    slice_start = now;
                }
                let mut board = self.board.lock();
                if board.lanes[place].take_if(|current| *current == lane).is_none() {
                    return Done::Cancelled;
                } else if board.reports.is_empty() {
                    driver.notify_one();
                }
                board.busy -= 1;
                board.reports.push((lane, result));
                let is_trusted = Some(now) < board.trusted_until;
                next = board.take_or_rest(place, &bell, is_trusted);
            }
            bell.notified().await;
        }
    }
}

impl<H, F> Workers<H>
where
    H: Fn(Job) -> F + Send + Sync + 'static,
    F: Future<Output = Result<(), HandlerError>> + Send + 'static,
{
    pub fn new(policy: &Policy, handler: H) -> Self {
        let (board, tasks, jobs, reports) = Default::default();
        Self { shared: Arc::new(Shared { handler, timeout: policy.timeout, board }), tasks, jobs, reports }
    }

    fn hire(&self, desk: &mut Desk<Infallible>, place: usize) -> AbortHandle {
        desk.tasks.spawn(self.shared.clone().work(place, desk.bell.clone()))
    }
}

impl<H, F> Runner for Workers<H>
where
    H: Fn(Job) -> F + Send + Sync + 'static,
    F: Future<Output = Result<(), HandlerError>> + Send + 'static,
{
    type Report = Infallible;

    const ENOUGH_READY: usize = 256;

    fn claimer(&self) -> Claimer {
        Box::new(|id, commit| std::future::ready(Start::from_commit(&id, commit.as_ref())).boxed())
    }

    fn catch_up(&mut self, desk: &mut Desk<Infallible>) {
        std::mem::swap(&mut self.shared.board.lock().reports, &mut self.reports);
        for (lane, result) in self.reports.drain(..) {
            desk.settle(lane, result.map_or_else(Outcome::Failed, |()| Outcome::Handled(1)));
        }
    }

    fn start(&mut self, desk: &mut Desk<Infallible>, now: Instant) {
        let (most, queued) = (desk.policy.concurrency, self.shared.board.lock().jobs.len());
        self.jobs.extend(std::iter::from_fn(|| desk.next_job()).take(most - queued));
        let mut board = self.shared.board.lock();
        board.jobs.extend(self.jobs.drain(..));
        board.trusted_until = Some(now + TRUST);
        let (needed, idle) = (most.min(board.busy + board.jobs.len()), board.idle.len());
        let hired = self.tasks.len().max(needed);
        board.lanes.resize(hired, None);
        let woken = board.idle.split_off(idle.min(hired - needed));
        drop(board);
        woken.iter().for_each(|bell| bell.notify_one());
        while self.tasks.len() < hired {
            self.tasks.push(self.hire(desk, self.tasks.len()));
        }
        desk.workers = hired;
    }

    fn conclude(&mut self, _: &mut Desk<Infallible>, report: Infallible) {
        match report {}
    }

    fn recall(&mut self, desk: &mut Desk<Infallible>) {
        let jobs = std::mem::take(&mut self.shared.board.lock().jobs);
        jobs.into_iter().rev().for_each(|(lane, _)| desk.scheduler.put_back(lane, Vec::new()));
    }

    fn cancel(&mut self, desk: &mut Desk<Infallible>, tenure: Tenure) {
        let mut board = self.shared.board.lock();
        board.jobs.retain(|(lane, _)| lane.tenure != tenure);
        let places: Vec<_> = (0..self.tasks.len())
            .filter(|&place| board.lanes[place].take_if(|lane| lane.tenure == tenure).is_some())
            .collect();
        board.busy -= places.len();
        drop(board);
        for place in places {
            self.tasks[place].abort();
            self.tasks[place] = self.hire(desk, place);
        }
    }
}
