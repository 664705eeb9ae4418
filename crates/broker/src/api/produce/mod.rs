//! Version 7 allows zstd, 8 adds error messages, 12 adds partitions to a transaction, and 13 names topics by id.
//! `acks=1` is as durable as `acks=all`.

mod check;
mod enlist;
mod setback;

use std::cell::RefCell;
use std::sync::atomic::Ordering::Relaxed;

use check::{Check, Checked};
use ordlog_protocol::ErrorCode;
use ordlog_protocol::compression::Inflater;
use ordlog_protocol::messages::{ProduceRequest, ProduceResponse};

pub use self::setback::Setback;
use super::Client;
use crate::clock;
use crate::cluster::Cluster;
use crate::commit::{Outcomes, Receipt};
use crate::growth::producers::hold_for_straggler;
use crate::net::Fault;
use crate::store::UNWRITTEN_BUDGET;
use crate::watch::producers::Sender;

/// What one batch and one request may inflate to on a network thread. Larger ones would hold up other clients.
const INLINE_BATCH_BYTES: usize = 4 << 20;
const INLINE_REQUEST_BYTES: usize = 16 << 20;

thread_local!(static INFLATER: RefCell<Inflater> = RefCell::default());

/// The reply, in which each partition without an error awaits a command's outcome.
pub struct Draft {
    pub response: ProduceResponse,
    acks: i16,
    is_from_stock_client: bool,
}

pub async fn begin(client: &mut Client<'_>, request: ProduceRequest) -> Result<(Receipt, Draft), Fault> {
    let (cluster, version, acks) = (client.cluster, client.version, request.acks);
    // Producers are held back to the pace of the disk.
    cluster.bells.await_memory(&cluster.store, UNWRITTEN_BUDGET).await;
    let (max_bytes, suspects) = (cluster.settings.max_request_bytes, std::mem::take(&mut client.conduct.suspects));
    let (now_ms, transactional_id) = (clock::unix_ms(), request.transactional_id.clone());
    let keys_to_look_at = *client.watch.keys_left(now_ms);
    let mut checked =
        INFLATER.with_borrow_mut(|inflater| {
            Check::new(cluster, version, now_ms, inflater, INLINE_BATCH_BYTES, INLINE_REQUEST_BYTES.min(max_bytes))
                .request(&request, suspects, keys_to_look_at)
        });
    if checked.ran_out {
        let (_turn, node) = (client.node.large_inflations.acquire().await, client.node.clone());
        let suspects = checked.suspects;
        let check = move || {
            Check::new(&node.cluster, version, now_ms, &mut Inflater::default(), max_bytes, max_bytes).request(
                &request,
                suspects,
                keys_to_look_at,
            )
        };
        checked = tokio::task::spawn_blocking(check).await.map_err(|_| Fault::Gone)?;
    }
    *client.watch.keys_left(now_ms) = checked.keys_to_look_at;
    // Under `acks=0` nothing is retried, so nothing is reordered.
    let sender = Sender { client_id: &client.id, host: &client.host, is_pipelining: client.is_pipelining && acks != 0 };
    checked.topics.iter().for_each(|sent| client.watch.note(&sent.topic, &sent.glimpse, &sender, now_ms));
    if checked.is_transactional {
        Box::pin(enlist::enlist(client, transactional_id.as_ref().map(|id| id.as_str()), &mut checked)).await;
    }
    // Last, as holds that were made before a long wait might be passed by now.
    follow_growth(client, &mut checked, acks).await;
    let receipt = match checked.needs_every_replica {
        true => cluster.proposals.propose_to_every_replica(checked.commands.into_iter()),
        false => cluster.proposals.propose_all(checked.commands.into_iter()),
    };
    Ok((receipt, Draft { response: checked.response, acks, is_from_stock_client: client.is_ordlog != Some(true) }))
}

/// Shuts the gate ahead of stragglers, and nudges their producer: an error that makes it refresh its metadata.
async fn follow_growth(client: &mut Client<'_>, checked: &mut Checked, acks: i16) {
    client.conduct.suspects = std::mem::take(&mut checked.suspects);
    let mut nudge = false;
    for (topic, has_stragglers) in checked.topics.iter().filter_map(|sent| Some((&sent.topic, sent.has_stragglers?))) {
        client.conduct.note_keys(topic, &client.id);
        if has_stragglers {
            // Without its holds a straggler must not be written.
            nudge |= Box::pin(hold_for_straggler(client.cluster, topic)).await.is_err();
            // Under `acks=0` nothing would be retried, and among several brokers KafkaJS's retry loses records.
            let can_retry = acks != 0 && (client.is_ordlog.is_some() || client.cluster.quorum.is_none());
            let connected_ms = clock::unix_ms() - clock::millis(client.connected.elapsed());
            nudge |= can_retry && client.conduct.is_due_a_nudge(topic, connected_ms);
        }
    }
    if nudge {
        checked.commands.clear();
        let partitions = checked.response.responses.iter_mut().flat_map(|topic| &mut topic.partition_responses);
        partitions
            .filter(|each| each.error_code == 0)
            .for_each(|each| each.error_code = ErrorCode::NotLeaderOrFollower.code());
        // Requests that are already on their way would overtake the retry. KafkaJS refreshes on this connection.
        client.is_dismissed = client.is_ordlog.is_some();
    }
}

impl Draft {
    pub fn refused(response: ProduceResponse, acks: i16) -> Self {
        Self { response, acks, is_from_stock_client: false }
    }

    /// `None` under `acks=0`, where a reply would be taken for the next request's.
    pub fn finish(
        mut self,
        outcomes: Outcomes,
        version: i16,
        cluster: &Cluster,
        setback: &mut Setback,
    ) -> Result<Option<ProduceResponse>, Fault> {
        let mut outcomes = outcomes.into_iter();
        for partition in self.response.responses.iter_mut().flat_map(|topic| &mut topic.partition_responses) {
            match (partition.error_code == 0).then(|| outcomes.next()).flatten() {
                Some(Ok(applied)) => {
                    (partition.base_offset, partition.log_start_offset) = (applied.first, applied.start_offset)
                }
                Some(Err(error)) => (partition.error_code, partition.log_append_time_ms) = (error.code(), -1),
                None => {}
            }
            if let Some(error) = ErrorCode::try_from_code(partition.error_code) {
                cluster.store.counters.refused_batches.fetch_add(1, Relaxed);
                partition.error_code =
                    if self.is_from_stock_client { setback.explain(error, cluster) } else { error }.code();
            }
            match ErrorCode::try_from_code(partition.error_code) {
                Some(error) if self.acks == 0 => {
                    return Err(Fault::Unacknowledged(
                        partition.error_message.as_ref().map_or(error.to_string(), ToString::to_string),
                    ));
                }
                // Version 3 does not know that this one can be retried.
                Some(ErrorCode::KafkaStorageError) if version < 4 => {
                    partition.error_code = ErrorCode::NotLeaderOrFollower.code()
                }
                _ => {}
            }
        }
        Ok((self.acks != 0).then_some(self.response))
    }
}
