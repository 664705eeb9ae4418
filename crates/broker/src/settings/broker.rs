//! The table of settings that belong to the broker as a whole. Their defaults are in `Settings::default`.

use std::time::Duration;

use super::value::{Kind, is_true, items, number};
use super::{Settings, address, cluster};
use crate::shard::NEWEST_LEVEL;

pub(super) struct BrokerSetting {
    /// Its name, then lesser names that count only while the ones before are unset.
    pub names: &'static [&'static str],
    pub kind: Kind,
    pub doc: &'static str,
    pub get: fn(&Settings) -> Option<String>,
    /// Stores a value that has passed `kind`, or says what else is wrong with it.
    pub set: fn(&mut Settings, &str) -> Result<(), String>,
}

/// A setting that is one field of [`Settings`].
macro_rules! field {
    ([$($name:literal),+], $kind:expr, $doc:literal, $field:ident, $read:expr, $show:expr) => {
        BrokerSetting {
            names: &[$($name),+],
            kind: $kind,
            doc: $doc,
            get: |settings| Some($show(&settings.$field)),
            set: |settings, text| {
                settings.$field = $read(text);
                Ok(())
            },
        }
    };
}

macro_rules! flag {
    ($name:literal, $field:ident, $doc:literal) => {
        field!([$name], Kind::Boolean, $doc, $field, is_true, bool::to_string)
    };
}

macro_rules! count {
    ($($name:literal)|+, $field:ident, $kind:expr, $doc:literal) => {
        field!([$($name),+], $kind, $doc, $field, number, ToString::to_string)
    };
}

macro_rules! millis {
    ($name:literal, $field:ident, $kind:expr, $doc:literal) => {
        field!([$name], $kind, $doc, $field, read_millis, show_millis)
    };
}

