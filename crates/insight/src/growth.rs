//! What more partitions would do to a topic's keys and groups.

use std::collections::BTreeSet;
use std::time::Duration;

use ordlog_client::{Client, GroupGate, KeyHash, Opening, Resource, Result};
use serde::Serialize;

use crate::keys::sample::{self, Forecast, Sample};
use crate::words::counted;
use crate::{Group, Survey, Topic};

#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Guarantee {
    Multiple,
    AnyCount,
    SwitchedOff,
    None,
}

impl Guarantee {
    pub fn explain(self) -> &'static str {
        match self {
            Self::Multiple => {
                "each key stays in order for groups that commit after processing, while any producer writes"
            }
            Self::AnyCount => {
                "each key stays in order for groups that commit after processing, while only ordlog's own producer \
                 writes: start others afterwards"
            }
            Self::SwitchedOff => "none, as the topic has ordered.growth=false",
            Self::None => {
                "none, as this cluster is not ordlog: a group that lags reads moved keys out of order. \
                 `ordlog topic migrate` keeps them in order"
            }
        }
    }

    pub fn holds_groups(self) -> bool {
        matches!(self, Self::Multiple | Self::AnyCount)
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Preview {
    pub topic: String,
    pub from: i32,
    pub to: i32,
    pub sampled_records: u64,
    pub sampled_keys: usize,
    /// The hash that best explains where those keys are.
    pub partitioner: Option<KeyHash>,
    pub explained_percent: Option<f64>,
    /// For the present count, the new one and the recommended one.
    pub counts: Vec<Forecast>,
    pub groups: Vec<Outlook>,
    pub guarantee: Guarantee,
    /// The next multiple, if the new count is none.
    pub recommended: Option<i32>,
}

#[derive(Debug, Clone, Serialize)]
pub struct Outlook {
    pub group: String,
    pub members: usize,
    pub lag: i64,
    pub shares_client_id_with: Vec<String>,
    pub outlook: &'static str,
}

/// Samples one topic's newest keys.
pub async fn sample(client: &Client, topic: &Topic, records: u32, time: Duration) -> Result<Sample> {
    let (samples, failure) = sample::take(client, vec![topic.extents()], records, time).await;
    failure.map_or(Ok(samples.into_values().next().unwrap_or_default()), Err)
}

/// The counts that the topic is known to have had, the present one last.
pub fn counts(survey: &Survey, topic: &Topic) -> Vec<i32> {
    survey.growths_of(&topic.info.name).iter().map(|growth| growth.from).chain([topic.count()]).collect()
}

/// It changes nothing, and asks for nothing but the topic's settings.
pub async fn preview(client: &Client, survey: &Survey, topic: &Topic, sample: &Sample, to: i32) -> Result<Preview> {
    let (name, from) = (&*topic.info.name, topic.count());
    let settings = client.admin().settings(Resource::Topic(name)).await?;
    let is_set = |name: &str, value| settings.iter().any(|it| it.name == name && it.value.as_deref() == Some(value));
    let hashes = !is_set("key.partitioner", "custom");
    let guarantee = match survey.growths {
        None => Guarantee::None,
        Some(_) if is_set("ordered.growth", "false") => Guarantee::SwitchedOff,
        Some(_) if hashes && to % from == 0 => Guarantee::Multiple,
        Some(_) => Guarantee::AnyCount,
    };
    let recommended = (to / from + 1).checked_mul(from).filter(|_| hashes && to % from != 0);
    let (partitioner, explained_percent) = sample.likeliest_hash(&counts(survey, topic)).filter(|_| hashes).unzip();
    let forecast = |count| Some(sample.forecast(partitioner?, from, count));
    Ok(Preview {
        topic: name.into(),
        from,
        to,
        sampled_records: sample.records,
        sampled_keys: sample.keys.len(),
        partitioner,
        explained_percent,
        counts: [from, to].into_iter().chain(recommended).filter_map(forecast).collect(),
        groups: outlooks(survey, name, guarantee),
        guarantee,
        recommended,
    })
}

fn outlooks(survey: &Survey, topic: &str, guarantee: Guarantee) -> Vec<Outlook> {
    let reads = |group: &&Group| group.info.members.iter().flat_map(|it| &it.partitions).any(|id| *id.topic == *topic);
    let readers: Vec<_> = (survey.readers(topic))
        .map(|group| {
            let members = Some(group).filter(reads).map_or(&[][..], |group| &group.info.members);
            let client_ids: BTreeSet<_> = members.iter().map(|member| &member.client_id).collect();
            (&group.name, members.len(), survey.lag_in(group, topic), client_ids)
        })
        .collect();
    let outlook = |&(group, members, lag, ref client_ids): &(&String, usize, i64, BTreeSet<_>)| {
        let sharing = || readers.iter().filter(|other| other.0 != group && !other.3.is_disjoint(client_ids));
        let outlook = match (guarantee.holds_groups(), lag > 0) {
            (false, true) => "may read keys out of order",
            (false, false) => "does not wait",
            (true, true) => "waits for its lag",
            (true, false) if sharing().any(|other| other.2 > 0) => "waits for another group",
            (true, false) if guarantee == Guarantee::Multiple => "waits about ten seconds",
            (true, false) => "waits for its next commit at most",
        };
        let shares_client_id_with = sharing().map(|other| other.0.clone()).collect();
        Outlook { group: group.clone(), members, lag, shares_client_id_with, outlook }
    };
    readers.iter().map(outlook).collect()
}

/// A gate's state and its cause. A group without members has no gate.
pub fn explain(gate: Option<&GroupGate>) -> (&'static str, String) {
    let seconds = |ms: &i64| ms.unsigned_abs().div_ceil(1000);
    match gate {
        None => ("idle", "no members: it is judged when they join".into()),
        Some(GroupGate::Open(Opening::Drained)) => ("open", "the earlier records are committed".into()),
        Some(GroupGate::Open(Opening::Unverified)) => ("unverified", "opened by time, as it does not commit".into()),
        Some(GroupGate::Open(Opening::Released)) => ("released", "opened by hand".into()),
        Some(GroupGate::Undrained { partition, remaining }) => {
            ("held", format!("{} to commit, the most in partition {partition}", counted(*remaining, "earlier record")))
        }
        Some(GroupGate::AwaitingQuiet { remaining_ms }) => {
            ("held", format!("producers may still use the old count: {} s more", seconds(remaining_ms)))
        }
        Some(GroupGate::Uncommitted { partition, remaining_ms }) => {
            ("held", format!("no commit in partition {partition}: opens unverified in {} s", seconds(remaining_ms)))
        }
        Some(GroupGate::SharesClientId { client_id, group }) => {
            ("held", format!("shares the client id {client_id} with group {group}, which is held"))
        }
    }
}
