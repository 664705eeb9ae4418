//! The loop between the consumer, the scheduler and the handlers. It never waits for a handler, so it is always there
//! for the group.

mod desk;
mod handover;
mod held;

use std::collections::{BTreeMap, VecDeque};
use std::pin::pin;
use std::time::Duration;

pub(super) use desk::{Desk, Done, Outcome};
use futures_util::future::{BoxFuture, OptionFuture};
use handover::{Commits, Departure};
pub(super) use held::Flow;
use tokio::task::JoinError;
use tokio::time::{Instant, sleep_until};

use super::job::Stored;
use super::policy::Policy;
use super::runner::Runner;
use super::scheduler::Tenure;
use super::{DeadLetters, ProcessError};
use crate::net::later;
use crate::{Client, Consumer, Error, Event, Records, Result, Topic, TopicPartition};

/// Even with enough work in hand the consumer is asked this often, for rebalances and for other partitions' records.
const READ_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct Driver<R: Runner> {
    client: Client,
    group: String,
    consumer: Consumer,
    runner: R,
    desk: Desk<R::Report>,
    dead_letters: Option<DeadLetters>,
    tenures: BTreeMap<TopicPartition, Tenure>,
    /// Where each partition that is being claimed again had started.
    unstored: BTreeMap<TopicPartition, i64>,
    departures: VecDeque<Departure>,
    committing: Option<BoxFuture<'static, Result<Commits>>>,
    commit_at: Instant,
    /// Present while there is no hurry to read.
    read_at: Option<Instant>,
    last_read: Instant,
    stopping: bool,
}

impl<R: Runner> Driver<R> {
    pub fn new(
        client: &Client,
        topic: &str,
        group: String,
        policy: Policy,
        dead_letters: Option<DeadLetters>,
        runner: R,
    ) -> Result<Self> {
        Ok(Self {
            consumer: client.with(|config| config.auto_commit(false)).consumer(&Topic::new(topic), &group)?,
            commit_at: later(Instant::now(), client.config.auto_commit_interval),
            client: client.clone(),
            group,
            runner,
            desk: Desk::new(policy),
            dead_letters,
            tenures: BTreeMap::new(),
            unstored: BTreeMap::new(),
            departures: VecDeque::new(),
            committing: None,
            read_at: None,
            last_read: Instant::now(),
            stopping: false,
        })
    }

    pub async fn run(mut self, mut shutdown: BoxFuture<'static, ()>) -> Result<(), ProcessError> {
        let (mut news, mut can_read) = (self.dead_letters.clone(), true);
        let mut alarm = pin!(sleep_until(self.commit_at));
        loop {
            let wake_at = self.advance();
            if self.stopping && self.departures.is_empty() && self.committing.is_none() {
                break;
            }
            if wake_at != alarm.deadline() {
                alarm.as_mut().reset(wake_at);
            }
            tokio::select! {
                Some(done) = self.desk.tasks.join_next() => self.conclude(done),
                () = self.desk.bell.notified() => {}
                event = self.consumer.next_event(), if can_read && self.read_at.is_none() => match event {
                    Ok(Event::Records(records)) => self.receive(&records),
                    Ok(Event::Rebalance(rebalance)) => self.rebalance(rebalance),
                    Ok(_) => {}
                    Err(error) => {
                        can_read = false;
                        self.desk.failure.get_or_insert(error.into());
                    }
                },
                Some(result) = OptionFuture::from(self.committing.as_mut()) => self.committed(result),
                Some(read) = OptionFuture::from(news.as_mut().map(DeadLetters::changed)), if !self.stopping => {
                    self.desk.failure = self.desk.failure.take().or(read.err());
                }
                () = &mut shutdown, if !self.stopping => self.stop(),
                () = &mut alarm => {}
            }
        }
        let closed = self.consumer.close().await;
        self.desk.failure.map_or(Ok(closed?), Err)
    }