#[rustfmt::skip]
static BROKER_SETTINGS: &[BrokerSetting] = &[
    BrokerSetting {
        names: &["log.dirs", "log.dir"], kind: Kind::List, doc: "The folder that holds all data.",
        get: |settings| Some(settings.data_dir.display().to_string()), set: set_data_dir,
    },
    BrokerSetting {
        names: &["listeners"], kind: Kind::List, doc: "The addresses on which clients are accepted.",
        get: |settings| address::show(&settings.listeners), set: set_listen,
    },
    BrokerSetting {
        names: &["advertised.listeners"], kind: Kind::List, doc: "The addresses that clients are told to connect to.",
        get: |settings| address::show(&settings.advertised), set: set_advertise,
    },
    BrokerSetting {
        names: &["fsync"], kind: Kind::Text, doc: "Whether writes are synced to disk before they are acknowledged.",
        get: |settings| Some(if settings.fsync { "on" } else { "off" }.to_owned()), set: set_fsync,
    },
    count!("node.id" | "broker.id", node_id, Kind::Int(0), "This broker's id."),
    BrokerSetting {
        names: &["broker.rack"], kind: Kind::Text, doc: "This broker's rack. A shard's replicas go to different ones.",
        get: |settings| settings.rack.clone(), set: set_rack,
    },
    BrokerSetting {
        names: &["peers"], kind: Kind::List, doc: "The nodes of the cluster, each as ID=HOST:PORT.",
        get: |settings| Some(cluster::show_peers(settings)).filter(|peers| !peers.is_empty()), set: cluster::set_peers,
    },
    BrokerSetting {
        names: &["peer.listen"], kind: Kind::Text, doc: "The address on which other nodes are accepted.",
        get: |settings| settings.peer_listen.clone(), set: set_peer_listen,
    },
    count!("command.level", command_level, Kind::Between(1, NEWEST_LEVEL as i32),
        "The newest kinds of journal command that this node lets its cluster use."),
    flag!("auto.create.topics.enable", auto_create_topics, "Whether asking for a missing topic may create it."),
    flag!("delete.topic.enable", delete_topics, "Whether topics may be deleted."),
    count!("num.partitions", num_partitions, Kind::Int(1), "Partitions of a topic created without a count."),
    // Listed although it has one value, because tools read it before they create their own topics.
    BrokerSetting {
        names: &["default.replication.factor"], kind: Kind::Int(1), doc: "Copies of each partition.",
        get: |settings| Some(settings.copies().to_string()), set: |_, _| Ok(()),
    },
    count!("socket.request.max.bytes", max_request_bytes, Kind::Int(1), "The largest request."),
    count!("fetch.max.bytes", fetch_max_bytes, Kind::Int(1024), "The most record bytes in one fetch response."),
    millis!("connections.max.idle.ms", idle_timeout, Kind::Long(-1), "How long an idle connection stays open."),
    millis!("connections.max.stall.ms", stall_timeout, Kind::Int(1),
        "How long a half-sent request or a half-read reply may stand still."),
    millis!("connections.max.login.ms", login_timeout, Kind::Int(1), "How long TLS's handshake and a login may take."),
    count!("sasl.server.max.receive.size", max_login_bytes, Kind::Int(1024), "The most bytes before a login."),
    count!("max.connections", max_connections, Kind::Int(1), "The most clients at once."),
    count!("max.connections.per.ip", max_connections_per_address, Kind::Int(0), "The most clients from one address."),
    BrokerSetting {
        names: &["max.connections.per.ip.overrides"], kind: Kind::List, doc: "Other limits for some addresses.",
        get: |settings| settings.given.get("max.connections.per.ip.overrides").cloned(), set: set_connections_by_address,
    },
    BrokerSetting {
        names: &["queued.max.request.bytes"], kind: Kind::Long(-1), doc: "The memory for requests of up to 4 MiB.",
        get: |settings| Some(settings.request_memory_bytes.to_string()), set: set_request_memory,
    },
    count!("queued.max.response.bytes", reply_memory_bytes, Kind::Long(1 << 20),
        "The memory for replies that their clients have not taken."),
    count!("max.partitions", max_partitions, Kind::Between(1, 200_000), "The most partitions in the cluster."),
    count!("max.groups", max_groups, Kind::Int(1), "The most groups that this broker coordinates."),
    count!("max.members", max_members, Kind::Int(1), "The most members in all those groups."),
    count!("max.producer.ids", max_producer_ids, Kind::Int(1),
        "The most producer ids that this broker remembers, counted once for each partition."),
    count!("max.transactional.ids", max_transactional_ids, Kind::Int(1),
        "The most transactional ids that this broker remembers."),
    flag!("insecure", insecure, "Whether ports without authentication may be opened beyond loopback."),
    millis!("log.retention.check.interval.ms", retention_check_interval, Kind::Long(1),
        "How often retention is applied."),
    millis!("log.cleaner.backoff.ms", cleaner_backoff, Kind::Long(0),
        "The pause of compaction when it finds nothing to do."),
    count!("log.cleaner.dedupe.buffer.size", cleaner_memory_bytes, Kind::Long(1024),
        "The memory in which compaction remembers keys."),
    millis!("producer.id.expiration.ms", producer_expiry, Kind::Int(1),
        "How long an idle producer's sequence numbers are remembered."),
    count!("offsets.topic.num.partitions", offsets_partitions, Kind::Int(1),
        "Partitions of __consumer_offsets, when it is created."),
    count!("offsets.topic.segment.bytes", offsets_segment_bytes, Kind::Int(1), "Segment size of __consumer_offsets."),
    field!(["offsets.retention.minutes"], Kind::Int(1), "How long the commits of an unused group are kept.",
        offsets_retention, read_minutes, show_minutes),
    millis!("offsets.retention.check.interval.ms", offsets_retention_check_interval, Kind::Long(1),
        "How often commits are checked for expiry."),
    count!("offset.metadata.max.bytes", offset_metadata_max_bytes, Kind::Int(0), "The longest metadata of a commit."),
    count!("group.min.session.timeout.ms", group_min_session_timeout_ms, Kind::Int(0),
        "The shortest session timeout that a member may ask for."),
    count!("group.max.session.timeout.ms", group_max_session_timeout_ms, Kind::Int(0),
        "The longest session timeout that a member may ask for."),
    count!("group.initial.rebalance.delay.ms", group_initial_rebalance_delay_ms, Kind::Int(0),
        "How long a new group waits for more members."),
    count!("group.max.size", group_max_size, Kind::Int(1), "The most members in a classic group."),
    count!("group.consumer.session.timeout.ms", group_consumer_session_timeout_ms, Kind::Int(1),
        "How long a member under group.protocol=consumer may be silent."),
    count!("group.consumer.heartbeat.interval.ms", group_consumer_heartbeat_interval_ms, Kind::Int(1),
        "How often such a member sends heartbeats while it has all its partitions."),
    count!("group.consumer.ordlog.heartbeat.interval.ms", group_consumer_ordlog_heartbeat_interval_ms, Kind::Int(1),
        "The same for ordlog's own client, if that is sooner."),
    count!("group.consumer.max.size", group_consumer_max_size, Kind::Int(1),
        "The most members in a group under group.protocol=consumer."),
    count!("transaction.max.timeout.ms", transaction_max_timeout_ms, Kind::Int(1),
        "The longest timeout that a transactional producer may ask for."),
    millis!("transactional.id.expiration.ms", transactional_id_expiry, Kind::Int(1),
        "How long an unused transactional id is remembered."),
    millis!("transaction.remove.expired.transaction.cleanup.interval.ms", transaction_check_interval, Kind::Int(1),
        "How often transactional ids are checked for expiry, and partitions for transactions without a coordinator."),
    count!("disk.reserve.bytes", disk_reserve_bytes, Kind::Long(0), "Produce is refused below this much free space."),
    count!("scrub.bytes.per.second", scrub_bytes_per_second, Kind::Long(0),
        "How fast stored data is read back to verify its checksums; 0 is off."),
    flag!("journal.discard.damaged", discard_damaged_journal,
        "Whether to start although the journal is damaged, giving up what follows the damage."),
];

