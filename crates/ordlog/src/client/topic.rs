//! `ordlog topic`

use std::collections::BTreeMap;

use clap::{ArgGroup, Args, Subcommand};
use ordlog_client::{Admin, Error, ErrorCode, Extents, NewTopic, Offset, Resource, TopicInfo, TopicPartition};
use ordlog_insight::size;
use serde_json::json;

use super::copy::CopyTopic;
use super::growth::{Grow, Migrate, holds};
use super::output::{Consent, Table, counted, note, report};
use super::size::Size;
use super::{Common, Outcome, pair, refuse};

/// Create, list, describe, alter, size, grow, migrate, copy and delete topics
#[derive(Args)]
#[command(after_help = "Examples:\n  ordlog topic create orders -p 12\n  ordlog topic describe orders")]
pub struct Topic {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Verb {
    /// Create a topic
    #[command(after_help = "Example:\n  ordlog topic create balances -p 12 -c cleanup.policy=compact")]
    Create {
        topic: String,
        /// The number of partitions [default: the broker's]
        #[arg(short, long, value_parser = clap::value_parser!(i32).range(1..))]
        partitions: Option<i32>,
        /// The number of copies of each [default: the broker's]
        #[arg(short, long, value_parser = clap::value_parser!(i16).range(1..))]
        replicas: Option<i16>,
        /// A topic setting
        #[arg(short = 'c', long, value_name = "KEY=VALUE", value_parser = pair)]
        set: Vec<(String, String)>,
    },
    /// List topics
    #[command(after_help = "Example:\n  ordlog topic list -b broker-1:9092 --json")]
    List {
        /// Include the broker's own topics
        #[arg(long)]
        internal: bool,
    },
    /// Show a topic's partitions, settings and growths
    #[command(after_help = "Example:\n  ordlog topic describe orders --all")]
    Describe {
        topic: String,
        /// Include the settings that have their default value
        #[arg(long)]
        all: bool,
    },
    /// Change a topic's settings, or add partitions
    #[command(
        after_help = "Examples:\n  ordlog topic alter orders -c retention.ms=604800000\n  ordlog topic alter orders -p 24"
    )]
    #[command(group(ArgGroup::new("change").required(true).multiple(true)))]
    Alter {
        topic: String,
        /// The new number of partitions, which moves keys and cannot be taken back
        #[arg(short, long, group = "change")]
        partitions: Option<i32>,
        /// A topic setting
        #[arg(short = 'c', long, group = "change", value_name = "KEY=VALUE", value_parser = pair)]
        set: Vec<(String, String)>,
        /// A setting that goes back to its default
        #[arg(long, group = "change", value_name = "KEY")]
        unset: Vec<String>,
    },
    Size(Size),
    Grow(Grow),
    Migrate(Migrate),
    Copy(CopyTopic),
    /// Delete topics and their records, after a preview
    #[command(after_help = "Example:\n  ordlog topic delete orders --yes")]
    Delete {
        #[arg(required = true)]
        topics: Vec<String>,
        #[command(flatten)]
        consent: Consent,
    },
}

impl Topic {
    pub async fn run(self) -> Outcome {
        let client = match &self.verb {
            Verb::Size(size) => return size.run(self.common.json),
            Verb::Copy(_) => self.common.connect_with(CopyTopic::defaults()).await?,
            _ => self.common.connect().await?,
        };
        let (admin, json) = (client.admin(), self.common.json);
        match self.verb {
            Verb::Create { topic, partitions, replicas, set } => {
                let new = NewTopic::new(&topic).partitions(partitions.unwrap_or(-1)).replicas(replicas.unwrap_or(-1));
                let new = set.iter().fold(new, |new, (name, value)| new.setting(name.trim(), value.trim()));
                let count = admin.create_topic(&new).await?.partitions.len();
                report(
                    json,
                    format!("Created {topic} with {}.", counted(count, "partition")),
                    &json!({ "topic": topic, "partitions": count }),
                )
            }
            Verb::List { internal } => {
                let topics = admin.topics().await?.into_iter().filter(|topic| internal || !topic.internal);
                let replicas =
                    |topic: &TopicInfo| topic.partitions.iter().map(|partition| partition.replicas.len()).max();
                let rows =
                    topics.map(|topic| [json!(*topic.name), json!(topic.partitions.len()), json!(replicas(&topic))]);
                let table = Table::new(["topic", "partitions", "replicas"], rows);
                report(json, &table, &table)
            }
            Verb::Describe { topic, all } => describe(&admin, &topic, all, json).await,
            Verb::Alter { topic, partitions, set, unset } => {
                let changes = set.iter().map(|(name, value)| (name.trim(), Some(value.trim())));
                let changes: Vec<_> = changes.chain(unset.iter().map(|name| (name.trim(), None))).collect();
                alter(&admin, &topic, &changes, partitions, json).await
            }
            Verb::Size(size) => size.run(json),
            Verb::Grow(grow) => grow.run(&client, json).await,
            Verb::Migrate(migrate) => migrate.run(&client, json).await,
            Verb::Copy(copy) => copy.run(&client, json).await,
            Verb::Delete { mut topics, consent } => {
                topics.sort();
                topics.dedup();
                delete(&admin, &topics, &consent, json).await
            }
        }
    }
}

