//! The Kafka requests, one file each, and the table of the versions that are served. Who may send each is in `rules`.

mod access;
mod admin;
mod api_versions;
mod client;
mod fetch;
mod forward;
mod groups;
mod init_producer_id;
mod list_offsets;
mod login;
mod metadata;
mod offset_for_leader_epoch;
mod ordlog;
mod produce;
mod rules;
mod transactions;

use std::hash::Hash;
use std::ops::RangeInclusive;

use bytes::Bytes;
use indexmap::IndexMap;
use ordlog_protocol::extension::OrdlogRequest;
use ordlog_protocol::frame::{self, FrameError};
use ordlog_protocol::messages::{ApiKey, BrokerId, OffsetCommitResponse, ProduceRequest};
use ordlog_protocol::{ErrorCode, Request, StrBytes};
use ordlog_storage::StorageError;

pub use client::Client;
pub use forward::answer_forwarded;
pub use login::answer_stranger;
pub use produce::Setback;

use crate::cluster::Cluster;
use crate::commit::{Outcomes, Receipt};
use crate::error::Refusal;
use crate::net::{Fault, Outbox};
use crate::shard::Flow;

/// Lists each API with its versions. A plain one also names its handler: `async fn(&Client, Request) -> Response`.
macro_rules! apis {
    (special { $($special:ident $special_versions:expr,)* } plain { $($key:ident $versions:expr => $handler:path,)* }) => {
        const SERVED: &[(ApiKey, RangeInclusive<i16>)] =
            &[$((ApiKey::$special, $special_versions),)* $((ApiKey::$key, $versions),)*];

        async fn answer_plain(client: &mut Client<'_>, key: ApiKey, frame: Bytes, outbox: &mut Outbox) -> Result<(), Fault> {
            match key {
                $(ApiKey::$key => {
                    let response = match client.admit(frame)? {
                        (request, Ok(amendment)) => {
                            let mut response = $handler(client, request).await;
                            client.amend(&mut response, amendment);
                            response
                        }
                        (_, Err(refusal)) => *refusal,
                    };
                    Ok(frame::encode_response(&mut outbox.buffer, client.correlation_id, client.version, &response)?)
                })*
                _ => Err(Fault::Unsupported(key, client.version)),
            }
        }
    };
}

apis! {
    special {
        Produce 3..=13,
        Fetch 4..=18,
        OffsetCommit 2..=9,
    }
    plain {
        ApiVersions 0..=4 => api_versions::handle,
        SaslHandshake 0..=1 => login::handshake,
        SaslAuthenticate 0..=2 => login::authenticate,
        Metadata 0..=13 => metadata::handle,
        ListOffsets 1..=10 => list_offsets::handle,
        OffsetForLeaderEpoch 2..=4 => offset_for_leader_epoch::handle,
        InitProducerId 0..=5 => init_producer_id::handle,
        FindCoordinator 0..=6 => groups::find_coordinator::handle,
        JoinGroup 0..=9 => groups::membership::join,
        SyncGroup 0..=5 => groups::membership::sync,
        Heartbeat 0..=4 => groups::membership::heartbeat,
        LeaveGroup 0..=5 => groups::membership::leave,
        ConsumerGroupHeartbeat 0..=1 => groups::consumer_group_heartbeat::handle,
        ConsumerGroupDescribe 0..=1 => groups::consumer_group_describe::handle,
        OffsetFetch 1..=9 => groups::offset_fetch::handle,
        OffsetDelete 0..=0 => groups::offset_delete::handle,
        DescribeGroups 0..=6 => groups::describe_groups::handle,
        ListGroups 0..=5 => groups::list_groups::handle,
        DeleteGroups 0..=2 => groups::delete_groups::handle,
        AddPartitionsToTxn 0..=3 => transactions::add::partitions,
        AddOffsetsToTxn 0..=4 => transactions::add::offsets,
        EndTxn 0..=5 => transactions::end::handle,
        TxnOffsetCommit 0..=5 => transactions::offsets::handle,
        DescribeTransactions 0..=0 => transactions::describe::describe,
        ListTransactions 0..=2 => transactions::describe::list,
        DescribeProducers 0..=0 => transactions::describe_producers::handle,
        CreateTopics 2..=7 => admin::create_topics::handle,
        DeleteTopics 1..=6 => admin::delete_topics::handle,
        CreatePartitions 0..=3 => admin::create_partitions::handle,
        DescribeTopicPartitions 0..=0 => admin::describe_topic_partitions::handle,
        DescribeConfigs 1..=4 => admin::describe_configs::handle,
        AlterConfigs 0..=2 => admin::alter_configs::handle,
        IncrementalAlterConfigs 0..=1 => admin::incremental_alter_configs::handle,
        ListConfigResources 0..=1 => admin::list_config_resources::handle,
        DeleteRecords 0..=2 => admin::delete_records::handle,
        DescribeLogDirs 1..=5 => admin::describe_log_dirs::handle,
        DescribeCluster 0..=2 => admin::describe_cluster::handle,
        ListPartitionReassignments 0..=0 => admin::list_partition_reassignments::handle,
        DescribeAcls 1..=3 => access::acls::describe,
        CreateAcls 1..=3 => access::acls::create,
        DeleteAcls 1..=3 => access::acls::delete,
        DescribeUserScramCredentials 0..=0 => access::users::describe,
        AlterUserScramCredentials 0..=0 => access::users::alter,
        DescribeClientQuotas 0..=1 => access::quotas::describe,
        AlterClientQuotas 0..=1 => access::quotas::alter,
    }
}

