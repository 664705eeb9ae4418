//! Broker and topic settings, under Kafka's names. `docs/configuration.md` is their manual.
//!
//! ```
//! let mut settings = ordlog_broker::settings::Settings::default();
//! settings.set("num.partitions", "12")?;
//! assert_eq!(settings.num_partitions, 12);
//! # Ok::<(), ordlog_broker::settings::SettingError>(())
//! ```

mod address;
mod broker;
mod cluster;
mod describe;
mod error;
mod foreign;
mod layers;
mod security;
#[cfg(test)]
mod tests;
mod topic;
mod value;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use java_properties::{LineContent, PropertiesIter};
use ordlog_security::sasl::Credential;

pub use address::Listener;
pub(crate) use address::{check_peer_address, join as join_address};
pub use describe::{Description, Synonym};
pub use error::{SettingError, Warning};
pub use layers::{Layers, Overrides, Partitioner, Source, TopicSettings};
pub use security::{Protection, is_secret};
use topic::TopicSetting;
pub use topic::{MAX_VALUE_BYTES, check_dynamic_setting, check_topic_setting, list_default};
pub use value::items;

use crate::shard::NEWEST_LEVEL;

/// What a broker is started with.
#[derive(Clone, Debug)]
pub struct Settings {
    pub data_dir: PathBuf,
    /// Where clients are accepted.
    pub listeners: Vec<Listener>,
    /// Where clients are told to connect, for the listeners on which that differs.
    pub advertised: Vec<Listener>,
    /// Whether ports without authentication may be opened beyond loopback.
    pub insecure: bool,
    /// Users that count unless the cluster stores one of the same name.
    pub static_users: Vec<(String, Credential)>,
    /// Whether writes are synced to disk before they are acknowledged.
    pub fsync: bool,
    pub node_id: i32,
    pub rack: Option<String>,
    /// Where other nodes are accepted, as `host:port`.
    pub peer_listen: Option<String>,
    /// The addresses of a cluster's nodes by id, with this one. Empty for a single machine.
    pub peers: BTreeMap<i32, String>,
    /// The newest kinds of journal command that this node lets its cluster use.
    pub command_level: u32,
    pub auto_create_topics: bool,
    pub delete_topics: bool,
    pub num_partitions: i32,
    pub max_request_bytes: usize,
    pub fetch_max_bytes: usize,
    pub idle_timeout: Duration,
    pub stall_timeout: Duration,
    pub login_timeout: Duration,
    pub max_login_bytes: usize,
    pub max_connections: usize,
    pub max_connections_per_address: usize,
    pub max_connections_by_address: BTreeMap<IpAddr, usize>,
    pub request_memory_bytes: usize,
    pub reply_memory_bytes: usize,
    pub max_partitions: usize,
    pub max_groups: usize,
    pub max_members: usize,
    pub max_producer_ids: usize,
    pub max_transactional_ids: usize,
    pub retention_check_interval: Duration,
    pub cleaner_backoff: Duration,
    pub cleaner_memory_bytes: usize,
    pub producer_expiry: Duration,
    pub offsets_partitions: i32,
    pub offsets_segment_bytes: u64,
    pub offsets_retention: Duration,
    pub offsets_retention_check_interval: Duration,
    pub offset_metadata_max_bytes: usize,
    pub group_min_session_timeout_ms: i32,
    pub group_max_session_timeout_ms: i32,
    pub group_initial_rebalance_delay_ms: i32,
    pub group_max_size: usize,
    pub group_consumer_session_timeout_ms: i32,
    pub group_consumer_heartbeat_interval_ms: i32,
    pub group_consumer_ordlog_heartbeat_interval_ms: i32,
    pub group_consumer_max_size: usize,
    pub transaction_max_timeout_ms: i32,
    pub transactional_id_expiry: Duration,
    pub transaction_check_interval: Duration,
    /// Produce is refused below this much free space.
    pub disk_reserve_bytes: u64,
    /// 0 turns the scrub off.
    pub scrub_bytes_per_second: u64,
    /// Start although the journal is damaged, giving up what follows the damage.
    pub discard_damaged_journal: bool,
    /// Hears that a thousand clients are connected, or no longer, for a process that then prefers memory to speed.
    pub on_crowd: fn(bool),
    /// What was set by name. Topics take their defaults from here.
    given: Overrides,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            data_dir: "./ordlog-data".into(),
            listeners: vec![Listener { name: "PLAINTEXT".into(), host: "127.0.0.1".into(), port: 9092 }],
            advertised: Vec::new(),
            insecure: false,
            static_users: Vec::new(),
            fsync: true,
            node_id: 1,
            rack: None,
            peer_listen: None,
            peers: BTreeMap::new(),
            command_level: NEWEST_LEVEL,
            auto_create_topics: true,
            delete_topics: true,
            num_partitions: 1,
            max_request_bytes: 100 << 20,
            fetch_max_bytes: 55 << 20,
            idle_timeout: Duration::from_mins(10),
            stall_timeout: Duration::from_secs(30),
            login_timeout: Duration::from_secs(10),
            max_login_bytes: 16 << 10,
            max_connections: 20_000,
            max_connections_per_address: 10_000,
            max_connections_by_address: BTreeMap::new(),
            request_memory_bytes: 64 << 20,
            reply_memory_bytes: 32 << 20,
            max_partitions: 200_000,
            max_groups: 100_000,
            max_members: 200_000,
            max_producer_ids: 10_000_000,
            max_transactional_ids: 1_000_000,
            retention_check_interval: Duration::from_mins(5),
            cleaner_backoff: Duration::from_secs(15),
            cleaner_memory_bytes: 128 << 20,
            producer_expiry: Duration::from_hours(24),
            offsets_partitions: 50,
            offsets_segment_bytes: 100 << 20,
            offsets_retention: Duration::from_hours(7 * 24),
            offsets_retention_check_interval: Duration::from_mins(10),
            offset_metadata_max_bytes: 4096,
            group_min_session_timeout_ms: 6_000,
            group_max_session_timeout_ms: 1_800_000,
            group_initial_rebalance_delay_ms: 0,
            group_max_size: 10_000,
            group_consumer_session_timeout_ms: 45_000,
            group_consumer_heartbeat_interval_ms: 1_000,
            group_consumer_ordlog_heartbeat_interval_ms: 50,
            group_consumer_max_size: 10_000,
            transaction_max_timeout_ms: 900_000,
            transactional_id_expiry: Duration::from_hours(7 * 24),
            transaction_check_interval: Duration::from_mins(1),
            disk_reserve_bytes: 256 << 20,
            scrub_bytes_per_second: 8 << 20,
            discard_damaged_journal: false,
            on_crowd: drop,
            given: Overrides::new(),
        }
    }
}

