//! Prometheus's text format. Names that begin with `kafka_` mean what they do in kafka_exporter.

use std::fmt::{Display, Write};

use ordlog_client::{GroupGate, GrowthReport, Lag, NodeReport, PartitionInfo};
use ordlog_insight::Survey;

use crate::monitor::View;

#[derive(Default)]
struct Text {
    out: String,
    name: &'static str,
}

impl Text {
    fn family(&mut self, name: &'static str, help: &str) {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        self.name = name;
        let _ = write!(self.out, "# HELP {name} {help}\n# TYPE {name} {kind}\n");
    }

    fn sample(&mut self, labels: &[(&str, &dyn Display)], value: impl Display) {
        self.out.push_str(self.name);
        for (index, (name, value)) in labels.iter().enumerate() {
            let _ = write!(self.out, "{}{name}=\"", if index == 0 { '{' } else { ',' });
            let _ = write!(Escaped(&mut self.out), "{value}");
            self.out.push('"');
        }
        let _ = writeln!(self.out, "{} {value}", if labels.is_empty() { "" } else { "}" });
    }
}

/// A group's name may have any character.
struct Escaped<'a>(&'a mut String);

impl Write for Escaped<'_> {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        text.chars().for_each(|letter| match letter {
            '\\' | '"' => self.0.extend(['\\', letter]),
            '\n' => self.0.push_str("\\n"),
            _ => self.0.push(letter),
        });
        Ok(())
    }
}

/// A name, its help, and its value for one thing.
type Family<T, V = i64> = (&'static str, &'static str, fn(&T) -> Option<V>);

pub fn text(View { survey, nodes, .. }: &View) -> String {
    let mut text = Text::default();
    text.family("kafka_brokers", "Brokers in the cluster");
    text.sample(&[], survey.brokers.len());
    text.family("kafka_broker_info", "Each broker's address");
    survey.brokers.iter().for_each(|broker| text.sample(&[("address", &broker.address), ("id", &broker.id)], 1));
    topics(&mut text, survey);
    groups(&mut text, survey);
    growths(&mut text, survey);
    for (name, help, value) in NODE.into_iter().filter(|_| !nodes.is_empty()) {
        text.family(name, help);
        nodes
            .iter()
            .for_each(|node| value(node).into_iter().for_each(|value| text.sample(&[("node", &node.id)], value)));
    }
    text.out
}

type Partition = (PartitionInfo, Option<std::ops::Range<i64>>);

const PARTITION: [Family<Partition>; 7] = [
    ("kafka_topic_partition_current_offset", "The end offset", |(_, kept)| Some(kept.as_ref()?.end)),
    ("kafka_topic_partition_oldest_offset", "The first offset that is kept", |(_, kept)| Some(kept.as_ref()?.start)),
    ("kafka_topic_partition_leader", "The leader's id", |(info, _)| info.leader.map(i64::from)),
    ("kafka_topic_partition_leader_is_preferred", "1 if the first replica leads", |(info, _)| {
        Some((info.leader.is_some() && info.leader.as_ref() == info.replicas.first()).into())
    }),
    ("kafka_topic_partition_replicas", "Replicas", |(info, _)| Some(info.replicas.len() as i64)),
    ("kafka_topic_partition_in_sync_replica", "Replicas that are in sync", |(info, _)| Some(info.in_sync.len() as i64)),
    ("kafka_topic_partition_under_replicated_partition", "1 if a replica is not in sync", |(info, _)| {
        Some((info.in_sync.len() < info.replicas.len()).into())
    }),
];

fn topics(text: &mut Text, survey: &Survey) {
    text.family("kafka_topic_partitions", "Partitions of the topic");
    survey.topics.iter().for_each(|(name, topic)| text.sample(&[("topic", name)], topic.count()));
    let partitions = survey.topics.iter().flat_map(|(name, topic)| {
        topic
            .info
            .partitions
            .iter()
            .cloned()
            .zip(topic.kept.clone())
            .enumerate()
            .map(move |(index, it)| (name, index, it))
    });
    let partitions: Vec<_> = partitions.collect();
    for (name, help, value) in PARTITION {
        text.family(name, help);
        for (topic, index, partition) in &partitions {
            value(partition).inspect(|value| text.sample(&[("partition", index), ("topic", topic)], value));
        }
    }
}

/// Each has a second family, of its sums for each topic.
const PLACE: [(Family<Lag>, &str); 2] = [
    (
        ("kafka_consumergroup_current_offset", "The commit, or -1", |lag| lag.committed),
        "kafka_consumergroup_current_offset_sum",
    ),
    (
        ("kafka_consumergroup_lag", "The end less the commit, or -1 without a commit", |lag| {
            lag.committed.map(|_| lag.behind())
        }),
        "kafka_consumergroup_lag_sum",
    ),
];

