use ordlog_protocol::StrBytes;
use ordlog_protocol::messages::create_acls_request::AclCreation;
use ordlog_protocol::messages::delete_acls_request::DeleteAclsFilter;
use ordlog_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};
use ordlog_security::acl::{Acl, Filter, Operation, Pattern, Permission, ResourceType};

use super::Admin;
use crate::Result;
use crate::error::check_explained;
use crate::net::text;

const ANY: i8 = 1;
const SUBJECT: &str = "ACLs";

/// The two requests name a filter's fields alike.
macro_rules! filter {
    ($type:ty, $filter:expr) => {
        <$type>::default()
            .with_resource_type_filter($filter.resource_type.map_or(ANY, |it| it as i8))
            .with_resource_name_filter($filter.name.as_deref().map(text))
            .with_pattern_type_filter($filter.pattern.code())
            .with_principal_filter($filter.principal.as_deref().map(text))
            .with_host_filter($filter.host.as_deref().map(text))
            .with_operation($filter.operation.map_or(ANY, |it| it as i8))
            .with_permission_type($filter.permission.map_or(ANY, |it| it as i8))
    };
}

/// `None` for a kind that is newer than this client.
fn read(
    [resource_type, pattern, operation, permission]: [i8; 4],
    [name, principal, host]: [&StrBytes; 3],
) -> Option<Acl> {
    Some(Acl {
        resource_type: ResourceType::with_code(resource_type)?,
        name: name.to_string(),
        pattern: Pattern::with_code(pattern)?,
        principal: principal.to_string(),
        host: host.to_string(),
        operation: Operation::with_code(operation)?,
        permission: Permission::with_code(permission)?,
    })
}

impl Admin {
    pub async fn acls(&self, filter: &Filter) -> Result<Vec<Acl>> {
        let request = filter!(DescribeAclsRequest, filter);
        let found = self.ask_controller(&request, |reply| {
            check_explained(reply.error_code, reply.error_message, SUBJECT).map(|()| reply.resources)
        });
        let mut acls = Vec::new();
        for on in found.await? {
            acls.extend(on.acls.iter().filter_map(|it| {
                let codes = [on.resource_type, on.pattern_type, it.operation, it.permission_type];
                read(codes, [&on.resource_name, &it.principal, &it.host])
            }));
        }
        acls.sort();
        Ok(acls)
    }

    /// One that exists already is no error.
    pub async fn create_acls(&self, acls: &[Acl]) -> Result<()> {
        let creation = |acl: &Acl| {
            AclCreation::default()
                .with_resource_type(acl.resource_type as i8)
                .with_resource_name(text(&acl.name))
                .with_resource_pattern_type(acl.pattern as i8)
                .with_principal(text(&acl.principal))
                .with_host(text(&acl.host))
                .with_operation(acl.operation as i8)
                .with_permission_type(acl.permission as i8)
        };
        let request = CreateAclsRequest::default().with_creations(acls.iter().map(creation).collect());
        self.ask_controller(&request, |reply| {
            reply.results.into_iter().try_for_each(|it| check_explained(it.error_code, it.error_message, SUBJECT))
        })
        .await
    }

    /// Gives those that were deleted.
    pub async fn delete_acls(&self, filters: &[Filter]) -> Result<Vec<Acl>> {
        let request =
            DeleteAclsRequest::default().with_filters(filters.iter().map(|it| filter!(DeleteAclsFilter, it)).collect());
        self.ask_controller(&request, |reply| {
            let mut deleted = Vec::new();
            for result in reply.filter_results {
                check_explained(result.error_code, result.error_message, SUBJECT)?;
                for it in result.matching_acls {
                    check_explained(it.error_code, it.error_message, SUBJECT)?;
                    let codes = [it.resource_type, it.pattern_type, it.operation, it.permission_type];
                    deleted.extend(read(codes, [&it.resource_name, &it.principal, &it.host]));
                }
            }
            Ok(deleted)
        })
        .await
    }
}
