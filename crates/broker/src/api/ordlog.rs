//! ordlog's own request: the holds of a growth, and what only the broker can see.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ordlog_protocol::ErrorCode;
use ordlog_protocol::extension::{OrdlogRequest, OrdlogResponse, TopicGrowth};

use super::Client;
use crate::cluster::Topic;
use crate::error::Refusal;
use crate::groups::Host;

/// These keep a reply within what a client accepts.
const MOST_REPORTS: usize = 100_000;
const MOST_GROUPS: usize = 3_000;

pub async fn handle(client: &Client<'_>, request: OrdlogRequest) -> OrdlogResponse {
    serve(client, request).await.unwrap_or_else(|refusal| OrdlogResponse::Refused {
        error_code: refusal.code.code(),
        message: refusal.text().unwrap_or_default().to_string(),
    })
}

async fn serve(client: &Client<'_>, request: OrdlogRequest) -> Result<OrdlogResponse, Refusal> {
    let (node, warden) = (client.node, &client.node.warden);
    let find = |name: &str| {
        client
            .cluster
            .topic(name)
            .ok_or_else(|| Refusal::new(ErrorCode::UnknownTopicOrPartition, format!("There is no topic {name:?}.")))
    };
    match request {
        OrdlogRequest::DescribeGrowth { topic } => {
            warden.refresh(node).await?;
            let describe = |topic: &Topic| TopicGrowth {
                topic: topic.name.to_string(),
                stock_producers: topic.stock_producers.client_ids(),
                ungated_crossings: topic
                    .partitions
                    .iter()
                    .map(|partition| partition.ungated_crossings.load(Relaxed))
                    .sum(),
                growths: warden.view(topic.id).map(|view| view.reports.clone()).unwrap_or_default(),
            };
            Ok(OrdlogResponse::Growth(match topic {
                Some(name) => vec![describe(&*find(&name)?)],
                None => client
                    .cluster
                    .grown_topics()
                    .iter()
                    .map(|topic| describe(topic))
                    .filter(|each| !each.growths.is_empty())
                    .collect(),
            }))
        }
        OrdlogRequest::Release { group, topic } => {
            topic.as_deref().map(find).transpose()?;
            if !node.groups.host(&group).run(|coordinator, _| coordinator.knows(&group)) {
                return Err(Refusal::new(ErrorCode::GroupIdNotFound, format!("There is no group {group:?}.")));
            }
            Ok(OrdlogResponse::Released(warden.release(node, &group, topic.as_deref()).await?))
        }
        OrdlogRequest::DescribeNode => Ok(OrdlogResponse::Node(Box::new(crate::watch::describe(node)))),
        OrdlogRequest::DescribeProducers { since_ms } => {
            let topics = client.cluster.topics();
            let reports = topics.iter().flat_map(|topic| topic.producers.since(since_ms));
            Ok(OrdlogResponse::Producers(reports.take(MOST_REPORTS).collect()))
        }
        OrdlogRequest::DescribeRebalances { group: Some(group), since_ms } => {
            let reports =
                node.groups.host(&group).run(|coordinator, _| Some(coordinator.history(&group)?.since(since_ms)));
            Ok(OrdlogResponse::Rebalances(reports.map(|reports| (group, reports)).into_iter().collect()))
        }
        OrdlogRequest::DescribeRebalances { group: None, since_ms } => {
            let of_host =
                |host: &Arc<Host>| host.run(|coordinator, _| coordinator.rebalances(since_ms).collect::<Vec<_>>());
            Ok(OrdlogResponse::Rebalances(node.groups.hosts().iter().flat_map(of_host).take(MOST_GROUPS).collect()))
        }
    }
}
