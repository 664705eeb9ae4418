//! Takes a folder that has no cluster into one. A new cluster needs every listed node to agree that there is none, so
//! emptied disks can never found a second one beside a survivor.

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use ordlog_replication::{Card, Peers, node_of};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep};

use crate::store::Store;
use crate::{Settings, StartError};

const PAUSE: Duration = Duration::from_millis(20);
const QUIET_PERIOD: Duration = Duration::from_secs(2);

#[derive(Debug, PartialEq)]
enum Step {
    Found,
    Join(String),
    Wait(String),
    Refuse(String),
}

pub async fn enter(mut store: Store, settings: &Settings, peers: &Peers) -> Result<Store, StartError> {
    let (id, began, mut said) = (settings.node_id, Instant::now(), String::new());
    let others = || settings.peers.iter().filter(|(node, _)| **node != id);
    peers.set_addresses(others().map(|(node, address)| (*node, address.clone())).collect());
    while !store.is_in_cluster() {
        let greet =
            |(&node, _)| async move { peers.greet(node).await.map_err(|cause| format!("node {node} ({cause})")) };
        let cluster = match decide(&peers.card(), &join_all(others().map(greet)).await) {
            Step::Found => None,
            Step::Join(cluster) => Some(cluster),
            Step::Refuse(cause) => return Err(StartError::Formation(cause)),
            Step::Wait(reason) => {
                let is_long = began.elapsed() > QUIET_PERIOD;
                if is_long && reason != said {
                    tracing::info!("waiting for {reason}");
                    said = reason;
                }
                sleep(if is_long { 10 * PAUSE } else { PAUSE }).await;
                continue;
            }
        };
        let (listed, level) = (settings.peers.clone(), settings.command_level);
        let entered = spawn_blocking(move || {
            match cluster {
                Some(cluster) => store.join(cluster, id),
                None => store.found(id, &listed, level),
            }
            .map(|()| store)
        });
        store = entered.await.map_err(|error| StartError::Setup(error.to_string()))??;
    }
    let roster = store.metadata(|metadata| metadata.roster.nodes.keys().copied().collect());
    peers.edit_card(|card| (card.cluster, card.roster) = (Some(store.cluster_id().to_owned()), roster));
    Ok(store)
}

fn decide(own: &Card, greeted: &[Result<Card, String>]) -> Step {
    let (id, cards) = (node_of(own.member), || greeted.iter().flatten());
    let clusters: BTreeSet<_> = cards().filter_map(|card| card.cluster.as_ref()).collect();
    match Vec::from_iter(clusters)[..] {
        [] => {}
        [cluster] if own.has_data => {
            return Step::Refuse(format!(
                "its peers have formed cluster {cluster}, and this folder has data of its own: only a cluster's first \
                 node may, so use an empty folder"
            ));
        }
        [cluster] if cards().any(|card| card.roster.contains(&id)) => return Step::Join(cluster.clone()),
        [_] => return Step::Wait(format!("the cluster to list this node: run `ordlog cluster add {id}=HOST:PORT`")),
        ref several => return Step::Refuse(format!("--peers lists nodes of different clusters: {several:?}")),
    }
    let missing: Vec<_> = greeted.iter().filter_map(|card| card.as_ref().err().map(String::as_str)).collect();
    let with_data: Vec<_> =
        cards().chain([own]).filter(|card| card.has_data).map(|card| node_of(card.member)).collect();
    let lowest = cards().map(|card| node_of(card.member)).fold(id, i32::min);
    match (with_data.first().copied().unwrap_or(lowest), with_data.len()) {
        (_, 2..) => Step::Refuse(format!("nodes {with_data:?} each have data, and a cluster can start from only one")),
        _ if !missing.is_empty() => Step::Wait(missing.join(" and ")),
        (founder, _) if founder == id => Step::Found,
        (founder, _) => Step::Wait(format!("node {founder} to found the cluster")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn card(node: u64, cluster: Option<&str>, has_data: bool) -> Card {
        let roster = cluster.map_or(Vec::new(), |_| vec![1, 2, 3]);
        Card { member: node << 32, cluster: cluster.map(Into::into), has_data, roster }
    }

    #[test]
    fn the_node_with_data_founds_the_cluster_or_else_the_lowest() {
        let fresh = |node| Ok(card(node, None, false));
        assert_eq!(decide(&card(1, None, false), &[fresh(2), fresh(3)]), Step::Found);
        assert!(matches!(decide(&card(2, None, false), &[fresh(1), fresh(3)]), Step::Wait(_)));
        assert_eq!(decide(&card(3, None, true), &[fresh(1), fresh(2)]), Step::Found);
        assert!(matches!(decide(&card(1, None, false), &[fresh(2), Ok(card(3, None, true))]), Step::Wait(_)));
        assert!(matches!(decide(&card(1, None, true), &[fresh(2), Ok(card(3, None, true))]), Step::Refuse(_)));
    }

    #[test]
    fn two_emptied_nodes_never_found_a_cluster_beside_the_third() {
        let (own, other) = (card(1, None, false), Ok(card(2, None, false)));
        assert_eq!(decide(&own, &[other.clone(), Err("node 3".into())]), Step::Wait("node 3".into()));
        assert_eq!(decide(&own, &[other, Ok(card(3, Some("c"), false))]), Step::Join("c".into()));
    }

    #[test]
    fn a_stranger_waits_to_be_listed_and_a_folder_with_data_never_joins() {
        let member = [Ok(card(1, Some("c"), false))];
        assert!(matches!(decide(&card(4, None, false), &member), Step::Wait(_)));
        assert!(matches!(decide(&card(2, None, true), &member), Step::Refuse(_)));
    }
}
