//! The entry of a reply that turns down one item of a request.

use ordlog_protocol::messages::*;
use ordlog_protocol::{ErrorCode, StrBytes};

use crate::api::access::quotas;

pub trait Refusable<R> {
    fn refused(&self, error: ErrorCode) -> R;
}

/// Some clients show a reply's message and not its code.
pub(super) fn denied() -> Option<StrBytes> {
    Some(StrBytes::from_static_str("Authorization failed: no ACL allows this user that."))
}

macro_rules! refusals {
    ($($item:ty => $answer:ty: |$it:pat_param, $blank:ident, $code:ident| $refusal:expr;)*) => {$(
        impl Refusable<$answer> for $item {
            fn refused(&self, error: ErrorCode) -> $answer {
                let ($it, $blank, $code) = (self, <$answer>::default(), error.code());
                $refusal
            }
        }
    )*};
}

/// For topics whose partitions each have an error code.
macro_rules! by_partition {
    ($($item:ty => $answer:ty, $partition:ty;)*) => {
        refusals! {$(
            $item => $answer: |it, blank, code| {
                let refused = |index| <$partition>::default().with_partition_index(index).with_error_code(code);
                let partitions = it.partitions.iter().map(|it| refused(it.partition_index));
                blank.with_name(it.name.clone()).with_partitions(partitions.collect())
            };
        )*}
    };
}

by_partition! {
    list_offsets_request::ListOffsetsTopic
        => list_offsets_response::ListOffsetsTopicResponse, list_offsets_response::ListOffsetsPartitionResponse;
    offset_commit_request::OffsetCommitRequestTopic
        => offset_commit_response::OffsetCommitResponseTopic, offset_commit_response::OffsetCommitResponsePartition;
    offset_delete_request::OffsetDeleteRequestTopic
        => offset_delete_response::OffsetDeleteResponseTopic, offset_delete_response::OffsetDeleteResponsePartition;
    txn_offset_commit_request::TxnOffsetCommitRequestTopic
        => txn_offset_commit_response::TxnOffsetCommitResponseTopic,
        txn_offset_commit_response::TxnOffsetCommitResponsePartition;
}

