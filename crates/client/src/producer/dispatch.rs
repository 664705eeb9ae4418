//! Decides which batches leave and which have failed. It has no clock and does no I/O.

use std::collections::BTreeMap;

use ordlog_protocol::ErrorCode;
use ordlog_protocol::batch::Producer;
use ordlog_protocol::extension::STALE_PLACEMENT;
use tokio::time::Instant;

use super::Position;
use super::buffer::{Buffer, TopicBuffer};
use super::pipeline::{Fate, Pipeline};
use crate::net::later;
use crate::{Config, Error, Outcome, Result, TopicPartition};

/// A topic's position in the buffer, and a partition.
pub(super) type Lane = (usize, usize);

/// One batch in a request.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Parcel {
    pub lane: Lane,
    pub ticket: u64,
}

pub(super) trait Brokers {
    /// Whether a request can leave for `node` now. Asking shows that one is wanted.
    fn has_room(&mut self, node: i32) -> bool;
    /// Why `node` cannot be reached.
    fn problem(&self, node: i32) -> Option<Error>;
}

#[derive(Default)]
pub(super) struct Plan {
    pub requests: Vec<(i32, Vec<Parcel>)>,
    /// When there is next something to do, if nothing else happens.
    pub wake_at: Option<Instant>,
    pub lacks_metadata: bool,
    pub lacks_identity: bool,
    pub lacks_enrolment: bool,
}

impl Plan {
    fn wake(&mut self, time: Instant) {
        self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
    }
}

/// A batch that could leave.
struct Candidate {
    id: u64,
    lane: Lane,
    size: usize,
    due: bool,
}

pub(super) struct Dispatcher {
    pipelines: Vec<Vec<Pipeline>>,
    /// The producer id with sequence 0, or why there is none.
    pub identity: Result<Producer, Option<Error>>,
}

impl Dispatcher {
    pub fn new(config: &Config) -> Self {
        Self { pipelines: Vec::new(), identity: if config.idempotence { Err(None) } else { Ok(Producer::ANONYMOUS) } }
    }

    pub fn pipeline(&mut self, (topic, partition): Lane) -> &mut Pipeline {
        &mut self.pipelines[topic][partition]
    }

    pub fn plan(&mut self, config: &Config, buffer: &mut Buffer, brokers: &mut impl Brokers, now: Instant) -> Plan {
        if let Some(open) = buffer.transaction.as_ref().filter(|open| self.identity != Ok(open.identity)) {
            // A new epoch comes only between transactions, when nothing is on its way. Its sequences start at 0.
            self.pipelines.clear();
            self.identity = Ok(open.identity);
        }
        self.pipelines.resize_with(buffer.topics.len(), Vec::new);
        for topic in 0..buffer.topics.len() {
            self.pipelines[topic].resize_with(buffer.topics[topic].queues.len(), Pipeline::default);
            for partition in 0..self.pipelines[topic].len() {
                self.fail_hopeless(config, buffer, (topic, partition), brokers, now);
            }
            // A batch that moves to another queue is ready to leave from there, so one pass is enough.
            for partition in 0..self.pipelines[topic].len() {
                if self.pipelines[topic][partition].oldest().is_none() {
                    buffer.place_anew(&config.partitioner, (topic, partition));
                }
            }
        }
        if let Some(cause) = buffer.transaction.as_ref().and_then(|open| open.doom.as_ref()) {
            let cause = if let Error::Send(_) = cause { Error::Aborted } else { cause.clone() };
            self.fail_all(buffer, &cause, Pipeline::is_waiting);
        }
        buffer.sweep();

        let mut plan = Plan::default();
        let mut candidates = BTreeMap::new();
        for topic in 0..buffer.topics.len() {
            self.survey(config, buffer, topic, now, &mut plan, &mut candidates);
        }
        if let Some(open) = &mut buffer.transaction {
            plan.lacks_enrolment = open.want(candidates.values().flatten().map(|it| (it.lane, it.due)));
            candidates.values_mut().for_each(|candidates| candidates.retain(|it| open.admits(it.lane)));
        }
        for (node, mut candidates) in candidates {
            let has_room = brokers.has_room(node);
            let Ok(identity) = self.identity else {
                plan.lacks_identity = true;
                continue;
            };
            // Once one batch is due, the others ride along, oldest first.
            if !has_room || !candidates.iter().any(|candidate| candidate.due) {
                continue;
            }
            candidates.sort_unstable_by_key(|candidate| (!candidate.due, candidate.id));
            let (mut parcels, mut bytes) = (Vec::new(), 0);
            for Candidate { lane, size, .. } in candidates {
                bytes += size;
                if bytes > config.max_request_size && !parcels.is_empty() {
                    break;
                }
                let queue = &mut buffer.topics[lane.0].queues[lane.1];
                queue.usual_size = size;
                let ticket = self.pipeline(lane).send(node, identity, || queue.batches.pop_front());
                parcels.extend(ticket.map(|ticket| Parcel { lane, ticket }));
            }
            parcels.sort_unstable();
            plan.requests.push((node, parcels));
        }
        if let Some(open) = &mut buffer.transaction {
            open.has_begun |= !plan.requests.is_empty();
        }
        plan
    }

