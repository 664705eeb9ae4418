//! The task that ends transactions. A caller that stops waiting therefore leaves none of them half ended.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::try_join_all;
use ordlog_protocol::ErrorCode;
use tokio::sync::{mpsc, oneshot};

use super::TransactionError;
use super::open::{Dialect, Open};
use super::requests::Requests;
use crate::consumer::Consumed;
use crate::producer::Handle;
use crate::{Error, Result, TopicPartition};

pub(super) type Verdict = Result<(), TransactionError>;

pub(super) enum Task {
    /// Abort whatever is open, so that a transaction can begin.
    Clear,
    Commit(Vec<Consumed>),
    /// Tell how the last commit ended, and repeat it if that is not known.
    Resolve,
}

pub(super) struct Clerk {
    handle: Arc<Handle>,
    requests: Requests,
    phase: Phase,
    last_commit: Verdict,
    /// How many requests have asked for the last commit.
    attempts: AtomicUsize,
}

enum Phase {
    Working,
    /// The transaction has ended, but its epoch may have writes on their way and gaps in its sequences.
    NeedsEpoch,
    /// The coordinator may have decided to commit, so nothing else may be asked of it.
    Committing(Vec<Consumed>),
    Stopped(TransactionError),
}

impl Clerk {
    pub fn new(handle: Arc<Handle>, requests: Requests) -> Self {
        Self { handle, requests, phase: Phase::Working, last_commit: Ok(()), attempts: AtomicUsize::new(0) }
    }

    pub async fn run(mut self, mut tasks: mpsc::Receiver<(Task, oneshot::Sender<Verdict>)>) {
        loop {
            let next = tokio::select! {
                next = tasks.recv() => next,
                () = self.handle.0.enrol.notified() => {
                    self.enrol().await;
                    continue;
                }
            };
            let Some((task, reply)) = next else { break };
            let verdict = match task {
                Task::Clear => self.clear().await,
                Task::Commit(consumed) => {
                    self.last_commit = self.commit(consumed).await;
                    self.last_commit.clone()
                }
                Task::Resolve => {
                    if let Phase::Committing(_) = self.phase {
                        self.last_commit = self.decide().await;
                    }
                    self.last_commit.clone()
                }
            };
            reply.send(verdict).ok();
        }
        if let Phase::Committing(consumed) = self.phase {
            consumed.into_iter().for_each(Consumed::abandon);
        }
    }

    fn with_open<T: Default>(&self, change: impl FnOnce(&mut Open) -> T) -> T {
        self.handle.0.buffer.lock().transaction.as_mut().map(change).unwrap_or_default()
    }

    /// Has the coordinator add the partitions that batches are waiting for.
    async fn enrol(&self) {
        let shared = &self.handle.0;
        let lanes = self.with_open(|open| {
            let lanes = Vec::from_iter(open.wanted.difference(&open.enrolled).copied().filter(|_| open.doom.is_none()));
            open.has_begun |= !lanes.is_empty();
            lanes
        });
        if lanes.is_empty() {
            return;
        }
        let partitions: Vec<_> = {
            let topics = &shared.buffer.lock().topics;
            lanes.iter().map(|&(topic, index)| TopicPartition::new(topics[topic].name.clone(), index as i32)).collect()
        };
        match self.requests.add_partitions(&partitions).await {
            Ok(()) => self.with_open(|open| open.enrolled.extend(lanes)),
            Err(cause) => shared.buffer.lock().doom(cause),
        }
        shared.wake.notify_one();
    }

    /// Waits until every record has its result.
    async fn flush(&self) {
        let enrolling = async {
            loop {
                self.handle.0.enrol.notified().await;
                self.enrol().await;
            }
        };
        tokio::select! {
            // A failure also dooms the transaction, and is reported from there.
            _ = self.handle.0.flush() => {}
            () = enrolling => {}
        }
    }

    async fn commit(&mut self, consumed: Vec<Consumed>) -> Verdict {
        let is_doomed = self.with_open(|open| {
            open.has_begun |= !consumed.is_empty() && open.doom.is_none();
            open.doom.is_some()
        });
        if !is_doomed {
            // The offsets travel beside the records, which saves a round trip.
            let offsets = async {
                let sending: Vec<_> = consumed.iter().map(|part| self.requests.send_offsets(part)).collect();
                if let Err(cause) = try_join_all(sending).await {
                    self.handle.0.buffer.lock().doom(cause);
                    self.handle.0.wake.notify_one();
                }
            };
            tokio::join!(self.flush(), offsets);
        }
        match self.with_open(|open| (open.doom.clone(), open.has_begun)) {
            (Some(cause), _) => {
                drop(consumed);
                self.abort_for(cause).await
            }
            (None, false) => Ok(()),
            (None, true) => {
                self.phase = Phase::Committing(consumed);
                self.attempts.store(0, Relaxed);
                self.decide().await
            }
        }
    }