fn groups(text: &mut Text, survey: &Survey) {
    text.family("kafka_consumergroup_members", "Members of the group");
    survey.groups.iter().for_each(|(name, group)| text.sample(&[("consumergroup", name)], group.info.members.len()));
    let readings = survey.groups.values().flat_map(|group| {
        let committed = group.commits.iter().filter(|(_, commits)| commits.iter().any(Option::is_some));
        committed.map(move |(topic, _)| (group, topic))
    });
    for ((name, help, value), sum_name) in PLACE {
        text.family(name, help);
        for (group, topic) in readings.clone() {
            for (index, lag) in survey.places_in(group, topic) {
                text.sample(
                    &[("consumergroup", &group.name), ("partition", &index), ("topic", topic)],
                    value(&lag).unwrap_or(-1),
                );
            }
        }
        text.family(sum_name, "The sum over the topic's partitions that have a commit");
        for (group, topic) in readings.clone() {
            let sum = survey.places_in(group, topic).filter_map(|(_, lag)| value(&lag)).fold(0, i64::saturating_add);
            text.sample(&[("consumergroup", &group.name), ("topic", topic)], sum);
        }
    }
}

const GROWTH: [Family<GrowthReport, u64>; 3] = [
    ("ordlog_growth_stragglers_total", "Records placed under the old count", |growth| Some(growth.stragglers)),
    ("ordlog_growth_unverified_openings_total", "Groups let through by time", |growth| {
        Some(growth.unverified_openings)
    }),
    ("ordlog_growth_forced_openings_total", "Groups released by hand", |growth| Some(growth.forced_openings)),
];

fn growths(text: &mut Text, survey: &Survey) {
    let Some(topics) = &survey.growths else { return };
    let growths = || topics.values().flat_map(|topic| topic.growths.iter().map(|growth| (&topic.topic, growth)));
    for (name, help, value) in GROWTH {
        text.family(name, help);
        for (topic, growth) in growths() {
            value(growth).inspect(|value| text.sample(&[("growth", &growth.number), ("topic", topic)], value));
        }
    }
    text.family("ordlog_growth_ungated_crossings_total", "Fetches by no group that passed a hold");
    topics.values().for_each(|topic| text.sample(&[("topic", &topic.topic)], topic.ungated_crossings));
    for (name, help, is_age) in [
        ("ordlog_growth_held_seconds", "For how long the group has been held, or 0", true),
        ("ordlog_growth_remaining_records", "Earlier records that the group has yet to commit", false),
    ] {
        text.family(name, help);
        for (topic, growth) in growths() {
            for report in &growth.groups {
                let value = match report.gate {
                    GroupGate::Open(_) => 0.0,
                    _ if is_age => report.age_ms as f64 / 1000.0,
                    GroupGate::Undrained { remaining, .. } => remaining as f64,
                    _ => 0.0,
                };
                text.sample(&[("consumergroup", &report.group), ("growth", &growth.number), ("topic", topic)], value);
            }
        }
    }
}

const NODE: [Family<NodeReport, f64>; 14] = [
    ("ordlog_start_time_seconds", "When the node started", |node| Some(node.started_ms as f64 / 1000.0)),
    ("ordlog_connections", "Open client connections", |node| Some(node.connections as f64)),
    ("ordlog_journal_writes_total", "Blocks written, each with one sync", |node| Some(node.journal_writes as f64)),
    ("ordlog_journal_bytes_total", "Bytes in those blocks", |node| Some(node.journal_bytes as f64)),
    ("ordlog_journal_seconds_total", "Time spent writing and syncing them", |node| {
        Some(node.journal_micros as f64 / 1e6)
    }),
    ("ordlog_copied_bytes_total", "Bytes of records copied from other replicas", |node| Some(node.copied_bytes as f64)),
    ("ordlog_fetched_bytes_total", "Bytes of records sent to consumers", |node| Some(node.fetched_bytes as f64)),
    ("ordlog_refused_batches_total", "Batches answered with an error", |node| Some(node.refused_batches as f64)),
    ("ordlog_rebalances_total", "Rebalances that have ended", |node| Some(node.rebalances as f64)),
    ("ordlog_stored_bytes", "Bytes of records in all partitions", |node| Some(node.stored_bytes as f64)),
    ("ordlog_unwritten_bytes", "Bytes that are only in the journal so far", |node| Some(node.unwritten_bytes as f64)),
    ("ordlog_disk_free_bytes", "Free space on the data folder's disk", |node| Some(node.free_disk_bytes? as f64)),
    ("ordlog_disk_fault", "1 while a full or failing disk turns producers away", |node| {
        Some(node.fault.is_some().into())
    }),
    ("ordlog_damaged_places", "Damaged places found in stored records", |node| Some(node.damage_count as f64)),
];
