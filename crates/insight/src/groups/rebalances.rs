//! A group's past rebalances, and the words for them.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use ordlog_client::{Cause, Client, ErrorCode, Move, RebalanceReport, Result, Trigger};
use ordlog_coordinator::{Chronicle, GroupRecord, History};

use super::offsets_log::{self, Entry};
use super::targets::Targets;
use crate::words::ranges;

#[derive(Default)]
struct Story {
    chronicle: Chronicle,
    targets: Targets,
    history: History,
    was_running: bool,
}

/// Those that ended since then, oldest first. Apache Kafka keeps only each generation's members, and only until it
/// compacts them, so there nothing is known of why a member went or how long anything took.
pub async fn of(client: &Client, groups: &[&str], since_ms: i64) -> Result<BTreeMap<String, Vec<RebalanceReport>>> {
    let only = if let [group] = groups { Some(*group) } else { None };
    if let Some(rebalances) = client.admin().rebalances(only, since_ms).await? {
        return Ok(rebalances);
    }
    let names = client.admin().topics().await?.iter().map(|topic| (topic.id, topic.name.clone())).collect();
    let mut stories = HashMap::<_, Story>::default();
    let groups: HashSet<_> = groups.iter().copied().collect();
    let reading = offsets_log::read(client, &groups, since_ms, |group, at_ms, entry| {
        let Story { chronicle, targets, history, was_running } = stories.entry(group).or_default();
        let report = match entry {
            Entry::Commit { .. } => return *was_running = true,
            Entry::Generation(value) => {
                GroupRecord::parse(value).ok().and_then(|it| chronicle.infer(at_ms, it, *was_running))
            }
            Entry::Change { key, value } => targets.read(at_ms, key, value, &names),
        };
        report.into_iter().for_each(|report| history.push(report));
    });
    match reading.await {
        // Kafka creates the topic for its first group.
        Err(error) if error.code() != Some(ErrorCode::UnknownTopicOrPartition) => Err(error),
        _ => Ok(stories.into_iter().map(|(group, story)| (group.to_owned(), story.history.since(since_ms))).collect()),
    }
}

pub fn tell(Trigger { cause, member, detail }: &Trigger) -> String {
    let who = member.as_ref().map_or("a member".into(), |who| format!("{} on {}", who.client_id, who.host));
    let story = match cause {
        Cause::Joined => format!("{who} joined"),
        Cause::Left => format!("{who} left"),
        Cause::SessionExpired => format!("{who} sent no heartbeat within session.timeout.ms"),
        Cause::TooSlow => format!("{who} did not rejoin within max.poll.interval.ms"),
        Cause::Rejoined => format!("{who} asked to rebalance"),
        Cause::Handover => return "the last round freed partitions".into(),
        Cause::Restarted => format!("{who} restarted"),
        Cause::TopicGrew => return format!("topic {detail} grew"),
        Cause::GroupTooLarge => "the group is larger than group.max.size".into(),
        Cause::StoreFailed => "the broker could not store the assignment".into(),
        Cause::Unrecorded => "the generation before is not on record, so neither are the cause and the moves".into(),
        Cause::Gone => format!("{who} left or timed out"),
    };
    if detail.is_empty() { story } else { format!("{story} ({detail})") }
}

/// A line for each trigger.
pub fn causes(report: &RebalanceReport) -> Vec<String> {
    let more = (report.trigger_count as usize).saturating_sub(report.triggers.len());
    report.triggers.iter().map(tell).chain((more > 0).then(|| format!("and {more} more"))).collect()
}

/// A line for each pair of owners.
pub fn moves(report: &RebalanceReport) -> Vec<String> {
    let line = |Move { topic, partitions, from, to }: &Move| {
        let [from, to] = [from, to].map(|owner| owner.as_deref().map_or("nobody", short_id));
        format!("{topic} {}: {from} → {to}", ranges(partitions.iter().copied()))
    };
    let more = (report.moved as usize).saturating_sub(report.moves.iter().map(|it| it.partitions.len()).sum());
    report.moves.iter().map(line).chain((more > 0).then(|| format!("and {more} more"))).collect()
}

/// Most member ids end in a UUID, whose first part is enough to tell members apart.
pub fn short_id(member_id: &str) -> &str {
    let uuid = member_id.len().checked_sub(36).and_then(|start| member_id.get(start..));
    if uuid.is_some_and(|uuid| uuid::Uuid::try_parse(uuid).is_ok()) {
        &member_id[..member_id.len() - 28]
    } else {
        member_id
    }
}
