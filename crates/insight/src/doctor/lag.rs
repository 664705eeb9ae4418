//! Groups that do not keep up.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use futures_util::StreamExt;
use ordlog_client::{Admin, Resource, Setting};

use super::Severity::{Critical, Warning};
use super::{Culprit, Finding, Rule, load};
use crate::groups::{Assessment, PartitionLag, Verdict};
use crate::keys::sample::Sample;
use crate::words::{argument, counted, duration, list};
use crate::{Group, Survey};

/// Retention is near once the first unread record has used this much of it.
const NEAR: f64 = 0.8;
/// The most that a record takes besides its key and value, which is when it has a batch to itself.
const RECORD_OVERHEAD: f64 = 72.0;
const EXAMPLES: usize = 3;

/// One group on one topic.
struct Reading<'a> {
    group: &'a Group,
    topic: &'a str,
    count: usize,
    partitions: &'a [PartitionLag],
}

pub(super) async fn examine(
    admin: &Admin,
    survey: &Survey,
    assessment: &Assessment,
    samples: &BTreeMap<Arc<str>, Sample>,
    unchecked: &mut Vec<String>,
) -> Vec<Finding> {
    let groups: Vec<_> =
        survey.groups.values().map(|group| (group, assessment.partitions(survey, group, true))).collect();
    let behind = groups.iter().flat_map(|(_, partitions)| partitions).filter(|it| it.verdict != Verdict::Ok);
    let topics: BTreeSet<_> = behind.map(|it| it.topic.clone()).collect();
    let ask = |topic: Arc<str>| async move { (admin.settings(Resource::Topic(&topic)).await, topic) };
    let mut settings = BTreeMap::new();
    for (found, topic) in futures_util::stream::iter(topics).map(ask).buffered(32).collect::<Vec<_>>().await {
        settings.insert(
            topic,
            found.inspect_err(|error| unchecked.push(format!("retention: {error}"))).unwrap_or_default(),
        );
    }

    let mut findings = Vec::new();
    for (group, partitions) in &groups {
        for partitions in partitions.chunk_by(|one, other| one.topic == other.topic) {
            let topic = &*partitions[0].topic;
            let reading = Reading { group, topic, count: group.commits[topic].len(), partitions };
            let settings = settings.get(topic).map_or(&[][..], Vec::as_slice);
            let found = [
                reading.stuck(),
                reading.growing(samples.get(topic)),
                reading.retention(survey, settings, samples.get(topic)),
            ];
            findings.extend(found.into_iter().flatten().map(|finding| finding.topic(topic).group(&group.name)));
        }
    }
    findings
}

fn owners<'a>(partitions: &'a [&PartitionLag]) -> impl Iterator<Item = Culprit> + 'a {
    partitions.iter().filter_map(|it| Some(Culprit::new(it.client_id.as_ref()?, it.host.as_ref()?)))
}

fn examples<'a>(
    partitions: &'a [&PartitionLag],
    more: impl Fn(&PartitionLag) -> String + 'a,
) -> impl Iterator<Item = String> + 'a {
    partitions.iter().take(EXAMPLES).map(move |it| {
        let age = it.seconds_behind.map_or(String::new(), |seconds| format!(" and {}", duration(seconds)));
        format!("partition {} is {}{age} behind, {}", it.partition, counted(it.lag, "record"), more(it))
    })
}

