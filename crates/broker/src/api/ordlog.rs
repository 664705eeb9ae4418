//! ordlog's own request: the holds of a growth, the cluster's nodes, backups, and what only the broker can see.

use ordlog_protocol::ErrorCode;
use ordlog_protocol::extension::{OrdlogRequest, OrdlogResponse, TopicGrowth};

use super::Client;
use crate::backup::Source;
use crate::error::Refusal;

/// These keep a reply within what a client accepts.
const MOST_REPORTS: usize = 100_000;
const MOST_GROUPS: usize = 3_000;

pub fn needs_controller(request: &OrdlogRequest) -> bool {
    use OrdlogRequest::*;
    matches!(request, DescribeGrowth { .. } | Release { .. } | AddNode { .. } | RemoveNode { .. })
}

pub async fn handle(client: &mut Client<'_>, request: OrdlogRequest) -> OrdlogResponse {
    serve(client, request).await.unwrap_or_else(|refusal| OrdlogResponse::Refused {
        error_code: refusal.code.code(),
        message: refusal.text().unwrap_or_default().to_string(),
    })
}

async fn serve(client: &mut Client<'_>, request: OrdlogRequest) -> Result<OrdlogResponse, Refusal> {
    let (node, cluster, warden) = (client.node, client.cluster, &client.node.warden);
    let find = |name: &str| {
        cluster
            .topic(name)
            .ok_or_else(|| Refusal::new(ErrorCode::UnknownTopicOrPartition, format!("There is no topic {name:?}.")))
    };
    let quorum = || {
        let message = "This broker runs on its own. To make it a cluster's first node, start it with --peers.";
        cluster.quorum.as_ref().ok_or_else(|| Refusal::new(ErrorCode::InvalidRequest, message))
    };
    match request {
        OrdlogRequest::DescribeGrowth { topic: name } => {
            warden.refresh(node).await?;
            let topics =
                name.as_deref().map_or_else(|| Ok(cluster.grown_topics()), |name| find(name).map(|it| vec![it]))?;
            let mut described = Vec::new();
            for topic in topics {
                let found = warden.findings(topic.id).await;
                if name.is_some() || !found.growths.is_empty() {
                    described.push(TopicGrowth {
                        topic: topic.name.to_string(),
                        stock_producers: cluster.stock_producers(&topic).await,
                        ungated_crossings: found.ungated_crossings,
                        growths: found.growths,
                    });
                }
            }
            Ok(OrdlogResponse::Growth(described))
        }
        OrdlogRequest::Release { group, topic } => {
            topic.as_deref().map(find).transpose()?;
            Ok(OrdlogResponse::Released(warden.release(node, &group, topic.as_deref()).await?))
        }
        OrdlogRequest::Backup(step) => {
            Ok(OrdlogResponse::Backup(Source::answer(&mut client.backup, &node.cluster, &step).await?))
        }
        OrdlogRequest::DescribeNode => Ok(OrdlogResponse::Node(Box::new(crate::watch::describe(node)))),
        OrdlogRequest::DescribeProducers { since_ms } => {
            let topics = cluster.topics();
            let reports = topics.iter().flat_map(|topic| topic.producers.since(since_ms));
            Ok(OrdlogResponse::Producers(reports.take(MOST_REPORTS).collect()))
        }
        OrdlogRequest::DescribeRebalances { group: Some(group), since_ms } => {
            let reports = node.groups.run(&group, |coordinator, _| Some(coordinator.history(&group)?.since(since_ms)));
            Ok(OrdlogResponse::Rebalances(reports.ok().flatten().map(|reports| (group, reports)).into_iter().collect()))
        }
        OrdlogRequest::DescribeRebalances { group: None, since_ms } => {
            let mut groups = Vec::new();
            node.groups.run_each(cluster, |coordinator, _| {
                groups.extend(coordinator.rebalances(since_ms).take(MOST_GROUPS - groups.len()));
            });
            Ok(OrdlogResponse::Rebalances(groups))
        }
        OrdlogRequest::DescribeCluster => Ok(OrdlogResponse::Cluster(quorum()?.describe(cluster))),
        OrdlogRequest::AddNode { id, address } => {
            quorum()?.add_node(cluster, id, address).await?;
            Ok(OrdlogResponse::Cluster(quorum()?.describe(cluster)))
        }
        OrdlogRequest::RemoveNode { id } => {
            quorum()?.remove_node(cluster, id).await?;
            Ok(OrdlogResponse::Cluster(quorum()?.describe(cluster)))
        }
    }
}
