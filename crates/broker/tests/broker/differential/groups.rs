//! Each group has one member at most, so that no request waits at a barrier.

use ordlog_protocol::StrBytes;
use ordlog_protocol::messages::*;

use super::world::{World, show};
use crate::group::Member;
use crate::wire::text;

/// The member as it is, or with a wrong id or generation.
fn member(world: &mut World) -> Member {
    let (id, generation) = (world.member.id.clone(), world.member.generation);
    Member {
        id: world.mostly(id, &[text("stranger")]),
        generation: generation + world.mostly(0, &[-1, 1]),
        instance: None,
    }
}

fn consumer_group(world: &World) -> GroupId {
    text(&format!("{}-consumers", world.name))
}

pub fn find(world: &mut World, version: i16) -> String {
    let (key, request): (StrBytes, _) = (world.id(), FindCoordinatorRequest::default());
    let request = if version >= 4 { request.with_coordinator_keys(vec![key]) } else { request.with_key(key) };
    let request = request.with_key_type(if version >= 1 { world.any(&[0, 0, 1]) } else { 0 });
    show(world.read(version, &request))
}

pub fn join(world: &mut World, version: i16) -> String {
    let own = Member { id: world.member.id.clone(), ..Member::outsider() };
    let mut request = world.group.join_request(&own, &["range"]);
    match world.mostly(0, &[1, 2, 3, 4]) {
        1 => request.session_timeout_ms = 1,
        2 => request.member_id = text("stranger"),
        3 => request.protocols.clear(),
        4 => request.group_id = text(""),
        _ => {}
    }
    let reply = world.write(version, &request);
    if matches!(reply.error_code, 0 | 79) {
        world.member = Member::of(&reply);
    }
    show(reply)
}

pub fn sync(world: &mut World, version: i16) -> String {
    let member = member(world);
    let mut request = world.group.sync_request(&member, &[(&member, "share")]);
    request.protocol_name = Some(text(world.mostly("range", &["other"])));
    show(world.write(version, &request))
}

pub fn heartbeat(world: &mut World, version: i16) -> String {
    let member = member(world);
    let request = world.group.heartbeat_request(&member).with_group_id(world.id());
    show(world.read(version, &request))
}

pub fn leave(world: &mut World, version: i16) -> String {
    let member = member(world);
    let request = world.group.leave_request(version, &member).with_group_id(world.id());
    let reply = world.write(version, &request);
    if reply.error_code == 0 && reply.members.iter().all(|member| member.error_code == 0) {
        world.member = Member::outsider();
    }
    show(reply)
}

pub fn consumer_heartbeat(world: &mut World, version: i16) -> String {
    let epoch = world.mostly(world.consumer_epoch, &[0, -1, 99]);
    let mut request = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(consumer_group(world))
        .with_member_id(text("member"))
        .with_member_epoch(epoch);
    if epoch == 0 {
        request.rebalance_timeout_ms = world.mostly(60_000, &[-1]);
        request.subscribed_topic_names = world.mostly(Some(vec![text(&world.topics[0].name)]), &[None]);
        request.topic_partitions = world.mostly(Some(Vec::new()), &[None]);
        request.server_assignor = world.mostly(None, &[Some(text("range")), Some(text("no such"))]);
    }
    let mut reply = world.write(version, &request);
    if reply.error_code == 0 {
        world.consumer_epoch = reply.member_epoch.max(0);
    }
    reply
        .assignment
        .iter_mut()
        .flat_map(|it| &mut it.topic_partitions)
        .for_each(|topic| topic.partitions.sort_unstable());
    show(reply)
}

pub fn consumer_describe(world: &mut World, version: i16) -> String {
    let other = world.id();
    let request =
        ConsumerGroupDescribeRequest::default().with_group_ids(vec![world.mostly(consumer_group(world), &[other])]);
    let mut reply = world.read(version, &request);
    for member in reply.groups.iter_mut().flat_map(|group| &mut group.members) {
        let topics =
            member.assignment.topic_partitions.iter_mut().chain(&mut member.target_assignment.topic_partitions);
        topics.for_each(|topic| topic.partitions.sort_unstable());
    }
    show(reply)
}

