//! Kafka's broker settings that ordlog does not have: which are harmless, and why the others are refused.

use super::value::{is_true, items};
use super::{SettingError, Warning};

/// Settings that change only how fast Kafka is or how its parts talk. `*` stands for any ending.
pub(super) const TUNING: &[&str] = &[
    "add.partitions.to.txn.retry.*",
    "alter.log.dirs.replication.quota.*",
    "auto.leader.rebalance.enable",
    "background.threads",
    "broker.heartbeat.interval.ms",
    "broker.session.timeout.ms",
    "connection.failed.authentication.delay.ms",
    "controlled.shutdown.enable",
    "controller.listener.names",
    "controller.performance.*",
    "controller.quorum.*",
    "controller.quota.window.*",
    "controller.socket.timeout.ms",
    "delete.records.purgatory.purge.interval.requests",
    "early.start.listeners",
    "fetch.purgatory.purge.interval.requests",
    "group.consumer.assignment.interval.ms",
    "group.consumer.max.heartbeat.interval.ms",
    "group.consumer.max.session.timeout.ms",
    "group.consumer.min.heartbeat.interval.ms",
    "group.consumer.min.session.timeout.ms",
    "group.consumer.regex.refresh.interval.ms",
    "group.coordinator.append.linger.ms",
    "group.coordinator.background.threads",
    "group.coordinator.cached.buffer.max.bytes",
    "group.coordinator.threads",
    "initial.broker.registration.timeout.ms",
    "inter.broker.listener.name",
    "leader.imbalance.check.interval.seconds",
    "log.cleaner.io.*",
    "log.cleaner.threads",
    "log.dir.failure.timeout.ms",
    "log.flush.*",
    "log.initial.task.delay.ms",
    "max.incremental.fetch.session.cache.slots",
    "max.request.partition.size.limit",
    "metadata.log.*",
    "metadata.max.*",
    "metrics.*",
    "num.io.threads",
    "num.network.threads",
    "num.recovery.threads.per.data.dir",
    "num.replica.*",
    "offsets.commit.timeout.ms",
    "offsets.load.buffer.size",
    "offsets.topic.compression.codec",
    "producer.id.expiration.check.interval.ms",
    "producer.purgatory.purge.interval.requests",
    "queued.max.requests",
    "quota.window.*",
    "replica.fetch.*",
    "replica.high.watermark.checkpoint.interval.ms",
    "replica.lag.time.max.ms",
    "replica.socket.*",
    "replication.quota.window.*",
    "request.timeout.ms",
    "sasl.mechanism.controller.protocol",
    "sasl.mechanism.inter.broker.protocol",
    "server.max.startup.time.ms",
    "socket.connection.setup.*",
    "socket.listen.backlog.size",
    "socket.receive.buffer.bytes",
    "socket.send.buffer.bytes",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms",
    "transaction.state.log.load.buffer.size",
    "transaction.state.log.num.partitions",
    "transaction.state.log.segment.bytes",
    "unclean.leader.election.interval.ms",
];

/// A setting that is harmless with the values that describe what ordlog does anyway.
pub(super) struct Conditional {
    pub name: &'static str,
    holds: fn(&str) -> bool,
    otherwise: &'static str,
}

/// Whether there are that many is checked once all settings are known.
const fn copies(name: &'static str) -> Conditional {
    let holds = |value: &str| value.parse().is_ok_and(|copies: usize| copies > 0);
    Conditional { name, holds, otherwise: "expected a whole number of at least 1" }
}

const fn one_controller(name: &'static str) -> Conditional {
    Conditional { name, holds: |value| items(value).count() <= 1, otherwise: ALONE }
}

const ALONE: &str = "ordlog has no separate controllers: list the nodes of a cluster in --peers";

pub(super) const CONDITIONAL: &[Conditional] = &[
    copies("offsets.topic.replication.factor"),
    copies("share.coordinator.state.topic.min.isr"),
    copies("share.coordinator.state.topic.replication.factor"),
    copies("transaction.state.log.min.isr"),
    copies("transaction.state.log.replication.factor"),
    one_controller("controller.quorum.bootstrap.servers"),
    one_controller("controller.quorum.voters"),
    Conditional {
        name: "process.roles",
        holds: |value| {
            matches!(items(value).collect::<Vec<_>>()[..], ["broker", "controller"] | ["controller", "broker"])
        },
        otherwise: ALONE,
    },
    Conditional {
        name: "connections.max.reauth.ms",
        holds: |value| value == "0",
        otherwise: "a login lasts until its user is deleted",
    },
    Conditional {
        name: "ssl.endpoint.identification.algorithm",
        holds: |value| value.eq_ignore_ascii_case("https"),
        otherwise: "nodes always check each other's host names",
    },
    Conditional { name: "log.cleaner.enable", holds: is_true, otherwise: "compaction cannot be turned off" },
];

/// Causes for the refusals that people are most likely to meet.
const MISSING_FEATURES: &[(&[&str], &str)] = &[
    (&["*jaas.config"], "users are added with `ordlog user add`, or with kafka-configs"),
    (
        &["*.password"],
        "keys are read from unencrypted PEM files: convert with `openssl pkcs12 -nodes` or `openssl pkey`",
    ),
    (&["ssl.*"], "ordlog reads PEM files, and offers TLS 1.2 and 1.3 with rustls's ciphers"),
    (&["sasl.*", "delegation.*"], "ordlog's broker offers PLAIN and SCRAM"),
    (&["listener.name.*"], "only ssl settings and sasl.enabled.mechanisms can differ between listeners"),
    (&["zookeeper.*"], "ordlog does not use ZooKeeper"),
    (&["remote.*"], "ordlog has no tiered storage"),
    (&["transaction.*"], "ordlog always verifies partitions, and has no two-phase commit"),
    (&["group.share.*", "group.streams.*", "share.*"], "ordlog has neither share groups nor streams groups"),
    (&["group.consumer.*"], "ordlog always offers both assignors, and always lets groups convert"),
];

/// Decides on a setting that is in neither of ordlog's tables.
pub(super) fn judge(name: &str, value: &str) -> Result<Warning, SettingError> {
    let among = |patterns: &[&str]| patterns.iter().any(|pattern| matches(pattern, name));
    match CONDITIONAL.iter().find(|setting| setting.name == name) {
        Some(setting) if !(setting.holds)(value) => Err(SettingError::invalid(name, value, setting.otherwise)),
        None if !among(TUNING) => Err(match MISSING_FEATURES.iter().find(|(patterns, _)| among(patterns)) {
            Some((_, cause)) => SettingError::unsupported(name, *cause),
            None => SettingError::unknown(name),
        }),
        _ => Ok(Warning::NoEffect { name: name.to_owned() }),
    }
}

fn matches(pattern: &str, name: &str) -> bool {
    let ends_so = || pattern.strip_prefix('*').map_or(pattern == name, |ending| name.ends_with(ending));
    pattern.strip_suffix('*').map_or_else(ends_so, |start| name.starts_with(start))
}
