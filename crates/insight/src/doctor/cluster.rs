//! Brokers, replicas and growths.

use std::collections::BTreeSet;

use ordlog_client::{GroupGate, GroupReport, GrowthReport, NodeReport, PartitionInfo, TopicGrowth};

use super::Severity::{Critical, Warning};
use super::{Culprit, Finding, Rule};
use crate::words::{argument, counted, duration, list};
use crate::{Survey, growth};

/// How long a growth in which order may have broken is reported.
const DAY_MS: i64 = 24 * 3600 * 1000;

pub(super) fn examine(survey: &Survey, nodes: &[NodeReport], since_ms: i64) -> Vec<Finding> {
    let mut findings: Vec<_> = nodes.iter().flat_map(broker_faults).flatten().collect();
    findings.extend([offline(survey), under_replicated(survey)].into_iter().flatten());
    for topic in survey.growths.iter().flat_map(|topics| topics.values()) {
        for growth in &topic.growths {
            let holds = growth.groups.iter().map(|report| hold(survey, topic, growth, report));
            let found = [stragglers(survey, topic, growth, since_ms), openings(survey, topic, growth)];
            findings.extend(holds.chain(found).flatten().map(|finding| finding.topic(&topic.topic)));
        }
    }
    findings
}

fn broker_faults(node: &NodeReport) -> [Option<Finding>; 2] {
    let refusing = node.fault.clone().map(|fault| {
        Finding::new(Rule::BrokerFault, Critical, format!("Broker {} turns producers away", node.id))
            .evidence([fault])
            .cure("Free space on its disk or repair it. The broker resumes by itself, and producers retry.")
    });
    let damaged = (node.damage_count > 0).then(|| {
        let summary = format!("Broker {} has damaged records in {}", node.id, counted(node.damage_count, "place"));
        Finding::new(Rule::BrokerFault, Critical, summary)
            .evidence(node.damage.clone())
            .cure("Stop the broker and restore its folder from a backup, or move each group past them with `ordlog group seek`.")
    });
    [refusing, damaged]
}

/// The partitions that are `wanted`, given whether their leader has answered.
fn partitions(survey: &Survey, wanted: impl Fn(&PartitionInfo, bool) -> bool) -> Option<Vec<(String, &PartitionInfo)>> {
    let all =
        survey.topics.values().flat_map(|it| it.info.partition_ids().zip(it.info.partitions.iter().zip(&it.kept)));
    let found =
        all.filter(|(_, (info, kept))| wanted(info, kept.is_some())).map(|(id, (info, _))| (id.to_string(), info));
    Some(found.collect::<Vec<_>>()).filter(|found| !found.is_empty())
}

fn offline(survey: &Survey) -> Option<Finding> {
    let offline = partitions(survey, |_, has_answered| !has_answered)?;
    let brokers: BTreeSet<_> =
        offline.iter().flat_map(|(_, info)| info.leader.map_or(info.replicas.clone(), |it| vec![it])).collect();
    let finding =
        Finding::new(Rule::Offline, Critical, format!("{} cannot be reached", counted(offline.len(), "partition")))
            .evidence([format!("no leader answers for {}", list(offline.iter().map(|it| &it.0)))])
            .cure(format!(
                "Start broker {}, or mend the way to it. Keyed records wait until delivery.timeout.ms.",
                list(brokers)
            ));
    Some(finding)
}

fn under_replicated(survey: &Survey) -> Option<Finding> {
    let short = partitions(survey, |info, _| info.leader.is_some() && info.in_sync.len() < info.replicas.len())?;
    let missing = short.iter().flat_map(|(_, info)| info.replicas.iter().filter(|id| !info.in_sync.contains(id)));
    let (live, down): (Vec<&i32>, Vec<_>) =
        missing.collect::<BTreeSet<_>>().into_iter().partition(|&&id| survey.brokers.iter().any(|it| it.id == id));
    let cure = match down.is_empty() {
        true => format!("Broker {} is up and behind: look at its disk and network, or let it catch up.", list(live)),
        false => format!("Start broker {}, or move its replicas to another.", list(down)),
    };
    let severity = if short.iter().any(|(_, info)| info.in_sync.len() < 2) { Critical } else { Warning };
    let examples = short.iter().map(|(id, info)| format!("{id} ({} of {})", info.in_sync.len(), info.replicas.len()));
    let finding =
        Finding::new(Rule::UnderReplicated, severity, format!("{} lack replicas", counted(short.len(), "partition")))
            .evidence([format!("replicas in sync: {}", list(examples))])
            .cure(cure);
    Some(finding)
}

