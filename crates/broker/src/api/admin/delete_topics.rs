//! From version 6, a topic is named by either its name or its id.

use std::sync::Arc;

use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::delete_topics_request::DeleteTopicState;
use ordlog_protocol::messages::delete_topics_response::DeletableTopicResult;
use ordlog_protocol::messages::{DeleteTopicsRequest, DeleteTopicsResponse};

use super::{existing_topic, once_each, verdict};
use crate::api::Client;
use crate::cluster::Topic;
use crate::error::Refusal;

pub async fn handle(client: &Client<'_>, request: DeleteTopicsRequest) -> DeleteTopicsResponse {
    let mut topics = request.topics;
    topics.extend(request.topic_names.into_iter().map(|name| DeleteTopicState::default().with_name(Some(name))));
    let mut responses = Vec::new();
    for (wanted, mention) in once_each(topics, |topic| (topic.name.clone(), topic.topic_id)) {
        let outcome = match mention {
            Ok(()) => delete(client, &wanted).await,
            Err(refusal) => Err(refusal),
        };
        let mut response = DeletableTopicResult::default();
        (response.error_code, response.error_message) = verdict(&outcome);
        (response.name, response.topic_id) = match outcome {
            Ok(topic) => (Some(topic.name.clone().into()), topic.id),
            Err(_) => (wanted.name, wanted.topic_id),
        };
        responses.push(response);
    }
    DeleteTopicsResponse::default().with_responses(responses)
}

async fn delete(client: &Client<'_>, wanted: &DeleteTopicState) -> Result<Arc<Topic>, Refusal> {
    if !client.cluster.settings.delete_topics {
        let code = if client.version < 3 { ErrorCode::InvalidRequest } else { ErrorCode::TopicDeletionDisabled };
        return Err(Refusal::new(code, "The broker was started with delete.topic.enable=false."));
    }
    let controller = client.cluster.controller().await?;
    let topic = match (&wanted.name, wanted.topic_id.is_nil()) {
        (Some(name), true) => existing_topic(client, name)?,
        (None, false) => client.cluster.topic_by_id(wanted.topic_id).ok_or(ErrorCode::UnknownTopicId)?,
        _ => return Err(Refusal::new(ErrorCode::InvalidRequest, "Give either a topic's name or its id.")),
    };
    controller.delete_topic(&topic).await.map(|()| topic)
}
