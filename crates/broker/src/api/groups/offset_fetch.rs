//! A null list of topics asks for every commit. From version 8, one request can ask about many groups.
//! From version 7 it can refuse what an open transaction may replace, and from 9 it names the member that asks.

use foldhash::HashSet;
use ordlog_coordinator::Commit;
use ordlog_protocol::messages::offset_fetch_response::*;
use ordlog_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse, TopicName};
use ordlog_protocol::{ErrorCode, StrBytes};

use crate::api::{Client, distinct};

type Wanted = Option<Vec<(TopicName, Vec<i32>)>>;

pub async fn handle(client: &Client<'_>, request: OffsetFetchRequest) -> OffsetFetchResponse {
    if client.version < 8 {
        let wanted = request
            .topics
            .map(|topics| topics.into_iter().map(|topic| (topic.name, topic.partition_indexes)).collect());
        let topics = look_up(client, &request.group_id, wanted, request.require_stable).into_iter().map(in_old_layout);
        return OffsetFetchResponse::default().with_topics(topics.collect());
    }
    let groups = distinct(request.groups, |group| group.group_id.clone()).into_iter().map(|group| {
        let wanted =
            group.topics.map(|topics| topics.into_iter().map(|topic| (topic.name, topic.partition_indexes)).collect());
        let (name, member_id) = (&group.group_id, group.member_id.as_deref().unwrap_or_default());
        let host = client.node.groups.host(name);
        let answer = match host.run(|coordinator, _| coordinator.admit_fetch(name, member_id, group.member_epoch)) {
            Ok(()) => {
                OffsetFetchResponseGroup::default().with_topics(look_up(client, name, wanted, request.require_stable))
            }
            Err(error) => OffsetFetchResponseGroup::default().with_error_code(error.code()),
        };
        answer.with_group_id(group.group_id)
    });
    OffsetFetchResponse::default().with_groups(groups.collect())
}

fn look_up(client: &Client, group: &str, wanted: Wanted, require_stable: bool) -> Vec<OffsetFetchResponseTopics> {
    let topic = |name, partitions| OffsetFetchResponseTopics::default().with_name(name).with_partitions(partitions);
    client.node.groups.host(group).run(|coordinator, _| {
        let answer = |topic: &str, index, commit: Option<&Commit>| {
            if require_stable && coordinator.is_unstable(group, topic, index) {
                return describe(index, None).with_error_code(ErrorCode::UnstableOffsetCommit.code());
            }
            describe(index, commit)
        };
        let Some(wanted) = wanted else {
            let commits: Vec<_> = coordinator.commits(group).collect();
            let describe_run = |run: &[(&str, i32, &Commit)]| {
                let partitions = run.iter().map(|&(topic, index, commit)| answer(topic, index, Some(commit))).collect();
                topic(StrBytes::from(run[0].0.to_owned()).into(), partitions)
            };
            return commits.chunk_by(|one, next| one.0 == next.0).map(describe_run).collect();
        };
        let mut seen = HashSet::default();
        let describe_wanted = |(name, indexes): (TopicName, Vec<i32>)| {
            let fresh = indexes.into_iter().filter(|&index| seen.insert((name.clone(), index)));
            let partitions =
                fresh.map(|index| answer(&name, index, coordinator.committed(group, &name, index))).collect();
            topic(name, partitions)
        };
        wanted.into_iter().map(describe_wanted).collect()
    })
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
