use ordlog_protocol::messages::*;

use super::world::{World, show};
use crate::wire::text;

const TOPIC: i8 = 2;

fn setting(world: &mut World) -> (&'static str, &'static str) {
    let odd = [("retention.ms", "soon"), ("no.such.setting", "1"), ("segment.bytes", "5"), ("cleanup.policy", "keep")];
    let usual = world.any(&[("retention.ms", "-1"), ("max.message.bytes", "2000"), ("min.insync.replicas", "1")]);
    world.mostly(usual, &odd)
}

pub fn api_versions(world: &mut World, version: i16) -> String {
    let name = world.mostly("test", &["no spaces allowed"]);
    let request =
        ApiVersionsRequest::default().with_client_software_name(text(name)).with_client_software_version(text("1"));
    // The lists differ, as docs/compatibility.md shows.
    show(ApiVersionsResponse::default().with_error_code(world.read(version, &request).error_code))
}

pub fn metadata(world: &mut World, version: i16) -> String {
    let (name, id) = world.topic();
    let mut topic =
        metadata_request::MetadataRequestTopic::default().with_name(Some(world.mostly(name, &[text("no spaces")])));
    if version >= 12 && world.random.bool() {
        (topic.name, topic.topic_id) = (None, id);
    }
    // Older versions would create it.
    if version < 4 && topic.name.as_ref().is_some_and(|name| name.ends_with("later")) {
        topic.name = Some(text(&world.topics[0].name));
    }
    let request = MetadataRequest::default()
        .with_topics(Some(vec![topic]))
        .with_allow_auto_topic_creation(version < 4)
        .with_include_topic_authorized_operations(version >= 8 && world.random.bool())
        .with_include_cluster_authorized_operations((8..=10).contains(&version) && world.random.bool());
    let mut reply = world.read(version, &request);
    reply.topics.iter_mut().for_each(|topic| topic.partitions.sort_by_key(|partition| partition.partition_index));
    show(reply)
}

pub fn create(world: &mut World, version: i16) -> String {
    let ((name, value), later) = (setting(world), world.topics[2].name.clone());
    let config =
        create_topics_request::CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)));
    let topic = create_topics_request::CreatableTopic::default()
        .with_name(text(&world.mostly(later, &[world.topics[0].name.clone(), "no spaces".into(), "..".into()])))
        .with_num_partitions(world.mostly(2, &[-1, 0]))
        .with_replication_factor(world.mostly(1, &[-1, 0, 2]))
        .with_configs(vec![config]);
    let request =
        CreateTopicsRequest::default().with_topics(vec![topic; world.mostly(1, &[2])]).with_timeout_ms(10_000);
    let request = request.with_validate_only(world.random.u8(..3) == 0);
    let mut reply = world.write_slowly(version, &request);
    for topic in &mut reply.topics {
        topic.configs.iter_mut().for_each(|configs| configs.retain(|config| config.name == *name));
    }
    let wanted = metadata_request::MetadataRequestTopic::default().with_name(Some(text(&world.topics[2].name)));
    let lookup = MetadataRequest::default().with_topics(Some(vec![wanted])).with_allow_auto_topic_creation(false);
    if let Some(found) = world.wire.call(12, &lookup).topics.pop().filter(|found| found.error_code == 0) {
        world.topics[2].id = found.topic_id;
    }
    show(reply)
}

pub fn delete(world: &mut World, version: i16) -> String {
    let (chosen, by_id) = (world.mostly(2, &[1]), world.random.bool());
    let (name, id) = (text(&world.topics[chosen].name), world.topics[chosen].id);
    let (request, state) =
        (DeleteTopicsRequest::default().with_timeout_ms(10_000), delete_topics_request::DeleteTopicState::default());
    let request = match (version, by_id) {
        (..6, _) => request.with_topic_names(vec![name]),
        (_, true) => request.with_topics(vec![state.with_name(None).with_topic_id(id)]),
        (_, false) => request.with_topics(vec![state.with_name(Some(name))]),
    };
    show(world.write_slowly(version, &request))
}

