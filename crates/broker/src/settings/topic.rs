//! The table of topic settings, each with the broker settings that supply its default.

use super::SettingError;
use super::value::Kind;

pub(super) struct TopicSetting {
    pub name: &'static str,
    pub kind: Kind,
    pub default: &'static str,
    pub effect: Effect,
    /// Highest rank first. Only the first can be changed while the broker runs.
    pub broker_names: &'static [BrokerName],
}

#[derive(Clone, Copy)]
pub(super) enum Effect {
    /// It does what this line says.
    Does(&'static str),
    /// It tunes something that ordlog lacks. It is accepted so that scripts written for Kafka keep working.
    Nothing,
    /// It asks for a missing feature, for this reason, unless it has its default value.
    Unsupported(&'static str),
}

pub(super) struct BrokerName {
    pub name: &'static str,
    /// How many of the topic setting's units make one of this setting's.
    pub scale: i64,
}

const fn same(name: &'static str) -> BrokerName {
    BrokerName { name, scale: 1 }
}

const fn minutes(name: &'static str) -> BrokerName {
    BrokerName { name, scale: 60_000 }
}

const fn hours(name: &'static str) -> BrokerName {
    BrokerName { name, scale: 3_600_000 }
}

const fn setting(
    name: &'static str,
    kind: Kind,
    default: &'static str,
    broker_names: &'static [BrokerName],
    effect: Effect,
) -> TopicSetting {
    TopicSetting { name, kind, default, effect, broker_names }
}

/// The longest string that every version of a reply can carry.
pub const MAX_VALUE_BYTES: usize = i16::MAX as usize;

const UNLIMITED: &str = "9223372036854775807";
const WEEK_MS: &str = "604800000";
const NO_TIERS: Effect = Effect::Unsupported("ordlog has no tiered storage");
const PARTITIONERS: &[&str] = &["any", "murmur2", "crc32", "fnv1a", "custom"];
const CODECS: &[&str] = &["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"];

#[rustfmt::skip]
pub(super) static TOPIC_SETTINGS: &[TopicSetting] = {
    use Effect::{Does, Nothing, Unsupported};
    use Kind::{AnyOf, Between, Boolean, Int, List, Long, OneOf, Ratio};
    &[
        setting("cleanup.policy", AnyOf(&["delete", "compact"]), "delete", &[same("log.cleanup.policy")],
            Does("Whether old records are deleted, compacted to the last of each key, or both.")),
        setting("compression.type", OneOf(CODECS), "producer", &[same("compression.type")],
            Does("The codec of stored batches; producer keeps them as they were sent.")),
        setting("delete.retention.ms", Long(0), "86400000", &[same("log.cleaner.delete.retention.ms")],
            Does("How long a tombstone outlives its first compaction.")),
        setting("key.partitioner", OneOf(PARTITIONERS), "any", &[same("log.key.partitioner")],
            Does("The hash that places keys; a record that another one misplaced is refused. With custom, no growth counts as a multiple.")),
        setting("max.compaction.lag.ms", Long(1), UNLIMITED, &[same("log.cleaner.max.compaction.lag.ms")],
            Does("The age at which a record is due for compaction, however few others are.")),
        setting("max.message.bytes", Int(0), "1048588", &[same("message.max.bytes")],
            Does("The largest batch, after compression.")),
        setting("message.timestamp.after.max.ms", Long(0), "3600000", &[same("log.message.timestamp.after.max.ms")],
            Does("How far a record's time may be ahead of the broker's clock.")),
        setting("message.timestamp.before.max.ms", Long(0), UNLIMITED, &[same("log.message.timestamp.before.max.ms")],
            Does("How far a record's time may be behind the broker's clock.")),
        setting("message.timestamp.type", OneOf(&["CreateTime", "LogAppendTime"]), "CreateTime",
            &[same("log.message.timestamp.type")], Does("Whether records carry the producer's time or the broker's.")),
        setting("min.cleanable.dirty.ratio", Ratio, "0.5", &[same("log.cleaner.min.cleanable.ratio")],
            Does("The share of a partition that must be uncompacted before compaction starts.")),
        setting("min.compaction.lag.ms", Long(0), "0", &[same("log.cleaner.min.compaction.lag.ms")],
            Does("How long a record is safe from compaction.")),
        setting("min.insync.replicas", Int(1), "1", &[same("min.insync.replicas")],
            Does("The copies that acks=all requires, if the topic has that many.")),
        setting("ordered.growth", Boolean, "true", &[same("log.ordered.growth")],
            Does("Whether adding partitions keeps each key in order; false is Kafka's behaviour.")),
        setting("retention.bytes", Long(i64::MIN), "-1", &[same("log.retention.bytes")],
            Does("The size beyond which a partition's oldest segments are deleted; -1 is no limit.")),
        setting("retention.ms", Long(-1), WEEK_MS,
            &[same("log.retention.ms"), minutes("log.retention.minutes"), hours("log.retention.hours")],
            Does("The age at which segments are deleted; -1 is never.")),
        setting("segment.bytes", Int(1 << 20), "1073741824", &[same("log.segment.bytes")],
            Does("The size at which a new segment is started.")),
        setting("segment.ms", Long(1), WEEK_MS, &[same("log.roll.ms"), hours("log.roll.hours")],
            Does("The age at which a new segment is started.")),

        setting("compression.gzip.level", Between(-1, 9), "-1", &[same("compression.gzip.level")], Nothing),
        setting("compression.lz4.level", Between(1, 17), "9", &[same("compression.lz4.level")], Nothing),
        setting("compression.zstd.level", Between(-131_072, 22), "3", &[same("compression.zstd.level")], Nothing),
        setting("file.delete.delay.ms", Long(0), "60000", &[same("log.segment.delete.delay.ms")], Nothing),
        setting("flush.messages", Long(1), UNLIMITED, &[same("log.flush.interval.messages")], Nothing),
        setting("flush.ms", Long(0), UNLIMITED, &[same("log.flush.interval.ms")], Nothing),
        setting("follower.replication.throttled.replicas", List, "", &[], Nothing),
        setting("index.interval.bytes", Int(0), "4096", &[same("log.index.interval.bytes")], Nothing),
        setting("leader.replication.throttled.replicas", List, "", &[], Nothing),
        setting("preallocate", Boolean, "false", &[same("log.preallocate")], Nothing),
        setting("segment.index.bytes", Int(4), "10485760", &[same("log.index.size.max.bytes")], Nothing),
        setting("segment.jitter.ms", Long(0), "0", &[same("log.roll.jitter.ms"), hours("log.roll.jitter.hours")],
            Nothing),
        setting("unclean.leader.election.enable", Boolean, "false", &[same("unclean.leader.election.enable")], Nothing),

        // Tools that copy a topic send these along with their defaults.
        setting("errors.deadletterqueue.group.enable", Boolean, "false", &[],
            Unsupported("ordlog has no share groups")),
        setting("local.retention.bytes", Long(-2), "-2", &[same("log.local.retention.bytes")], NO_TIERS),
        setting("local.retention.ms", Long(-2), "-2", &[same("log.local.retention.ms")], NO_TIERS),
        setting("max.decompressed.message.bytes", Int(1), "2147483639", &[same("max.decompressed.message.bytes")],
            Unsupported("ordlog's limit on decompression is fixed")),
        setting("remote.copy.lag.bytes", Long(-1), "-1", &[same("log.remote.copy.lag.bytes")], NO_TIERS),
        setting("remote.copy.lag.ms", Long(-1), "0", &[same("log.remote.copy.lag.ms")], NO_TIERS),
        setting("remote.log.copy.disable", Boolean, "false", &[], NO_TIERS),
        setting("remote.log.delete.on.disable", Boolean, "false", &[], NO_TIERS),
        setting("remote.storage.enable", Boolean, "false", &[], NO_TIERS),
    ]
};

impl TopicSetting {
    pub(super) fn named(name: &str) -> Option<&'static Self> {
        TOPIC_SETTINGS.iter().find(|setting| setting.name == name)
    }

    /// The setting whose default the broker setting `name` supplies.
    pub(super) fn with_broker_name(name: &str) -> Option<&'static Self> {
        TOPIC_SETTINGS.iter().find(|setting| setting.broker_names.iter().any(|known| known.name == name))
    }

