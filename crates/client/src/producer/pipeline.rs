//! One partition's batches that have left and have no result yet: their sequences, retries and failures.
//!
//! After an error nothing more leaves until every answer is in. Only the oldest batch's error counts, since later
//! ones may merely follow from it. Batches are then repeated one at a time, with the bytes that they had.

use std::collections::VecDeque;
use std::time::Duration;

use ordlog_protocol::ErrorCode;
use ordlog_protocol::batch::{Producer, following_sequence};
use ordlog_protocol::extension::STALE_PLACEMENT;
use tokio::time::Instant;

use super::batch::Batch;
use crate::net::{backoff_after, later};
use crate::{Config, Error, Outcome};

/// After this long a broker may have forgotten the producer.
const MEMORY: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Pipeline {
    attempts: VecDeque<Attempt>,
    in_flight: usize,
    node: i32,
    next_ticket: u64,
    /// The id, epoch and sequence of the next new batch. Brokers check these per partition.
    next: Option<Producer>,
    /// A broker accepts any sequence from a producer that it does not know, so a second batch could overtake the first.
    /// Batches overlap only while a recent acknowledgement rules that out.
    proven_until: Option<Instant>,
    retry_at: Option<Instant>,
}

pub(super) struct Attempt {
    pub batch: Batch,
    pub producer: Producer,
    pub ticket: u64,
    tries: usize,
    maybe_written: bool,
    /// Its latest error, and whether that came while it was the oldest.
    error: Option<(Error, bool)>,
}

impl Attempt {
    fn is_stale(&self, error: &Error) -> bool {
        self.batch.placed_under > 0 && error.code() == Some(STALE_PLACEMENT)
    }
}

/// What becomes of a batch when the pipeline starts over.
pub(super) enum Fate {
    Fail(Outcome, Error),
    Requeue,
    Halve,
    /// The topic has grown since its keys were placed.
    PlaceAnew,
}

impl Pipeline {
    pub fn oldest(&self) -> Option<&Batch> {
        self.attempts.front().map(|attempt| &attempt.batch)
    }

    pub fn is_waiting(&self) -> bool {
        self.in_flight == 0
    }

    pub fn retry_at(&self) -> Option<Instant> {
        self.retry_at
    }

    pub fn may_send(&self, node: i32, now: Instant) -> bool {
        match self.in_flight {
            0 => self.retry_at.is_none_or(|time| time <= now),
            _ => node == self.node && self.proven_until.is_some_and(|time| now < time),
        }
    }

    /// The batch that must be repeated before any new one leaves.
    pub fn repeat(&self) -> Option<&Batch> {
        self.oldest().filter(|_| self.is_waiting())
    }

    /// Whether the epochs of this producer id are used up.
    pub fn has_exhausted(&self, id: i64) -> bool {
        self.next.is_some_and(|next| next.id == id && next.epoch == i16::MAX)
    }

    /// Sends the batch that must be repeated, or else a new one, and gives its ticket.
    pub fn send(&mut self, node: i32, identity: Producer, new: impl FnOnce() -> Option<Batch>) -> Option<u64> {
        let attempt = if self.repeat().is_some() {
            self.attempts.front_mut()?
        } else {
            let batch = new()?;
            let producer = self.next.filter(|next| next.epoch < i16::MAX).unwrap_or(identity);
            let base_sequence = following_sequence(producer.base_sequence, batch.count as i32);
            self.next = (producer != Producer::ANONYMOUS).then_some(Producer { base_sequence, ..producer });
            self.next_ticket += 1;
            self.attempts.push_back_mut(Attempt {
                batch,
                producer,
                ticket: self.next_ticket,
                tries: 0,
                maybe_written: false,
                error: None,
            })
        };
        attempt.tries += 1;
        self.in_flight += 1;
        (self.node, self.retry_at) = (node, None);
        Some(attempt.ticket)
    }

    pub fn attempt(&mut self, ticket: u64) -> Option<&mut Attempt> {
        self.attempts.iter_mut().find(|attempt| attempt.ticket == ticket)
    }

    pub fn acknowledged(&mut self, ticket: u64, now: Instant) -> Option<Batch> {
        let attempt = self.attempts.remove(self.attempts.iter().position(|attempt| attempt.ticket == ticket)?)?;
        self.in_flight -= 1;
        self.proven_until = (self.in_flight == self.attempts.len()).then(|| now + MEMORY);
        Some(attempt.batch)
    }

