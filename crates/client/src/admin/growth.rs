//! The holds with which ordlog keeps keys in order while a topic grows. Apache Kafka has none, so these give `None`.

use ordlog_protocol::extension::{OrdlogRequest, OrdlogResponse, TopicGrowth};

use super::Admin;
use crate::error::check_explained;
use crate::{ErrorCode, Result};

impl Admin {
    /// The growths of one topic, or of all that have holds. `None` if the cluster is not ordlog.
    pub async fn growths(&self, topic: Option<&str>) -> Result<Option<Vec<TopicGrowth>>> {
        let subject = topic.map_or("the cluster".into(), |topic| format!("topic {topic}"));
        let request = OrdlogRequest::DescribeGrowth { topic: topic.map(Into::into) };
        self.ask_ordlog(&subject, &request, |response| match response {
            OrdlogResponse::Growth(topics) => Some(topics),
            _ => None,
        })
        .await
    }

    /// Lifts a group's holds on one topic or on all, which lets its keys go out of order. Gives the topics on which
    /// it had any, or `None` if the cluster is not ordlog.
    pub async fn release(&self, group: &str, topic: Option<&str>) -> Result<Option<Vec<String>>> {
        let request = OrdlogRequest::Release { group: group.into(), topic: topic.map(Into::into) };
        self.ask_ordlog(&format!("group {group}"), &request, |response| match response {
            OrdlogResponse::Released(topics) => Some(topics),
            _ => None,
        })
        .await
    }

    pub(super) async fn ask_ordlog<T>(
        &self,
        subject: &str,
        request: &OrdlogRequest,
        expected: impl Fn(OrdlogResponse) -> Option<T>,
    ) -> Result<Option<T>> {
        self.retrying(|| async {
            let controller = self.0.cluster.controller().await?;
            if controller.version::<OrdlogRequest>().is_err() {
                return Ok(Ok(None));
            }
            let response = controller.call(request).await?;
            if let OrdlogResponse::Refused { error_code, message } = &response {
                match check_explained(*error_code, Some(message), subject) {
                    Err(error) if error.code() == Some(ErrorCode::UnknownTopicOrPartition) => return Ok(Err(error)),
                    result => result?,
                }
            }
            Ok(expected(response).map(Some).ok_or_else(|| controller.incomplete()))
        })
        .await?
    }
}