refusals! {
    produce_request::TopicProduceData => produce_response::TopicProduceResponse: |it, blank, code| {
        let refused = produce_response::PartitionProduceResponse::default().with_error_code(code).with_base_offset(-1);
        let partitions = it.partition_data.iter().map(|data| refused.clone().with_index(data.index));
        blank.with_name(it.name.clone()).with_topic_id(it.topic_id).with_partition_responses(partitions.collect())
    };
    offset_for_leader_epoch_request::OffsetForLeaderTopic
        => offset_for_leader_epoch_response::OffsetForLeaderTopicResult: |it, blank, code| {
        let refused = offset_for_leader_epoch_response::EpochEndOffset::default().with_error_code(code);
        let partitions = it.partitions.iter().map(|wanted| refused.clone().with_partition(wanted.partition));
        blank.with_topic(it.topic.clone()).with_partitions(partitions.collect())
    };
    delete_records_request::DeleteRecordsTopic => delete_records_response::DeleteRecordsTopicResult: |it, blank, code| {
        let refused = delete_records_response::DeleteRecordsPartitionResult::default().with_low_watermark(-1);
        let refused = |index| refused.clone().with_partition_index(index).with_error_code(code);
        blank.with_name(it.name.clone()).with_partitions(it.partitions.iter().map(|it| refused(it.partition_index)).collect())
    };
    describe_producers_request::TopicRequest => describe_producers_response::TopicResponse: |it, blank, code| {
        let refused = describe_producers_response::PartitionResponse::default().with_error_code(code);
        let partitions = it.partition_indexes.iter().map(|&index| refused.clone().with_partition_index(index));
        blank.with_name(it.name.clone()).with_partitions(partitions.collect())
    };
    add_partitions_to_txn_request::AddPartitionsToTxnTopic
        => add_partitions_to_txn_response::AddPartitionsToTxnTopicResult: |it, blank, code| {
        let refused = add_partitions_to_txn_response::AddPartitionsToTxnPartitionResult::default();
        let refused = |&index: &i32| refused.clone().with_partition_index(index).with_partition_error_code(code);
        blank.with_name(it.name.clone()).with_results_by_partition(it.partitions.iter().map(refused).collect())
    };
    offset_fetch_request::OffsetFetchRequestTopic => offset_fetch_response::OffsetFetchResponseTopic: |it, blank, code| {
        let refused = offset_fetch_response::OffsetFetchResponsePartition::default().with_committed_offset(-1);
        let refused = |&index: &i32| refused.clone().with_partition_index(index).with_error_code(code);
        blank.with_name(it.name.clone()).with_partitions(it.partition_indexes.iter().map(refused).collect())
    };
    offset_fetch_request::OffsetFetchRequestTopics
        => offset_fetch_response::OffsetFetchResponseTopics: |it, blank, code| {
        let refused = offset_fetch_response::OffsetFetchResponsePartitions::default().with_committed_offset(-1);
        let refused = |&index: &i32| refused.clone().with_partition_index(index).with_error_code(code);
        blank.with_name(it.name.clone()).with_partitions(it.partition_indexes.iter().map(refused).collect())
    };
    offset_fetch_request::OffsetFetchRequestGroup => offset_fetch_response::OffsetFetchResponseGroup: |it, blank, code|
        blank.with_group_id(it.group_id.clone()).with_error_code(code);
    StrBytes => find_coordinator_response::Coordinator: |it, blank, code|
        blank.with_key(it.clone()).with_node_id((-1).into()).with_port(-1).with_error_code(code).with_error_message(denied());
    GroupId => describe_groups_response::DescribedGroup: |it, blank, code|
        blank.with_group_id(it.clone()).with_error_code(code);
    GroupId => consumer_group_describe_response::DescribedGroup: |it, blank, code|
        blank.with_group_id(it.clone()).with_error_code(code);
    GroupId => delete_groups_response::DeletableGroupResult: |it, blank, code|
        blank.with_group_id(it.clone()).with_error_code(code);
    TransactionalId => describe_transactions_response::TransactionState: |it, blank, code|
        blank.with_transactional_id(it.clone()).with_error_code(code);

    metadata_request::MetadataRequestTopic => metadata_response::MetadataResponseTopic: |it, blank, code|
        blank.with_name(it.name.clone()).with_topic_id(it.topic_id).with_error_code(code);
    describe_topic_partitions_request::TopicRequest
        => describe_topic_partitions_response::DescribeTopicPartitionsResponseTopic: |it, blank, code|
        blank.with_name(Some(it.name.clone())).with_error_code(code);
    create_topics_request::CreatableTopic => create_topics_response::CreatableTopicResult: |it, blank, code|
        blank.with_name(it.name.clone()).with_error_code(code)
            .with_error_message(denied());
    create_partitions_request::CreatePartitionsTopic
        => create_partitions_response::CreatePartitionsTopicResult: |it, blank, code|
        blank.with_name(it.name.clone()).with_error_code(code)
            .with_error_message(denied());
    delete_topics_request::DeleteTopicState => delete_topics_response::DeletableTopicResult: |it, blank, code|
        blank.with_name(it.name.clone()).with_topic_id(it.topic_id).with_error_code(code)
            .with_error_message(denied());
    describe_configs_request::DescribeConfigsResource
        => describe_configs_response::DescribeConfigsResult: |it, blank, code|
        blank.with_resource_type(it.resource_type).with_resource_name(it.resource_name.clone()).with_error_code(code)
            .with_error_message(denied());
    alter_configs_request::AlterConfigsResource
        => alter_configs_response::AlterConfigsResourceResponse: |it, blank, code|
        blank.with_resource_type(it.resource_type).with_resource_name(it.resource_name.clone()).with_error_code(code)
            .with_error_message(denied());
    incremental_alter_configs_request::AlterConfigsResource
        => incremental_alter_configs_response::AlterConfigsResourceResponse: |it, blank, code|
        blank.with_resource_type(it.resource_type).with_resource_name(it.resource_name.clone()).with_error_code(code)
            .with_error_message(denied());

    create_acls_request::AclCreation => create_acls_response::AclCreationResult: |_, blank, code|
        blank.with_error_code(code)
            .with_error_message(denied());
    delete_acls_request::DeleteAclsFilter => delete_acls_response::DeleteAclsFilterResult: |_, blank, code|
        blank.with_error_code(code)
            .with_error_message(denied());
    StrBytes => alter_user_scram_credentials_response::AlterUserScramCredentialsResult: |it, blank, code|
        blank.with_user(it.clone()).with_error_code(code)
            .with_error_message(denied());
    alter_client_quotas_request::EntryData => alter_client_quotas_response::EntryData: |it, _blank, code|
        quotas::answer(it, (code, denied()));
}
