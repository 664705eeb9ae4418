//! The JSON behind each page. It serves the pages alone, and may change with them.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use hyper::StatusCode;
use ordlog_client::{ErrorCode, Extents, MemberInfo, Record, Step, TopicPartition};
use ordlog_insight::groups::{Assessment, WINDOW, rebalances};
use ordlog_insight::{Group, Scope, Survey, Topic, growth, length, words};
use serde_json::{Value, json};

use crate::http::Refusal;
use crate::monitor::{Monitor, View};
use crate::series::KEPT_MS;

const SAMPLED_RECORDS: u32 = 20_000;
const READING_TIME: Duration = Duration::from_secs(3);
const RECORDS_IN_A_PAGE: i64 = 15;
const MOST_VALUE_BYTES: usize = 2000;
const MOST_HEADERS: usize = 20;

#[derive(Clone, Copy)]
pub struct Query<'a>(pub &'a str);

impl Query<'_> {
    fn get<T: FromStr>(self, name: &str) -> Result<Option<T>, Refusal> {
        let value = form_urlencoded::parse(self.0.as_bytes()).find(|pair| pair.0 == name).map(|pair| pair.1);
        value.map(|value| value.parse().map_err(|_| bad(format!("{name} cannot be {value:?}")))).transpose()
    }

    fn name(self) -> Result<String, Refusal> {
        self.get("name")?.ok_or_else(|| bad("name is missing".into()))
    }

    fn topic(self, survey: &Survey) -> Result<&Topic, Refusal> {
        let name = self.name()?;
        survey.topics.get(&*name).ok_or_else(|| missing(format!("there is no topic {name:?}")))
    }

    fn group(self, survey: &Survey) -> Result<&Group, Refusal> {
        let name = self.name()?;
        survey.groups.get(&name).ok_or_else(|| missing(format!("there is no group {name:?}")))
    }
}

fn bad(cause: String) -> Refusal {
    Refusal(StatusCode::BAD_REQUEST, cause)
}

fn missing(cause: String) -> Refusal {
    Refusal(StatusCode::NOT_FOUND, cause)
}

fn text(value: &impl serde::Serialize) -> Result<String, Refusal> {
    serde_json::to_string(value).map_err(|cause| Refusal(StatusCode::INTERNAL_SERVER_ERROR, cause.to_string()))
}

pub async fn answer(monitor: &Arc<Monitor>, path: &str, query: Query<'_>) -> Result<String, Refusal> {
    let page = path.strip_prefix("/api/").ok_or_else(|| missing("there is no such page".into()))?;
    let view = monitor.view().await?;
    match page {
        "overview" => text(&overview(monitor, &view)),
        "findings" => text(&monitor.diagnosis()?),
        "topic" => text(&topic(&view, query.topic(&view.survey)?)),
        "group" => text(&group(monitor, &view.survey, query.group(&view.survey)?)),
        "nodes" => text(&nodes(&view)),
        _ => {
            let _turn = monitor.readers.acquire().await;
            match page {
                "keys" => text(&keys(monitor, &view.survey, query).await?),
                "records" => text(&records(monitor, query.topic(&view.survey)?, query).await?),
                "lag" => lag(monitor, query).await,
                "rebalances" => text(&history(monitor, &view.survey, query.group(&view.survey)?).await?),
                _ => Err(missing("there is no such page".into())),
            }
        }
    }
}

fn rate(view: &View, topic: &Topic) -> Option<f64> {
    view.rates.get(&topic.info.name).map(|rates| rates.iter().sum())
}

fn summary(group: &Group, lag: i64) -> Value {
    json!({ "name": group.name, "state": group.info.state, "members": group.info.members.len(), "lag": lag })
}

fn overview(monitor: &Monitor, view @ View { survey, .. }: &View) -> Value {
    let topics = survey.topics.values().filter(|topic| !topic.info.internal).map(|topic| {
        json!({ "name": topic.info.name, "partitions": topic.count(), "records": topic.records(), "rate": rate(view, topic) })
    });
    json!({
        "throughput": monitor.past.lock().throughput,
        "topics": topics.collect::<Vec<_>>(),
        "groups": survey.groups.values().map(|group| summary(group, survey.lag(group))).collect::<Vec<_>>(),
    })
}

fn topic(view @ View { survey, .. }: &View, topic: &Topic) -> Value {
    let name = &topic.info.name;
    let partitions = topic.info.partitions.iter().zip(&topic.kept).enumerate().map(|(index, (info, kept))| {
        let rate = view.rates.get(name).and_then(|rates| rates.get(index));
        json!({ "leader": info.leader, "records": kept.as_ref().map(length), "rate": rate })
    });
    let growths = survey.growths_of(name).iter().map(|growth| {
        json!({ "from": growth.from, "to": growth.to, "started_ms": growth.started_ms, "stragglers": growth.stragglers })
    });
    json!({
        "records": topic.records(),
        "rate": rate(view, topic),
        "partitions": partitions.collect::<Vec<_>>(),
        "groups": survey.readers(name).map(|group| summary(group, survey.lag_in(group, name))).collect::<Vec<_>>(),
        "growths": growths.collect::<Vec<_>>(),
    })
}

