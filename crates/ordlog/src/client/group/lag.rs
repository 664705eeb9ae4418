//! `ordlog group lag`

use std::io::IsTerminal;
use std::time::Duration;

use clap::Args;
use ordlog_client::Client;
use ordlog_insight::groups::{Assessment, PartitionLag, Verdict};
use ordlog_insight::words::duration;
use ordlog_insight::{Scope, Survey};
use serde_json::{Value, json};

use crate::client::doctor::Window;
use crate::client::output::{Table, report};
use crate::client::{Outcome, interruption, refuse};

const PAUSE: Duration = Duration::from_secs(2);
const TIME: Duration = Duration::from_secs(10);
const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

const EXAMPLES: &str = "\
Examples:
  ordlog group lag                   The partitions on which any group lags
  ordlog group lag billing --watch   All of one group's partitions, every two seconds";

/// Show how far behind groups are, which way that is going, and a verdict for each partition
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct ShowLag {
    /// [default: all, with only the partitions on which they lag]
    groups: Vec<String>,
    /// Keep showing it until Ctrl-C
    #[arg(short, long)]
    watch: bool,
    #[command(flatten)]
    window: Window,
}

impl ShowLag {
    pub async fn run(self, client: &Client, json: bool) -> Outcome {
        if !self.watch {
            return self.show(client, json, "").await;
        }
        let before = if std::io::stdout().is_terminal() { CLEAR_SCREEN } else { "\n" };
        let watching = async {
            loop {
                self.show(client, json, before).await?;
                tokio::time::sleep(PAUSE).await;
            }
        };
        interruption()?.run_until_cancelled(watching).await.unwrap_or(Ok(()))
    }

    async fn show(&self, client: &Client, json: bool, before: &str) -> Outcome {
        let is_all = self.groups.is_empty();
        let survey = Survey::take(client, if is_all { Scope::All } else { Scope::Groups(&self.groups) }).await?;
        let survey = if is_all { survey } else { survey.whole()? };
        if let Some(missing) = self.groups.iter().find(|&name| !survey.groups.contains_key(name)) {
            return refuse(format!("group {missing}: it does not exist"));
        }
        let assessment = Assessment::take(client, &survey, self.window.window, TIME).await;
        let gaps = survey.failures.iter().map(ToString::to_string).chain(assessment.gaps.clone());
        gaps.for_each(|gap| tracing::warn!("{gap}"));
        let columns = ["group", "topic", "partition", "lag", "behind", "trend", "caught_up_in", "verdict", "client"];
        let (mut details, mut totals) =
            (Table::new(columns, []), Table::new(["group", "members", "lag", "behind", "verdict"], []));
        let mut values = Vec::new();
        for group in survey.groups.values() {
            let (name, lag, partitions) =
                (&group.name, survey.lag(group), assessment.partitions(&survey, group, is_all));
            let verdict = partitions.iter().map(|partition| partition.verdict).max().unwrap_or(Verdict::Ok);
            let oldest = partitions.iter().filter_map(|partition| partition.seconds_behind).reduce(f64::max);
            let members = group.info.members.len();
            totals.rows.push([json!(name), json!(members), json!(lag), time(oldest), json!(verdict.name())]);
            details.rows.extend(partitions.iter().map(|partition| row(name, partition)));
            values.push(json!({
                "group": name, "members": members, "lag": lag, "seconds_behind": oldest, "verdict": verdict, "partitions": partitions,
            }));
        }
        report(json, format_args!("{before}{totals}{}", details.section()), &values)
    }
}

fn time(seconds: Option<f64>) -> Value {
    json!(seconds.filter(|&seconds| seconds > 0.0).map(duration))
}

fn row(group: &str, it: &PartitionLag) -> [Value; 9] {
    [
        json!(group),
        json!(*it.topic),
        json!(it.partition),
        json!(it.lag),
        time(it.seconds_behind),
        json!(it.trend.map(|trend| format!("{trend:+}/s"))),
        time(it.catch_up_seconds),
        json!(it.verdict.name()),
        json!(it.client_id),
    ]
}
