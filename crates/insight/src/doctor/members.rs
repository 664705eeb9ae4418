//! Groups that share their work badly, or keep interrupting it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ordlog_client::{Cause, MemberInfo, RebalanceReport, Trigger};

use super::Severity::Warning;
use super::{Culprit, Finding, Rule};
use crate::groups::rebalances::tell;
use crate::words::{argument, counted, duration, list};
use crate::{Group, Survey};

/// So many needless rebalances are a pattern.
const REPEATED: usize = 3;

const COOPERATIVE: &str = "partition.assignment.strategy=cooperative-sticky (in Java, \
    org.apache.kafka.clients.consumer.CooperativeStickyAssignor)";

pub(super) fn examine(
    survey: &Survey,
    group: &Group,
    rebalances: &[RebalanceReport],
    window: Duration,
) -> [Option<Finding>; 3] {
    let shares = || uneven_assignment(group).or_else(|| idle_members(survey, group));
    // Between a cooperative rebalance's two rounds, some partitions have no owner and some members no partition.
    let owned: usize = group.info.members.iter().map(|member| member.partitions.len()).sum();
    let subscribed =
        survey.topics.iter().filter(|(name, _)| group.info.members.iter().any(|it| it.topics.contains(&***name)));
    let is_settled =
        group.info.state == "Stable" && owned > 0 && owned >= subscribed.map(|(_, it)| it.kept.len()).sum();
    [
        is_settled.then(shares).flatten(),
        repeated_rebalances(group, rebalances),
        eager_rebalances(group, rebalances, window),
    ]
    .map(|finding| finding.map(|finding| finding.group(&group.name)))
}

fn culprit(member: &MemberInfo) -> Culprit {
    Culprit::new(&member.client_id, &member.host)
}

fn uneven_assignment(group: &Group) -> Option<Finding> {
    let mut by_subscription = BTreeMap::<_, Vec<_>>::new();
    group.info.members.iter().for_each(|member| by_subscription.entry(&member.topics).or_default().push(member));
    let (topics, members, fewest, most) = by_subscription.into_iter().find_map(|(topics, members)| {
        let shares = || members.iter().map(|member| member.partitions.len());
        let (fewest, most) = (shares().min()?, shares().max()?);
        (group.info.assignor == "range" && most >= fewest + 2).then_some((topics, members, fewest, most))
    })?;
    let finding = Finding::new(
        Rule::UnevenAssignment,
        Warning,
        format!("Group {} shares its partitions unevenly", group.name),
    )
    .evidence([format!(
        "its members own from {fewest} to {most} partitions, because the range assignor gives the first ones the \
             remainder of each of its {}",
        counted(topics.len(), "topic")
    )])
    .culprits(members.into_iter().filter(|member| member.partitions.len() == most).map(culprit))
    .cure(match group.info.is_server_assigned {
        true => "Set group.remote.assignor=uniform.".to_owned(),
        false => format!("Set {COOPERATIVE}."),
    });
    Some(finding)
}

fn idle_members(survey: &Survey, group: &Group) -> Option<Finding> {
    let members = &group.info.members;
    let idle: Vec<_> = members.iter().filter(|member| member.partitions.is_empty()).collect();
    let (name, topic) = idle.first()?.topics.iter().find_map(|name| survey.topics.get_key_value(name.as_str()))?;
    let multiple = members.len().next_multiple_of(topic.kept.len()).max(2 * topic.kept.len());
    let grow = match survey.growths {
        Some(_) => format!("ordlog topic grow {} --to {multiple}", argument(name)),
        None => format!("ordlog topic migrate {} NEW --partitions {multiple}", argument(name)),
    };
    let owned: usize = members.iter().map(|member| member.partitions.len()).sum();
    let finding = Finding::new(
        Rule::IdleMembers,
        Warning,
        format!("Group {} has {}", group.name, counted(idle.len(), "idle member")),
    )
    .evidence([format!(
        "{} members share {}, and a partition has one owner",
        members.len(),
        counted(owned, "partition")
    )])
    .cure(format!(
        "Unless they are spares, run {} or add partitions with `{grow}`. ordlog's processor runs many keys of \
             one partition at once.",
        counted(members.len() - idle.len(), "member")
    ))
    .culprits(idle.into_iter().map(culprit));
    Some(finding)
}