    /// `sent` tells whether the request may have reached the broker.
    pub fn failed(&mut self, config: &Config, ticket: u64, error: Error, sent: bool, now: Instant) {
        let oldest = self.attempts.front().is_some_and(|attempt| attempt.ticket == ticket);
        let Some(attempt) = self.attempt(ticket) else { return };
        attempt.maybe_written |= sent && !error.code().is_some_and(precedes_append);
        // The broker looks for an earlier copy first, and will refuse any that is still on its way.
        let is_unknown_there = error.code() == Some(ErrorCode::OutOfOrderSequenceNumber)
            && !attempt.producer.transactional
            && now < attempt.batch.created + MEMORY;
        if oldest && (attempt.is_stale(&error) || is_unknown_there) && attempt.producer != Producer::ANONYMOUS {
            attempt.maybe_written = false;
        }
        let pause = backoff_after(config, attempt.tries, &error);
        attempt.error = Some((error, oldest));
        self.retry_at = Some(later(now, pause));
        self.in_flight -= 1;
        self.proven_until = None;
    }

    /// Empties the pipeline if its oldest batch cannot be repeated as it is. `obstacle` is what keeps it from leaving.
    pub fn give_up(
        &mut self,
        config: &Config,
        now: Instant,
        obstacle: impl FnOnce() -> Option<Error>,
    ) -> Vec<(Batch, Fate)> {
        use ErrorCode::*;
        let Some(head @ Attempt { error: Some((error, own)), .. }) =
            self.attempts.front().filter(|_| self.is_waiting())
        else {
            return Vec::new();
        };
        let outcome = if head.maybe_written { Outcome::Unknown } else { Outcome::NotWritten };
        // A transaction cannot change its epoch. It uses the sequences again, so none of them may still be on its way.
        let rewound = Some(head.producer).filter(|producer| producer.transactional);
        let is_contested = rewound.is_some() && self.attempts.iter().any(|attempt| attempt.maybe_written);
        let may_rebuild = *own && !head.maybe_written && !is_contested;
        let (fate, cause) = match error.code() {
            _ if now >= later(head.batch.created, config.delivery_timeout) => {
                (None, obstacle().unwrap_or_else(|| error.clone()).after(config.delivery_timeout))
            }
            _ if may_rebuild && head.is_stale(error) => (Some(Fate::PlaceAnew), error.clone()),
            Some(MessageTooLarge | RecordListTooLarge) if may_rebuild && head.batch.count > 1 => {
                (Some(Fate::Halve), error.clone())
            }
            Some(OutOfOrderSequenceNumber | UnknownProducerId | InvalidProducerEpoch)
                if may_rebuild && rewound.is_none() =>
            {
                (Some(Fate::Requeue), error.clone())
            }
            _ if head.tries > config.retries && head.maybe_written => (None, error.clone()),
            _ if !own || error.is_retriable() && head.tries <= config.retries => return Vec::new(),
            _ => (None, error.clone()),
        };
        let mut first = Some(fate.unwrap_or_else(|| Fate::Fail(outcome, cause.clone())));
        // Behind a gap in the sequence nothing can have been written.
        let behind_gap = self.next.is_some() && !head.maybe_written;
        // A new epoch fences whatever of the old one is still on its way.
        let bumped = self.next.map(|next| Producer { epoch: next.epoch.saturating_add(1), base_sequence: 0, ..next });
        self.next = rewound.or(bumped);
        let fates = self.attempts.drain(..).map(|attempt| {
            let unknown = attempt.maybe_written && !behind_gap;
            let follower = || if unknown { Fate::Fail(Outcome::Unknown, cause.clone()) } else { Fate::Requeue };
            (attempt.batch, first.take().unwrap_or_else(follower))
        });
        fates.collect()
    }

    /// Takes every batch out, whatever is known of it.
    pub fn abandon(&mut self) -> impl Iterator<Item = Batch> {
        self.attempts.drain(..).map(|attempt| attempt.batch)
    }
}

/// Whether a broker gives this error only before it appends. A change of leader may also be reported afterwards.
fn precedes_append(code: ErrorCode) -> bool {
    use ErrorCode::*;
    matches!(
        code,
        STALE_PLACEMENT
            | CorruptMessage
            | MessageTooLarge
            | RecordListTooLarge
            | InvalidRecord
            | InvalidTimestamp
            | InvalidTopicException
            | InvalidRequiredAcks
            | NotEnoughReplicas
            | OutOfOrderSequenceNumber
            | UnknownProducerId
            | InvalidProducerEpoch
            | ProducerFenced
            | ConcurrentTransactions
            | InvalidTxnState
            | TransactionAbortable
            | TopicAuthorizationFailed
            | ClusterAuthorizationFailed
            | PolicyViolation
            | UnsupportedCompressionType
            | UnsupportedForMessageFormat
    )
}
