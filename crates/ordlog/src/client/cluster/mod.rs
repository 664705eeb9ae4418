//! `ordlog cluster`: the nodes of an ordlog cluster.

mod recover;

use std::process::ExitCode;
use std::time::Duration;

use clap::{Args, Subcommand};
use ordlog_client::{Admin, ClusterNode, ClusterReport, ShardReport};
use serde_json::json;

use super::output::{Table, note, report};
use super::{Common, Failure, Outcome};

const EXAMPLES: &str = "\
Examples:
  ordlog cluster status
  ordlog cluster add 4=node4.example.com:9093      Then start node 4 with an empty folder
  ordlog cluster remove 2 --wait
  ordlog cluster status --wait                     Between the nodes of a rolling restart";

const PAUSE: Duration = Duration::from_millis(200);

/// Show, add and remove the nodes of an ordlog cluster
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Cluster {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Action {
    /// Show the nodes and shards; the exit status is 3 unless all are up, in place and in sync
    Status {
        /// First wait until they are
        #[arg(long)]
        wait: bool,
    },
    /// List a new node, or give a stopped one a new address
    Add {
        /// Its --node-id, and the address by which other nodes reach its --peer-listen
        #[arg(value_name = "ID=HOST:PORT", value_parser = node)]
        node: (i32, String),
    },
    /// Move a node's replicas to the others, and then dismiss it; it may be down
    Remove {
        id: i32,
        /// Return only when it has gone
        #[arg(long)]
        wait: bool,
    },
    Recover(recover::Recover),
}

fn node(text: &str) -> Result<(i32, String), &'static str> {
    let pair =
        text.split_once('=').and_then(|(id, address)| Some((id.trim().parse().ok()?, address.trim().to_owned())));
    pair.ok_or("expected a node's id, then =, then HOST:PORT")
}

impl Cluster {
    pub async fn run(self) -> Outcome<ExitCode> {
        let (json, admin) = (self.common.json, async || Ok::<_, Failure>(self.common.connect().await?.admin()));
        match &self.action {
            Action::Recover(recover) => recover.run(json).await?,
            Action::Status { wait } => {
                let cluster = look(&admin().await?, |cluster| !wait || cluster.is_settled()).await?;
                report(json, describe(&cluster), &cluster)?;
                return Ok(if cluster.is_settled() { ExitCode::SUCCESS } else { ExitCode::from(3) });
            }
            Action::Add { node: (id, address) } => {
                let cluster = of_ordlog(admin().await?.add_node(*id, address).await?)?;
                let peers: Vec<_> =
                    cluster.nodes.iter().map(|node| format!("{}={}", node.id, node.peer_address)).collect();
                let text = format!("Node {id} is listed. Start it with --node-id {id} --peers {}", peers.join(","));
                report(json, text, &cluster)?;
            }
            Action::Remove { id, wait } => {
                let (admin, is_gone) =
                    (admin().await?, |it: &ClusterReport| it.nodes.iter().all(|node| node.id != *id));
                let mut cluster = of_ordlog(admin.remove_node(*id).await?)?;
                if *wait {
                    cluster = look(&admin, is_gone).await?;
                }
                let state = if is_gone(&cluster) {
                    "is removed"
                } else {
                    "is leaving, and stops by itself once its replicas have moved"
                };
                report(json, format!("Node {id} {state}."), &cluster)?;
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn of_ordlog(report: Option<ClusterReport>) -> Outcome<ClusterReport> {
    report.ok_or_else(|| Failure::Refused("this cluster is not ordlog: use Kafka's own tools for its nodes".into()))
}

async fn look(admin: &Admin, is_done: impl Fn(&ClusterReport) -> bool) -> Outcome<ClusterReport> {
    let mut said = None;
    loop {
        let cluster = of_ordlog(admin.cluster().await?)?;
        if is_done(&cluster) {
            return Ok(cluster);
        }
        let settled = cluster.shards.iter().filter(|shard| shard.is_settled()).count();
        if said.replace(settled) != Some(settled) {
            note(format!("waiting: {settled} of {} shards are in place", cluster.shards.len()));
        }
        tokio::time::sleep(PAUSE).await;
    }
}

fn describe(cluster: &ClusterReport) -> String {
    let node = |node: &ClusterNode| {
        let count = |holds: &dyn Fn(&ShardReport) -> bool| json!(cluster.shards.iter().filter(|it| holds(it)).count());
        [
            json!(node.id),
            json!(node.state),
            json!(node.address),
            json!(node.peer_address),
            json!(node.rack),
            json!(node.release),
            count(&|shard| shard.leader == Some(node.id)),
            count(&|shard| shard.voters.contains(&node.id)),
        ]
    };
    let columns = ["node", "state", "clients", "peers", "rack", "release", "leads", "replicas"];
    let nodes = Table::new(columns, cluster.nodes.iter().map(node));
    let unsettled = cluster.shards.iter().filter(|shard| !shard.is_settled());
    let shards = Table::of(["id", "leader", "placed", "voters", "in_sync"], unsettled);
    let verdict = match shards.rows.len() {
        0 => format!("All {} shards are in place and in sync.", cluster.shards.len()),
        _ => format!("These shards are not in place or not in sync:\n{shards}"),
    };
    format!("Cluster {}, at command level {}\n\n{nodes}\n\n{verdict}", cluster.id, cluster.level)
}