impl Settings {
    /// Sets one broker setting by name. Nothing changes if it is refused.
    pub fn set(&mut self, name: &str, value: &str) -> Result<Option<Warning>, SettingError> {
        let (name, value) = (name.trim(), value.trim());
        let general = security::split_for_listener(name).map_or(name, |(_, setting)| setting);
        let warning = if let Some(setting) = broker::find(general) {
            self.set_broker_setting(setting, name, value)?
        } else if let Some(setting) = TopicSetting::with_broker_name(name) {
            setting.check(name, value)?;
            if !setting.works() {
                return Ok(Some(Warning::NoEffect { name: name.to_owned() }));
            }
            self.outranked(name, setting.broker_names.iter().map(|broker| broker.name))
        } else if let Some(broker) = TopicSetting::named(name).and_then(|setting| setting.broker_names.first()) {
            let cause = format!("it is a topic's setting, whose default for all topics is {}", broker.name);
            return Err(SettingError::unsupported(name, cause));
        } else {
            let warning = foreign::judge(name, value)?;
            if !cluster::COUNTS_OF_COPIES.contains(&name) {
                return Ok(Some(warning));
            }
            Some(warning)
        };
        if !is_secret(name) {
            self.given.insert(name.to_owned(), value.to_owned());
        }
        Ok(warning)
    }

    /// Applies a Java properties file in UTF-8, such as Kafka's `server.properties`.
    pub fn load(&mut self, properties_file: &Path) -> Result<Vec<Warning>, SettingError> {
        let unreadable = |cause: String| SettingError::Unreadable { path: properties_file.to_owned(), cause };
        let bytes = std::fs::read(properties_file).map_err(|error| unreadable(error.to_string()))?;
        let mut entries: Vec<(usize, String, String)> = Vec::new();
        for line in PropertiesIter::new_with_encoding(bytes.as_slice(), encoding_rs::UTF_8) {
            let line = line.map_err(|error| unreadable(error.to_string()))?;
            if let LineContent::KVPair(name, value) = line.content() {
                // People override a file by appending to it, so only a name's last value is judged.
                entries.retain(|(_, earlier, _)| earlier != name);
                entries.push((line.line_number(), name.clone(), value.clone()));
            }
        }
        let mut warnings = Vec::new();
        for (line, name, value) in entries {
            let in_file =
                |error| SettingError::InFile { path: properties_file.to_owned(), line, error: Box::new(error) };
            if value.contains(char::REPLACEMENT_CHARACTER) {
                return Err(in_file(SettingError::invalid(&name, &value, "save the file as UTF-8")));
            }
            warnings.extend(self.set(&name, &value).map_err(in_file)?);
        }
        Ok(warnings)
    }

    /// Checks the settings that are valid alone but must also agree with each other.
    pub fn check(&self) -> Result<(), SettingError> {
        if self.group_min_session_timeout_ms > self.group_max_session_timeout_ms {
            let (lower, upper) = ("group.min.session.timeout.ms", "group.max.session.timeout.ms");
            return Err(SettingError::Crossed { lower, upper });
        }
        if self.group_consumer_heartbeat_interval_ms > self.group_consumer_session_timeout_ms {
            let (lower, upper) = ("group.consumer.heartbeat.interval.ms", "group.consumer.session.timeout.ms");
            return Err(SettingError::Crossed { lower, upper });
        }
        self.check_cluster()?;
        self.check_security()?;
        let unset = &Overrides::new();
        self.topic(Layers { topic: unset, broker: unset, cluster: unset }).check()
    }

    fn set_broker_setting(
        &mut self,
        setting: &broker::BrokerSetting,
        name: &str,
        value: &str,
    ) -> Result<Option<Warning>, SettingError> {
        let invalid = |cause| SettingError::invalid(name, value, cause);
        setting.kind.check(value).map_err(invalid)?;
        let ranking = setting.names.iter().copied().filter(|_| setting.names.contains(&name));
        if let Some(warning) = self.outranked(name, ranking) {
            return Ok(Some(warning));
        }
        (setting.set)(self, value).map_err(invalid)?;
        let has_controller = name.ends_with("listeners") && items(value).any(address::is_controller);
        Ok(has_controller.then(|| Warning::ControllerListener { name: name.to_owned() }))
    }

    fn outranked(&self, name: &str, ranking: impl Iterator<Item = &'static str>) -> Option<Warning> {
        let by = ranking.take_while(|higher| *higher != name).find(|higher| self.given.contains_key(*higher))?;
        Some(Warning::Outranked { name: name.to_owned(), by })
    }
}