/// A request whose commands have been proposed, and whose reply needs only their outcomes.
pub struct Pending {
    pub receipt: Receipt,
    correlation_id: i32,
    version: i16,
    draft: Draft,
}

enum Draft {
    Produce(produce::Draft),
    OffsetCommit(OffsetCommitResponse),
}

impl Pending {
    pub fn reply(
        self,
        outcomes: Outcomes,
        outbox: &mut Outbox,
        cluster: &Cluster,
        setback: &mut Setback,
    ) -> Result<(), Fault> {
        let (out, id, version) = (&mut outbox.buffer, self.correlation_id, self.version);
        match self.draft {
            Draft::Produce(draft) => {
                if let Some(response) = draft.finish(outcomes, version, cluster, setback)? {
                    frame::encode_response(out, id, version, &response)?;
                }
            }
            Draft::OffsetCommit(draft) => {
                frame::encode_response(out, id, version, &groups::offset_commit::finish(draft, &outcomes))?
            }
        }
        Ok(())
    }
}

pub fn is_commit(frame: &[u8]) -> bool {
    matches!(frame::peek_api(frame), Ok((ApiKey::OffsetCommit, _)))
}

/// Whether the request is worth nothing without its reply.
pub fn only_asks(frame: &[u8]) -> bool {
    matches!(frame::peek_api(frame), Ok((ApiKey::Fetch | ApiKey::Metadata, _)))
}

/// Whether the request goes to [`begin`] rather than to [`answer`].
pub fn is_pipelined(frame: &[u8]) -> bool {
    matches!(frame::peek_api(frame), Ok((ApiKey::Produce | ApiKey::OffsetCommit, _)))
}

pub async fn begin(client: &mut Client<'_>, frame: Bytes) -> Result<Pending, Fault> {
    let cluster = client.cluster;
    let nothing = || cluster.proposals.propose_all(std::iter::empty());
    let (receipt, draft) = if identify(client, &frame)? == ApiKey::Produce {
        let (size, (request, ruling)): (_, (ProduceRequest, _)) = (frame.len(), client.admit(frame)?);
        let (receipt, mut draft) = match ruling {
            Ok(amendment) => {
                let (receipt, mut draft) = produce::begin(client, request).await?;
                client.amend(&mut draft.response, amendment);
                (receipt, draft)
            }
            Err(refusal) => (nothing(), produce::Draft::refused(*refusal, request.acks)),
        };
        draft.response.throttle_time_ms = client.charge(Flow::Produce, size);
        (receipt, Draft::Produce(draft))
    } else {
        match client.admit(frame)? {
            (request, Ok(amendment)) => {
                let (receipt, mut draft) = groups::offset_commit::begin(client, &request);
                client.amend(&mut draft, amendment);
                (receipt, Draft::OffsetCommit(draft))
            }
            (_, Err(refusal)) => (nothing(), Draft::OffsetCommit(*refusal)),
        }
    };
    Ok(Pending { receipt, correlation_id: client.correlation_id, version: client.version, draft })
}