pub fn grow(world: &mut World, version: i16) -> String {
    let chosen = world.mostly(2, &[0, 1]);
    let topic = create_partitions_request::CreatePartitionsTopic::default().with_name(text(&world.topics[chosen].name));
    let topic = topic.with_count(world.mostly(4, &[1, -1])).with_assignments(world.mostly(None, &[Some(Vec::new())]));
    // A growth of the plain topic would set off ordlog's holds, which have tests of their own.
    let request = CreatePartitionsRequest::default().with_topics(vec![topic]).with_validate_only(chosen != 2);
    show(world.write_slowly(version, &request.with_timeout_ms(10_000)))
}

pub fn describe_partitions(world: &mut World, version: i16) -> String {
    let topic = describe_topic_partitions_request::TopicRequest::default().with_name(world.topic().0);
    let request = DescribeTopicPartitionsRequest::default().with_topics(vec![topic]);
    let request = request.with_response_partition_limit(world.any(&[1, 100]));
    show(world.read(version, &request))
}

pub fn describe_configs(world: &mut World, version: i16) -> String {
    let resource = describe_configs_request::DescribeConfigsResource::default()
        .with_resource_type(world.mostly(TOPIC, &[0]))
        .with_resource_name(world.topic().0)
        .with_configuration_keys(Some(vec![text(setting(world).0)]));
    let request =
        DescribeConfigsRequest::default().with_resources(vec![resource]).with_include_synonyms(world.random.bool());
    show(world.read(version, &request))
}

pub fn alter_configs(world: &mut World, version: i16) -> String {
    let (name, value) = setting(world);
    let config = alter_configs_request::AlterableConfig::default().with_name(text(name)).with_value(Some(text(value)));
    let resource = alter_configs_request::AlterConfigsResource::default()
        .with_resource_type(TOPIC)
        .with_resource_name(world.topic().0)
        .with_configs(vec![config; world.mostly(1, &[0, 2])]);
    let request = AlterConfigsRequest::default().with_resources(vec![resource]).with_validate_only(world.random.bool());
    show(world.write_slowly(version, &request))
}

pub fn edit_configs(world: &mut World, version: i16) -> String {
    let (name, value) = setting(world);
    let config = incremental_alter_configs_request::AlterableConfig::default()
        .with_name(text(name))
        .with_config_operation(world.mostly(0, &[1, 2, 3]))
        .with_value(world.mostly(Some(text(value)), &[None]));
    let resource = incremental_alter_configs_request::AlterConfigsResource::default()
        .with_resource_type(TOPIC)
        .with_resource_name(world.topic().0)
        .with_configs(vec![config]);
    show(world.write_slowly(version, &IncrementalAlterConfigsRequest::default().with_resources(vec![resource])))
}

pub fn list_resources(world: &mut World, version: i16) -> String {
    let types = if version >= 1 { vec![world.mostly(TOPIC, &[99])] } else { Vec::new() };
    let mut reply = world.read(version, &ListConfigResourcesRequest::default().with_resource_types(types));
    reply.config_resources.retain(|resource| resource.resource_name.starts_with(&format!("{}-", world.name)));
    reply.config_resources.sort_by_key(|resource| resource.resource_name.clone());
    show(reply)
}

pub fn log_dirs(world: &mut World, version: i16) -> String {
    let topic = describe_log_dirs_request::DescribableLogDirTopic::default().with_topic(world.topic().0);
    let request =
        DescribeLogDirsRequest::default().with_topics(Some(vec![topic.with_partitions(vec![world.partition()])]));
    show(world.read(version, &request))
}

pub fn cluster(world: &mut World, version: i16) -> String {
    let request = DescribeClusterRequest::default()
        .with_include_cluster_authorized_operations(world.random.bool())
        .with_endpoint_type(if version >= 1 { world.mostly(1, &[2, 3]) } else { 1 });
    show(world.read(version, &request))
}

pub fn reassignments(world: &mut World, version: i16) -> String {
    show(world.read(version, &ListPartitionReassignmentsRequest::default().with_topics(None)))
}
