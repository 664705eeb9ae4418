//! What only ordlog's broker can tell. Apache Kafka keeps none of it, so there these give `None`.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use ordlog_protocol::extension::{NodeReport, OrdlogRequest, OrdlogResponse, ProducerReport, RebalanceReport};

use super::Admin;
use crate::error::check_explained;
use crate::{ErrorCode, Result};

impl Admin {
    /// `None` too for a user who may not describe the cluster.
    pub async fn nodes(&self) -> Result<Option<Vec<NodeReport>>> {
        let nodes = self.ask_each(&OrdlogRequest::DescribeNode, |response| match response {
            OrdlogResponse::Node(node) => Some(vec![*node]),
            _ => None,
        });
        match nodes.await {
            Err(error) if error.code() == Some(ErrorCode::ClusterAuthorizationFailed) => Ok(None),
            nodes => nodes,
        }
    }

    /// How clients have written to each topic since this time, in milliseconds since 1970.
    pub async fn producers(&self, since_ms: i64) -> Result<Option<Vec<ProducerReport>>> {
        self.ask_each(&OrdlogRequest::DescribeProducers { since_ms }, |response| match response {
            OrdlogResponse::Producers(producers) => Some(producers),
            _ => None,
        })
        .await
    }

    /// The rebalances of one group, or of all, that have ended since this time, oldest first.
    pub async fn rebalances(
        &self,
        group: Option<&str>,
        since_ms: i64,
    ) -> Result<Option<BTreeMap<String, Vec<RebalanceReport>>>> {
        let request = OrdlogRequest::DescribeRebalances { group: group.map(Into::into), since_ms };
        let groups = self.ask_each(&request, |response| match response {
            OrdlogResponse::Rebalances(groups) => Some(groups),
            _ => None,
        });
        Ok(groups.await?.map(BTreeMap::from_iter))
    }

    async fn ask_each<T>(
        &self,
        request: &OrdlogRequest,
        expected: impl Fn(OrdlogResponse) -> Option<Vec<T>>,
    ) -> Result<Option<Vec<T>>> {
        let ask = |node: i32| {
            let expected = &expected;
            async move {
                let connection = self.0.cluster.shared(node).await?;
                let response = connection.call(request).await?;
                if let OrdlogResponse::Refused { error_code, message } = &response {
                    check_explained(*error_code, Some(message), format!("broker {node}"))?;
                }
                expected(response).ok_or_else(|| connection.incomplete())
            }
        };
        self.retrying(|| async {
            if self.0.cluster.controller().await?.version::<OrdlogRequest>().is_err() {
                return Ok(None);
            }
            let asking: Vec<_> = self.0.cluster.brokers().iter().map(|broker| ask(broker.id)).collect();
            Ok(Some(try_join_all(asking).await?.into_iter().flatten().collect()))
        })
        .await
    }
}
