//! Going on after a cluster has lost its majority for good.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use ordlog_storage::disk::OsDisk;

pub use crate::store::{Recovered, Salvage};
use crate::store::{Sizes, Store};
use crate::{Settings, StartError};

/// Says what becomes of each shard in a stopped node's folder without the `lost` nodes, and does it if `is_confirmed`.
/// The last survivor then gives up a damaged journal from the damage on. Any other would forget its votes.
pub fn recover(folder: &Path, lost: &BTreeSet<i32>, is_confirmed: bool) -> Result<Vec<Recovered>, StartError> {
    let refuse = |cause: String| Err(StartError::Recovery(cause));
    let Some((node_id, nodes)) = Store::nodes_in(&OsDisk, folder)? else {
        return refuse(format!("{} is not the data folder of a cluster's node", folder.display()));
    };
    if lost.contains(&node_id) {
        return refuse(format!("this is the folder of node {node_id}, which is said to be lost"));
    }
    let mut settings = Settings::default();
    (settings.data_dir, settings.node_id) = (folder.to_owned(), node_id);
    let is_last = nodes.iter().all(|node| *node == node_id || lost.contains(node));
    (settings.peers, settings.discard_damaged_journal) = ([(node_id, String::new())].into(), is_confirmed && is_last);
    let (mut store, _) = Store::open(&settings, Arc::new(OsDisk), Sizes::of(&settings))?;
    let roster = store.metadata(|metadata| metadata.roster.clone());
    if let Some(stranger) = lost.iter().find(|node| !roster.nodes.contains_key(node)) {
        return refuse(format!("the cluster has no node {stranger}, only {:?}", Vec::from_iter(roster.nodes.keys())));
    }
    let recovered = store.salvage(node_id, lost, is_confirmed)?;
    if is_confirmed {
        store.checkpoint()?;
    }
    Ok(recovered)
}
