//! Reading and changing the settings of topics and of the broker.

use ordlog_protocol::ErrorCode::{self, *};
use ordlog_protocol::messages::describe_configs_request::DescribeConfigsResource;
use ordlog_protocol::messages::*;

use crate::admin::{create, produce, topic};
use crate::server::Server;
use crate::wire::{Wire, outcome, text};

/// A resource's type and name.
type Resource = (i8, &'static str);
const TOPIC: Resource = (2, "t");
const BROKER: Resource = (4, "1");
const CLUSTER: Resource = (4, "");

const SET: i8 = 0;
const DELETE: i8 = 1;
const APPEND: i8 = 2;
const SUBTRACT: i8 = 3;

const FROM_TOPIC: i8 = 1;
const FROM_BROKER: i8 = 2;
const FROM_CLUSTER: i8 = 3;
const FROM_START_UP: i8 = 4;
const FROM_DEFAULT: i8 = 5;

fn server_with_topic(settings: &[(&str, &str)]) -> Option<(Server, Wire)> {
    let server = Server::ordlog(settings)?;
    let mut wire = server.connect();
    create(&mut wire, topic("t", 1, &[])).unwrap();
    Some((server, wire))
}

fn describing((kind, name): Resource, names: &[&str]) -> DescribeConfigsRequest {
    let resource = DescribeConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    let names = (!names.is_empty()).then(|| names.iter().map(|name| text(name)).collect());
    DescribeConfigsRequest::default().with_resources(vec![resource.with_configuration_keys(names)])
}

#[track_caller]
fn assert_setting(wire: &mut Wire, resource: Resource, name: &str, expected: Option<(&str, i8)>) {
    let response = wire.call(4, &describing(resource, &[name]));
    let found = response.results[0].configs.first().map(|found| (found.value.as_deref().unwrap(), found.config_source));
    assert_eq!((response.results[0].error_code, found), (0, expected));
}

fn editing((kind, name): Resource, edits: &[(i8, &str, &str)]) -> IncrementalAlterConfigsRequest {
    use incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let edit = |&(operation, name, value): &(i8, &str, &str)| {
        AlterableConfig::default().with_config_operation(operation).with_name(text(name)).with_value(Some(text(value)))
    };
    let resource = AlterConfigsResource::default().with_resource_type(kind).with_resource_name(text(name));
    IncrementalAlterConfigsRequest::default()
        .with_resources(vec![resource.with_configs(edits.iter().map(edit).collect())])
}

fn edit(wire: &mut Wire, resource: Resource, edits: &[(i8, &str, &str)]) -> Result<(), ErrorCode> {
    outcome(wire.call(1, &editing(resource, edits)).responses[0].error_code)
}

#[test]
fn every_version_describes_a_setting_with_its_synonyms() {
    let Some((_server, mut wire)) = server_with_topic(&[("log.retention.hours", "2")]) else { return };
    for version in 1..=4 {
        let request = describing(TOPIC, &["retention.ms"]).with_include_synonyms(true);
        let response = wire.call(version, &request.with_include_documentation(version >= 3));
        let [setting] = &response.results[0].configs[..] else { panic!("{response:?}") };
        assert_eq!((setting.value.as_deref(), setting.config_source), (Some("7200000"), FROM_START_UP));
        let synonyms: Vec<_> = setting.synonyms.iter().map(|each| (&*each.name, each.source)).collect();
        assert_eq!(synonyms, [("log.retention.hours", FROM_START_UP), ("log.retention.ms", FROM_DEFAULT)]);
        assert!(version < 3 || setting.config_type == 5 && setting.documentation.is_some());
    }
    assert_setting(&mut wire, BROKER, "log.retention.hours", Some(("2", FROM_START_UP)));
    assert_setting(&mut wire, BROKER, "log.roll.hours", Some(("168", FROM_DEFAULT)));
    assert_setting(&mut wire, BROKER, "default.replication.factor", Some(("1", FROM_DEFAULT)));
    assert_setting(&mut wire, BROKER, "num.partitions", Some(("1", FROM_DEFAULT)));
    assert_setting(&mut wire, CLUSTER, "log.retention.ms", None);
}

#[test]
fn a_resource_is_described_once_and_only_if_it_exists() {
    let Some((_server, mut wire)) = server_with_topic(&[]) else { return };
    let repeated = vec![describing(BROKER, &[]).resources.remove(0); 1000];
    assert_eq!(wire.call(4, &DescribeConfigsRequest::default().with_resources(repeated)).results.len(), 1);
    for (resource, error) in [
        ((2, "missing"), UnknownTopicOrPartition),
        ((2, "a b"), InvalidTopicException),
        ((4, "2"), InvalidRequest),
        ((4, "01"), InvalidRequest),
        ((8, "1"), InvalidRequest),
    ] {
        assert_eq!(outcome(wire.call(4, &describing(resource, &[])).results[0].error_code), Err(error));
    }
}

#[test]
fn each_level_takes_effect_at_once_and_survives_a_restart() {
    let Some((mut server, mut wire)) = server_with_topic(&[]) else { return };
    let levels = [
        (CLUSTER, "message.max.bytes", "500", FROM_CLUSTER),
        (BROKER, "message.max.bytes", "5000", FROM_BROKER),
        (TOPIC, "max.message.bytes", "600", FROM_TOPIC),
    ];
    for (resource, name, value, _) in levels {
        edit(&mut wire, resource, &[(SET, name, value)]).unwrap();
        assert_eq!(produce(&mut wire, "t", &[0; 1000]).err(), (value != "5000").then_some(MessageTooLarge));
    }
    let mut wire = server.restart();
    for (resource, name, value, source) in levels.into_iter().rev() {
        assert_setting(&mut wire, TOPIC, "max.message.bytes", Some((value, source)));
        assert_setting(&mut wire, resource, name, Some((value, source)));
        edit(&mut wire, resource, &[(DELETE, name, "")]).unwrap();
    }
    assert_setting(&mut wire, TOPIC, "max.message.bytes", Some(("1048588", FROM_DEFAULT)));
}

#[test]
fn a_list_is_edited_starting_from_its_default() {
    let Some((_server, mut wire)) = server_with_topic(&[]) else { return };
    for (operation, value, expected) in
        [(APPEND, "compact", "delete,compact"), (APPEND, "delete", "delete,compact"), (SUBTRACT, "delete", "compact")]
    {
        let response = wire.call(0, &editing(TOPIC, &[(operation, "cleanup.policy", value)]));
        assert_eq!(response.responses[0].error_code, 0);
        assert_setting(&mut wire, TOPIC, "cleanup.policy", Some((expected, FROM_TOPIC)));
    }
}

#[test]
fn a_setting_without_effect_shows_only_once_it_is_set() {
    let Some((_server, mut wire)) = server_with_topic(&[]) else { return };
    assert_setting(&mut wire, TOPIC, "preallocate", None);
    edit(&mut wire, TOPIC, &[(SET, "preallocate", "TRUE")]).unwrap();
    assert_setting(&mut wire, TOPIC, "preallocate", Some(("true", FROM_TOPIC)));
}

#[test]
fn a_refused_or_only_validated_change_changes_nothing() {
    let Some((_server, mut wire)) = server_with_topic(&[]) else { return };
    let good = (SET, "retention.ms", "5");
    for (resource, edits, error) in [
        (TOPIC, &[good, (SET, "segment.bytes", "1")][..], InvalidConfig),
        (TOPIC, &[good, (SET, "unheard.of", "1")], InvalidConfig),
        (TOPIC, &[good, (APPEND, "segment.ms", "1")], InvalidConfig),
        (TOPIC, &[good, (9, "segment.ms", "1")], InvalidRequest),
        (TOPIC, &[good, good], InvalidRequest),
        ((2, "missing"), &[good], UnknownTopicOrPartition),
        ((2, ""), &[good], InvalidRequest),
        ((2, "__consumer_offsets"), &[(DELETE, "cleanup.policy", "")], InvalidConfig),
        (BROKER, &[(SET, "log.retention.ms", "5"), (SET, "node.id", "2")], InvalidRequest),
        (CLUSTER, &[(SET, "log.retention.ms", "soon")], InvalidRequest),
    ] {
        assert_eq!(edit(&mut wire, resource, edits), Err(error), "{edits:?}");
    }
    let mut request = editing(TOPIC, &[good]);
    assert_eq!(wire.call(1, &request.clone().with_validate_only(true)).responses[0].error_code, 0);
    request.resources.extend_from_within(..);
    let outcomes: Vec<_> = wire.call(1, &request).responses.iter().map(|each| outcome(each.error_code)).collect();
    assert_eq!(outcomes, [Err(InvalidRequest)]);
    assert_setting(&mut wire, TOPIC, "retention.ms", Some(("604800000", FROM_DEFAULT)));
}

#[test]
fn alter_configs_resets_what_it_leaves_out() {
    use alter_configs_request::{AlterConfigsResource, AlterableConfig};
    let Some((_server, mut wire)) = server_with_topic(&[]) else { return };
    let setting = AlterableConfig::default().with_name(text("segment.ms")).with_value(Some(text("7")));
    let resource = AlterConfigsResource::default().with_resource_type(TOPIC.0).with_resource_name(text(TOPIC.1));
    let request = AlterConfigsRequest::default().with_resources(vec![resource.with_configs(vec![setting])]);
    for version in 0..=2 {
        edit(&mut wire, TOPIC, &[(SET, "retention.bytes", "5"), (DELETE, "segment.ms", "")]).unwrap();
        assert_eq!(wire.call(version, &request).responses[0].error_code, 0);
        assert_setting(&mut wire, TOPIC, "segment.ms", Some(("7", FROM_TOPIC)));
        assert_setting(&mut wire, TOPIC, "retention.bytes", Some(("-1", FROM_DEFAULT)));
    }
}

#[test]
fn resources_are_listed_by_type() {
    let Some((_server, mut wire)) = server_with_topic(&[]) else { return };
    for (version, types, expected) in [
        (0, vec![], Ok("")),
        (1, vec![], Ok("1 __consumer_offsets t")),
        (1, vec![4, 4, 32], Ok("1")),
        (1, vec![3], Err(UnsupportedVersion)),
    ] {
        let response = wire.call(version, &ListConfigResourcesRequest::default().with_resource_types(types));
        let names: Vec<_> = response.config_resources.iter().map(|each| &*each.resource_name).collect();
        assert_eq!(outcome(response.error_code).map(|()| names.join(" ")), expected.map(str::to_owned));
    }
}
