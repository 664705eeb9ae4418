//! Kafka's ACLs: what they say, which of them a [`Filter`] picks, and what they allow ([`Index`]).

mod index;

use std::fmt;
use std::net::IpAddr;

pub use index::Index;
use serde::{Deserialize, Serialize};

/// As a name, every resource of a type. As a host, every host.
pub const WILDCARD: &str = "*";
pub const EVERY_USER: &str = "User:*";
/// The name of the only resource of its type.
pub const CLUSTER: &str = "kafka-cluster";

const MOST_TEXT_BYTES: usize = 1024;

/// An enum with the numbers and names that Kafka gives its values.
macro_rules! coded {
    ($(#[$doc:meta])* $name:ident { $($value:ident = $code:literal,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum $name {
            $($value = $code,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$value,)*];

            pub fn with_code(code: i8) -> Option<Self> {
                Self::ALL.iter().copied().find(|value| *value as i8 == code)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                fmt::Debug::fmt(self, out)
            }
        }
    };
}

coded! {
    ResourceType { Topic = 2, Group = 3, Cluster = 4, TransactionalId = 5, DelegationToken = 6, User = 7, }
}

coded! {
    /// Whether an ACL's name is a whole name or the start of one.
    Pattern { Literal = 3, Prefixed = 4, }
}

coded! {
    Operation {
        All = 2, Read = 3, Write = 4, Create = 5, Delete = 6, Alter = 7, Describe = 8, ClusterAction = 9,
        DescribeConfigs = 10, AlterConfigs = 11, IdempotentWrite = 12, CreateTokens = 13, DescribeTokens = 14,
        TwoPhaseCommit = 15,
    }
}

coded! {
    Permission { Deny = 2, Allow = 3, }
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    pub resource_type: ResourceType,
    pub name: String,
    pub pattern: Pattern,
    /// Such as `User:alice`.
    pub principal: String,
    /// An IP address, or [`WILDCARD`].
    pub host: String,
    pub operation: Operation,
    pub permission: Permission,
}

impl Acl {
    /// Allows `user` one operation on one resource, from any host.
    pub fn allow(user: &str, operation: Operation, resource_type: ResourceType, name: &str) -> Self {
        let (principal, host) = (format!("User:{user}"), WILDCARD.into());
        let (pattern, permission) = (Pattern::Literal, Permission::Allow);
        Self { resource_type, name: name.into(), pattern, principal, host, operation, permission }
    }

    /// Refuses an ACL that could never match, since a denial that does nothing is dangerous.
    pub fn check(&self) -> Result<(), &'static str> {
        let cause = if self.name.is_empty() {
            "An ACL needs a resource's name."
        } else if self.name.len().max(self.principal.len()) > MOST_TEXT_BYTES {
            "A name or a principal has at most 1024 bytes."
        } else if self.resource_type == ResourceType::Cluster && self.name != CLUSTER {
            "The cluster's name is kafka-cluster."
        } else if self.principal.strip_prefix("User:").is_none_or(str::is_empty) {
            "A principal is User: and then a name, or *."
        } else if self.host != WILDCARD && self.host.parse::<IpAddr>().is_err() {
            "A host is an IP address, or *."
        } else {
            return Ok(());
        };
        Err(cause)
    }

    fn covers(&self, name: &str) -> bool {
        match self.pattern {
            Pattern::Literal => self.name == name || self.name == WILDCARD,
            Pattern::Prefixed => name.starts_with(&self.name),
        }
    }
}

/// Picks the ACLs that agree with every field that is set.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Filter {
    pub resource_type: Option<ResourceType>,
    pub name: Option<String>,
    pub pattern: PatternFilter,
    pub principal: Option<String>,
    pub host: Option<String>,
    pub operation: Option<Operation>,
    pub permission: Option<Permission>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum PatternFilter {
    #[default]
    Any,
    /// Those that apply to the named resource, by wildcard and by prefix too.
    Applying,
    Only(Pattern),
}

impl PatternFilter {
    pub fn code(self) -> i8 {
        match self {
            Self::Any => 1,
            Self::Applying => 2,
            Self::Only(pattern) => pattern as i8,
        }
    }

    pub fn with_code(code: i8) -> Option<Self> {
        [Self::Any, Self::Applying]
            .into_iter()
            .find(|it| it.code() == code)
            .or(Pattern::with_code(code).map(Self::Only))
    }
}

impl Filter {
    pub fn matches(&self, acl: &Acl) -> bool {
        fn agrees<T: PartialEq>(wanted: &Option<T>, found: &T) -> bool {
            wanted.as_ref().is_none_or(|wanted| wanted == found)
        }
        let has_name = match self.pattern {
            PatternFilter::Any => agrees(&self.name, &acl.name),
            PatternFilter::Applying => self.name.as_ref().is_none_or(|name| acl.covers(name)),
            PatternFilter::Only(pattern) => pattern == acl.pattern && agrees(&self.name, &acl.name),
        };
        has_name
            && agrees(&self.resource_type, &acl.resource_type)
            && agrees(&self.principal, &acl.principal)
            && agrees(&self.host, &acl.host)
            && agrees(&self.operation, &acl.operation)
            && agrees(&self.permission, &acl.permission)
    }
}

impl From<Acl> for Filter {
    fn from(acl: Acl) -> Self {
        Self {
            resource_type: Some(acl.resource_type),
            name: Some(acl.name),
            pattern: PatternFilter::Only(acl.pattern),
            principal: Some(acl.principal),
            host: Some(acl.host),
            operation: Some(acl.operation),
            permission: Some(acl.permission),
        }
    }
}