async fn keys(monitor: &Monitor, survey: &Survey, query: Query<'_>) -> Result<Value, Refusal> {
    let (client, topic) = (&monitor.client, query.topic(survey)?);
    let to = query.get("to")?.unwrap_or(topic.count().saturating_mul(2));
    if to <= topic.count() {
        return Err(bad(format!("the topic has {} already", words::counted(topic.count(), "partition"))));
    }
    let sample = growth::sample(client, topic, SAMPLED_RECORDS, READING_TIME).await?;
    let preview = match growth::preview(client, survey, topic, &sample, to).await {
        Err(error) if error.code() == Some(ErrorCode::TopicAuthorizationFailed) => None,
        preview => Some(preview?),
    };
    let guarantee = preview.as_ref().map(|preview| preview.guarantee.explain());
    Ok(
        json!({ "heaviest": sample.heaviest(8, |_| true), "null_keys": sample.null_keys, "preview": preview, "guarantee": guarantee }),
    )
}

/// The newest of one partition, or those before an offset.
async fn records(monitor: &Monitor, topic: &Topic, query: Query<'_>) -> Result<Value, Refusal> {
    let partition: u32 = query.get("partition")?.unwrap_or(0);
    let kept = topic.kept.get(partition as usize).cloned().flatten();
    let kept = kept.ok_or_else(|| missing(format!("partition {partition} does not exist, or does not answer")))?;
    let end = query.get("before")?.unwrap_or(kept.end).min(kept.end).max(kept.start);
    let start = kept.start.max(end.saturating_sub(RECORDS_IN_A_PAGE));
    let (extents, mut records) =
        (Extents::from([(TopicPartition::new(topic.info.name.clone(), partition as i32), start..end)]), Vec::new());
    let show = |record: &Record| {
        let header =
            |(name, value): (_, Option<_>)| format!("{}={}", words::key(name), value.map_or(String::new(), words::key));
        records.push(json!({
            "offset": record.offset(),
            "timestamp": record.timestamp(),
            "key": record.raw_key().map(words::key),
            "value": record.raw_value().map(|value| words::excerpt(value, MOST_VALUE_BYTES)),
            "headers": record.headers().take(MOST_HEADERS).map(header).collect::<Vec<_>>(),
        }));
        Step::Next
    };
    monitor.client.scan(extents, show).await?;
    records.reverse();
    Ok(json!({ "records": records, "older": (start > kept.start).then_some(start) }))
}

fn owned(member: &MemberInfo) -> String {
    let partitions = Vec::from_iter(&member.partitions);
    let topics = partitions.chunk_by(|one, other| one.topic == other.topic);
    words::list(topics.map(|ids| format!("{} {}", ids[0].topic, words::ranges(ids.iter().map(|id| id.partition)))))
}

fn group(monitor: &Monitor, survey: &Survey, group: &Group) -> Value {
    let members = group.info.members.iter().map(|member| {
        json!({
            "id": rebalances::short_id(&member.id),
            "client_id": member.client_id,
            "host": member.host.trim_start_matches('/'),
            "partitions": member.partitions.len(),
            "owns": owned(member),
        })
    });
    json!({
        "state": group.info.state,
        "assignor": group.info.assignor,
        "lag": survey.lag(group),
        "lags": monitor.past.lock().lags.get(&group.name),
        "members": members.collect::<Vec<_>>(),
    })
}

async fn lag(monitor: &Monitor, query: Query<'_>) -> Result<String, Refusal> {
    let client = &monitor.client;
    let survey = Survey::take(client, Scope::Groups(&[query.name()?])).await?.whole()?;
    let assessment = Assessment::take(client, &survey, WINDOW, READING_TIME).await;
    text(&assessment.partitions(&survey, query.group(&survey)?, false))
}

async fn history(monitor: &Monitor, survey: &Survey, group: &Group) -> Result<Value, Refusal> {
    // On Kafka they must be sought among all the commits.
    let since_ms = if survey.growths.is_some() { 0 } else { survey.at_ms - KEPT_MS };
    let reports = rebalances::of(&monitor.client, &[&group.name], since_ms).await?.into_values().flatten();
    let told = reports.rev().map(|report| {
        json!({
            "generation": report.generation, "started_ms": report.started_ms, "ended_ms": report.ended_ms,
            "members": report.members, "paused": report.paused, "unowned_ms": report.unowned_ms,
            "causes": rebalances::causes(&report), "moves": rebalances::moves(&report),
        })
    });
    Ok(told.collect())
}

fn nodes(View { survey, nodes, .. }: &View) -> Value {
    let partitions = || survey.topics.values().flat_map(|topic| &topic.info.partitions);
    let brokers = survey.brokers.iter().map(|broker| {
        let replicas = || partitions().filter(|partition| partition.replicas.contains(&broker.id));
        json!({
            "id": broker.id,
            "address": broker.address,
            "leads": partitions().filter(|partition| partition.leader == Some(broker.id)).count(),
            "replicas": replicas().count(),
            "behind": replicas().filter(|partition| !partition.in_sync.contains(&broker.id)).count(),
            "report": nodes.iter().find(|node| node.id == broker.id),
        })
    });
    brokers.collect()
}
