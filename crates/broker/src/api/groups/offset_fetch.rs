//! A null list of topics asks for every commit. From version 8, one request can ask about many groups.
//! From version 7 it can refuse what an open transaction may replace, and from 9 it names the member that asks.

use foldhash::HashSet;
use ordlog_coordinator::{Commit, Coordinator};
use ordlog_protocol::messages::offset_fetch_response::*;
use ordlog_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse, TopicName};
use ordlog_protocol::{ErrorCode, StrBytes};

use super::not_stored;
use crate::api::{Client, distinct};

type Wanted = Option<Vec<(TopicName, Vec<i32>)>>;

pub async fn handle(client: &Client<'_>, request: OffsetFetchRequest) -> OffsetFetchResponse {
    if client.version < 8 {
        let wanted = request
            .topics
            .map(|topics| topics.into_iter().map(|topic| (topic.name, topic.partition_indexes)).collect());
        let (topics, error_code) = fetch(client, &request.group_id, ("", -1), wanted, request.require_stable).await;
        let topics = topics.into_iter().map(in_old_layout);
        return OffsetFetchResponse::default().with_error_code(error_code).with_topics(topics.collect());
    }
    let mut groups = Vec::new();
    for group in distinct(request.groups, |group| group.group_id.clone()) {
        let wanted =
            group.topics.map(|topics| topics.into_iter().map(|topic| (topic.name, topic.partition_indexes)).collect());
        let mut answer = OffsetFetchResponseGroup::default();
        let member = (group.member_id.as_deref().unwrap_or_default(), group.member_epoch);
        (answer.topics, answer.error_code) =
            fetch(client, &group.group_id, member, wanted, request.require_stable).await;
        groups.push(answer.with_group_id(group.group_id));
    }
    OffsetFetchResponse::default().with_groups(groups)
}

async fn fetch(
    client: &Client<'_>,
    group: &str,
    (member_id, epoch): (&str, i32),
    wanted: Wanted,
    require_stable: bool,
) -> (Vec<OffsetFetchResponseTopics>, i16) {
    let found = async {
        let host = client.node.groups.host(group)?;
        // A coordinator that has been replaced would show commits that have gone back.
        client.cluster.confirm(host.shard()).await.map_err(not_stored)?;
        host.run(|coordinator, _| {
            coordinator
                .admit_fetch(group, member_id, epoch)
                .map(|()| look_up(coordinator, group, &wanted, require_stable))
        })?
    };
    match found.await {
        Ok(topics) => (topics, 0),
        // Version 1 can say it only for each partition.
        Err(error) if client.version < 2 => {
            let refused = |index| describe(index, None).with_error_code(error.code());
            let topics =
                wanted.into_iter().flatten().map(|(name, indexes)| topic(name, indexes.into_iter().map(refused)));
            (topics.collect(), 0)
        }
        Err(error) => (Vec::new(), error.code()),
    }
}

fn topic(
    name: TopicName,
    partitions: impl Iterator<Item = OffsetFetchResponsePartitions>,
) -> OffsetFetchResponseTopics {
    OffsetFetchResponseTopics::default().with_name(name).with_partitions(partitions.collect())
}

fn look_up(
    coordinator: &Coordinator,
    group: &str,
    wanted: &Wanted,
    require_stable: bool,
) -> Vec<OffsetFetchResponseTopics> {
    let answer = |topic: &str, index, commit: Option<&Commit>| {
        if require_stable && coordinator.is_unstable(group, topic, index) {
            return describe(index, None).with_error_code(ErrorCode::UnstableOffsetCommit.code());
        }
        describe(index, commit)
    };
    let Some(wanted) = wanted else {
        let commits: Vec<_> = coordinator.commits(group).collect();
        let describe_run = |run: &[(&str, i32, &Commit)]| {
            let partitions = run.iter().map(|&(topic, index, commit)| answer(topic, index, Some(commit)));
            topic(StrBytes::from(run[0].0.to_owned()).into(), partitions)
        };
        return commits.chunk_by(|one, next| one.0 == next.0).map(describe_run).collect();
    };
    let mut seen = HashSet::default();
    let describe_wanted = |(name, indexes): &(TopicName, Vec<i32>)| {
        let fresh = indexes.iter().copied().filter(|&index| seen.insert((name.clone(), index)));
        topic(name.clone(), fresh.map(|index| answer(name, index, coordinator.committed(group, name, index))))
    };
    wanted.iter().map(describe_wanted).collect()
}

fn describe(index: i32, commit: Option<&Commit>) -> OffsetFetchResponsePartitions {
    let none = OffsetFetchResponsePartitions::default().with_partition_index(index).with_committed_offset(-1);
    let Some(commit) = commit else { return none };
    none.with_committed_offset(commit.offset)
        .with_committed_leader_epoch(commit.leader_epoch)
        .with_metadata(Some(commit.metadata.clone()))
}

fn in_old_layout(topic: OffsetFetchResponseTopics) -> OffsetFetchResponseTopic {
    let partitions = topic.partitions.into_iter().map(|partition| {
        OffsetFetchResponsePartition::default()
            .with_partition_index(partition.partition_index)
            .with_committed_offset(partition.committed_offset)
            .with_committed_leader_epoch(partition.committed_leader_epoch)
            .with_metadata(partition.metadata)
            .with_error_code(partition.error_code)
    });
    OffsetFetchResponseTopic::default().with_name(topic.name).with_partitions(partitions.collect())
}
