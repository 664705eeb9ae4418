//! A count or replication factor of -1 asks for the default. Version 5 returns the settings, and 7 the id.

use ordlog_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use ordlog_protocol::messages::create_topics_response::{CreatableTopicConfigs, CreatableTopicResult};
use ordlog_protocol::messages::{CreateTopicsRequest, CreateTopicsResponse};
use ordlog_protocol::{ErrorCode, StrBytes};
use uuid::Uuid;

use super::{check_replicas, configs, once_each, verdict};
use crate::api::Client;
use crate::error::Refusal;
use crate::settings::{Description, Overrides};

/// Bounds the reply, which has every setting of every topic even if the request only validates.
const MAX_TOPICS: usize = 10_000;

pub async fn handle(client: &Client<'_>, request: CreateTopicsRequest) -> CreateTopicsResponse {
    let is_too_long = request.topics.len() > MAX_TOPICS;
    let mut results = Vec::new();
    for (wanted, mention) in once_each(request.topics, |topic| topic.name.clone()) {
        let outcome = match mention {
            Err(refusal) => Err(refusal),
            Ok(()) if is_too_long => {
                Err(Refusal::new(ErrorCode::PolicyViolation, format!("Create at most {MAX_TOPICS} topics at once.")))
            }
            Ok(()) => create(client, &wanted, request.validate_only).await,
        };
        let (code, message) = verdict(&outcome);
        results
            .push(outcome.unwrap_or_default().with_name(wanted.name).with_error_code(code).with_error_message(message));
    }
    CreateTopicsResponse::default().with_topics(results)
}

async fn create(
    client: &Client<'_>,
    wanted: &CreatableTopic,
    validate_only: bool,
) -> Result<CreatableTopicResult, Refusal> {
    let controller = client.cluster.controller().await?;
    // "Create if missing" relies on hearing that the topic exists, whatever else is wrong with the request.
    controller.check_new_topic(&wanted.name, 1)?;
    let overrides = wanted.configs.iter().map(override_of).collect::<Result<Overrides, _>>()?;
    configs::check_topic(client, &overrides)?;
    let partitions = partition_count(client, wanted)?;
    controller.check_new_topic(&wanted.name, partitions)?;

    let settings = configs::describe_topic(client, &overrides).into_iter().map(entry).collect();
    let id =
        if validate_only { Uuid::nil() } else { controller.create_topic(&wanted.name, partitions, overrides).await? };
    Ok(CreatableTopicResult::default()
        .with_topic_id(id)
        .with_num_partitions(partitions)
        .with_replication_factor(client.cluster.roster().copies() as i16)
        .with_configs(Some(settings)))
}

fn override_of(CreatableTopicConfig { name, value, .. }: &CreatableTopicConfig) -> Result<(String, String), Refusal> {
    Ok((name.to_string(), configs::value_of(name, value.as_ref(), ErrorCode::InvalidConfig)?))
}

fn partition_count(client: &Client, wanted: &CreatableTopic) -> Result<i32, Refusal> {
    // A topic that asks for fewer copies gets them all the same.
    let copies = client.cluster.roster().copies() as i16;
    let is_possible = |factor| factor == -1 || (1..=copies).contains(&factor);
    match (wanted.assignments.is_empty(), wanted.num_partitions, wanted.replication_factor) {
        (true, -1, factor) if is_possible(factor) => Ok(client.cluster.settings.num_partitions),
        (true, count, factor) if is_possible(factor) => Ok(count),
        (true, _, factor) => {
            let message = match copies {
                1 => format!("The replication factor must be 1, not {factor}: there is one broker."),
                _ => format!(
                    "The replication factor must be from 1 to {copies}, not {factor}: every topic has {copies} replicas."
                ),
            };
            Err(Refusal::new(ErrorCode::InvalidReplicationFactor, message))
        }
        (false, -1, -1) => assigned_count(client, wanted),
        (false, ..) => {
            Err(configs::invalid_request("Give assignments, or a count and a replication factor, not both."))
        }
    }
}

fn assigned_count(client: &Client, wanted: &CreatableTopic) -> Result<i32, Refusal> {
    wanted.assignments.iter().try_for_each(|assignment| check_replicas(client, &assignment.broker_ids))?;
    let mut indexes: Vec<_> = wanted.assignments.iter().map(|assignment| assignment.partition_index).collect();
    indexes.sort_unstable();
    let count = i32::try_from(indexes.len()).ok().filter(|count| indexes.into_iter().eq(0..*count));
    count
        .ok_or_else(|| Refusal::new(ErrorCode::InvalidReplicaAssignment, "Number the partitions from 0, without gaps."))
}

fn entry(setting: Description) -> CreatableTopicConfigs {
    CreatableTopicConfigs::default()
        .with_name(StrBytes::from_static_str(setting.name))
        .with_value(setting.value.map(Into::into))
        .with_config_source(setting.source as i8)
}