    pub(super) fn works(&self) -> bool {
        matches!(self.effect, Effect::Does(_))
    }

    pub(super) fn doc(&self) -> &'static str {
        match self.effect {
            Effect::Does(doc) => doc,
            Effect::Nothing | Effect::Unsupported(_) => "Accepted for compatibility with Kafka; it has no effect.",
        }
    }

    /// Checks `value`, which was given under `name`: the setting's own or one of its broker names.
    pub(super) fn check(&self, name: &str, value: &str) -> Result<(), SettingError> {
        let value = value.trim();
        if value.len() > MAX_VALUE_BYTES {
            return Err(SettingError::invalid(name, value, format!("expected at most {MAX_VALUE_BYTES} bytes")));
        }
        self.kind.check(value).map_err(|cause| SettingError::invalid(name, value, cause))?;
        match self.effect {
            Effect::Unsupported(cause) if self.kind.canonical(value) != self.default => {
                Err(SettingError::invalid(name, value, cause))
            }
            // Kafka refuses this too. It reads like "no limit" and would empty every topic.
            _ if self.name == "retention.ms" && name != self.name && self.kind.canonical(value) == "0" => {
                Err(SettingError::invalid(name, value, "expected a time above 0, or -1 to keep records for ever"))
            }
            _ => Ok(()),
        }
    }
}

/// Checks one setting of a topic.
pub fn check_topic_setting(name: &str, value: &str) -> Result<(), SettingError> {
    TopicSetting::named(name).ok_or_else(|| SettingError::unknown(name))?.check(name, value)
}

/// Checks a broker setting that is to change while the broker runs. Only the defaults of topic settings can.
pub fn check_dynamic_setting(name: &str, value: &str) -> Result<(), SettingError> {
    match TopicSetting::with_broker_name(name) {
        Some(setting) if setting.broker_names.first().is_some_and(|first| first.name == name) => {
            setting.check(name, value)
        }
        None if super::broker::find(name).is_none() => Err(SettingError::unknown(name)),
        _ => Err(SettingError::ReadOnly { name: name.to_owned() }),
    }
}

/// The default of a topic setting that is a list, by any of its names. Appending to an unset list starts from it.
pub fn list_default(name: &str) -> Option<&'static str> {
    let setting = TopicSetting::named(name).or_else(|| TopicSetting::with_broker_name(name))?;
    setting.kind.is_list().then_some(setting.default)
}