    /// Does all that needs no waiting, and tells when to look again.
    fn advance(&mut self) -> Instant {
        while let Some(done) = self.desk.tasks.try_join_next() {
            self.conclude(done);
        }
        self.runner.catch_up(&mut self.desk);
        self.reclaim_doubted();
        if self.desk.failure.is_some() {
            self.stop();
        }
        let now = Instant::now();
        self.commit_if_due(now);
        let retry_at = self.desk.scheduler.wake(now);
        let is_member = self.consumer.is_surely_member(now);
        if is_member && !self.stopping {
            self.desk.notice_replays();
            self.runner.start(&mut self.desk, now);
        } else {
            self.runner.recall(&mut self.desk);
        }
        let has_enough = is_member && self.desk.scheduler.ready() >= R::ENOUGH_READY;
        self.read_at = Some(self.last_read + READ_INTERVAL).filter(|read_at| has_enough && now < *read_at);
        self.regulate();
        let recheck = (!is_member).then(|| later(now, self.client.config.heartbeat_interval));
        let commit_at = self.departures.front().map_or(self.commit_at, |next| next.deadline.min(self.commit_at));
        // A commit under way wakes the loop itself.
        let commit_at = if self.committing.is_some() { later(now, self.client.config.api_timeout) } else { commit_at };
        retry_at.into_iter().chain(recheck).chain(self.read_at).fold(commit_at, Instant::min)
    }

    /// Partitions read ahead into a quarter of the memory. The rest is for fetches that were already under way.
    fn regulate(&mut self) {
        let Desk { held, scheduler, policy, .. } = &mut self.desk;
        let (quarter, total) =
            (policy.max_buffered_bytes / 4, held.keys().map(|id| scheduler.bytes(*id)).sum::<usize>());
        let share = quarter / held.len().max(1);
        for (tenure, held) in held {
            held.regulate(&mut self.consumer, scheduler.bytes(*tenure) > share, total > 3 * quarter);
        }
    }

    fn stop(&mut self) {
        if !std::mem::replace(&mut self.stopping, true) {
            self.depart(self.tenures.keys().cloned().collect(), None);
        }
    }

    fn receive(&mut self, records: &Records) {
        self.last_read = Instant::now();
        let mut current = None;
        for record in records {
            let id = record.source();
            current = current.filter(|(last, _)| std::ptr::eq(*last, id));
            current = current.or_else(|| Some((id, *self.tenures.get(id)?)));
            let Some((tenure, held)) = current.and_then(|(_, tenure)| Some((tenure, self.desk.held.get_mut(&tenure)?)))
            else {
                continue;
            };
            if record.offset() < held.next_offset {
                self.desk.failure.get_or_insert(ProcessError::Recreated(id.clone()));
                // Nothing more may be committed for it, and the other partitions' positions have passed this poll.
                self.desk.held.values_mut().for_each(|held| held.flow = Flow::Claiming);
                return;
            }
            held.first_offset.get_or_insert(record.offset());
            held.next_offset = record.offset() + 1;
            self.desk.push(tenure, Stored::copy(&record));
        }
        // From here on the scheduler knows what is unfinished.
        records.finish();
    }

    fn conclude(&mut self, done: Result<Done<R::Report>, JoinError>) {
        match done {
            Ok(Done::Lane(lane, outcome)) => self.desk.settle(lane, outcome),
            Ok(Done::Claimed(tenure, claimed)) => self.begin(tenure, claimed.0, claimed.1),
            Ok(Done::Runner(report)) => self.runner.conclude(&mut self.desk, report),
            Ok(Done::Fatal(error)) => drop(self.desk.failure.get_or_insert(*error)),
            Ok(Done::Cancelled) => {}
            Err(error) if error.is_cancelled() => {}
            Err(_) => drop(self.desk.failure.get_or_insert(Error::Closed.into())),
        }
    }
}
