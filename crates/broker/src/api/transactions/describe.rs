//! DescribeTransactions and ListTransactions, for `kafka-transactions`.

use std::collections::BTreeMap;

use foldhash::HashSet;
use ordlog_coordinator::transactions::{Phase, Transaction};
use ordlog_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use ordlog_protocol::messages::*;
use ordlog_protocol::{ErrorCode, StrBytes};

use crate::api::{Client, distinct};
use crate::clock;
use crate::shard::Target;

pub async fn describe(client: &Client<'_>, request: DescribeTransactionsRequest) -> DescribeTransactionsResponse {
    let describe = |id: TransactionalId| {
        let found = client.cluster.coordinate(&id).and_then(|shard| {
            client
                .cluster
                .store
                .shard(shard)
                .transactions(|all| all.get(&id).cloned())
                .ok_or(ErrorCode::TransactionalIdNotFound)
        });
        let refused = |error: ErrorCode| TransactionState::default().with_error_code(error.code());
        found.map_or_else(refused, |transaction| state(client, &transaction)).with_transactional_id(id)
    };
    let ids = distinct(request.transactional_ids, Clone::clone);
    DescribeTransactionsResponse::default().with_transaction_states(ids.into_iter().map(describe).collect())
}

fn state(client: &Client, transaction: &Transaction<Target>) -> TransactionState {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for (_, key) in &transaction.partitions {
        if let Some(topic) = client.cluster.topic_by_id(key.topic) {
            topics.entry(topic.name.clone()).or_default().push(key.index);
        }
    }
    let topic = |(name, mut partitions): (StrBytes, Vec<_>)| {
        partitions.sort_unstable();
        TopicData::default().with_topic(name.into()).with_partitions(partitions)
    };
    TransactionState::default()
        .with_transaction_state(StrBytes::from_static_str(transaction.phase.name()))
        .with_transaction_timeout_ms(transaction.timeout_ms)
        .with_transaction_start_time_ms(transaction.began_ms)
        .with_producer_id(transaction.producer.id.into())
        .with_producer_epoch(transaction.producer.epoch)
        .with_topics(topics.into_iter().map(topic).collect())
}

/// Version 1 adds a filter by duration, and 2 one by pattern.
pub async fn list(client: &Client<'_>, request: ListTransactionsRequest) -> ListTransactionsResponse {
    let pattern = request.transactional_id_pattern.as_deref().filter(|pattern| !pattern.is_empty());
    let Ok(pattern) = pattern.map(ordlog_coordinator::whole_match).transpose() else {
        return ListTransactionsResponse::default().with_error_code(ErrorCode::InvalidRegularExpression.code());
    };
    let producers: HashSet<i64> = request.producer_id_filters.iter().map(|id| **id).collect();
    let (states, now_ms) = (distinct(request.state_filters, Clone::clone), clock::unix_ms());
    let (known, unknown): (Vec<_>, Vec<_>) =
        states.iter().cloned().partition(|state| Phase::NAMES.contains(&state.as_str()));
    let is_wanted = |(_, it): &(&str, &Transaction<Target>)| {
        (producers.is_empty() || producers.contains(&it.producer.id))
            && (states.is_empty() || known.iter().any(|state| *state == *it.phase.name()))
            && (request.duration_filter < 0 || now_ms.saturating_sub(it.began_ms) > request.duration_filter)
    };
    let listed = |(id, transaction): (&str, &Transaction<Target>)| {
        list_transactions_response::TransactionState::default()
            .with_transactional_id(StrBytes::from(id.to_owned()).into())
            .with_producer_id(transaction.producer.id.into())
            .with_transaction_state(StrBytes::from_static_str(transaction.phase.name()))
    };
    let mut all = Vec::new();
    for shard in client.cluster.epochs().into_keys() {
        client.cluster.store.shard(shard).transactions(|it| all.extend(it.all().filter(is_wanted).map(listed)));
    }
    all.retain(|listed| pattern.as_ref().is_none_or(|pattern| pattern.is_match(listed.transactional_id.as_bytes())));
    ListTransactionsResponse::default().with_unknown_state_filters(unknown).with_transaction_states(all)
}