    /// Asks the coordinator to commit.
    async fn decide(&mut self) -> Verdict {
        let result = self.requests.end(true, &self.attempts).await;
        let may_have_committed = self.attempts.load(Relaxed) > 1;
        if let Err(cause) = &result {
            let is_refusal = matches!(cause, Error::Broker { .. });
            if !is_refusal || may_have_committed && !is_fencing(cause) && !forbids_commit(cause) {
                return Err(TransactionError::InDoubt(cause.clone()));
            }
        }
        let Phase::Committing(consumed) = std::mem::replace(&mut self.phase, Phase::Working) else { return Ok(()) };
        match result {
            Ok(()) => {
                consumed.into_iter().for_each(Consumed::committed);
                self.reopen();
                Ok(())
            }
            Err(cause) if forbids_commit(&cause) => {
                drop(consumed);
                self.abort_for(cause).await
            }
            Err(cause) => {
                consumed.into_iter().filter(|_| may_have_committed).for_each(Consumed::abandon);
                Err(self.stop(cause, may_have_committed))
            }
        }
    }

    async fn abort_for(&mut self, cause: Error) -> Verdict {
        match self.clear().await {
            // An abort that is not confirmed yet is repeated before the next transaction.
            Ok(()) | Err(TransactionError::Aborted(_)) => Err(TransactionError::Aborted(cause)),
            Err(stopped) => Err(stopped),
        }
    }

    async fn clear(&mut self) -> Verdict {
        match &self.phase {
            Phase::Stopped(error) => return Err(error.clone()),
            Phase::Committing(_) => return self.last_commit.clone(),
            Phase::Working | Phase::NeedsEpoch => {}
        }
        let is_untouched = {
            let buffer = self.handle.0.buffer.lock();
            let is_fresh = |open: &Open| !open.has_begun && open.doom.is_none();
            buffer.is_settled_below(u64::MAX) && buffer.transaction.as_ref().is_some_and(is_fresh)
        };
        if is_untouched {
            return Ok(());
        }
        self.handle.0.buffer.lock().doom(Error::Aborted);
        self.flush().await;
        match self.abort().await {
            Ok(()) => {
                self.reopen();
                Ok(())
            }
            Err(cause @ Error::TimedOut { .. }) => Err(TransactionError::Aborted(cause)),
            Err(cause) => Err(self.stop(cause, false)),
        }
    }

    async fn abort(&mut self) -> Result<()> {
        if matches!(self.phase, Phase::Working) && self.with_open(|open| open.has_begun) {
            // This comes first because it is refused if there is a successor, whose transaction a new epoch would abort.
            match self.requests.end(false, &AtomicUsize::new(0)).await {
                Ok(()) if self.requests.dialect == Dialect::EPOCHS => {}
                Ok(()) => self.phase = Phase::NeedsEpoch,
                // The coordinator has not heard of the transaction.
                Err(cause) if cause.code() == Some(ErrorCode::InvalidTxnState) => self.phase = Phase::NeedsEpoch,
                Err(cause) => return Err(cause),
            }
        }
        if let Phase::NeedsEpoch = self.phase {
            self.requests.raise_epoch().await?;
            self.phase = Phase::Working;
        }
        Ok(())
    }

    /// Makes ready for the next transaction, to which the last one's failures mean nothing.
    fn reopen(&self) {
        let Requests { id, dialect, identity, .. } = &self.requests;
        let mut buffer = self.handle.0.buffer.lock();
        buffer.topics.iter_mut().for_each(|topic| topic.resume(None));
        (buffer.transaction, buffer.failure) = (Some(Open::new(id.0.clone(), *dialect, *identity)), None);
    }

    fn stop(&mut self, cause: Error, may_have_committed: bool) -> TransactionError {
        let error = match is_fencing(&cause) {
            true => TransactionError::Fenced { id: self.requests.id.0.to_string(), may_have_committed },
            false => TransactionError::Failed(cause),
        };
        self.phase = Phase::Stopped(error.clone());
        error
    }
}

/// Brokers before Kafka 2.7 know only the second code.
fn is_fencing(error: &Error) -> bool {
    matches!(error.code(), Some(ErrorCode::ProducerFenced | ErrorCode::InvalidProducerEpoch))
}

/// Whether the coordinator says that the transaction is aborted, or must be.
fn forbids_commit(error: &Error) -> bool {
    matches!(error.code(), Some(ErrorCode::InvalidTxnState | ErrorCode::TransactionAbortable))
}
