//! The cluster as a whole, and its users, ACLs and quotas.

use ordlog_protocol::messages::*;
use ordlog_security::acl::Operation::*;

use super::{each_under, rules, whole};
use crate::access::Resource::Cluster;
use crate::api::distinct;

rules! {
    // These are a login.
    ApiVersionsRequest: |_, _| Ok(None);
    SaslHandshakeRequest: |_, _| Ok(None);
    SaslAuthenticateRequest: |_, _| Ok(None);
    // Every user needs to know the brokers.
    DescribeClusterRequest: |_, _| Ok(None);

    DescribeLogDirsRequest: |_, rights, version| match rights.need(Describe, Cluster) {
        Err(_) if version < 3 => Err(Box::default()),
        need => whole!(need),
    };
    ListConfigResourcesRequest: |_, rights| whole!(rights.need(DescribeConfigs, Cluster));
    ListPartitionReassignmentsRequest: |_, rights| whole!(rights.need(Describe, Cluster));

    DescribeAclsRequest: |_, rights| whole!(rights.need(Describe, Cluster));
    CreateAclsRequest: |request, rights|
        each_under(rights.need(Alter, Cluster), &mut request.creations, |_| Ok(()), |reply| &mut reply.results);
    DeleteAclsRequest: |request, rights|
        each_under(rights.need(Alter, Cluster), &mut request.filters, |_| Ok(()), |reply| &mut reply.filter_results);
    DescribeUserScramCredentialsRequest: |_, rights| whole!(rights.need(Describe, Cluster));
    AlterUserScramCredentialsRequest: |request, rights| {
        let names = request.deletions.iter().map(|it| &it.name).chain(request.upsertions.iter().map(|it| &it.name));
        let mut users = distinct(names.cloned().collect(), Clone::clone);
        each_under(rights.need(Alter, Cluster), &mut users, |_| Ok(()), |reply| &mut reply.results)
    };
    DescribeClientQuotasRequest: |_, rights|
        whole!(rights.need(DescribeConfigs, Cluster)).map_err(|reply| reply.with_entries(None).into());
    AlterClientQuotasRequest: |request, rights|
        each_under(rights.need(AlterConfigs, Cluster), &mut request.entries, |_| Ok(()), |reply| &mut reply.entries);
}
