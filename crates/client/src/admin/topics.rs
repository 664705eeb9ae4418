use std::sync::Arc;

use ordlog_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use ordlog_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use ordlog_protocol::messages::delete_records_request::{DeleteRecordsPartition, DeleteRecordsTopic};
use ordlog_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteRecordsRequest, DeleteTopicsRequest,
};
use ordlog_protocol::{ErrorCode, Request, StrBytes};

use super::Admin;
use crate::config::require;
use crate::error::{check, check_explained};
use crate::net::{millis, text, topic_name};
use crate::{Error, Result, TopicInfo, TopicPartition};

/// A topic to create. What is left out takes the broker's default.
#[derive(Debug, Clone)]
pub struct NewTopic(CreatableTopic);

impl NewTopic {
    pub fn new(name: &str) -> Self {
        Self(CreatableTopic::default().with_name(topic_name(name)).with_num_partitions(-1).with_replication_factor(-1))
    }

    #[must_use]
    pub fn partitions(self, count: i32) -> Self {
        Self(self.0.with_num_partitions(count))
    }

    #[must_use]
    pub fn replicas(self, count: i16) -> Self {
        Self(self.0.with_replication_factor(count))
    }

    #[must_use]
    pub fn setting(mut self, name: &str, value: &str) -> Self {
        self.0.configs.push(CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value))));
        self
    }
}

impl Admin {
    /// Every topic, by name.
    pub async fn topics(&self) -> Result<Vec<Arc<TopicInfo>>> {
        self.retrying(|| async {
            let described = self.0.cluster.describe(None, false).await?.into_iter().map(|(_, topic)| topic);
            let deleted = |topic: &Result<_>| topic.as_ref().is_err_and(is_missing);
            let mut topics = described.filter(|topic| !deleted(topic)).collect::<Result<Vec<Arc<TopicInfo>>>>()?;
            topics.sort_by(|one, other| one.name.cmp(&other.name));
            Ok(topics)
        })
        .await
    }

    /// Fails at once if the topic does not exist.
    pub async fn topic(&self, name: &str) -> Result<Arc<TopicInfo>> {
        self.retrying(|| async {
            match self.look_up(name).await {
                Err(error) if !is_missing(&error) => Err(error),
                result => Ok(result),
            }
        })
        .await?
    }

    async fn look_up(&self, name: &str) -> Result<Arc<TopicInfo>> {
        let described = self.0.cluster.describe(Some(&[name.into()]), false).await?.pop();
        described.map_or_else(
            || Err(Error::refused(format!("topic {name}"), ErrorCode::UnknownTopicOrPartition)),
            |(_, topic)| topic,
        )
    }

    /// Returns once every broker that answers knows the topic.
    pub async fn create_topic(&self, topic: &NewTopic) -> Result<Arc<TopicInfo>> {
        let request =
            CreateTopicsRequest::default().with_topics(vec![topic.0.clone()]).with_timeout_ms(self.patience());
        self.change(&topic.0.name, &request, |response| {
            response.topics.into_iter().next().map(|it| (it.error_code, it.error_message))
        })
        .await?;
        self.spread(&topic.0.name, topic.0.num_partitions).await
    }

    /// Raises a topic's partition count to `total`. This moves keys to other partitions.
    pub async fn add_partitions(&self, name: &str, total: i32) -> Result<Arc<TopicInfo>> {
        self.create_partitions(name, total, false).await?;
        self.spread(name, total).await
    }

    /// Fails as [`add_partitions`](Self::add_partitions) would, and changes nothing.
    pub async fn check_partitions(&self, name: &str, total: i32) -> Result<()> {
        self.create_partitions(name, total, true).await
    }

    async fn create_partitions(&self, name: &str, total: i32, validate_only: bool) -> Result<()> {
        let topic =
            CreatePartitionsTopic::default().with_name(topic_name(name)).with_count(total).with_assignments(None);
        let request = CreatePartitionsRequest::default().with_topics(vec![topic]).with_timeout_ms(self.patience());
        self.change(name, &request.with_validate_only(validate_only), |response| {
            response.results.into_iter().next().map(|it| (it.error_code, it.error_message))
        })
        .await
    }

    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        let request =
            DeleteTopicsRequest::default().with_topic_names(vec![topic_name(name)]).with_timeout_ms(self.patience());
        self.change(name, &request, |response| {
            response.responses.into_iter().next().map(|it| (it.error_code, it.error_message))
        })
        .await
    }

    /// Deletes a partition's records before `offset`.
    pub async fn delete_records(&self, id: &TopicPartition, offset: i64) -> Result<()> {
        require(offset >= 0, "an offset cannot be negative")?;
        let partition = DeleteRecordsPartition::default().with_partition_index(id.partition).with_offset(offset);
        let topic = DeleteRecordsTopic::default().with_name(topic_name(&id.topic)).with_partitions(vec![partition]);
        let request = DeleteRecordsRequest::default().with_topics(vec![topic]).with_timeout_ms(self.patience());
        self.retrying(|| async {
            let leader = self.look_up(&id.topic).await?.partition(id)?.leader;
            let leader =
                self.0.cluster.shared(leader.ok_or_else(|| Error::refused(id, ErrorCode::LeaderNotAvailable))?).await?;
            let answer = leader.call(&request).await?.topics.pop().and_then(|mut topic| topic.partitions.pop());
            check(answer.ok_or_else(|| leader.incomplete())?.error_code, id)
        })
        .await
    }

    fn patience(&self) -> i32 {
        millis(self.0.config.request_timeout)
    }

    /// Sends a change to the controller. It is repeated only when it is sure not to have been made, since a repeat
    /// would report a wrong cause, or delete a topic's successor.
    async fn change<R: Request>(
        &self,
        topic: &str,
        request: &R,
        verdict: impl Fn(R::Response) -> Option<(i16, Option<StrBytes>)>,
    ) -> Result<()> {
        self.retrying(|| async {
            let controller = self.0.cluster.controller().await?;
            let result = controller.call(request).await.and_then(|response| {
                let (code, message) = verdict(response).ok_or_else(|| controller.incomplete())?;
                check_explained(code, message, format_args!("topic {topic}"))
            });
            match result {
                Err(error)
                    if matches!(error.code(), Some(ErrorCode::NotController | ErrorCode::ThrottlingQuotaExceeded)) =>
                {
                    Err(error)
                }
                result => Ok(result),
            }
        })
        .await?
    }

    /// Brokers learn of a change a moment after the controller has made it, and the caller's next step may ask any.
    async fn spread(&self, name: &str, partitions: i32) -> Result<Arc<TopicInfo>> {
        self.retrying(|| async {
            if self.0.cluster.any_lags(name, partitions.max(1) as usize).await {
                return Err(Error::refused(format!("topic {name}"), ErrorCode::LeaderNotAvailable));
            }
            self.look_up(name).await
        })
        .await
    }
}

fn is_missing(error: &Error) -> bool {
    error.code() == Some(ErrorCode::UnknownTopicOrPartition)
}
