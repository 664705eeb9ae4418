//! The producer's background task: it carries out the dispatcher's plans over the network.

use std::collections::{BTreeMap, VecDeque};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_util::FutureExt;
use ordlog_protocol::StrBytes;
use ordlog_protocol::batch::Producer;
use ordlog_protocol::messages::{InitProducerIdRequest, ProduceRequest, ProduceResponse};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::dispatch::{Brokers, Dispatcher, Parcel, Plan};
use super::{Shared, request};
use crate::error::{check, check_explained};
use crate::net::{Connection, PERSISTENT, Refresher, Reply, backoff, later, sleep_until};
use crate::{Acks, Client, Error, Result};

/// A request that leaves just before its records' time is up still gets this long for its answer.
const LAST_CHANCE: Duration = Duration::from_secs(1);

pub(super) struct Sender {
    shared: Arc<Shared>,
    dispatcher: Dispatcher,
    links: Links,
    metadata: Refresher,
    identifying: JoinSet<Result<Producer>>,
    identity_failures: usize,
    names: Vec<Arc<str>>,
    /// The transactional id, and the newest version of Produce that its protocol allows.
    transactional: Option<(StrBytes, i16)>,
}

struct Links {
    client: Client,
    nodes: BTreeMap<i32, Link>,
    connecting: JoinSet<(i32, Result<Connection>)>,
}

#[derive(Default)]
struct Link {
    connection: Option<Connection>,
    in_flight: VecDeque<(Reply<ProduceResponse>, Vec<Parcel>)>,
    connecting: bool,
    failures: usize,
    problem: Option<Error>,
}

impl Brokers for Links {
    fn has_room(&mut self, node: i32) -> bool {
        let link = self.nodes.entry(node).or_default();
        if link.connection.as_ref().is_some_and(Connection::is_open) {
            return link.in_flight.len() < self.client.config.max_in_flight;
        }
        if link.in_flight.is_empty() && !std::mem::replace(&mut link.connecting, true) {
            let (client, failures) = (self.client.clone(), link.failures);
            self.connecting.spawn(async move {
                pause_after(&client, failures).await;
                (node, client.cluster.dedicated(node, &client.config).await)
            });
        }
        false
    }

    fn problem(&self, node: i32) -> Option<Error> {
        self.nodes.get(&node)?.problem.clone()
    }
}

async fn pause_after(client: &Client, failures: usize) {
    if failures > 0 {
        sleep(backoff(&client.config, failures)).await;
    }
}

/// The next answer from any broker. Those of one broker come in the order of their requests.
async fn next_answer(nodes: &mut BTreeMap<i32, Link>) -> (i32, Vec<Parcel>, Result<ProduceResponse>) {
    poll_fn(|context| {
        for (&node, link) in nodes.iter_mut() {
            if let Some((reply, _)) = link.in_flight.front_mut()
                && let Poll::Ready(response) = reply.poll_unpin(context)
                && let Some((_, parcels)) = link.in_flight.pop_front()
            {
                if let Some((connection, response)) = link.connection.as_ref().zip(response.as_ref().ok()) {
                    connection.note_throttle(response.throttle_time_ms);
                }
                return Poll::Ready((node, parcels, response));
            }
        }
        Poll::Pending
    })
    .await
}

impl Sender {
    pub fn new(shared: Arc<Shared>) -> Self {
        let client = &shared.client;
        let transactional =
            shared.buffer.lock().transaction.as_ref().map(|open| (open.id.clone(), open.dialect.produce));
        Self {
            transactional,
            dispatcher: Dispatcher::new(&client.config),
            links: Links { client: client.clone(), nodes: BTreeMap::new(), connecting: JoinSet::new() },
            metadata: Refresher::new(client.clone(), client.config.auto_create_topics),
            identifying: JoinSet::new(),
            identity_failures: 0,
            names: Vec::new(),
            shared,
        }
    }

    pub async fn run(mut self) {
        while let Some(plan) = self.plan() {
            if plan.requests.is_empty() {
                self.wait(plan.wake_at).await;
            }
            for (node, parcels) in plan.requests {
                self.send(node, parcels).await;
            }
        }
    }

    /// `None` once the producer is closed and every record has its result.
    fn plan(&mut self) -> Option<Plan> {
        let Shared { client, buffer, progress, enrol, .. } = &*self.shared;
        let mut buffer = buffer.lock();
        let before = buffer.bytes;
        let plan = self.dispatcher.plan(&client.config, &mut buffer, &mut self.links, Instant::now());
        if buffer.bytes < before {
            progress.notify_waiters();
        }
        self.names.extend(buffer.topics[self.names.len()..].iter().map(|topic| topic.name.clone()));
        if std::mem::take(&mut buffer.wants_metadata) || plan.lacks_metadata {
            self.metadata.hurry();
        }
        if plan.lacks_enrolment {
            enrol.notify_one();
        }
        if plan.lacks_identity && self.identifying.is_empty() {
            self.identifying.spawn(identify(client.clone(), self.identity_failures));
        }
        // A refusal fails the records that wait now. Later ones ask again.
        if let Err(problem) = &mut self.dispatcher.identity {
            problem.take_if(|problem| !problem.is_retriable());
        }
        (!buffer.closed || !buffer.is_settled_below(u64::MAX)).then_some(plan)
    }

