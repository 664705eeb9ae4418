//! Gathers evidence once, and hands it to the rules. Each file of rules is a set of plain functions over it.

mod cluster;
mod finding;
mod lag;
mod load;
mod members;
mod order;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub use finding::{Culprit, Finding, Rule, Severity};
use ordlog_client::{Client, Error, Extents, Offset, ProducerReport, Result};
use serde::Serialize;

use crate::groups::{Assessment, rebalances};
use crate::keys::sample::{self, Placement, Sample};
use crate::{Survey, Topic, growth, size};

/// Keys, producers and rebalances are judged over this many windows.
const WINDOWS_REMEMBERED: u32 = 10;
/// A smaller sample is still worth having, so it gets less time than the rest. All are gathered together.
const SAMPLING_TIME: Duration = Duration::from_secs(4);
const TIME: Duration = Duration::from_secs(20);
const MOST_RECORDS: usize = 400_000;
const MOST_RECORDS_OF_A_TOPIC: usize = 50_000;

#[derive(Debug, Clone, Serialize)]
pub struct Report {
    pub at_ms: i64,
    /// The gravest first.
    pub findings: Vec<Finding>,
    /// What could not be checked, and why.
    pub unchecked: Vec<String>,
    pub topics: usize,
    pub groups: usize,
    pub sampled_records: u64,
    /// If not, producers cannot be named.
    pub is_ordlog: bool,
}

/// All that is known of one topic's keys.
struct Keys<'a> {
    survey: &'a Survey,
    topic: &'a Topic,
    name: &'a str,
    sample: &'a Sample,
    counts: Vec<i32>,
    placement: Placement,
    /// `None` on Apache Kafka.
    producers: Option<Vec<&'a ProducerReport>>,
    since_ms: i64,
}

impl Keys<'_> {
    fn producers(&self) -> impl Iterator<Item = &ProducerReport> + Clone {
        self.producers.iter().flatten().copied()
    }

    fn recent_producers(&self) -> impl Iterator<Item = &ProducerReport> + Clone {
        self.producers().filter(|producer| producer.last_seen_ms >= self.since_ms)
    }
}

pub async fn examine(client: &Client, survey: &Survey, window: Duration) -> Result<Report> {
    let (admin, since_ms) = (client.admin(), survey.at_ms - (window * WINDOWS_REMEMBERED).as_millis() as i64);
    let names: Vec<_> = survey.groups.keys().map(String::as_str).collect();
    let (samples, assessment, rebalances, producers, nodes) = tokio::join!(
        samples(client, survey, since_ms),
        Assessment::take(client, survey, window, TIME),
        tokio::time::timeout(TIME, rebalances::of(client, &names, since_ms)),
        admin.producers(0),
        admin.nodes(),
    );
    let mut unchecked: Vec<_> =
        survey.failures.iter().map(ToString::to_string).chain(assessment.gaps.clone()).collect();
    let (samples, failure) = samples;
    unchecked.extend(failure.map(|error| format!("keys: {error}")));
    let rebalances =
        rebalances.map_or_else(|_| Err(format!("they take over {TIME:?}")), |it| it.map_err(|it| it.to_string()));
    let rebalances = rebalances.inspect_err(|cause| unchecked.push(format!("rebalances: {cause}"))).unwrap_or_default();
    let partial = samples.iter().filter(|(_, sample)| !sample.is_whole()).map(|(name, _)| name);
    let partial = Some(crate::words::list(partial)).filter(|names| !names.is_empty());
    unchecked.extend(partial.map(|names| format!("keys: the sample does not reach all partitions of {names}")));

    let (producers, mut by_topic) = (producers?, BTreeMap::<_, Vec<_>>::new());
    producers.iter().flatten().for_each(|producer| by_topic.entry(&*producer.topic).or_default().push(producer));
    let mut findings = cluster::examine(survey, &nodes?.unwrap_or_default(), since_ms);
    for (name, sample) in &samples {
        let Some(topic) = survey.topics.get(name) else { continue };
        let (counts, own) = (growth::counts(survey, topic), by_topic.remove(&**name).unwrap_or_default());
        let (placement, producers) = (sample.placement(&counts), producers.as_ref().map(|_| own));
        let keys = Keys { survey, topic, name, sample, counts, placement, producers, since_ms };
        findings.extend(order::examine(&keys).into_iter().chain(load::examine(&keys)).flatten());
    }
    for group in survey.groups.values() {
        let rebalances = rebalances.get(&group.name).map_or(&[][..], Vec::as_slice);
        findings.extend(members::examine(survey, group, rebalances, window).into_iter().flatten());
    }
    findings.extend(lag::examine(&admin, survey, &assessment, &samples, &mut unchecked).await);
    findings.sort_by_key(|finding| (Reverse(finding.severity), finding.rule));
    Ok(Report {
        at_ms: survey.at_ms,
        findings,
        unchecked,
        topics: survey.topics.values().filter(|topic| !topic.info.internal).count(),
        groups: survey.groups.len(),
        sampled_records: samples.values().map(|sample| sample.records).sum(),
        is_ordlog: survey.growths.is_some(),
    })
}

/// Of what each topic has been sent lately, so that a fault that is cured stops being reported. A topic that has been
/// sent nothing is sampled as a whole.
async fn samples(client: &Client, survey: &Survey, since_ms: i64) -> (BTreeMap<Arc<str>, Sample>, Option<Error>) {
    let topics = survey.topics.values().filter(|topic| !topic.info.internal && topic.records() > 0);
    let mut topics: Vec<_> = topics.map(Topic::extents).collect();
    let filled = topics.iter().flatten().filter(|(_, kept)| !kept.is_empty());
    let wanted: Vec<_> = filled.map(|(id, _)| (id.clone(), Offset::Time(since_ms))).collect();
    let starts =
        tokio::time::timeout(SAMPLING_TIME / 2, client.admin().offsets_at_hand(&wanted)).await.unwrap_or_default();
    for extents in &mut topics {
        let recent = extents.iter().map(|(id, kept)| (id.clone(), *starts.get(id).unwrap_or(&kept.start)..kept.end));
        if let Some(recent) = Some(recent.collect::<Extents>()).filter(|recent| size(recent) > 0) {
            *extents = recent;
        }
    }
    let each = (MOST_RECORDS / topics.len().max(1)).clamp(1, MOST_RECORDS_OF_A_TOPIC);
    sample::take(client, topics, each as u32, SAMPLING_TIME).await
}