pub(super) fn all() -> impl Iterator<Item = &'static BrokerSetting> {
    BROKER_SETTINGS.iter().chain(super::security::SECURITY_SETTINGS)
}

pub(super) fn find(name: &str) -> Option<&'static BrokerSetting> {
    all().find(|setting| setting.names.contains(&name))
}

/// What -1 stands for. Unlike `Duration::MAX`, a century can be added to the present time.
const NEVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

fn read_millis(text: &str) -> Duration {
    u64::try_from(number::<i64>(text)).map_or(NEVER, Duration::from_millis).min(NEVER)
}

fn show_millis(duration: &Duration) -> String {
    duration.as_millis().to_string()
}

fn read_minutes(text: &str) -> Duration {
    Duration::from_secs(number::<u64>(text) * 60)
}

fn show_minutes(duration: &Duration) -> String {
    (duration.as_secs() / 60).to_string()
}

fn set_data_dir(settings: &mut Settings, text: &str) -> Result<(), String> {
    let mut folders = items(text);
    let (Some(folder), None) = (folders.next(), folders.next()) else {
        return Err("expected exactly one folder".to_owned());
    };
    settings.data_dir = folder.into();
    Ok(())
}

fn set_listen(settings: &mut Settings, text: &str) -> Result<(), String> {
    settings.listeners = address::client_listeners(text, "PLAINTEXT")?;
    Ok(())
}

fn set_peer_listen(settings: &mut Settings, text: &str) -> Result<(), String> {
    let (host, port) = address::host_and_port(text)?;
    settings.peer_listen = Some(address::join(host, port));
    Ok(())
}

fn set_advertise(settings: &mut Settings, text: &str) -> Result<(), String> {
    settings.advertised = address::advertised_listeners(text)?;
    Ok(())
}

fn set_request_memory(settings: &mut Settings, text: &str) -> Result<(), String> {
    settings.request_memory_bytes = match number::<i64>(text) {
        -1 => Settings::default().request_memory_bytes,
        bytes if bytes < 8 << 20 => return Err(format!("expected at least {}", 8 << 20)),
        bytes => bytes.min(1 << 40) as usize,
    };
    Ok(())
}

fn set_connections_by_address(settings: &mut Settings, text: &str) -> Result<(), String> {
    let limit = |item: &str| {
        let (address, count) = item.rsplit_once(':')?;
        Some((address.trim().trim_matches(['[', ']']).parse().ok()?, count.trim().parse().ok()?))
    };
    let limits = items(text).map(limit).collect::<Option<_>>();
    settings.max_connections_by_address = limits.ok_or("expected IP addresses with counts, such as 10.0.0.1:200")?;
    Ok(())
}

fn set_fsync(settings: &mut Settings, text: &str) -> Result<(), String> {
    settings.fsync = match text.to_ascii_lowercase().as_str() {
        "on" => true,
        "off" => false,
        _ => return Err("expected on or off".to_owned()),
    };
    Ok(())
}

fn set_rack(settings: &mut Settings, text: &str) -> Result<(), String> {
    settings.rack = (!text.is_empty()).then(|| text.to_owned());
    Ok(())
}
