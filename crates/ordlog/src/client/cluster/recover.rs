//! `ordlog cluster recover`, which works on a folder and needs no cluster.

use std::collections::BTreeSet;
use std::path::PathBuf;

use clap::Args;
use ordlog_broker::StartError;
use ordlog_broker::recovery::{Recovered, Salvage, recover};
use serde_json::json;

use crate::client::output::{Consent, Table, note};
use crate::client::{Outcome, refuse};

const WARNING: &str = "\
Records, commits and changes to topics that only the lost nodes had are lost, although they were acknowledged. If this
node was in sync, those are the last moments' writes; if it was down or cut off, all since then. Writes that it holds but
that were never acknowledged count as stored. The lost nodes' folders must never be started again.";

/// Go on from a stopped node's folder after a majority is lost for good; run it on each surviving node
#[derive(Args)]
#[command(after_help = WARNING)]
pub struct Recover {
    /// The surviving node's folder
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// The ids of the nodes that are lost, with commas between them
    #[arg(long, value_name = "IDS", value_delimiter = ',', required = true)]
    lost: Vec<i32>,
    #[command(flatten)]
    consent: Consent,
}

impl Recover {
    pub async fn run(&self, json: bool) -> Outcome {
        let lost = BTreeSet::from_iter(self.lost.iter().copied());
        let shards = match recover(&self.data_dir, &lost, false) {
            Err(StartError::ReplicaDamaged(damage)) => {
                note(format!("{damage}. Everything in the journal from there on will be lost too."));
                Vec::new()
            }
            Ok(shards) if shards.iter().all(|shard| !shard.salvage.is_here()) => {
                return refuse("no shard needs to go on from this node: each has a majority left, or another heir");
            }
            shards => shards?,
        };
        note(WARNING);
        let done =
            "Start this node again. Nodes that are started with empty folders and the lost ids then copy its data.";
        let action = async { Ok(recover(&self.data_dir, &lost, true).map(drop)?) };
        self.consent.act(json, &plan(&shards), "Go on without the lost nodes?", done, action).await
    }
}

/// The offsets are the least that is kept: entries that were not yet applied come on top.
fn plan(shards: &[Recovered]) -> Table<4> {
    let mut rows = Vec::new();
    for Recovered { shard, salvage, ends } in shards {
        let fate = match salvage {
            Salvage::Intact => "has a majority".to_owned(),
            Salvage::Here => "goes on from here".to_owned(),
            Salvage::Anew => "has lost every replica, and starts again here, empty".to_owned(),
            Salvage::OnNode(node) => format!("goes on from node {node}"),
            Salvage::NotHere => "has no replica here".to_owned(),
        };
        let mut ends: Vec<_> = ends.iter().filter(|(.., end)| *salvage == Salvage::Here && *end > 0).collect();
        ends.sort();
        rows.extend(ends.is_empty().then(|| [json!(shard), json!(fate), json!(null), json!(null)]));
        rows.extend(
            ends.iter()
                .map(|(topic, index, end)| [json!(shard), json!(fate), json!(format!("{topic}-{index}")), json!(end)]),
        );
    }
    Table::new(["shard", "fate", "partition", "kept_below"], rows)
}