    fn survey(
        &mut self,
        config: &Config,
        buffer: &Buffer,
        topic: usize,
        now: Instant,
        plan: &mut Plan,
        candidates: &mut BTreeMap<i32, Vec<Candidate>>,
    ) {
        let lanes = self.pipelines[topic].iter().zip(&buffer.topics[topic].queues);
        let oldest = lanes.clone().filter_map(|(pipeline, queue)| pipeline.oldest().or(queue.batches.front()));
        // Records placed under an older partition count go first, or a key's next record could overtake them.
        let Some(layout) = oldest.map(|batch| batch.layout).min() else { return };
        for (partition, (pipeline, queue)) in lanes.enumerate() {
            let Some(batch) = pipeline.repeat().or(queue.batches.front()) else { continue };
            if pipeline.is_waiting() {
                plan.wake(later(batch.created, config.delivery_timeout));
                pipeline.retry_at().filter(|&time| time > now).inspect(|&time| plan.wake(time));
            }
            if self.identity.as_ref().is_ok_and(|identity| pipeline.has_exhausted(identity.id)) {
                self.identity = Err(None);
            }
            if pipeline.repeat().is_none() && buffer.topics[topic].is_misplaced(batch) {
                plan.lacks_metadata |= buffer.topics[topic].awaits_new_count();
                continue;
            }
            plan.lacks_metadata |= queue.leader.is_none();
            let Some(node) = queue.leader.filter(|&node| batch.layout == layout && pipeline.may_send(node, now)) else {
                continue;
            };
            let lingers_until = later(batch.created, config.linger);
            let due = now >= lingers_until
                || batch.id < buffer.flush_below
                || batch.size() >= config.batch_size
                || queue.batches.len() > 1
                || pipeline.repeat().is_some()
                || batch.members.is_some()
                || layout != buffer.topics[topic].layout;
            if !due {
                plan.wake(lingers_until);
            }
            candidates.entry(node).or_default().push(Candidate {
                id: batch.id,
                lane: (topic, partition),
                size: batch.size(),
                due,
            });
        }
    }

    fn fail_hopeless(
        &mut self,
        config: &Config,
        buffer: &mut Buffer,
        lane: Lane,
        brokers: &impl Brokers,
        now: Instant,
    ) {
        let identity_problem = self.identity.as_ref().err().and_then(Option::as_ref);
        let obstacle = |topic: &TopicBuffer| match topic.queues[lane.1].leader {
            _ if topic.problem.is_some() => topic.problem.clone(),
            _ if topic.awaits_new_count() => Some(Error::Broker {
                subject: format!("topic {}", topic.name),
                code: STALE_PLACEMENT,
                message: Some("it is growing, and its new partitions have not appeared".into()),
            }),
            Some(node) => brokers.problem(node).or_else(|| identity_problem.cloned()),
            None => Some(Error::refused(
                TopicPartition::new(topic.name.clone(), lane.1 as i32),
                ErrorCode::LeaderNotAvailable,
            )),
        };
        let pipeline = &mut self.pipelines[lane.0][lane.1];
        let mut survivors = Vec::new();
        for (batch, fate) in pipeline.give_up(config, now, || obstacle(&buffer.topics[lane.0])) {
            match fate {
                Fate::Fail(outcome, cause) => buffer.fail(lane, batch, outcome, cause),
                Fate::Requeue => survivors.push((batch, false)),
                Fate::Halve => survivors.push((batch, true)),
                Fate::PlaceAnew => {
                    let refused = &mut buffer.topics[lane.0].refused_count;
                    *refused = batch.placed_under.max(*refused);
                    survivors.push((batch, false));
                }
            }
        }
        for (batch, halve) in survivors.into_iter().rev() {
            buffer.requeue(lane, batch, halve);
        }
        let denied = identity_problem.filter(|problem| !problem.is_retriable());
        while pipeline.oldest().is_none()
            && let Some(batch) = buffer.topics[lane.0].queues[lane.1]
                .batches
                .pop_front_if(|batch| denied.is_some() || now >= later(batch.created, config.delivery_timeout))
        {
            let late = || obstacle(&buffer.topics[lane.0]).unwrap_or(Error::Backlog).after(config.delivery_timeout);
            let cause = denied.cloned().unwrap_or_else(late);
            buffer.fail(lane, batch, Outcome::NotWritten, cause);
        }
    }

    /// Takes the broker's answer about a parcel: its first offset, or an error.
    pub fn answered(
        &mut self,
        config: &Config,
        buffer: &mut Buffer,
        parcel: Parcel,
        answer: Result<i64>,
        now: Instant,
    ) {
        let pipeline = self.pipeline(parcel.lane);
        let offset = match answer {
            Ok(offset) => offset,
            Err(error) if error.code() == Some(ErrorCode::DuplicateSequenceNumber) => -1,
            Err(error) => return pipeline.failed(config, parcel.ticket, error, true, now),
        };
        if let Some(batch) = pipeline.acknowledged(parcel.ticket, now) {
            buffer.settle(batch, Ok(Position { partition: parcel.lane.1 as i32, offset }));
        }
    }

    /// Fails everything, since nothing more will be sent.
    pub fn abandon(&mut self, buffer: &mut Buffer) {
        self.fail_all(buffer, &Error::Closed, |_| true);
    }

    /// Fails what is queued, and what has been sent through the pipelines that are `done_for`.
    fn fail_all(&mut self, buffer: &mut Buffer, cause: &Error, done_for: impl Fn(&Pipeline) -> bool) {
        for topic in 0..buffer.topics.len() {
            for partition in 0..buffer.topics[topic].queues.len() {
                let pipeline = self.pipelines.get_mut(topic).and_then(|pipelines| pipelines.get_mut(partition));
                let pipeline = pipeline.filter(|pipeline| done_for(pipeline));
                let sent = pipeline.into_iter().flat_map(Pipeline::abandon).map(|batch| (batch, Outcome::Unknown));
                let queued = std::mem::take(&mut buffer.topics[topic].queues[partition].batches);
                for (batch, outcome) in sent.chain(queued.into_iter().map(|batch| (batch, Outcome::NotWritten))) {
                    buffer.fail((topic, partition), batch, outcome, cause.clone());
                }
            }
        }
    }
}
