mod markers;

use std::collections::{BTreeMap, BTreeSet};

use futures_util::StreamExt;
use futures_util::future::try_join_all;
use ordlog_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest, ListGroupsRequest,
};

use super::Admin;
use crate::config::require;
use crate::consumer::embedded::{decode_assignment, decode_topics};
use crate::error::check;
use crate::net::{Coordinator, Identity};
use crate::{Commit, Error, ErrorCode, Offset, Result, TopicPartition};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct GroupSummary {
    pub name: String,
    /// Such as `Stable`, `PreparingRebalance` or `Empty`.
    pub state: String,
    /// The broker that coordinates it.
    pub coordinator: i32,
}

#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupInfo {
    pub state: String,
    pub assignor: String,
    /// Whether it runs under `group.protocol=consumer` (KIP-848).
    pub is_server_assigned: bool,
    pub members: Vec<MemberInfo>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemberInfo {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    pub host: String,
    /// What it subscribes to, which a broker tells only while the group is stable.
    pub topics: BTreeSet<String>,
    pub partitions: BTreeSet<TopicPartition>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupState {
    pub name: String,
    pub info: GroupInfo,
    pub commits: BTreeMap<TopicPartition, Commit>,
}

/// A group's place in one partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lag {
    pub committed: Option<i64>,
    pub start: i64,
    pub end: i64,
    /// From here to the end there are only transaction markers.
    markers_from: i64,
}

impl Lag {
    pub fn new(committed: Option<i64>, kept: std::ops::Range<i64>) -> Self {
        Self { committed, start: kept.start, end: kept.end, markers_from: kept.end }
    }

    #[must_use]
    pub fn with_markers_from(self, offset: Option<i64>) -> Self {
        Self { markers_from: offset.unwrap_or(self.end), ..self }
    }

    /// The offsets from the commit to the end, or all that the partition keeps if there is no commit. It is 0 when
    /// only transaction markers are left.
    pub fn behind(&self) -> i64 {
        let next = self.committed.unwrap_or(self.start);
        if next >= self.markers_from { 0 } else { self.end.saturating_sub(next).max(0) }
    }
}

impl Admin {
    /// Every group, by name.
    pub async fn groups(&self) -> Result<Vec<GroupSummary>> {
        let ask = |node: i32| async move {
            let response = self.0.cluster.shared(node).await?.call(&ListGroupsRequest::default()).await?;
            check(response.error_code, format_args!("broker {node}"))?;
            Ok(response.groups.into_iter().map(move |group| GroupSummary {
                name: group.group_id.to_string(),
                state: group.group_state.to_string(),
                coordinator: node,
            }))
        };
        let list = || async {
            try_join_all(self.brokers().await?.iter().map(|broker| ask(broker.id)).collect::<Vec<_>>()).await
        };
        let mut groups: Vec<_> = self.retrying(list).await?.into_iter().flatten().collect();
        groups.sort();
        groups.dedup_by(|one, other| one.name == other.name);
        Ok(groups)
    }

    /// Gives `each` the members and commits of every group that is `wanted`, or why it cannot be described, in any
    /// order.
    pub async fn visit_groups(
        &self,
        wanted: impl Fn(&str) -> bool,
        mut each: impl FnMut(Result<GroupState>),
    ) -> Result<()> {
        const AT_ONCE: usize = 16;
        let look = |group: GroupSummary| async move {
            let connection = self.0.cluster.shared(group.coordinator).await.ok();
            let coordinator = Coordinator::over(&self.0, &group.name, connection);
            let (info, commits) =
                tokio::try_join!(self.describe_group(&coordinator), self.retrying(|| coordinator.committed_so_far()))?;
            Ok::<_, Error>(GroupState { name: group.name, info, commits })
        };
        let mut groups = self.groups().await?;
        groups.retain(|group| wanted(&group.name));
        let mut looking = futures_util::stream::iter(groups).map(look).buffer_unordered(AT_ONCE);
        while let Some(group) = looking.next().await {
            match group {
                Err(error) if error.code() == Some(ErrorCode::GroupIdNotFound) => {}
                group => each(group),
            }
        }
        Ok(())
    }

    pub async fn group(&self, name: &str) -> Result<GroupInfo> {
        self.describe_group(&Coordinator::new(&self.0, name)).await
    }