impl Reading<'_> {
    /// The most lagging first.
    fn those(&self, wanted: impl Fn(&PartitionLag) -> bool) -> Option<Vec<&PartitionLag>> {
        let mut those: Vec<_> = self.partitions.iter().filter(|it| wanted(it)).collect();
        those.sort_by_key(|it| std::cmp::Reverse(it.lag));
        (!those.is_empty()).then_some(those)
    }

    fn on(&self, partitions: &[&PartitionLag]) -> String {
        let noun = if partitions.len() == 1 { "partition" } else { "partitions" };
        format!("{noun} {} of {}", list(partitions.iter().map(|it| it.partition).collect::<BTreeSet<_>>()), self.topic)
    }

    fn stuck(&self) -> Option<Finding> {
        let stuck = self.those(|it| it.verdict == Verdict::Stuck)?;
        let (group, topic) = (argument(&self.group.name), argument(self.topic));
        let (partition, offset) = (stuck[0].partition, stuck[0].committed?);
        let finding = Finding::new(Rule::Stuck, Critical, format!("Group {} is stuck on {}", self.group.name, self.on(&stuck)))
            .evidence(examples(&stuck, |it| format!("and its commit stands at {}", it.committed.unwrap_or(0))))
            .culprits(owners(&stuck))
            .cure(format!(
                "Look in the owner's log, and at the record: `ordlog consume {topic} -p {partition} -o {offset} -c 1`. \
                 Restart a member that hangs. To give that record up, stop the group and run `ordlog group seek {group} \
                 -t {topic} -p {partition} --to {}`.",
                offset.saturating_add(1)
            ));
        if !stuck[0].awaits_transaction {
            return Some(finding);
        }
        let cure =
            "It waits for an open transaction. End its producer, or use `kafka-transactions find-hanging` and `abort`.";
        Some(finding.culprits([]).cure(cure))
    }

    fn growing(&self, sample: Option<&Sample>) -> Option<Finding> {
        let growing = self.those(|it| it.verdict == Verdict::Growing)?;
        // Only the partitions that lag most are examined, so a share of those stands for the topic.
        let is_general =
            2 * growing.len() > if self.partitions.len() >= 100 { self.partitions.len() } else { self.count };
        let members = self.group.info.members.len();
        let cure = if !is_general {
            "Only a few partitions fall behind, so the cause is a hot key or a slow member, and more consumers do not \
             help. Choose a narrower key, or look at the owner."
                .into()
        } else if members < self.count {
            format!("The group is too small: run more than its {}, up to {}.", counted(members, "member"), self.count)
        } else {
            "Every partition has a member of its own, so the group needs faster handlers, ordlog's processor, which runs \
             many keys at once, or more partitions: `ordlog topic size` says how many."
                .into()
        };
        let heavy = sample.filter(|_| !is_general).map(|sample| sample.heaviest(3, |it| it == growing[0].partition));
        let heavy = heavy.filter(|heavy| !heavy.is_empty());
        let summary = format!("The lag of group {} grows on {}", self.group.name, self.on(&growing));
        let finding = Finding::new(Rule::GrowingLag, Warning, summary)
            .evidence(examples(&growing, |it| format!("and that rises by {} each second", it.trend.unwrap_or(0.0))))
            .evidence(heavy.map(|it| {
                format!("the heaviest keys of partition {} are {}", growing[0].partition, load::heaviest(&it))
            }))
            .culprits(owners(&growing))
            .cure(cure);
        Some(finding)
    }

    fn retention(&self, survey: &Survey, settings: &[Setting], sample: Option<&Sample>) -> Option<Finding> {
        let (name, group, topic) = (&self.group.name, argument(&self.group.name), argument(self.topic));
        let abandoned = format!("If the group is no longer used, `ordlog group delete {group}`.");
        if let Some(lost) = self.those(|it| it.verdict == Verdict::Overtaken) {
            let summary = format!("Records in {} were deleted before group {name} read them", self.on(&lost));
            let evidence = lost.iter().take(EXAMPLES).map(|it| {
                format!(
                    "partition {} starts at {}, and its commit is {}",
                    it.partition,
                    it.start,
                    it.committed.unwrap_or(0)
                )
            });
            return Some(Finding::new(Rule::Retention, Critical, summary).evidence(evidence).culprits(owners(&lost)).cure(format!(
                "Raise the topic's retention.ms or retention.bytes, rebuild what was missed, and go on with `ordlog group \
                 seek {group} -t {topic} -p {} --to beginning`. {abandoned}",
                lost[0].partition
            )));
        }
        let setting = |name: &str| settings.iter().find(|setting| setting.name == name);
        let limit = |it: &Setting| it.value.as_ref()?.parse::<i64>().ok().filter(|&limit| limit >= 0);
        setting("cleanup.policy")?.value.as_ref().filter(|policy| policy.contains("delete"))?;
        // ordlog's default retention keeps what a group has not read.
        let by_time = setting("retention.ms").filter(|it| !it.is_default || survey.growths.is_none()).and_then(limit);
        let by_size = setting("retention.bytes").and_then(limit);
        let is_old = |it: &PartitionLag| {
            by_time.zip(it.seconds_behind).is_some_and(|(ms, age)| age * 1000.0 >= NEAR * ms as f64)
        };
        // An application may delete what it has read, as Kafka Streams does, so the partition must also be nearly full.
        let record_bytes = sample.map_or(0.0, |it| it.bytes as f64 / it.records.max(1) as f64) + RECORD_OVERHEAD;
        let is_crowded = |it: &PartitionLag| {
            let kept = it.end.saturating_sub(it.start) as f64;
            let is_full = by_size.is_some_and(|bytes| kept * record_bytes >= NEAR * bytes as f64);
            is_full && it.start > 0 && it.lag as f64 >= NEAR * kept
        };
        let near =
            self.those(|it| it.verdict != Verdict::Ok && it.committed.is_some() && (is_old(it) || is_crowded(it)))?;
        let (setting, value) = if is_old(near[0]) { ("retention.ms", by_time?) } else { ("retention.bytes", by_size?) };
        let summary =
            format!("Retention is about to delete records in {} that group {name} has not read", self.on(&near));
        let finding = Finding::new(Rule::Retention, Critical, summary)
            .evidence(examples(&near, |_| format!("and {setting} is {value}")))
            .culprits(owners(&near))
            .cure(format!(
                "Keep them with `ordlog topic alter {topic} -c {setting}={}`, and let the group catch up. {abandoned}",
                value.saturating_mul(4)
            ));
        Some(finding)
    }
}