pub fn commit(world: &mut World, version: i16) -> String {
    let (member, offset) = (member(world), world.random.i64(0..9));
    let mut request = world.group.commit_request(&member, &world.topics[0], offset).with_group_id(world.id());
    request.topics[0].name = world.topic().0;
    let partition = &mut request.topics[0].partitions[0];
    partition.partition_index = world.partition();
    partition.committed_metadata = world.mostly(Some(text("note")), &[None, Some(text(&"x".repeat(5000)))]);
    let reply = world.write(version, &request);
    world.last = world.last.replace(&"x".repeat(5000), "(too long)");
    show(reply)
}

pub fn committed(world: &mut World, version: i16) -> String {
    let (group, name, indexes): (GroupId, TopicName, _) = (world.id(), world.topic().0, vec![world.partition()]);
    let (is_named, request) = (version < 2 || world.random.bool(), OffsetFetchRequest::default());
    let request = if version < 8 {
        let topic =
            offset_fetch_request::OffsetFetchRequestTopic::default().with_name(name).with_partition_indexes(indexes);
        request.with_group_id(group).with_topics(is_named.then(|| vec![topic]))
    } else {
        let topic =
            offset_fetch_request::OffsetFetchRequestTopics::default().with_name(name).with_partition_indexes(indexes);
        let group = offset_fetch_request::OffsetFetchRequestGroup::default().with_group_id(group);
        request.with_groups(vec![group.with_topics(is_named.then(|| vec![topic]))])
    };
    let request = request.with_require_stable(version >= 7 && world.random.bool());
    let mut reply = world.read(version, &request);
    reply.topics.sort_by_key(|topic| topic.name.clone());
    reply.topics.iter_mut().for_each(|topic| topic.partitions.sort_by_key(|it| it.partition_index));
    for group in &mut reply.groups {
        group.topics.sort_by_key(|topic| topic.name.clone());
        group.topics.iter_mut().for_each(|topic| topic.partitions.sort_by_key(|it| it.partition_index));
    }
    show(reply)
}

pub fn delete_offsets(world: &mut World, version: i16) -> String {
    let partition =
        offset_delete_request::OffsetDeleteRequestPartition::default().with_partition_index(world.partition());
    let topic = offset_delete_request::OffsetDeleteRequestTopic::default()
        .with_name(world.topic().0)
        .with_partitions(vec![partition]);
    let request = OffsetDeleteRequest::default().with_group_id(world.id()).with_topics(vec![topic]);
    show(world.write(version, &request))
}

pub fn describe(world: &mut World, version: i16) -> String {
    let (own, consumers) = (world.id(), consumer_group(world));
    let request = DescribeGroupsRequest::default().with_groups(vec![world.mostly(own, &[consumers])]);
    let request = request.with_include_authorized_operations(version >= 3 && world.random.bool());
    show(world.read(version, &request))
}

pub fn list(world: &mut World, version: i16) -> String {
    let mut request = ListGroupsRequest::default();
    request
        .states_filter
        .extend((version >= 4 && world.random.bool()).then(|| text(world.any(&["Stable", "empty", "odd"]))));
    request
        .types_filter
        .extend((version >= 5 && world.random.bool()).then(|| text(world.any(&["classic", "Consumer"]))));
    let mut reply = world.read(version, &request);
    reply.groups.retain(|group| format!("{}-", group.group_id.as_str()).starts_with(&format!("{}-", world.name)));
    reply.groups.sort_by_key(|group| group.group_id.clone());
    show(reply)
}

pub fn delete(world: &mut World, version: i16) -> String {
    let (own, consumers) = (world.id(), consumer_group(world));
    let request = DeleteGroupsRequest::default().with_groups_names(vec![world.mostly(own, &[consumers])]);
    show(world.write(version, &request))
}
