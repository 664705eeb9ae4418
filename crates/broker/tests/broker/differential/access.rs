use ordlog_protocol::messages::*;
use ordlog_security::acl::{Acl, Operation, Pattern, Permission, ResourceType};

use super::world::{World, show};
use crate::users::{creation, deletion, filter, upsertion};
use crate::wire::text;

/// Not the sequence's own user, whose rights must stay as they are.
fn other(world: &World) -> String {
    format!("{}-user", world.name)
}

pub fn handshake(world: &mut World, version: i16) -> String {
    let request = SaslHandshakeRequest::default().with_mechanism(text("PLAIN"));
    show(world.admin.call(version, &request))
}

pub fn authenticate(world: &mut World, version: i16) -> String {
    show(world.admin.call(version, &SaslAuthenticateRequest::default()))
}

pub fn create_acls(world: &mut World, version: i16) -> String {
    let acl = Acl {
        pattern: world.any(Pattern::ALL),
        permission: world.any(Permission::ALL),
        ..Acl::allow(&other(world), world.any(&[Operation::Read, Operation::All]), ResourceType::Topic, &world.name)
    };
    let mut wanted = creation(&acl);
    match world.mostly(0, &[1, 2, 3]) {
        1 => wanted.resource_name = text(""),
        2 => wanted.resource_type = ResourceType::Cluster as i8,
        3 => wanted.principal = text("nobody"),
        _ => {}
    }
    show(world.write_slowly(version, &CreateAclsRequest::default().with_creations(vec![wanted])))
}

pub fn describe_acls(world: &mut World, version: i16) -> String {
    let request = DescribeAclsRequest::default()
        .with_resource_type_filter(world.any(&[1, 2, 3]))
        .with_resource_name_filter(world.any(&[None, Some(text(&world.name)), Some(text(&world.topics[0].name))]))
        .with_pattern_type_filter(world.any(&[1, 2, 3, 4]))
        .with_principal_filter(filter(&other(world)).principal_filter)
        .with_host_filter(None)
        .with_operation(world.mostly(1, &[2, 3]))
        .with_permission_type(world.mostly(1, &[2, 3]));
    let mut reply = world.read(version, &request);
    reply.resources.sort_by_key(|it| it.pattern_type);
    reply.resources.iter_mut().for_each(|it| it.acls.sort_by_key(|acl| (acl.operation, acl.permission_type)));
    show(reply)
}

pub fn delete_acls(world: &mut World, version: i16) -> String {
    let wanted = filter(&other(world)).with_pattern_type_filter(world.any(&[1, 3, 4]));
    let mut reply = world.write_slowly(version, &DeleteAclsRequest::default().with_filters(vec![wanted]));
    reply.filter_results[0].matching_acls.sort_by_key(|it| (it.pattern_type, it.operation, it.permission_type));
    show(reply)
}

pub fn alter_users(world: &mut World, version: i16) -> String {
    let (user, request) = (other(world), AlterUserScramCredentialsRequest::default());
    let request = match world.any(&[0, 0, 1]) {
        0 => {
            let new = upsertion(&user).with_iterations(world.mostly(4096, &[100, 20_000]));
            request.with_upsertions(vec![new.with_mechanism(world.mostly(1, &[7]))])
        }
        _ => request.with_deletions(vec![deletion(&user)]),
    };
    show(world.write_slowly(version, &request))
}

pub fn describe_users(world: &mut World, version: i16) -> String {
    let user = describe_user_scram_credentials_request::UserName::default().with_name(text(&other(world)));
    let users = vec![user; world.mostly(1, &[2])];
    show(world.read(version, &DescribeUserScramCredentialsRequest::default().with_users(Some(users))))
}

pub fn alter_quotas(world: &mut World, version: i16) -> String {
    use alter_client_quotas_request::*;
    let part = |kind: &str, name| EntityData::default().with_entity_type(text(kind)).with_entity_name(name);
    let mut entity = vec![part(world.mostly("user", &["colour"]), Some(text(&other(world))))];
    entity.extend(world.any(&[None, None, Some(None), Some(Some(text("app")))]).map(|name| part("client-id", name)));
    let operation = OpData::default()
        .with_key(text(world.mostly("producer_byte_rate", &["consumer_byte_rate", "speed"])))
        .with_value(world.mostly(1e6, &[-1.0]))
        .with_remove(world.mostly(false, &[true]));
    let entry = EntryData::default().with_entity(entity).with_ops(vec![operation]);
    let mut reply = world.write_slowly(version, &AlterClientQuotasRequest::default().with_entries(vec![entry]));
    reply.entries[0].entity.sort_by_key(|part| part.entity_type.clone());
    show(reply)
}

pub fn describe_quotas(world: &mut World, version: i16) -> String {
    let part = |kind: &str, how, name| {
        describe_client_quotas_request::ComponentData::default()
            .with_entity_type(text(kind))
            .with_match_type(how)
            .with_match(name)
    };
    let mut parts = vec![part("user", 0, Some(text(&other(world))))];
    parts.extend(world.any(&[None, None, Some(1), Some(2)]).map(|how| part("client-id", how, None)));
    let request = DescribeClientQuotasRequest::default().with_components(parts).with_strict(world.random.bool());
    let mut reply = world.read(version, &request);
    for entry in reply.entries.iter_mut().flatten() {
        entry.entity.sort_by_key(|part| part.entity_type.clone());
        entry.values.sort_by_key(|value| value.key.clone());
    }
    reply.entries.iter_mut().for_each(|entries| entries.sort_by_key(|entry| format!("{:?}", entry.entity)));
    show(reply)
}