pub async fn answer(client: &mut Client<'_>, frame: Bytes, outbox: &mut Outbox) -> Result<(), Fault> {
    match identify(client, &frame) {
        Ok(ApiKey::Fetch) => fetch::handle(client, frame, outbox).await,
        Ok(key) if forward::needs_controller(key) && Box::pin(forward::relay(client, &frame, outbox)).await => Ok(()),
        // Boxed, or every connection would carry the state of the largest handler.
        Ok(key) => Box::pin(answer_plain(client, key, frame, outbox)).await,
        Err(Fault::Unsupported(ApiKey::ApiVersions, _)) => api_versions::refuse_version(&frame, outbox),
        Err(Fault::Frame(FrameError::UnknownApi(OrdlogRequest::KEY))) if frame.get(2..4) == Some(&[0, 0]) => {
            client.version = 0;
            let response = match client.admit(frame.clone())? {
                (request, Ok(amendment)) => {
                    if ordlog::needs_controller(&request) && Box::pin(forward::relay(client, &frame, outbox)).await {
                        return Ok(());
                    }
                    let mut response = Box::pin(ordlog::handle(client, request)).await;
                    client.amend(&mut response, amendment);
                    response
                }
                (_, Err(refusal)) => *refusal,
            };
            Ok(frame::encode_response(&mut outbox.buffer, client.correlation_id, 0, &response)?)
        }
        Err(fault) => Err(fault),
    }
}

fn identify(client: &mut Client, frame: &[u8]) -> Result<ApiKey, Fault> {
    use ApiKey::{ApiVersions, SaslAuthenticate, SaslHandshake};
    let key;
    let peeked = frame::peek_api(frame);
    login::check_user(client, matches!(peeked, Ok((ApiVersions | SaslHandshake | SaslAuthenticate, _))))?;
    (key, client.version) = peeked?;
    let is_served = SERVED.iter().any(|(served, versions)| *served == key && versions.contains(&client.version));
    if is_served { Ok(key) } else { Err(Fault::Unsupported(key, client.version)) }
}

fn broker_ids(nodes: &[i32]) -> Vec<BrokerId> {
    nodes.iter().copied().map(BrokerId).collect()
}

fn code_of<T>(outcome: &Result<T, ErrorCode>) -> i16 {
    outcome.as_ref().err().map_or(0, ErrorCode::code)
}

/// Drops repeats, with which a small request could ask for a huge reply.
fn distinct<T, K: Hash + Eq>(mut items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<T> {
    let mut seen = foldhash::HashSet::default();
    items.retain(|item| seen.insert(key(item)));
    items
}

/// One item for each key, in order. A repeated one comes with a refusal, as its mentions may contradict each other.
fn once_each<T, K: Hash + Eq>(items: Vec<T>, key: impl Fn(&T) -> K) -> impl Iterator<Item = (T, Result<(), Refusal>)> {
    let mut by_key = IndexMap::new();
    for item in items {
        by_key.entry(key(&item)).and_modify(|(_, is_repeated)| *is_repeated = true).or_insert((item, false));
    }
    let refusal = || Refusal::new(ErrorCode::InvalidRequest, "The request names this more than once.");
    by_key.into_values().map(move |(item, is_repeated)| (item, if is_repeated { Err(refusal()) } else { Ok(()) }))
}

/// The error code and message for a reply.
fn verdict<T>(outcome: &Result<T, Refusal>) -> (i16, Option<StrBytes>) {
    outcome.as_ref().err().map_or((0, None), |refusal| (refusal.code.code(), refusal.text()))
}

fn read_failure(error: &StorageError) -> ErrorCode {
    if matches!(error, StorageError::Damaged(_)) {
        return ErrorCode::CorruptMessage; // the log has reported it
    }
    tracing::error!("a read failed: {error}");
    ErrorCode::KafkaStorageError
}
