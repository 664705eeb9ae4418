use std::collections::BTreeSet;
use std::net::IpAddr;

use foldhash::HashMap;

use super::Operation::{self, *};
use super::{Acl, EVERY_USER, Pattern, Permission, ResourceType, WILDCARD};

/// ACLs by resource, so that a decision looks only at those that bear on it.
#[derive(Default)]
pub struct Index {
    by_type: HashMap<ResourceType, Names>,
}

#[derive(Default)]
struct Names {
    literal: HashMap<String, Vec<Grant>>,
    prefixed: HashMap<String, Vec<Grant>>,
    prefix_lengths: BTreeSet<usize>,
}

struct Grant {
    principal: String,
    /// `None` for every host.
    host: Option<IpAddr>,
    operation: Operation,
    permission: Permission,
}

impl Grant {
    fn bears_on(&self, principal: &str, host: IpAddr, operation: Operation) -> bool {
        let is_implied = matches!(
            (self.operation, operation),
            (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
        );
        ([All, operation].contains(&self.operation) || is_implied && self.permission == Permission::Allow)
            && [principal, EVERY_USER].contains(&self.principal.as_str())
            && self.host.is_none_or(|only| only == host.to_canonical())
    }
}

impl Index {
    /// The ACLs must have passed [`Acl::check`].
    pub fn new<'a>(acls: impl IntoIterator<Item = &'a Acl>) -> Self {
        let mut index = Self::default();
        for acl in acls {
            let names = index.by_type.entry(acl.resource_type).or_default();
            names.prefix_lengths.extend((acl.pattern == Pattern::Prefixed).then_some(acl.name.len()));
            let by_name = if acl.pattern == Pattern::Prefixed { &mut names.prefixed } else { &mut names.literal };
            by_name.entry(acl.name.clone()).or_default().push(Grant {
                principal: acl.principal.clone(),
                host: acl.host.parse().ok().map(|host: IpAddr| host.to_canonical()),
                operation: acl.operation,
                permission: acl.permission,
            });
        }
        index
    }

    /// `None` if no ACL is about the resource. A denial beats any permission.
    pub fn allows(
        &self,
        (principal, host): (&str, IpAddr),
        operation: Operation,
        (resource_type, name): (ResourceType, &str),
    ) -> Option<bool> {
        let names = self.by_type.get(&resource_type)?;
        let prefixes = names.prefix_lengths.range(..=name.len()).filter_map(|&length| name.get(..length));
        let literal = [name, WILDCARD].into_iter().filter_map(|name| names.literal.get(name));
        let mut grants = literal.chain(prefixes.filter_map(|prefix| names.prefixed.get(prefix))).flatten().peekable();
        grants.peek()?;
        let bearing = grants.filter(|grant| grant.bears_on(principal, host, operation));
        Some(bearing.map(|grant| grant.permission).min() == Some(Permission::Allow))
    }

    /// Whether the operation is allowed on any resource of a type.
    pub fn allows_any(&self, user: (&str, IpAddr), operation: Operation, resource_type: ResourceType) -> bool {
        let Some(names) = self.by_type.get(&resource_type) else { return false };
        // No ACL has a NUL, so this stands for the names that only a prefix or the wildcard covers.
        let unnamed = names.prefixed.keys().map(String::as_str).chain([""]).map(|prefix| format!("{prefix}\0"));
        let is_allowed = |name: &str| self.allows(user, operation, (resource_type, name)) == Some(true);
        names.literal.keys().any(|name| is_allowed(name)) || unnamed.into_iter().any(|name| is_allowed(&name))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    fn acl() -> impl Strategy<Value = Acl> {
        let whom = (select(&["User:a", "User:b", EVERY_USER][..]), select(&["*", "10.0.0.1", "::ffff:10.0.0.2"][..]));
        let what = (select(&[All, Read, Describe][..]), select(Permission::ALL));
        ("[aé]{1,2}|\\*", select(Pattern::ALL), whom, what).prop_map(
            |(name, pattern, whom, (operation, permission))| {
                let (principal, host) = (whom.0.into(), whom.1.into());
                Acl { resource_type: ResourceType::Topic, name, pattern, principal, host, operation, permission }
            },
        )
    }

    proptest! {
        #![proptest_config(Config { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn the_index_decides_as_reading_every_acl_would(acls in prop::collection::vec(acl(), 0..6), name in "[aé]{1,3}") {
            let about: Vec<_> = acls.iter().filter(|acl| acl.covers(&name)).collect();
            let says = |permission, operations: &[Operation]| about.iter().any(|acl| {
                acl.permission == permission && operations.contains(&acl.operation)
                    && acl.principal != "User:b" && acl.host != "10.0.0.1"
            });
            let (index, user) = (Index::new(&acls), ("User:a", IpAddr::from([10, 0, 0, 2])));
            let expected = says(Permission::Allow, &[All, Read, Describe]) && !says(Permission::Deny, &[All, Describe]);
            assert_eq!(index.allows(user, Describe, (ResourceType::Topic, &name)), (!about.is_empty()).then_some(expected));
            assert!(!expected || index.allows_any(user, Describe, ResourceType::Topic));
            assert_eq!(index.allows(user, Describe, (ResourceType::Group, &name)), None);
        }
    }
}