/// These partitions of the topic, or all of them if none is given.
pub(super) fn select(topic: &TopicInfo, wanted: &[i32]) -> Outcome<Vec<TopicPartition>> {
    let count = topic.partitions.len() as i32;
    if let Some(&missing) = wanted.iter().find(|partition| !(0..count).contains(partition)) {
        return Err(
            Error::NoSuchPartition { partition: TopicPartition::new(topic.name.clone(), missing), count }.into()
        );
    }
    Ok(topic.partition_ids().filter(|id| wanted.is_empty() || wanted.contains(&id.partition)).collect())
}

pub(super) async fn extents(admin: &Admin, topic: &TopicInfo) -> Outcome<Extents> {
    let starts = admin.offsets(topic.partition_ids(), Offset::Start).await?;
    let ends = admin.offsets(topic.partition_ids(), Offset::End).await?;
    Ok(starts.into_iter().zip(ends.into_values()).map(|((id, start), end)| (id, start..end)).collect())
}

/// Creates a topic unless an earlier run has, and tells whether it did.
pub(super) async fn create_or_find(
    admin: &Admin,
    name: &str,
    partitions: i32,
    replicas: i16,
    settings: &BTreeMap<String, String>,
) -> Outcome<bool> {
    let found = match admin.topic(name).await {
        Err(error) if error.code() == Some(ErrorCode::UnknownTopicOrPartition) => {
            let topic = NewTopic::new(name).partitions(partitions).replicas(replicas);
            let topic = settings.iter().fold(topic, |topic, (name, value)| topic.setting(name, value));
            match admin.create_topic(&topic).await {
                Err(error) if error.code() == Some(ErrorCode::TopicAlreadyExists) => admin.topic(name).await?,
                created => return Ok(created.map(|_| true)?),
            }
        }
        found => found?,
    };
    let count = found.partitions.len();
    if count != partitions as usize {
        return refuse(format!("{name} exists with {}, not {partitions}", counted(count, "partition")));
    }
    Ok(false)
}

async fn describe(admin: &Admin, name: &str, all: bool, json: bool) -> Outcome {
    let topic = admin.topic(name).await?;
    // A partition without a leader is what someone who describes a topic most needs to see.
    let led = || {
        topic
            .partition_ids()
            .zip(&topic.partitions)
            .filter(|(_, partition)| partition.leader.is_some())
            .map(|(id, _)| id)
    };
    let (starts, ends) = (admin.offsets(led(), Offset::Start).await?, admin.offsets(led(), Offset::End).await?);
    let rows = topic.partition_ids().zip(&topic.partitions).map(|(id, it)| {
        [
            json!(id.partition),
            json!(it.leader),
            json!(it.replicas),
            json!(it.in_sync),
            json!(starts.get(&id)),
            json!(ends.get(&id)),
        ]
    });
    let partitions = Table::new(["partition", "leader", "replicas", "in_sync", "start", "end"], rows);
    let settings = match admin.settings(Resource::Topic(name)).await {
        Err(error) if error.code() == Some(ordlog_client::ErrorCode::TopicAuthorizationFailed) => {
            note("Its settings are left out: no ACL allows this user to describe them.");
            Vec::new()
        }
        settings => settings?,
    };
    let settings = settings.into_iter().filter(|setting| all || setting.overridden);
    let settings =
        Table::new(["setting", "value"], settings.map(|setting| [json!(setting.name), json!(setting.value)]));
    let (growths, crossings) = holds::of_topic(admin, name).await?.unzip();
    let mut text = format!("{partitions}{}", settings.section());
    text.extend(growths.as_ref().map(Table::section));
    text.extend(
        crossings.filter(|&count| count > 0).map(|count| format!("\n\nReads past a hold by no group: {count}")),
    );
    let value = json!({
        "topic": name, "partitions": partitions, "settings": settings, "growths": growths, "ungated_crossings": crossings,
    });
    report(json, text, &value)
}

async fn alter(
    admin: &Admin,
    name: &str,
    changes: &[(&str, Option<&str>)],
    partitions: Option<i32>,
    json: bool,
) -> Outcome {
    let before = admin.topic(name).await?.partitions.len();
    // Settings go first, since they can be changed back if the rest fails.
    if !changes.is_empty() {
        admin.alter_settings(Resource::Topic(name), changes).await?;
    }
    let mut after = before;
    if let Some(total) = partitions {
        let grown = admin.add_partitions(name, total).await;
        if grown.is_err() && !changes.is_empty() {
            note("The settings were changed, but not the partitions.");
        }
        after = grown?.partitions.len();
    }
    let grown =
        (after != before).then(|| format!("Raised {name} from {before} to {after} partitions, which moves keys."));
    let changed = (!changes.is_empty()).then(|| format!("Changed {} of {name}.", counted(changes.len(), "setting")));
    let text = changed.into_iter().chain(grown).collect::<Vec<_>>().join("\n");
    report(
        json,
        text,
        &json!({ "topic": name, "partitions": after, "changed": changes.iter().map(|(name, _)| name).collect::<Vec<_>>() }),
    )
}

async fn delete(admin: &Admin, names: &[String], consent: &Consent, json: bool) -> Outcome {
    let mut plan = Table::new(["topic", "partitions", "records"], []);
    for name in names {
        let extents = extents(admin, &*admin.topic(name).await?).await?;
        plan.rows.push([json!(name), json!(extents.len()), json!(size(&extents))]);
    }
    let topics = counted(names.len(), "topic");
    let action = async {
        for name in names {
            admin.delete_topic(name).await?;
        }
        Ok(())
    };
    consent.act(json, &plan, &format!("Delete {topics} for good?"), &format!("Deleted {topics}."), action).await
}
