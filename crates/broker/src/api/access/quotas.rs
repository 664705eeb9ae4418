//! DescribeClientQuotas and AlterClientQuotas, for users and client ids.

use std::collections::BTreeMap;

use ordlog_protocol::messages::describe_client_quotas_request::ComponentData;
use ordlog_protocol::messages::{alter_client_quotas_request as wanted, alter_client_quotas_response as altered};
use ordlog_protocol::messages::{describe_client_quotas_response as described, *};
use ordlog_protocol::{ErrorCode, StrBytes};

use super::change;
use crate::api::admin::configs::invalid_request;
use crate::api::{Client, verdict};
use crate::error::Refusal;
use crate::shard::{AccessChange, Entity, Flow, Whom};

const PARTS: [&str; 2] = ["user", "client-id"];
const KEYS: [(&str, Flow); 2] = [("producer_byte_rate", Flow::Produce), ("consumer_byte_rate", Flow::Fetch)];
const MOST_NAME_BYTES: usize = 1024;

const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const SPECIFIED: i8 = 2;

fn parts(entity: &Entity) -> impl Iterator<Item = (&'static str, &Whom)> {
    PARTS.into_iter().zip([&entity.user, &entity.client_id]).filter_map(|(part, whom)| Some((part, whom.as_ref()?)))
}

pub async fn describe(client: &Client<'_>, request: DescribeClientQuotasRequest) -> DescribeClientQuotasResponse {
    let (components, response) =
        (&request.components, DescribeClientQuotasResponse::default().with_error_message(None));
    if components.len() > PARTS.len() || components.iter().any(|it| !(EXACT..=SPECIFIED).contains(&it.match_type)) {
        return response.with_error_code(ErrorCode::InvalidRequest.code()).with_entries(None);
    }
    let matches = |entity: &Entity, ComponentData { entity_type, match_type, _match, .. }: &ComponentData| {
        parts(entity).filter(|(part, _)| *entity_type == **part).any(|(_, whom)| match whom {
            _ if *match_type == SPECIFIED => true,
            Whom::Named(name) => *match_type == EXACT && _match.as_deref() == Some(name),
            Whom::Default => *match_type == DEFAULT,
        })
    };
    let (policy, mut found) = (client.cluster.policy(), BTreeMap::<_, Vec<_>>::new());
    for ((entity, flow), &rate) in &policy.stored.quotas {
        if components.iter().all(|it| matches(entity, it))
            && (!request.strict || parts(entity).count() == components.len())
        {
            let key = StrBytes::from_static_str(KEYS[*flow as usize].0);
            found.entry(entity).or_default().push(described::ValueData::default().with_key(key).with_value(rate));
        }
    }
    let part = |(part, whom): (&'static str, &Whom)| {
        let name = if let Whom::Named(name) = whom { Some(name.clone().into()) } else { None };
        described::EntityData::default().with_entity_type(StrBytes::from_static_str(part)).with_entity_name(name)
    };
    let entry = |(entity, values)| {
        described::EntryData::default().with_entity(parts(entity).map(part).collect()).with_values(values)
    };
    response.with_entries(Some(found.into_iter().map(entry).collect()))
}

pub async fn alter(client: &Client<'_>, request: AlterClientQuotasRequest) -> AlterClientQuotasResponse {
    let planned: Vec<_> = request.entries.iter().map(plan).collect();
    let changes = planned.iter().flatten().flatten().filter(|_| !request.validate_only).cloned().collect();
    let stored = change(client, |_| (changes, ())).await;
    let result = |(entry, planned): (&wanted::EntryData, Result<_, Refusal>)| {
        answer(entry, verdict(&planned.and(stored.clone())))
    };
    AlterClientQuotasResponse::default().with_entries(request.entries.iter().zip(planned).map(result).collect())
}

pub fn answer(entry: &wanted::EntryData, (code, message): (i16, Option<StrBytes>)) -> altered::EntryData {
    let part = |it: &wanted::EntityData| {
        altered::EntityData::default().with_entity_type(it.entity_type.clone()).with_entity_name(it.entity_name.clone())
    };
    altered::EntryData::default()
        .with_entity(entry.entity.iter().map(part).collect())
        .with_error_code(code)
        .with_error_message(message)
}

fn plan(entry: &wanted::EntryData) -> Result<Vec<AccessChange>, Refusal> {
    let whom = |part: &str| {
        let name = &entry.entity.iter().find(|it| it.entity_type == *part)?.entity_name;
        Some(name.as_ref().map_or(Whom::Default, |name| Whom::Named(name.to_string())))
    };
    let [user, client_id] = PARTS.map(whom);
    let entity = Entity { user, client_id };
    let is_too_long = |(_, whom): (_, &Whom)| matches!(whom, Whom::Named(name) if name.len() > MOST_NAME_BYTES);
    if entry.entity.is_empty() || parts(&entity).count() != entry.entity.len() || parts(&entity).any(is_too_long) {
        return Err(invalid_request("A quota is for a user, a client id, or both."));
    }
    let change = |op: &wanted::OpData| {
        let flow = KEYS.into_iter().find(|(key, _)| op.key == **key).map(|(_, flow)| flow);
        let flow =
            flow.ok_or_else(|| invalid_request("ordlog's quotas are producer_byte_rate and consumer_byte_rate."))?;
        if !(op.remove || op.value.is_finite() && op.value >= 1.0) {
            return Err(invalid_request("A quota is at least 1 byte per second."));
        }
        Ok(AccessChange::SetQuota { entity: entity.clone(), flow, rate: (!op.remove).then_some(op.value) })
    };
    entry.ops.iter().map(change).collect()
}
