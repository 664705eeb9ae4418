//! DescribeAcls, CreateAcls and DeleteAcls.

use ordlog_protocol::messages::create_acls_request::AclCreation;
use ordlog_protocol::messages::create_acls_response::AclCreationResult;
use ordlog_protocol::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use ordlog_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use ordlog_protocol::messages::*;
use ordlog_protocol::{ErrorCode, StrBytes};
use ordlog_security::acl::{Acl, Filter, Operation, Pattern, PatternFilter, Permission, ResourceType};

use super::change;
use crate::api::admin::configs::invalid_request;
use crate::api::{Client, verdict};
use crate::error::Refusal;
use crate::shard::{Access, AccessChange};

const ANY: i8 = 1;
/// Each is compared with every ACL.
const MOST_FILTERS: usize = 1000;

/// The two requests name a filter's fields alike.
macro_rules! filter {
    ($wanted:expr) => {{
        let text = |text: &Option<StrBytes>| text.as_ref().map(ToString::to_string);
        let read = || {
            Some(Filter {
                resource_type: unless_any($wanted.resource_type_filter, ResourceType::with_code)?,
                name: text(&$wanted.resource_name_filter),
                pattern: PatternFilter::with_code($wanted.pattern_type_filter)?,
                principal: text(&$wanted.principal_filter),
                host: text(&$wanted.host_filter),
                operation: unless_any($wanted.operation, Operation::with_code)?,
                permission: unless_any($wanted.permission_type, Permission::with_code)?,
            })
        };
        read().ok_or_else(|| invalid_request("The filter has a value that is unknown."))
    }};
}

fn unless_any<T>(code: i8, read: fn(i8) -> Option<T>) -> Option<Option<T>> {
    if code == ANY { Some(None) } else { read(code).map(Some) }
}

fn check_enabled(client: &Client) -> Result<(), Refusal> {
    let message = "ACLs are off, because no listener of this broker has authentication.";
    client.cluster.checks_acls.then_some(()).ok_or_else(|| Refusal::new(ErrorCode::SecurityDisabled, message))
}

pub async fn describe(client: &Client<'_>, request: DescribeAclsRequest) -> DescribeAclsResponse {
    let (filter, policy) = (check_enabled(client).and_then(|()| filter!(request)), client.cluster.policy());
    let mut response = DescribeAclsResponse::default();
    (response.error_code, response.error_message) = verdict(&filter);
    let found: Vec<_> =
        policy.stored.acls.iter().filter(|acl| filter.as_ref().is_ok_and(|it| it.matches(acl))).collect();
    let entry = |acl: &&Acl| {
        AclDescription::default()
            .with_principal(acl.principal.clone().into())
            .with_host(acl.host.clone().into())
            .with_operation(acl.operation as i8)
            .with_permission_type(acl.permission as i8)
    };
    let resource = |acls: &[&Acl]| {
        DescribeAclsResource::default()
            .with_resource_type(acls[0].resource_type as i8)
            .with_resource_name(acls[0].name.clone().into())
            .with_pattern_type(acls[0].pattern as i8)
            .with_acls(acls.iter().map(entry).collect())
    };
    let by_resource =
        found.chunk_by(|a, b| (a.resource_type, &a.name, a.pattern) == (b.resource_type, &b.name, b.pattern));
    response.with_resources(by_resource.map(resource).collect())
}

pub async fn create(client: &Client<'_>, request: CreateAclsRequest) -> CreateAclsResponse {
    let acls: Vec<_> =
        request.creations.iter().map(|wanted| check_enabled(client).and_then(|()| read(wanted))).collect();
    let is_new = |stored: &Access, acl: &Acl| !stored.acls.contains(acl);
    let additions = |stored: &Access| {
        (acls.iter().flatten().filter(|acl| is_new(stored, acl)).cloned().map(AccessChange::AddAcl).collect(), ())
    };
    let stored = change(client, additions).await;
    let result = |acl: Result<Acl, Refusal>| {
        let (code, message) = verdict(&acl.and(stored.clone()));
        AclCreationResult::default().with_error_code(code).with_error_message(message)
    };
    CreateAclsResponse::default().with_results(acls.into_iter().map(result).collect())
}

fn read(wanted: &AclCreation) -> Result<Acl, Refusal> {
    let acl = || {
        Some(Acl {
            resource_type: ResourceType::with_code(wanted.resource_type)?,
            name: wanted.resource_name.to_string(),
            pattern: Pattern::with_code(wanted.resource_pattern_type)?,
            principal: wanted.principal.to_string(),
            host: wanted.host.to_string(),
            operation: Operation::with_code(wanted.operation)?,
            permission: Permission::with_code(wanted.permission_type)?,
        })
    };
    let acl = acl()
        .ok_or_else(|| invalid_request("An ACL needs one resource type, pattern type, operation and permission."))?;
    acl.check().map(|()| acl).map_err(invalid_request)
}

pub async fn delete(client: &Client<'_>, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let too_many = || invalid_request(format!("Send at most {MOST_FILTERS} filters at once."));
    let admitted =
        check_enabled(client).and((request.filters.len() <= MOST_FILTERS).then_some(()).ok_or_else(too_many));
    let filters: Vec<_> =
        request.filters.iter().map(|wanted| admitted.clone().and_then(|()| filter!(wanted))).collect();
    let removals = |stored: &Access| {
        let (mut changes, mut by_filter) = (Vec::new(), vec![Vec::new(); filters.len()]);
        for acl in stored.acls.iter().filter(|_| admitted.is_ok()) {
            if let Some(first) = filters.iter().position(|filter| filter.as_ref().is_ok_and(|it| it.matches(acl))) {
                by_filter[first].push(deleted(acl));
                changes.push(AccessChange::RemoveAcl(acl.clone()));
            }
        }
        (changes, by_filter)
    };
    let mut removed = change(client, removals).await.map(Vec::into_iter);
    let result = |filter: Result<Filter, Refusal>| {
        let matched = removed.as_mut().map(|it| it.next().unwrap_or_default()).map_err(|refusal| refusal.clone());
        let (outcome, mut result) = (filter.and(matched), DeleteAclsFilterResult::default());
        (result.error_code, result.error_message) = verdict(&outcome);
        result.with_matching_acls(outcome.unwrap_or_default())
    };
    DeleteAclsResponse::default().with_filter_results(filters.into_iter().map(result).collect())
}

fn deleted(acl: &Acl) -> DeleteAclsMatchingAcl {
    DeleteAclsMatchingAcl::default()
        .with_error_message(None)
        .with_resource_type(acl.resource_type as i8)
        .with_resource_name(acl.name.clone().into())
        .with_pattern_type(acl.pattern as i8)
        .with_principal(acl.principal.clone().into())
        .with_host(acl.host.clone().into())
        .with_operation(acl.operation as i8)
        .with_permission_type(acl.permission as i8)
}
