//! Topics and settings.

use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::delete_topics_request::DeleteTopicState;
use ordlog_protocol::messages::describe_topic_partitions_request::TopicRequest;
use ordlog_protocol::messages::metadata_request::MetadataRequestTopic;
use ordlog_protocol::messages::*;
use ordlog_security::acl::Operation::{self, *};

use super::{amend, each, refuse, rules, take_refused};
use crate::access::Resource::{Cluster, Topic};
use crate::access::Rights;
use crate::api::admin::configs::TOPIC;

fn need_to_create(rights: &Rights, topic: &str) -> Result<(), ErrorCode> {
    if rights.may(Create, Cluster) { Ok(()) } else { rights.need(Create, Topic(topic)) }
}

fn need_on_settings(rights: &Rights, operation: Operation, resource_type: i8, name: &str) -> Result<(), ErrorCode> {
    rights.need(operation, if resource_type == TOPIC { Topic(name) } else { Cluster })
}

rules! {
    MetadataRequest: |request, rights, version| {
        let may_create = request.allow_auto_topic_creation && rights.cluster.settings.auto_create_topics;
        let need = |wanted: &MetadataRequestTopic| match wanted.name.as_ref().filter(|_| wanted.topic_id.is_nil()) {
            None => rights.need_by_id(Describe, wanted.topic_id),
            Some(name) if may_create && rights.cluster.topic(name).is_none() => {
                rights.need(Describe, Topic(name)).and(need_to_create(rights, name))
            }
            Some(name) => rights.need(Describe, Topic(name)),
        };
        let mut refusals = request.topics.as_mut().map(|topics| take_refused(topics, need)).unwrap_or_default();
        refusals.iter_mut().filter(|_| version < 12).for_each(|it| _ = it.name.get_or_insert_default());
        // Version 0 takes an empty list for all.
        let is_emptied = !refusals.is_empty() && request.topics.as_ref().is_some_and(Vec::is_empty);
        amend(move |reply: &mut Self::Response, rights| {
            let is_visible = |name: &TopicName| rights.may(Describe, Topic(name));
            reply.topics.retain(|it| !is_emptied && (it.error_code != 0 || it.name.as_ref().is_some_and(is_visible)));
            reply.topics.extend(refusals);
        })
    };
    DescribeTopicPartitionsRequest: |request, rights| {
        let is_visible = |name: &TopicName| rights.may(Describe, Topic(name));
        // Or the cursor in the reply could name a hidden topic.
        if request.topics.is_empty() {
            let (all, from) = (rights.cluster.topics(), request.cursor.as_ref().map(|at| at.topic_name.clone()));
            let names = all.iter().map(|topic| TopicName(topic.name.clone())).filter(is_visible);
            let remaining = names.filter(|name| from.as_ref().is_none_or(|from| name >= from));
            request.topics.extend(remaining.map(|name| TopicRequest::default().with_name(name)));
            request.cursor.take_if(|at| request.topics.first().is_none_or(|first| first.name != at.topic_name));
            return if request.topics.is_empty() { refuse(Vec::new(), |reply| &mut reply.topics) } else { Ok(None) };
        }
        each(&mut request.topics, |it| rights.need(Describe, Topic(&it.name)), |reply| &mut reply.topics)
    };
    CreateTopicsRequest: |request, rights| {
        let refusals = take_refused(&mut request.topics, |it| need_to_create(rights, &it.name));
        amend(|reply: &mut Self::Response, rights| {
            for topic in reply.topics.iter_mut().filter(|it| it.error_code == 0) {
                if let Err(error) = rights.need(DescribeConfigs, Topic(&topic.name)) {
                    (topic.configs, topic.topic_config_error_code) = (Some(Vec::new()), error.code());
(topic.num_partitions, topic.replication_factor) = (-1, -1);
                }
            }
            reply.topics.extend(refusals);
        })
    };
    CreatePartitionsRequest: |request, rights|
        each(&mut request.topics, |it| rights.need(Alter, Topic(&it.name)), |reply| &mut reply.results);
    DeleteTopicsRequest: |request, rights| {
        request.topics.extend(request.topic_names.drain(..).map(|name| DeleteTopicState::default().with_name(Some(name))));
        let need = |it: &DeleteTopicState| match &it.name {
            Some(name) => rights.need(Delete, Topic(name)),
            None => rights.need_by_id(Delete, it.topic_id),
        };
        each(&mut request.topics, need, |reply| &mut reply.responses)
    };

    DescribeConfigsRequest: |request, rights| each(
        &mut request.resources,
        |it| need_on_settings(rights, DescribeConfigs, it.resource_type, &it.resource_name),
        |reply| &mut reply.results,
    );
    AlterConfigsRequest: |request, rights| each(
        &mut request.resources,
        |it| need_on_settings(rights, AlterConfigs, it.resource_type, &it.resource_name),
        |reply| &mut reply.responses,
    );
    IncrementalAlterConfigsRequest: |request, rights| each(
        &mut request.resources,
        |it| need_on_settings(rights, AlterConfigs, it.resource_type, &it.resource_name),
        |reply| &mut reply.responses,
    );
}
