//! The way to the coordinator of a group or of a transactional id, and the offsets that a group's keeps.

use std::collections::BTreeMap;
use std::sync::Arc;

use ordlog_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use ordlog_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use ordlog_protocol::messages::{FindCoordinatorRequest, GroupId, OffsetCommitRequest, OffsetFetchRequest};
use ordlog_protocol::{ErrorCode, StrBytes};
use parking_lot::Mutex;

use super::metadata::address;
use super::{Connection, by_topic, text};
use crate::error::check_explained;
use crate::{Client, Error, Result, TopicPartition};

/// A group's place in a partition.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Commit {
    /// The next offset to read.
    pub offset: i64,
    /// That of the records just before it, or -1.
    pub leader_epoch: i32,
    pub metadata: String,
}

impl From<i64> for Commit {
    fn from(offset: i64) -> Self {
        Self { offset, leader_epoch: -1, metadata: String::new() }
    }
}

/// Who commits. The coordinator refuses one that is no longer a member.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Identity {
    pub member_id: StrBytes,
    pub instance_id: Option<StrBytes>,
    /// Or the member's epoch.
    pub generation: i32,
}

impl Identity {
    /// May commit only while the group is empty.
    pub fn outsider() -> Self {
        Self { member_id: StrBytes::default(), instance_id: None, generation: -1 }
    }

    /// Whether a commit was refused only because the group has moved on.
    pub fn is_outdated_by(&self, error: &Error) -> bool {
        use ErrorCode::*;
        let moved_on = [
            RebalanceInProgress,
            IllegalGeneration,
            UnknownMemberId,
            StaleMemberEpoch,
            FencedMemberEpoch,
            GroupIdNotFound,
        ];
        self.generation >= 0 && error.code().is_some_and(|code| moved_on.contains(&code))
    }
}

/// Has a connection of its own, since a parked join holds up whatever is sent after it.
pub(crate) struct Coordinator {
    client: Client,
    /// Or the transactional id.
    pub group: GroupId,
    is_for_transactions: bool,
    connection: Mutex<Option<Arc<Connection>>>,
}

impl Coordinator {
    pub fn new(client: &Client, group: &str) -> Self {
        Self {
            client: client.clone(),
            group: GroupId(text(group)),
            is_for_transactions: false,
            connection: Mutex::new(None),
        }
    }

    pub fn for_transactions(client: &Client, id: &str) -> Self {
        Self { is_for_transactions: true, ..Self::new(client, id) }
    }

    /// For requests that are answered at once, when the coordinator is already known.
    pub fn over(client: &Client, group: &str, connection: Option<Arc<Connection>>) -> Self {
        Self { connection: Mutex::new(connection), ..Self::new(client, group) }
    }

    pub async fn connection(&self) -> Result<Arc<Connection>> {
        if let Some(connection) = self.connection.lock().clone().filter(|connection| connection.is_open()) {
            return Ok(connection);
        }
        let Client { cluster, config } = &self.client;
        let request = FindCoordinatorRequest::default()
            .with_key(self.group.0.clone())
            .with_key_type(self.is_for_transactions.into());
        let found = cluster.ask_any(&request).await?;
        check_explained(found.error_code, found.error_message, self)?;
        let connection = Arc::new(Connection::open(&address(&found.host, found.port), config, cluster).await?);
        *self.connection.lock() = Some(connection.clone());
        Ok(connection)
    }

    pub fn disconnect(&self) {
        *self.connection.lock() = None;
    }

    /// Turns a code into a result, and looks for the coordinator again if it has moved.
    pub fn check(&self, code: i16) -> Result<()> {
        self.check_about(code, self)
    }

    pub fn check_about(&self, code: i16, subject: impl ToString) -> Result<()> {
        crate::error::check(code, subject).inspect_err(|error: &Error| {
            if let Some(ErrorCode::NotCoordinator | ErrorCode::CoordinatorNotAvailable) = error.code() {
                self.disconnect();
            }
        })
    }

    /// One attempt to read the group's commits for these partitions, or for all. It fails while a transaction has one
    /// pending.
    pub async fn committed(&self, partitions: Option<&[TopicPartition]>) -> Result<BTreeMap<TopicPartition, Commit>> {
        self.fetch_commits(partitions, true).await
    }

    /// For a look at a running group, which may always have a commit pending.
    pub async fn committed_so_far(&self) -> Result<BTreeMap<TopicPartition, Commit>> {
        self.fetch_commits(None, false).await
    }

    async fn fetch_commits(
        &self,
        partitions: Option<&[TopicPartition]>,
        is_stable: bool,
    ) -> Result<BTreeMap<TopicPartition, Commit>> {
        let connection = self.connection().await?;
        let topic = |name, indexes| OffsetFetchRequestTopic::default().with_name(name).with_partition_indexes(indexes);
        let request = OffsetFetchRequest::default()
            .with_group_id(self.group.clone())
            .with_topics(partitions.map(|ids| by_topic(ids.iter().map(|id| (id, id.partition)), topic)))
            .with_require_stable(is_stable && connection.version::<OffsetFetchRequest>()? >= 7);
        let response = connection.call(&request).await?;
        self.check(response.error_code)?;
        let mut commits = BTreeMap::new();
        for topic in response.topics {
            let name: Arc<str> = topic.name.as_str().into();
            for partition in topic.partitions {
                self.check(partition.error_code)?;
                let (offset, leader_epoch) = (partition.committed_offset, partition.committed_leader_epoch);
                let metadata = partition.metadata.unwrap_or_default().to_string();
                if offset >= 0 {
                    commits.insert(
                        TopicPartition::new(name.clone(), partition.partition_index),
                        Commit { offset, leader_epoch, metadata },
                    );
                }
            }
        }
        Ok(commits)
    }

    /// One attempt to commit.
    pub async fn commit(&self, identity: &Identity, commits: &BTreeMap<TopicPartition, Commit>) -> Result<()> {
        let partitions = commits.iter().map(|(id, commit)| {
            let partition = OffsetCommitRequestPartition::default()
                .with_partition_index(id.partition)
                .with_committed_offset(commit.offset)
                .with_committed_leader_epoch(commit.leader_epoch)
                .with_committed_metadata(Some(text(&commit.metadata)));
            (id, partition)
        });
        let request = OffsetCommitRequest::default()
            .with_group_id(self.group.clone())
            .with_generation_id_or_member_epoch(identity.generation)
            .with_member_id(identity.member_id.clone())
            .with_group_instance_id(identity.instance_id.clone())
            .with_topics(by_topic(partitions, |name, partitions| {
                OffsetCommitRequestTopic::default().with_name(name).with_partitions(partitions)
            }));
        let connection = self.connection().await?;
        let mut confirmed = 0;
        for topic in connection.call(&request).await?.topics {
            for partition in &topic.partitions {
                let subject = format_args!("{self}, {}[{}]", topic.name.0, partition.partition_index);
                self.check_about(partition.error_code, subject)?;
                confirmed += 1;
            }
        }
        if confirmed < commits.len() { Err(connection.incomplete()) } else { Ok(()) }
    }
}

impl std::fmt::Display for Coordinator {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} {}", if self.is_for_transactions { "transactional id" } else { "group" }, self.group.0)
    }
}
