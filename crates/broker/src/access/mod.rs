//! Who a client is, what it may do ([`Rights`]) and how fast ([`quotas`]). What each request needs is in `api::rules`.

pub mod quotas;

use std::net::IpAddr;
use std::sync::Arc;

use ordlog_protocol::ErrorCode;
use ordlog_security::acl::Operation::{self, *};
use ordlog_security::acl::{CLUSTER, Index, ResourceType};
use ordlog_security::sasl::{Credential, Hash};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::Settings;
use crate::cluster::Cluster;
use crate::shard::Access;

pub const ANONYMOUS: &str = "ANONYMOUS";
const USER_PREFIX: &str = "User:";

/// The stored users, ACLs and quotas at one moment.
#[derive(Default)]
pub struct Policy {
    /// Counts their changes since the node started.
    pub version: u64,
    pub stored: Arc<Access>,
    index: Index,
    opens_what_has_no_acl: bool,
}

impl Policy {
    pub fn new(version: u64, stored: Arc<Access>, settings: &Settings) -> Self {
        Self {
            version,
            index: Index::new(&stored.acls),
            stored,
            opens_what_has_no_acl: settings.opens_what_has_no_acl(),
        }
    }

    pub fn credential(&self, settings: &Settings, user: &str, hash: Hash) -> Option<Credential> {
        match self.stored.users.get(user) {
            Some(stored) => stored.get(&hash).cloned(),
            None => {
                settings.static_users.iter().find(|(name, it)| name == user && it.hash == hash).map(|it| it.1.clone())
            }
        }
    }

    pub fn has_user(&self, settings: &Settings, user: &str) -> bool {
        self.stored.users.contains_key(user) || settings.static_users.iter().any(|(name, _)| name == user)
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct User {
    principal: String,
    host: IpAddr,
    /// A super user, or anybody while ACLs are off.
    is_unrestricted: bool,
}

impl User {
    pub fn new(name: &str, host: IpAddr, cluster: &Cluster) -> Self {
        let principal = format!("{USER_PREFIX}{name}");
        Self { is_unrestricted: !cluster.checks_acls || cluster.settings.is_super_user(&principal), principal, host }
    }

    pub fn name(&self) -> &str {
        self.principal.strip_prefix(USER_PREFIX).unwrap_or_default()
    }

    pub fn is_unrestricted(&self) -> bool {
        self.is_unrestricted
    }
}

#[derive(Clone, Copy)]
pub enum Resource<'a> {
    Cluster,
    Topic(&'a str),
    Group(&'a str),
    Transaction(&'a str),
}

/// What one user may do now. Without a user, that is nothing.
pub struct Rights<'a> {
    pub cluster: &'a Cluster,
    user: Option<&'a User>,
    policy: Arc<Policy>,
}

impl<'a> Rights<'a> {
    pub fn new(cluster: &'a Cluster, user: Option<&'a User>) -> Self {
        Self { cluster, user, policy: cluster.policy() }
    }

    /// Changes whenever an answer may.
    pub fn version(&self) -> u64 {
        self.policy.version
    }

    pub fn may(&self, operation: Operation, resource: Resource) -> bool {
        let resource = match resource {
            Resource::Cluster => (ResourceType::Cluster, CLUSTER),
            Resource::Topic(name) => (ResourceType::Topic, name),
            Resource::Group(name) => (ResourceType::Group, name),
            Resource::Transaction(name) => (ResourceType::TransactionalId, name),
        };
        self.user.is_some_and(|user| {
            let by_acls = || self.policy.index.allows((&user.principal, user.host), operation, resource);
            user.is_unrestricted || by_acls().unwrap_or(self.policy.opens_what_has_no_acl)
        })
    }

    pub fn need(&self, operation: Operation, resource: Resource) -> Result<(), ErrorCode> {
        if self.may(operation, resource) {
            return Ok(());
        }
        let (error, name) = match resource {
            Resource::Cluster => (ErrorCode::ClusterAuthorizationFailed, CLUSTER),
            Resource::Topic(name) => (ErrorCode::TopicAuthorizationFailed, name),
            Resource::Group(name) => (ErrorCode::GroupAuthorizationFailed, name),
            Resource::Transaction(name) => (ErrorCode::TransactionalIdAuthorizationFailed, name),
        };
        tracing::debug!("{error}: {:?} has no right to {operation} {name:?}", self.user);
        Err(error)
    }

    pub fn need_by_id(&self, operation: Operation, topic: Uuid) -> Result<(), ErrorCode> {
        self.need(operation, Resource::Topic(&self.cluster.topic_by_id(topic).ok_or(ErrorCode::UnknownTopicId)?.name))
    }

    pub fn may_on_some_topic(&self, operation: Operation) -> bool {
        let by_acls =
            |user: &User| self.policy.index.allows_any((&user.principal, user.host), operation, ResourceType::Topic);
        self.may(operation, Resource::Topic("")) || self.user.is_some_and(by_acls)
    }

    /// As the bits that replies carry.
    pub fn operations(&self, resource: Resource) -> i32 {
        let possible: &[_] = match resource {
            Resource::Cluster if !self.may(Describe, resource) => &[],
            Resource::Cluster => {
                &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite]
            }
            Resource::Topic(_) => &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs],
            Resource::Group(_) => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Resource::Transaction(_) => &[Write, Describe],
        };
        possible
            .iter()
            .filter(|&&operation| self.may(operation, resource))
            .map(|&operation| 1 << operation as i32)
            .sum()
    }
}
