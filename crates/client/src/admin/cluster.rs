//! The nodes of an ordlog cluster. On Apache Kafka these give `None`, and on a single ordlog broker an error.

use ordlog_protocol::extension::{ClusterReport, OrdlogRequest, OrdlogResponse};

use super::Admin;
use crate::Result;

impl Admin {
    pub async fn cluster(&self) -> Result<Option<ClusterReport>> {
        self.ask_about_nodes(&OrdlogRequest::DescribeCluster).await
    }

    /// Lists a node, which takes its share of replicas once it has started. `address` is the one for other nodes.
    pub async fn add_node(&self, id: i32, address: &str) -> Result<Option<ClusterReport>> {
        self.ask_about_nodes(&OrdlogRequest::AddNode { id, address: address.into() }).await
    }

    /// Begins to move a node's replicas to the others. It leaves the report when that is done.
    pub async fn remove_node(&self, id: i32) -> Result<Option<ClusterReport>> {
        self.ask_about_nodes(&OrdlogRequest::RemoveNode { id }).await
    }

    async fn ask_about_nodes(&self, request: &OrdlogRequest) -> Result<Option<ClusterReport>> {
        self.ask_ordlog("the cluster", request, |response| match response {
            OrdlogResponse::Cluster(report) => Some(report),
            _ => None,
        })
        .await
    }
}