    async fn describe_group(&self, coordinator: &Coordinator) -> Result<GroupInfo> {
        self.retrying(|| async {
            // This comes first, since some brokers answer the older request for both kinds and do not tell which.
            match describe_server_assigned(coordinator).await {
                Err(error) if error.code() == Some(ErrorCode::GroupIdNotFound) => {}
                described => return described,
            }
            let connection = coordinator.connection().await?;
            let request = DescribeGroupsRequest::default().with_groups(vec![coordinator.group.clone()]);
            let group = connection.call(&request).await?.groups.pop().ok_or_else(|| connection.incomplete())?;
            if group.error_code == 0 && group.group_state.as_str() == "Dead"
                || group.error_code == ErrorCode::GroupIdNotFound.code()
            {
                // It may have converted between the two questions.
                return describe_server_assigned(coordinator).await;
            }
            coordinator.check(group.error_code)?;
            let members = group.members.into_iter().map(|member| MemberInfo {
                id: member.member_id.to_string(),
                instance_id: member.group_instance_id.map(|id| id.to_string()),
                client_id: member.client_id.to_string(),
                host: member.client_host.to_string(),
                topics: decode_topics(member.member_metadata).unwrap_or_default(),
                // Groups of other kinds, such as Kafka Connect's, assign other things.
                partitions: decode_assignment(member.member_assignment)
                    .ok()
                    .filter(|_| group.protocol_type.as_str() == "consumer")
                    .unwrap_or_default(),
            });
            Ok(GroupInfo {
                state: group.group_state.to_string(),
                assignor: group.protocol_data.to_string(),
                is_server_assigned: false,
                members: members.collect(),
            })
        })
        .await
    }

    /// Deletes a group that has no members, with its commits.
    pub async fn delete_group(&self, name: &str) -> Result<()> {
        let coordinator = Coordinator::new(&self.0, name);
        self.retrying(|| async {
            let connection = coordinator.connection().await?;
            let request = DeleteGroupsRequest::default().with_groups_names(vec![coordinator.group.clone()]);
            coordinator.check(
                connection.call(&request).await?.results.pop().ok_or_else(|| connection.incomplete())?.error_code,
            )
        })
        .await
    }

    pub async fn committed(&self, group: &str) -> Result<BTreeMap<TopicPartition, Commit>> {
        let coordinator = Coordinator::new(&self.0, group);
        self.retrying(|| coordinator.committed_so_far()).await
    }

    /// Moves a group that has no members.
    pub async fn commit(&self, group: &str, offsets: impl IntoIterator<Item = (TopicPartition, i64)>) -> Result<()> {
        let commits: BTreeMap<_, Commit> = offsets.into_iter().map(|(id, offset)| (id, offset.into())).collect();
        require(commits.values().all(|commit| commit.offset >= 0), "an offset cannot be negative")?;
        let (coordinator, outsider) = (Coordinator::new(&self.0, group), Identity::outsider());
        self.retrying(|| coordinator.commit(&outsider, &commits)).await
    }

    /// The group's place in every partition of the topics that it has committed or been assigned.
    pub async fn lag(&self, group: &str) -> Result<BTreeMap<TopicPartition, Lag>> {
        let (info, commits) = tokio::try_join!(self.group(group), self.committed(group))?;
        let known = commits.keys().chain(info.members.iter().flat_map(|member| &member.partitions));
        let names = Vec::from_iter(known.map(|id| id.topic.clone()).collect::<BTreeSet<_>>());
        let mut partitions = Vec::new();
        for name in names {
            match self.topic(&name).await {
                Err(error) if error.code() == Some(ErrorCode::UnknownTopicOrPartition) => {}
                topic => partitions.extend(topic?.partition_ids()),
            }
        }
        let (starts, ends) =
            tokio::try_join!(self.offsets(partitions.clone(), Offset::Start), self.offsets(partitions, Offset::End))?;
        let lag = |((id, start), end): ((TopicPartition, i64), i64)| {
            let committed = commits.get(&id).map(|commit| commit.offset);
            (id, Lag::new(committed, start..end))
        };
        let mut lags: BTreeMap<_, _> = starts.into_iter().zip(ends.into_values()).map(lag).collect();
        let markers = self.closing_markers(lags.clone()).await;
        lags.iter_mut().for_each(|(id, lag)| *lag = lag.with_markers_from(markers.get(id).copied()));
        Ok(lags)
    }
}

/// To this request, a classic group looks like none at all.
async fn describe_server_assigned(coordinator: &Coordinator) -> Result<GroupInfo> {
    let connection = coordinator.connection().await?;
    let missing = || Error::refused(coordinator, ErrorCode::GroupIdNotFound);
    connection.version::<ConsumerGroupDescribeRequest>().map_err(|_| missing())?;
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![coordinator.group.clone()]);
    let group = connection
        .call(&request)
        .await?
        .groups
        .pop()
        .filter(|group| group.error_code != ErrorCode::UnsupportedVersion.code());
    let group = group.ok_or_else(missing)?;
    coordinator.check(group.error_code)?;
    let members = group.members.into_iter().map(|member| {
        let topics = member.assignment.topic_partitions.iter();
        let partitions = topics.flat_map(|topic| {
            topic.partitions.iter().map(|&index| TopicPartition::new(topic.topic_name.as_str(), index))
        });
        MemberInfo {
            id: member.member_id.to_string(),
            instance_id: member.instance_id.map(|id| id.to_string()),
            client_id: member.client_id.to_string(),
            host: member.client_host.to_string(),
            topics: member.subscribed_topic_names.iter().map(|name| name.to_string()).collect(),
            partitions: partitions.collect(),
        }
    });
    Ok(GroupInfo {
        state: group.group_state.to_string(),
        assignor: group.assignor_name.to_string(),
        is_server_assigned: true,
        members: members.collect(),
    })
}
