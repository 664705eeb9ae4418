//! How far behind groups are in records and in time, and which way that is going.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use futures_util::{StreamExt, stream};
use ordlog_client::{Client, GroupGate, Isolation, Lag, MemberInfo, Offset, Result, TopicPartition};
use serde::Serialize;

use super::offsets_log::{self, Entry};
use super::unread::{First, first_unread, layers};
use super::verdict::{Evidence, Point, Trail, Verdict};
use crate::{Group, Survey};

/// How far back trends look, unless the user says otherwise.
pub const WINDOW: Duration = Duration::from_secs(60);

/// Over all groups, so many of the partitions that lag most are looked at closely.
const MOST_PARTITIONS: usize = 20_000;
const AT_ONCE: usize = 32;

#[derive(Debug, Clone, Serialize)]
pub struct PartitionLag {
    pub topic: Arc<str>,
    pub partition: i32,
    pub committed: Option<i64>,
    pub start: i64,
    pub end: i64,
    pub lag: i64,
    /// The age of the first unread record.
    pub seconds_behind: Option<f64>,
    /// The records by which the lag changes each second.
    pub trend: Option<f64>,
    pub catch_up_seconds: Option<f64>,
    pub verdict: Verdict,
    /// All that it has left to read is behind a transaction that has not ended.
    pub awaits_transaction: bool,
    pub member: Option<String>,
    pub client_id: Option<String>,
    pub host: Option<String>,
}

/// What was found out about the partitions on which groups lag.
pub struct Assessment {
    groups: HashMap<String, Found>,
    window_ms: i64,
    /// Why ages or trends are missing, without which no partition is found stuck or growing.
    pub gaps: Vec<String>,
}

#[derive(Default)]
struct Found {
    topics: HashMap<Arc<str>, HashMap<i32, Detail>>,
    first_membership_ms: Option<i64>,
}

struct Detail {
    lag: Lag,
    /// `None` until it has been looked for.
    first: Option<First>,
    trail: Trail,
    points: Vec<Point>,
}

impl Detail {
    fn unread(&self) -> i64 {
        self.lag.committed.unwrap_or(0).max(self.lag.start)
    }
}

impl Assessment {
    /// What cannot be read within `time`, or at all, stays unknown.
    pub async fn take(client: &Client, survey: &Survey, window: Duration, time: Duration) -> Self {
        let mut groups = HashMap::<_, Found>::default();
        let lagging = |group| survey.places(group).filter(|(_, _, lag)| lag.behind() > 0);
        let share = MOST_PARTITIONS / survey.groups.values().filter(|&it| lagging(it).next().is_some()).count().max(1);
        for group in survey.groups.values() {
            let mut worst: Vec<_> = lagging(group).collect();
            worst.sort_by_key(|(_, _, lag)| Reverse(lag.behind()));
            for (topic, partition, lag) in worst.into_iter().take(share.max(1)) {
                let detail = Detail { lag, first: None, trail: Trail::default(), points: Vec::new() };
                let found = groups.entry(group.name.clone()).or_default();
                found.topics.entry(topic.clone()).or_default().insert(partition, detail);
            }
        }
        let mut assessment = Self { groups, window_ms: window.as_millis() as i64, gaps: Vec::new() };
        let wanted: Vec<_> = assessment.details().map(|(id, detail)| (id, detail.unread()..detail.lag.end)).collect();
        let mut firsts = HashMap::default();
        let (aged, traced) = tokio::join!(
            tokio::time::timeout(time, first_unread(client, wanted, &mut firsts)),
            tokio::time::timeout(time, assessment.trace(client, survey.at_ms)),
        );
        for (what, outcome) in [("ages", aged), ("trends", traced)] {
            let cause =
                outcome.map_or_else(|_| Some(format!("they take over {time:?}")), |it| Some(it.err()?.to_string()));
            assessment.gaps.extend(cause.map(|cause| format!("the {what} of lag: {cause}")));
        }
        assessment.details().for_each(|(id, detail)| detail.first = firsts.get(&(id, detail.unread())).copied());
        assessment
    }

    fn details(&mut self) -> impl Iterator<Item = (TopicPartition, &mut Detail)> {
        self.groups.values_mut().flat_map(Found::details)
    }

