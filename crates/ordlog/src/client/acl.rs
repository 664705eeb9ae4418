//! `ordlog acl`

use std::net::IpAddr;

use clap::{Args, Subcommand};
use ordlog_client::acl::{Acl, CLUSTER, Filter, Operation, Pattern, PatternFilter, Permission, ResourceType, WILDCARD};
use serde_json::json;

use super::output::{Table, report};
use super::{Common, Outcome, refuse};

const EXAMPLES: &str = "\
Examples:
  ordlog acl allow shop --producer --topic orders
  ordlog acl allow billing --consumer --topic orders --group billing
  ordlog acl allow ops --operation describe --cluster --topic '*' --group '*'
  ordlog acl deny '*' --operation delete --topic pay. --prefixed
  ordlog acl list --topic orders                    With those by wildcard or prefix
  ordlog acl remove shop --producer --topic orders
  ordlog acl remove shop                            All that it is allowed";

/// Manage who may do what
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Acls {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Action {
    /// Show all ACLs, or those of a user, or those that apply to some resources
    List {
        #[arg(value_name = "USER")]
        name: Option<String>,
        #[command(flatten)]
        resources: Resources,
    },
    /// Give a user rights
    Allow(Rule),
    /// Deny a user rights, whatever other ACLs allow
    Deny(Rule),
    /// Take back what `allow` gave; what is left out stands for any
    Remove {
        #[command(flatten)]
        rule: Rule,
        /// Take back denials instead
        #[arg(long)]
        denials: bool,
    },
}

#[derive(Args)]
struct Resources {
    /// A topic, or * for all; repeat the flag for more
    #[arg(long, value_name = "NAME")]
    topic: Vec<String>,
    /// A group, or * for all
    #[arg(long, value_name = "NAME")]
    group: Vec<String>,
    /// A transactional id, or * for all
    #[arg(long, value_name = "ID")]
    transactional_id: Vec<String>,
    /// The cluster as a whole
    #[arg(long)]
    cluster: bool,
}

#[derive(Args)]
struct Rule {
    /// A user's name, or * for all
    #[arg(value_name = "USER")]
    name: String,
    #[command(flatten)]
    resources: Resources,
    /// The names are the starts of names
    #[arg(long)]
    prefixed: bool,
    /// Write to the topics, under the transactional ids
    #[arg(long)]
    producer: bool,
    /// Read the topics, in the groups
    #[arg(long)]
    consumer: bool,
    /// Operations on each resource, with commas between them: read, write, create, delete, alter, describe,
    /// describe-configs, alter-configs, cluster-action, idempotent-write or all
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = operation)]
    operation: Vec<Operation>,
    /// Only from this IP address
    #[arg(long, value_name = "ADDRESS")]
    host: Option<IpAddr>,
}

fn operation(text: &str) -> Result<Operation, &'static str> {
    let is_named = |known: &Operation| known.to_string().eq_ignore_ascii_case(&text.trim().replace(['-', '_'], ""));
    Operation::ALL.iter().copied().find(is_named).ok_or("--help lists the operations")
}

fn principal(name: &str) -> String {
    format!("User:{}", name.strip_prefix("User:").unwrap_or(name))
}

impl Resources {
    fn named(&self) -> Vec<(ResourceType, &str)> {
        use ResourceType::*;
        let lists = [(Topic, &self.topic), (Group, &self.group), (TransactionalId, &self.transactional_id)];
        let named = lists.into_iter().flat_map(|(kind, names)| names.iter().map(move |name| (kind, name.as_str())));
        named.chain(self.cluster.then_some((Cluster, CLUSTER))).collect()
    }
}

impl Rule {
    fn pattern(&self, kind: ResourceType) -> Pattern {
        if self.prefixed && kind != ResourceType::Cluster { Pattern::Prefixed } else { Pattern::Literal }
    }

