//! Finds the value that applies to a topic, among the levels at which it may be set.

use std::collections::BTreeMap;

use ordlog_protocol::compression::Codec;
use ordlog_protocol::keys::KeyHash;

use super::topic::TopicSetting;
use super::value::{items, number};
use super::{SettingError, Settings};

/// Values by setting name.
pub type Overrides = BTreeMap<String, String>;

/// The levels that can change while the broker runs, highest rank first. Start-up settings rank below them.
#[derive(Clone, Copy, Debug)]
pub struct Layers<'a> {
    pub topic: &'a Overrides,
    /// Defaults on this broker, under broker names such as `log.retention.ms`.
    pub broker: &'a Overrides,
    /// Defaults on every broker, under broker names.
    pub cluster: &'a Overrides,
}

/// The settings in force for one topic.
#[derive(Clone, Debug, PartialEq)]
pub struct TopicSettings {
    pub delete: bool,
    pub compact: bool,
    /// `None` is for ever.
    pub retention_ms: Option<i64>,
    /// Nobody set the retention time, at any level.
    pub retention_ms_is_default: bool,
    pub retention_bytes: Option<u64>,
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub max_message_bytes: usize,
    pub min_insync_replicas: usize,
    pub log_append_time: bool,
    pub timestamp_before_max_ms: i64,
    pub timestamp_after_max_ms: i64,
    pub delete_retention_ms: i64,
    pub min_compaction_lag_ms: i64,
    pub max_compaction_lag_ms: i64,
    pub min_cleanable_dirty_ratio: f64,
    /// `None` keeps the producer's codec.
    pub compression: Option<Codec>,
    pub ordered_growth: bool,
    pub partitioner: Partitioner,
}

/// How a topic's producers place keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Partitioner {
    /// By some hash, modulo the partition count.
    Any,
    Declared(KeyHash),
    Custom,
}

impl TopicSettings {
    /// Checks the settings that are valid alone but must also agree with each other.
    pub fn check(&self) -> Result<(), SettingError> {
        if self.min_compaction_lag_ms > self.max_compaction_lag_ms {
            return Err(SettingError::Crossed { lower: "min.compaction.lag.ms", upper: "max.compaction.lag.ms" });
        }
        Ok(())
    }
}

/// Where a value was set, numbered as in a DescribeConfigs response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Topic = 1,
    Broker = 2,
    Cluster = 3,
    StartUp = 4,
    Default = 5,
}

/// A value given to a topic setting at one level.
#[derive(Clone, Copy)]
pub(super) struct Given<'a> {
    pub name: &'static str,
    pub text: &'a str,
    pub source: Source,
    scale: i64,
}

impl Given<'_> {
    /// The value in the topic setting's own unit and spelling.
    pub(super) fn value(&self, setting: &TopicSetting) -> String {
        match self.scale {
            1 => setting.kind.canonical(self.text),
            scale => number::<i64>(self.text).saturating_mul(scale).max(-1).to_string(),
        }
    }
}

impl Settings {
    /// The settings in force for a topic.
    pub fn topic(&self, layers: Layers<'_>) -> TopicSettings {
        let lookup = |name: &str| {
            let setting = TopicSetting::named(name)?;
            self.given(setting, layers).next().map(|given| (given.value(setting), given.source))
        };
        let value = |name: &str| lookup(name).map(|(value, _)| value).unwrap_or_default();
        let policy = value("cleanup.policy");
        TopicSettings {
            delete: items(&policy).any(|item| item == "delete"),
            compact: items(&policy).any(|item| item == "compact"),
            retention_ms: Some(number(&value("retention.ms"))).filter(|ms| *ms >= 0),
            retention_ms_is_default: matches!(lookup("retention.ms"), Some((_, Source::Default))),
            retention_bytes: value("retention.bytes").parse().ok(),
            segment_bytes: number(&value("segment.bytes")),
            segment_ms: number(&value("segment.ms")),
            max_message_bytes: number(&value("max.message.bytes")),
            min_insync_replicas: number(&value("min.insync.replicas")),
            log_append_time: value("message.timestamp.type") == "LogAppendTime",
            timestamp_before_max_ms: number(&value("message.timestamp.before.max.ms")),
            timestamp_after_max_ms: number(&value("message.timestamp.after.max.ms")),
            delete_retention_ms: number(&value("delete.retention.ms")),
            min_compaction_lag_ms: number(&value("min.compaction.lag.ms")),
            max_compaction_lag_ms: number(&value("max.compaction.lag.ms")),
            min_cleanable_dirty_ratio: number(&value("min.cleanable.dirty.ratio")),
            ordered_growth: value("ordered.growth").eq_ignore_ascii_case("true"),
            partitioner: match value("key.partitioner").as_str() {
                "murmur2" => Partitioner::Declared(KeyHash::Murmur2),
                "crc32" => Partitioner::Declared(KeyHash::Crc32),
                "fnv1a" => Partitioner::Declared(KeyHash::Fnv1a),
                "custom" => Partitioner::Custom,
                _ => Partitioner::Any,
            },
            compression: match value("compression.type").as_str() {
                "producer" => None,
                "uncompressed" => Some(Codec::None),
                codec => codec.parse().ok(),
            },
        }
    }

    /// Every value given to `setting`, highest rank first and ending with its default.
    pub(super) fn given<'a>(
        &'a self,
        setting: &'static TopicSetting,
        layers: Layers<'a>,
    ) -> impl Iterator<Item = Given<'a>> {
        let at = |level: &'a Overrides, source, name: &'static str, scale| {
            level.get(name).map(|text| Given { name, text: text.trim(), source, scale })
        };
        let levels =
            [(layers.broker, Source::Broker), (layers.cluster, Source::Cluster), (&self.given, Source::StartUp)];
        let inherited = levels.into_iter().flat_map(move |(level, source)| {
            setting.broker_names.iter().filter_map(move |broker| at(level, source, broker.name, broker.scale))
        });
        let default_name = setting.broker_names.first().map_or(setting.name, |broker| broker.name);
        let default = Given { name: default_name, text: setting.default, source: Source::Default, scale: 1 };
        // A stored value that this release cannot read must not be taken for 0, which would expire records.
        let readable = |given: &Given<'_>| setting.kind.check(given.text).is_ok();
        at(layers.topic, Source::Topic, setting.name, 1).into_iter().chain(inherited).filter(readable).chain([default])
    }
}