fn hold(survey: &Survey, topic: &TopicGrowth, growth: &GrowthReport, report: &GroupReport) -> Option<Finding> {
    let (name, members) = (&report.group, survey.groups.get(&report.group)?.info.members.iter());
    let release = format!(
        "`ordlog group release {} -t {}` lifts the hold, at the price of order",
        argument(name),
        argument(&topic.topic)
    );
    let (culprits, cure): (Vec<_>, _) = match &report.gate {
        GroupGate::Open(_) => return None,
        GroupGate::Undrained { partition, .. } | GroupGate::Uncommitted { partition, .. } => {
            let owners = members
                .filter(|it| it.partitions.iter().any(|id| *id.topic == topic.topic && id.partition == *partition));
            let cure = "It ends when the group has committed the earlier records: see that partition's owner works and commits.";
            (owners.map(|it| Culprit::new(&it.client_id, &it.host)).collect(), cure.to_owned())
        }
        GroupGate::AwaitingQuiet { .. } => (
            stock_producers(topic).filter(|_| growth.stragglers > 0).collect(),
            "It ends ten seconds after the last record that was placed under the old count.".into(),
        ),
        GroupGate::SharesClientId { client_id, group } => (
            vec![Culprit::new(client_id, "")],
            format!("Give {} and {} each a client.id of its own.", argument(name), argument(group)),
        ),
    };
    let summary =
        format!("Group {name} waits at the growth of {} from {} to {} partitions", topic.topic, growth.from, growth.to);
    let evidence =
        format!("held for {}: {}", duration(report.age_ms as f64 / 1000.0), growth::explain(Some(&report.gate)).1);
    let finding = Finding::new(Rule::GrowthHold, Warning, summary).group(name).evidence([evidence]).culprits(culprits);
    Some(finding.cure(format!("{cure} {release}.")))
}

fn stock_producers(topic: &TopicGrowth) -> impl Iterator<Item = Culprit> {
    topic.stock_producers.iter().map(|client_id| Culprit::new(client_id, ""))
}

fn stragglers(survey: &Survey, topic: &TopicGrowth, growth: &GrowthReport, since_ms: i64) -> Option<Finding> {
    let (severity, since_ms, harm) = match growth.is_multiple {
        true => (Warning, since_ms, "groups wait for them, so they keep their order"),
        false => (Critical, survey.at_ms - DAY_MS, "as that is no multiple, their keys may be out of order"),
    };
    (growth.stragglers > 0 && growth.started_ms >= since_ms).then(|| {
        let summary = format!("{} reached {} under its old count", counted(growth.stragglers, "record"), topic.topic);
        Finding::new(Rule::Stragglers, severity, summary)
            .evidence([format!("it grew from {} to {} partitions, and {harm}", growth.from, growth.to)])
            .culprits(stock_producers(topic))
            .cure(format!(
                "Restart a producer that still sends them, and lower its metadata.max.age.ms before the next growth. \
                 `ordlog key trace {} KEY` shows a key's order.",
                argument(&topic.topic)
            ))
    })
}

fn openings(survey: &Survey, topic: &TopicGrowth, growth: &GrowthReport) -> Option<Finding> {
    let (unverified, forced) = (growth.unverified_openings, growth.forced_openings);
    (unverified + forced > 0 && growth.started_ms >= survey.at_ms - DAY_MS).then(|| {
        let summary = format!("Groups passed the growth of {} without proof of their order", topic.topic);
        Finding::new(Rule::GrowthHold, Warning, summary)
            .evidence([format!("{forced} released by hand, and {unverified} let through by time for never committing")])
            .cure("Check those groups' results for the moved keys. A group that keeps its offsets elsewhere should commit them too.")
    })
}