    /// Finds each partition's earlier commits, and where its end was at those times.
    async fn trace(&mut self, client: &Client, now_ms: i64) -> Result<()> {
        if self.groups.is_empty() {
            return Ok(());
        }
        let (names, window_ms): (Vec<_>, _) = (self.groups.keys().cloned().collect(), self.window_ms);
        let names: HashSet<_> = names.iter().map(String::as_str).collect();
        let reading = offsets_log::read(client, &names, now_ms - 2 * window_ms, |group, at_ms, entry| {
            let Some(found) = self.groups.get_mut(group) else { return };
            match entry {
                Entry::Generation(_) | Entry::Change { .. } => _ = found.first_membership_ms.get_or_insert(at_ms),
                Entry::Commit { topic, partition, offset } => {
                    if let Some(detail) = found.topics.get_mut(topic).and_then(|topic| topic.get_mut(&partition)) {
                        detail.trail.push(at_ms, offset, now_ms - window_ms, window_ms);
                    }
                }
            }
        });
        let (covered, mut moments) = (reading.await?, Vec::new());
        for (group, found) in &mut self.groups {
            let Some(&covered_ms) = covered.get(group.as_str()) else { continue };
            for (id, detail) in found.details() {
                let Some(committed) = detail.lag.committed else { continue };
                moments.push((id, detail.trail.moments(committed, covered_ms, now_ms, window_ms), &mut detail.points));
            }
        }
        let times = moments.iter().flat_map(|(id, moments, _)| moments.iter().map(|moment| (id.clone(), moment.0)));
        let admin = client.with(|config| config.isolation(Isolation::ReadUncommitted)).admin();
        let ask = |layer: BTreeMap<TopicPartition, i64>| {
            let (admin, wanted) =
                (&admin, Vec::from_iter(layer.iter().map(|(id, &at_ms)| (id.clone(), Offset::Time(at_ms)))));
            async move { (admin.offsets_at_hand(&wanted).await, layer) }
        };
        let (mut asking, mut ends) =
            (stream::iter(layers(times)).map(ask).buffer_unordered(AT_ONCE), HashMap::default());
        while let Some((found, layer)) = asking.next().await {
            ends.extend(layer.into_iter().filter_map(|(id, at_ms)| found.get(&id).map(|&end| ((id, at_ms), end))));
        }
        for (id, moments, points) in moments {
            let point = |(at_ms, committed)| Some(Point { at_ms, committed, end: *ends.get(&(id.clone(), at_ms))? });
            *points = moments.into_iter().map(point).collect::<Option<_>>().unwrap_or_default();
        }
        Ok(())
    }

    /// Every partition of the group's topics, or only those that were looked at closely.
    pub fn partitions(&self, survey: &Survey, group: &Group, only_examined: bool) -> Vec<PartitionLag> {
        let (found, owners) = (self.groups.get(&group.name), group.owners());
        let row = |(topic, partition, lag): (&Arc<str>, i32, Lag)| {
            let detail = found.and_then(|found| found.topics.get(topic)?.get(&partition));
            (detail.is_some() || !only_examined).then(|| {
                let id = TopicPartition::new(topic.clone(), partition);
                self.judge(survey, group, owners.get(&id).copied(), id, lag, detail)
            })
        };
        survey.places(group).filter_map(row).collect()
    }

    fn judge(
        &self,
        survey: &Survey,
        group: &Group,
        owner: Option<&MemberInfo>,
        TopicPartition { topic, partition }: TopicPartition,
        lag: Lag,
        detail: Option<&Detail>,
    ) -> PartitionLag {
        let first = if lag.behind() == 0 { Some(First::Nothing) } else { detail.and_then(|it| it.first) };
        // A record may have no timestamp.
        let age = |at_ms: i64| (at_ms >= 0).then(|| (survey.at_ms - at_ms).max(0) as f64 / 1000.0);
        let is_held = survey.hold(&group.name, &topic).is_some_and(|(growth, gate)| {
            let is_awaited = matches!(gate, GroupGate::Undrained { partition: most, .. } if *most == partition);
            partition >= growth.from || !growth.is_multiple && !is_awaited
        });
        let first_membership_ms = self.groups.get(&group.name).and_then(|found| found.first_membership_ms);
        let evidence = Evidence {
            points: detail.map_or(&[], |detail| &detail.points),
            committed: lag.committed.unwrap_or(0),
            seconds_behind: first.and_then(|first| match first {
                First::Nothing => Some(0.0),
                First::Record(at_ms) | First::OpenTransaction(at_ms) => age(at_ms),
            }),
            has_members: owner.is_some() || group.is_reading(&topic),
            is_starting: first_membership_ms.is_some_and(|at_ms| at_ms > survey.at_ms - self.window_ms),
            is_held,
            now_ms: survey.at_ms,
            window_ms: self.window_ms,
        };
        let verdict = match (lag.committed, evidence.verdict()) {
            // Some clients stop before a transaction's marker, which retention then deletes with all the rest.
            (Some(committed), _) if committed.saturating_add(1) == lag.start && lag.start == lag.end => Verdict::Ok,
            (Some(committed), _) if committed < lag.start => Verdict::Overtaken,
            _ if first == Some(First::Nothing) => Verdict::Ok,
            (None, Verdict::Behind) => Verdict::NoCommit,
            (_, verdict) => verdict,
        };
        let trend = evidence.trend();
        PartitionLag {
            topic,
            partition,
            committed: lag.committed,
            start: lag.start,
            end: lag.end,
            lag: lag.behind(),
            seconds_behind: evidence.seconds_behind,
            trend: trend.map(|trend| (trend * 10.0).round() / 10.0 + 0.0),
            catch_up_seconds: trend
                .filter(|_| verdict == Verdict::CatchingUp)
                .map(|it| (lag.behind() as f64 / -it).ceil()),
            verdict,
            awaits_transaction: matches!(first, Some(First::OpenTransaction(_))),
            member: owner.map(|owner| owner.id.clone()),
            client_id: owner.map(|owner| owner.client_id.clone()),
            host: owner.map(|owner| owner.host.trim_start_matches('/').into()),
        }
    }
}

impl Found {
    fn details(&mut self) -> impl Iterator<Item = (TopicPartition, &mut Detail)> {
        self.topics.iter_mut().flat_map(|(topic, details)| {
            details.iter_mut().map(|(&partition, detail)| (TopicPartition::new(topic.clone(), partition), detail))
        })
    }
}
