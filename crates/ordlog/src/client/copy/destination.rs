//! Creates the copy's topic, with settings under which it takes the source's records as they are, and keeps them.

use std::collections::BTreeMap;
use std::sync::Arc;

use ordlog_client::{Admin, Client, Error, ErrorCode, Offset, Resource, Setting, TopicInfo, TopicPartition};
use serde_json::json;

use super::CopyTopic;
use super::source::{Source, at_source};
use super::stamp::Stamper;
use crate::client::output::Table;
use crate::client::topic::create_or_find;
use crate::client::{Failure, Outcome, refuse};

const RETENTION: &str = "retention.ms";
const DEFAULT_RETENTION: &str = "604800000";
const FOR_EVER: &str = "-1";
const TIMESTAMP_TYPE: &str = "message.timestamp.type";

/// These decide which records a topic takes and keeps, so they come along from the source's brokers too.
const VITAL: [&str; 8] = [
    "cleanup.policy",
    "delete.retention.ms",
    "max.message.bytes",
    "message.timestamp.after.max.ms",
    TIMESTAMP_TYPE,
    "min.compaction.lag.ms",
    "retention.bytes",
    RETENTION,
];

type Settings = BTreeMap<String, String>;

pub struct Destination {
    pub client: Client,
    pub topic: Arc<TopicInfo>,
    pub stamper: Stamper,
    pub is_created: bool,
    /// The source's settings that it does not have.
    pub differences: Table<4>,
}

impl Destination {
    pub async fn prepare(client: Client, source: &Source, options: &CopyTopic) -> Outcome<Self> {
        let (admin, name) = (client.admin(), options.to.as_ref().unwrap_or(&options.topic));
        let at_the_source = source.client.admin().settings(Resource::Topic(&options.topic)).await.map_err(at_source)?;
        let age = source.age().await?;

        let mut inherited = values(at_the_source.iter().filter(|setting| is_chosen(setting)));
        inherited.retain(|name, value| !harms_copying(name, value) && !name.ends_with(".throttled.replicas"));
        // Retention goes by timestamps, so it would delete such records on arrival, before a group has read them.
        if would_expire(&values(&at_the_source), age) {
            inherited.insert(RETENTION.into(), FOR_EVER.into());
        }
        let given: Settings =
            options.set.iter().map(|(name, value)| (name.trim().into(), value.trim().into())).collect();
        let shape = (source.topic.partitions.len() as i32, options.replicas.unwrap_or(-1));
        let is_created = create(&admin, name, shape, inherited, &given).await?;

        let topic = admin.topic(name).await?;
        if topic.id == source.topic.id && !topic.id.is_nil() {
            return refuse(format!("{name} cannot be copied onto itself: name another cluster with -b, or use --to"));
        }
        let actual = values(&admin.settings(Resource::Topic(name)).await?);
        let needs = |why: &str, setting: &str, value: &str| {
            refuse(format!("{name} would {why}: first run ordlog topic alter {name} -c {setting}={value}"))
        };
        if actual.get(TIMESTAMP_TYPE).is_some_and(|value| harms_copying(TIMESTAMP_TYPE, value)) {
            return needs("replace the records' timestamps", TIMESTAMP_TYPE, "CreateTime");
        }
        if would_expire(&actual, age) && !given.contains_key(RETENTION) {
            let ends = admin.offsets(topic.partition_ids(), Offset::End).await?;
            // Records that age in a copy that has begun would have expired at the source too.
            if ends.values().all(|&end| end == 0) {
                return needs("delete the oldest records on arrival", RETENTION, FOR_EVER);
            }
        }
        let mut wanted = values(at_the_source.iter().filter(|it| it.overridden || VITAL.contains(&&*it.name)));
        wanted.retain(|name, _| !given.contains_key(name));
        let (stamper, differences) = (Stamper::new(&source.topic), differences(&wanted, &actual));
        Ok(Self { client, topic, stamper, is_created, differences })
    }

    pub fn partition(&self, number: usize) -> TopicPartition {
        TopicPartition::new(self.topic.name.clone(), number as i32)
    }

    /// By partition number.
    pub async fn offsets(&self, offset: Offset) -> Outcome<Vec<i64>> {
        Ok(self.client.admin().offsets(self.topic.partition_ids(), offset).await?.into_values().collect())
    }
}

pub fn foreign(partition: &TopicPartition) -> Failure {
    Failure::Refused(format!(
        "{partition} has records that are not this copy's, from a producer or another copy: choose another name with \
         --to, or delete the topic and start again"
    ))
}

fn values<'a>(settings: impl IntoIterator<Item = &'a Setting>) -> Settings {
    settings.into_iter().filter_map(|setting| Some((setting.name.clone(), setting.value.clone()?))).collect()
}

/// Whether somebody set it for the topic or, if it is vital, for the brokers.
fn is_chosen(Setting { name, value, overridden, is_default, .. }: &Setting) -> bool {
    // Kafka calls the retention time a default even when it comes from the brokers' log.retention.hours.
    let is_disguised = name == RETENTION && value.as_deref() != Some(DEFAULT_RETENTION);
    *overridden || is_disguised || !is_default && VITAL.contains(&name.as_str())
}

/// Whether the setting could change or refuse records that the source holds.
fn harms_copying(name: &str, value: &str) -> bool {
    match name {
        TIMESTAMP_TYPE => value == "LogAppendTime",
        "message.timestamp.before.max.ms" | "message.timestamp.difference.max.ms" => value.parse() != Ok(i64::MAX),
        "key.partitioner" => !matches!(value, "any" | "custom"),
        _ => false,
    }
}

/// Whether the retention time has run out for a record of this age.
fn would_expire(settings: &Settings, age: i64) -> bool {
    let retention = settings.get(RETENTION).and_then(|value| value.parse().ok());
    settings.get("cleanup.policy").is_some_and(|policy| policy.contains("delete"))
        && retention.is_some_and(|retention: i64| (0..age).contains(&retention))
}

/// Leaves out the inherited settings that the destination refuses.
async fn create(
    admin: &Admin,
    name: &str,
    (partitions, replicas): (i32, i16),
    mut settings: Settings,
    given: &Settings,
) -> Outcome<bool> {
    settings.extend(given.clone());
    loop {
        let result = create_or_find(admin, name, partitions, replicas, &settings).await;
        let Err(Failure::Client(Error::Broker { code: ErrorCode::InvalidConfig, message: Some(message), .. })) =
            &result
        else {
            return result;
        };
        // Only the message says which one it is.
        let words = message.split(|letter: char| !letter.is_alphanumeric() && !"._-".contains(letter));
        let named = words.map(|word| word.trim_end_matches('.')).find(|&word| settings.contains_key(word));
        match named.filter(|&name| !given.contains_key(name) && !VITAL.contains(&name)) {
            Some(refused) => settings.remove(refused),
            None => return result,
        };
    }
}

fn differences(wanted: &Settings, actual: &Settings) -> Table<4> {
    let differing = wanted.iter().filter(|(name, value)| actual.get(*name) != Some(value));
    let rows = differing.map(|(name, value)| {
        let state = match actual.get(name) {
            None => "dropped",
            Some(kept) if name == RETENTION && kept == FOR_EVER => "set it after the cut-over",
            Some(_) if harms_copying(name, value) => "set it after the cut-over",
            Some(_) => "differs",
        };
        [json!(name), json!(value), json!(actual.get(name)), json!(state)]
    });
    Table::new(["setting", "source", "destination", "state"], rows)
}