fn repeated_rebalances(group: &Group, rebalances: &[RebalanceReport]) -> Option<Finding> {
    // A start, a shutdown or a deployment, one member at a time, is no fault. Members that keep coming and going are.
    let mut newcomers = BTreeSet::new();
    let (mut needless, mut departure): (Vec<&Trigger>, _) = (Vec::new(), None);
    for (report, trigger) in rebalances.iter().flat_map(|report| report.triggers.iter().map(move |it| (report, it))) {
        match trigger.cause {
            // A job that runs now and then interrupts nobody.
            Cause::Left | Cause::Gone if report.members == 0 && !trigger.detail.contains("poll") => departure = None,
            Cause::Left | Cause::SessionExpired | Cause::TooSlow | Cause::Gone => {
                departure = Some(trigger).filter(|_| newcomers.contains(&trigger.member));
            }
            Cause::Joined => {
                newcomers.insert(&trigger.member);
                needless.extend(departure.take());
            }
            Cause::Rejoined => needless.push(trigger),
            _ => {}
        }
    }
    let last = needless.last().filter(|_| needless.len() >= REPEATED)?;
    let cure = match last.cause {
        _ if last.cause == Cause::TooSlow || last.detail.contains("poll") => {
            "A member takes too long between polls: lower max.poll.records, or raise max.poll.interval.ms."
        }
        Cause::SessionExpired if group.info.is_server_assigned => {
            "A member keeps dying or freezing: look at its log and its memory, and raise the brokers' \
             group.consumer.session.timeout.ms above its longest pause."
        }
        Cause::SessionExpired => {
            "A member keeps dying or freezing: look at its log and its memory, and raise session.timeout.ms above its \
             longest pause."
        }
        Cause::Rejoined => "A member keeps changing its subscription, or its pattern matches topics that come and go.",
        _ => {
            "A member keeps leaving: look in its log for a crash or a poll time-out (lower max.poll.records, or raise \
             max.poll.interval.ms). With a group.instance.id of its own, it restarts without a rebalance."
        }
    };
    let span = rebalances.last()?.ended_ms.saturating_sub(rebalances.first()?.started_ms) as f64 / 1000.0;
    let stories: BTreeSet<_> = needless.iter().map(|trigger| tell(trigger)).collect();
    let finding = Finding::new(Rule::RepeatedRebalances, Warning, format!("Group {} keeps rebalancing", group.name))
        .evidence([format!("{} in {}: {}", counted(rebalances.len(), "rebalance"), duration(span), list(stories))])
        .culprits(
            needless.iter().filter_map(|it| it.member.as_ref()).map(|who| Culprit::new(&who.client_id, &who.host)),
        )
        .cure(format!("{cure} `ordlog group history {}` lists them.", argument(&group.name)));
    Some(finding)
}

fn eager_rebalances(group: &Group, rebalances: &[RebalanceReport], window: Duration) -> Option<Finding> {
    // Those of a group that is only starting interrupt nothing.
    let (mut started_ms, mut harmful) = (i64::MIN, Vec::new());
    for report in rebalances {
        if report.paused == 0 && report.moves.iter().all(|it| it.from.is_none()) {
            started_ms = report.ended_ms;
        } else if report.paused > 0 && report.started_ms.saturating_sub(started_ms) >= window.as_millis() as i64 {
            harmful.push(report);
        }
    }
    // A group that has since converted may still use an assignor of the same name.
    let last = harmful.last().filter(|last| last.assignor == group.info.assignor && !group.info.is_server_assigned)?;
    let longest = harmful.iter().filter_map(|report| report.unowned_ms).max();
    let lasting = longest.map_or(String::new(), |ms| format!(", for up to {}", duration(ms as f64 / 1000.0)));
    let summary = format!("Each rebalance stops all of group {}", group.name);
    let finding = Finding::new(Rule::EagerRebalances, Warning, summary)
        .evidence([format!(
            "with the {} assignor, {} stopped all {}{lasting}",
            last.assignor,
            counted(harmful.len(), "rebalance"),
            counted(last.paused.saturating_add(last.moved), "partition")
        )])
        .culprits(group.info.members.iter().map(culprit))
        .cure(format!("Set {COOPERATIVE} as the only assignor. KafkaJS has no cooperative one."));
    Some(finding)
}
