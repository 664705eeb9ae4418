//! Writing and reading records, and transactions.

use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::*;
use ordlog_security::acl::Operation::*;

use super::{Refusable, amend, each, each_under, refuse, rules, whole};
use crate::access::Resource::{Cluster, Group, Topic, Transaction};
use crate::access::Rights;
use crate::api::fetch::TopicRef;

/// A fetch's session outlasts its request, so it asks for each topic, and again whenever rights change.
pub fn fetch(rights: &Rights, topic: &TopicRef) -> Result<(), ErrorCode> {
    match topic {
        TopicRef::Name(name) => rights.need(Read, Topic(name)),
        TopicRef::Id(id) => rights.need_by_id(Read, *id),
    }
}

rules! {
    FetchRequest: |_, _| Ok(None);
    ProduceRequest: |request, rights, version| each_under(
        request.transactional_id.as_ref().map_or(Ok(()), |id| rights.need(Write, Transaction(id))),
        &mut request.topic_data,
        |it| if version >= 13 { rights.need_by_id(Write, it.topic_id) } else { rights.need(Write, Topic(&it.name)) },
        |reply| &mut reply.responses,
    );
    ListOffsetsRequest: |request, rights|
        each(&mut request.topics, |it| rights.need(Describe, Topic(&it.name)), |reply| &mut reply.topics);
    OffsetForLeaderEpochRequest: |request, rights|
        each(&mut request.topics, |it| rights.need(Describe, Topic(&it.topic)), |reply| &mut reply.topics);
    DescribeProducersRequest: |request, rights|
        each(&mut request.topics, |it| rights.need(Read, Topic(&it.name)), |reply| &mut reply.topics);
    DeleteRecordsRequest: |request, rights|
        each(&mut request.topics, |it| rights.need(Delete, Topic(&it.name)), |reply| &mut reply.topics);

    InitProducerIdRequest: |request, rights| whole!(match &request.transactional_id {
        Some(id) => rights.need(Write, Transaction(id)),
        None if rights.may_on_some_topic(Write) => Ok(()),
        None => rights.need(IdempotentWrite, Cluster),
    });
    AddPartitionsToTxnRequest: |request, rights| {
        let to_transaction = rights.need(Write, Transaction(&request.v3_and_below_transactional_id));
        let topics = &request.v3_and_below_topics;
        let needs: Vec<_> = topics.iter().map(|it| to_transaction.and(rights.need(Write, Topic(&it.name)))).collect();
        if to_transaction.is_ok() && needs.iter().all(Result::is_ok) {
            return Ok(None);
        }
        // All are added, or none.
        let errors = needs.into_iter().map(|need| need.err().unwrap_or(ErrorCode::OperationNotAttempted));
        let refusals = topics.iter().zip(errors).map(|(topic, error)| topic.refused(error));
        refuse(refusals.collect(), |reply| &mut reply.results_by_topic_v3_and_below)
    };
    AddOffsetsToTxnRequest: |request, rights|
        whole!(rights.need(Write, Transaction(&request.transactional_id)).and(rights.need(Read, Group(&request.group_id))));
    TxnOffsetCommitRequest: |request, rights| each_under(
        rights.need(Write, Transaction(&request.transactional_id)).and(rights.need(Read, Group(&request.group_id))),
        &mut request.topics,
        |it| rights.need(Read, Topic(&it.name)),
        |reply| &mut reply.topics,
    );
    EndTxnRequest: |request, rights| whole!(rights.need(Write, Transaction(&request.transactional_id)));
    DescribeTransactionsRequest: |request, rights| {
        let need = |id: &TransactionalId| rights.need(Describe, Transaction(id));
        let refusals = super::take_refused(&mut request.transactional_ids, need);
        amend(|reply: &mut Self::Response, rights| {
            for state in &mut reply.transaction_states {
                state.topics.retain(|it| rights.may(Describe, Topic(&it.topic)));
            }
            reply.transaction_states.extend(refusals);
        })
    };
    ListTransactionsRequest: |_, _| amend(|reply: &mut Self::Response, rights| {
        reply.transaction_states.retain(|it| rights.may(Describe, Transaction(&it.transactional_id)));
    });
}
