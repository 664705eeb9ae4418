//! `ordlog group history`

use clap::Args;
use ordlog_client::{Cause, Client, RebalanceReport};
use ordlog_insight::groups::rebalances;
use ordlog_insight::words::duration;

use crate::client::Outcome;
use crate::client::output::{counted, note, printable, report, timestamp};

/// List a group's rebalances: who caused each and why, what moved, and for how long it had no owner
#[derive(Args)]
#[command(after_help = "Example:\n  ordlog group history billing -n 5")]
pub struct History {
    group: String,
    /// Only the newest so many
    #[arg(short = 'n', long, value_name = "N", default_value_t = 100)]
    last: usize,
}

impl History {
    pub async fn run(self, client: &Client, json: bool) -> Outcome {
        client.admin().group(&self.group).await?;
        let all = rebalances::of(client, &[&self.group], 0).await?.remove(&self.group).unwrap_or_default();
        if client.admin().growths(None).await?.is_none() {
            note("This cluster is not ordlog: it keeps no causes or durations, and compacts older rebalances away.");
        }
        let newest = &all[all.len().saturating_sub(self.last)..];
        let text = match newest {
            [] => format!("No rebalance of {} is on record.", printable(&self.group)),
            _ => newest.iter().map(describe).collect::<Vec<_>>().join("\n\n"),
        };
        report(json, text, &newest)
    }
}

fn describe(report: &RebalanceReport) -> String {
    let time = |ms: i64| duration(ms as f64 / 1000.0);
    let mut heading = vec![format!("generation {}", report.generation), counted(report.members, "member")];
    heading.extend((report.members > 0).then(|| report.assignor.clone()));
    heading.extend(
        Some(report.ended_ms.saturating_sub(report.started_ms))
            .filter(|&ms| ms > 0)
            .map(|ms| format!("took {}", time(ms))),
    );
    let paused = (report.paused > 0 && report.triggers.iter().all(|it| it.cause != Cause::Unrecorded))
        .then(|| format!("{} that did not move", counted(report.paused, "partition")));
    let sections = [
        ("cause", rebalances::causes(report)),
        ("moved", rebalances::moves(report)),
        ("stopped", paused.into_iter().collect()),
        ("no owner", report.unowned_ms.map(|ms| format!("for up to {}", time(ms))).into_iter().collect()),
    ];
    let mut lines = vec![format!("{}  {}", timestamp(report.started_ms), heading.join(", "))];
    for (label, texts) in sections {
        lines.extend(
            texts
                .iter()
                .zip([label].into_iter().chain(std::iter::repeat("")))
                .map(|(text, label)| format!("  {label:9} {text}")),
        );
    }
    lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
}