    async fn wait(&mut self, wake_at: Option<Instant>) {
        let Shared { buffer, wake, progress, .. } = &*self.shared;
        tokio::select! {
            (node, parcels, response) = next_answer(&mut self.links.nodes) => self.answered(node, parcels, response),
            () = wake.notified() => {}
            () = sleep_until(wake_at) => {}
            Some(Ok((node, connection))) = self.links.connecting.join_next() => {
                let link = self.links.nodes.entry(node).or_default();
                link.failures = if connection.is_ok() { 0 } else { link.failures + 1 };
                link.problem = connection.as_ref().err().cloned();
                (link.connecting, link.connection) = (false, connection.ok());
                if let Some(problem) = &link.problem {
                    if link.failures == PERSISTENT {
                        tracing::warn!("records are waiting for broker {node}, which is still being tried: {problem}");
                    }
                    self.metadata.hurry();
                }
            }
            Some(Ok(identity)) = self.identifying.join_next() => {
                self.identity_failures = if identity.is_ok() { 0 } else { self.identity_failures + 1 };
                self.dispatcher.identity = identity.map_err(Some);
            }
            described = self.metadata.next(|| Some(self.names.clone())) => {
                let mut buffer = buffer.lock();
                for topic in &mut buffer.topics {
                    match described.as_ref().map(|topics| topics.iter().find(|(name, _)| *name == topic.name)) {
                        Ok(Some((_, Ok(info)))) => topic.update(info),
                        Ok(Some((_, Err(problem)))) | Err(problem) => topic.problem = Some(problem.clone()),
                        Ok(None) => {}
                    }
                }
                buffer.refreshes += 1;
                progress.notify_waiters();
            }
        }
    }

    async fn send(&mut self, node: i32, parcels: Vec<Parcel>) {
        match self.submit(node, &parcels).await {
            Ok(reply) => self.links.nodes.entry(node).or_default().in_flight.push_back((reply, parcels)),
            Err(error) => {
                for Parcel { lane, ticket } in parcels {
                    self.dispatcher.pipeline(lane).failed(
                        &self.shared.client.config,
                        ticket,
                        error.clone(),
                        false,
                        Instant::now(),
                    );
                }
            }
        }
    }

    async fn submit(&mut self, node: i32, parcels: &[Parcel]) -> Result<Reply<ProduceResponse>> {
        let Client { config, cluster } = &self.shared.client;
        let mut batches = Vec::with_capacity(parcels.len());
        let mut oldest = Instant::now();
        for &Parcel { lane, ticket } in parcels {
            let attempt = self.dispatcher.pipeline(lane).attempt(ticket).ok_or(Error::Closed)?;
            oldest = oldest.min(attempt.batch.created);
            let sealed = attempt.batch.seal(config.compression, attempt.producer, &cluster.pool).await?;
            let (topic, partition, placed_under) = (&*self.names[lane.0], lane.1 as i32, attempt.batch.placed_under);
            batches.push(request::Sealed { topic, partition, placed_under, bytes: sealed });
        }
        let time_left = later(oldest, config.delivery_timeout).saturating_duration_since(Instant::now());
        let timeout = config.request_timeout.min(time_left.max(LAST_CHANCE));
        let connection = self.links.nodes.get(&node).and_then(|link| link.connection.as_ref()).ok_or(Error::Closed)?;
        let (name, newest) = self.transactional.as_ref().map(|(name, newest)| (name.as_str(), *newest)).unzip();
        let version = connection.version::<ProduceRequest>()?.min(newest.unwrap_or(i16::MAX));
        let encode = |id| request::encode(config, &connection.client_id, name, id, version, &batches);
        connection.submit(version, timeout, (config.acks == Acks::None).then(ProduceResponse::default), encode)
    }

    fn answered(&mut self, node: i32, parcels: Vec<Parcel>, response: Result<ProduceResponse>) {
        let config = &self.shared.client.config;
        let mut answers = foldhash::HashMap::default();
        for topic in response.iter().flat_map(|response| &response.responses) {
            answers
                .extend(topic.partition_responses.iter().map(|answer| ((topic.name.as_str(), answer.index), answer)));
        }
        let (mut buffer, now) = (self.shared.buffer.lock(), Instant::now());
        for parcel in parcels {
            let answer = match (&response, answers.get(&(&*self.names[parcel.lane.0], parcel.lane.1 as i32))) {
                (Err(error), _) => Err(error.clone()),
                (_, Some(answer)) => {
                    let detail =
                        answer.record_errors.first().and_then(|error| error.batch_index_error_message.as_ref());
                    check_explained(
                        answer.error_code,
                        detail.or(answer.error_message.as_ref()),
                        format_args!("broker {node}"),
                    )
                    .map(|()| answer.base_offset)
                }
                (_, None) if config.acks == Acks::None => Ok(-1),
                (_, None) => Err(Error::Protocol {
                    address: format!("broker {node}").into(),
                    cause: "it left a partition unanswered".into(),
                }),
            };
            if answer.as_ref().is_err_and(Error::is_retriable) {
                self.metadata.hurry();
            }
            self.dispatcher.answered(config, &mut buffer, parcel, answer, now);
        }
        drop(buffer);
        self.shared.progress.notify_waiters();
    }
}

/// The task also ends when its runtime does, and nobody may be left waiting.
impl Drop for Sender {
    fn drop(&mut self) {
        let mut buffer = self.shared.buffer.lock();
        buffer.closed = true;
        self.dispatcher.abandon(&mut buffer);
        self.shared.progress.notify_waiters();
    }
}

async fn identify(client: Client, failures: usize) -> Result<Producer> {
    pause_after(&client, failures).await;
    let request = InitProducerIdRequest::default().with_transactional_id(None).with_transaction_timeout_ms(i32::MAX);
    let response = client.cluster.ask_any(&request).await?;
    check(response.error_code, "a producer id")?;
    Ok(Producer { id: response.producer_id.0, epoch: response.producer_epoch, base_sequence: 0, transactional: false })
}