    fn acls(&self, permission: Permission) -> Outcome<Vec<Acl>> {
        use ResourceType::*;
        let (mut acls, host) = (Vec::new(), self.host.map_or(WILDCARD.into(), |host| host.to_string()));
        for (resource_type, name) in self.resources.named() {
            // Kafka takes it as a letter, so that the ACL would never apply.
            if name.contains('*') && (self.prefixed || name != WILDCARD) {
                return refuse(format!(
                    "{name:?} is not a pattern: give * alone, or the start of a name with --prefixed"
                ));
            }
            let writes =
                (self.producer && matches!(resource_type, Topic | TransactionalId)).then_some(Operation::Write);
            let reads = (self.consumer && matches!(resource_type, Topic | Group)).then_some(Operation::Read);
            let operations: Vec<_> = self.operation.iter().copied().chain(writes).chain(reads).collect();
            if operations.is_empty() {
                return refuse(format!("say what may be done with {name:?}: --producer, --consumer or --operation"));
            }
            let (principal, pattern) = (principal(&self.name), self.pattern(resource_type));
            let acl = Acl {
                resource_type,
                name: name.into(),
                pattern,
                principal,
                host: host.clone(),
                operation: Operation::All,
                permission,
            };
            acls.extend(operations.into_iter().map(|operation| Acl { operation, ..acl.clone() }));
        }
        if acls.is_empty() {
            refuse("name a --topic, a --group, a --transactional-id or the --cluster")
        } else {
            Ok(acls)
        }
    }

    fn filters(&self, permission: Permission) -> Outcome<Vec<Filter>> {
        if self.producer || self.consumer || !self.operation.is_empty() {
            return Ok(self.acls(permission)?.into_iter().map(Filter::from).collect());
        }
        let (principal, host) = (Some(principal(&self.name)), self.host.map(|host| host.to_string()));
        let any = Filter { principal, host, permission: Some(permission), ..Filter::default() };
        Ok(narrowed(any, &self.resources, |kind| PatternFilter::Only(self.pattern(kind))))
    }
}

/// One filter for each resource, if any is named.
fn narrowed(any: Filter, resources: &Resources, pattern: impl Fn(ResourceType) -> PatternFilter) -> Vec<Filter> {
    let narrow = |(kind, name): (_, &str)| Filter {
        resource_type: Some(kind),
        name: Some(name.into()),
        pattern: pattern(kind),
        ..any.clone()
    };
    let filters: Vec<_> = resources.named().into_iter().map(narrow).collect();
    if filters.is_empty() { vec![any] } else { filters }
}

impl Acls {
    pub async fn run(self) -> Outcome {
        let admin = self.common.connect().await?.admin();
        let (heading, mut acls) = match &self.action {
            Action::List { name, resources } => {
                let (any, mut found) =
                    (Filter { principal: name.as_deref().map(principal), ..Filter::default() }, Vec::new());
                for filter in narrowed(any, resources, |_| PatternFilter::Applying) {
                    found.extend(admin.acls(&filter).await?);
                }
                ("", found)
            }
            Action::Allow(rule) | Action::Deny(rule) => {
                let acls = rule.acls(if matches!(self.action, Action::Deny(_)) {
                    Permission::Deny
                } else {
                    Permission::Allow
                })?;
                admin.create_acls(&acls).await?;
                ("Added:\n", acls)
            }
            Action::Remove { rule, denials } => {
                let removed = admin
                    .delete_acls(&rule.filters(if *denials { Permission::Deny } else { Permission::Allow })?)
                    .await?;
                if removed.is_empty() {
                    return refuse("no ACL is like that, so none is removed: see `ordlog acl list`");
                }
                ("Removed:\n", removed)
            }
        };
        acls.sort();
        acls.dedup();
        let row = |it: &Acl| {
            [
                json!(it.principal),
                json!(it.permission),
                json!(it.operation),
                json!(it.resource_type),
                json!(it.name),
                json!(it.pattern),
                json!(it.host),
            ]
        };
        let table = Table::new(
            ["principal", "permission", "operation", "type", "name", "pattern", "host"],
            acls.iter().map(row),
        );
        report(self.common.json, format!("{heading}{table}"), &table)
    }
}
