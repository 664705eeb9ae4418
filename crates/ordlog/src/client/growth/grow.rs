//! `ordlog topic grow`

use std::time::Duration;

use clap::Args;
use ordlog_client::{Admin, Client, ErrorCode};
use ordlog_insight::growth::{self, Preview};
use ordlog_insight::{Scope, Survey};
use serde_json::json;

use super::holds::{explain, is_held};
use super::{Progress, follow};
use crate::client::output::{Table, counted, printable, report};
use crate::client::{Outcome, refuse};

/// A hash that explains a smaller percentage of the keys is probably not the one that placed them.
const GOOD_FIT: f64 = 90.0;
const SAMPLING_TIME: Duration = Duration::from_secs(10);

const EXAMPLES: &str = "\
Examples:
  ordlog topic grow orders --to 16
  ordlog topic grow orders --to 24 --execute";

/// Preview what more partitions would do to a topic's keys and groups, and add them
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Grow {
    topic: String,
    /// The new number of partitions
    #[arg(long, value_name = "N")]
    to: i32,
    /// Grow, which cannot be taken back, and follow the groups until none is held
    #[arg(long)]
    execute: bool,
    /// How many of the newest records to sample
    #[arg(long, value_name = "RECORDS", default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(1..))]
    sample: u32,
}

impl Grow {
    pub async fn run(self, client: &Client, json: bool) -> Outcome {
        let (admin, name, to) = (client.admin(), self.topic.as_str(), self.to);
        let survey = Survey::take(client, Scope::Topics(&[name])).await?.whole()?;
        let Some(topic) = survey.topics.values().next() else { return refuse(format!("{name} has been deleted")) };
        let from = topic.count();
        if to <= from {
            return refuse(format!(
                "{name} has {}: to have fewer, use `ordlog topic migrate`",
                counted(from, "partition")
            ));
        }
        let refusal = match admin.check_partitions(name, to).await {
            Err(error) if error.code() == Some(ErrorCode::PolicyViolation) => Some(error.to_string()),
            checked => checked.map(|()| None)?,
        };
        let sample = growth::sample(client, topic, self.sample, SAMPLING_TIME).await?;
        let preview = growth::preview(client, &survey, topic, &sample, to).await?;
        let mut value = json!(preview);
        value["refusal"] = json!(refusal);
        let last = match refusal {
            Some(refusal) => format!("\nThe broker refuses: {}", printable(&refusal)),
            None if self.execute => String::new(),
            None => "\nNothing was changed: pass --execute to grow.".into(),
        };
        let shown = report(json, describe(&preview) + &last, &value);
        if !self.execute {
            return shown;
        }
        // A closed pipe would otherwise end the command with success and nothing done.
        shown.or_else(|cause| refuse(format!("nothing was changed: {cause}")))?;
        admin.add_partitions(name, to).await?;
        let aftermath = format!("{name} has grown, and `ordlog topic describe {name}` shows the groups that are held");
        follow(json, &aftermath, async || self.progress(&admin).await).await
    }

    async fn progress(&self, admin: &Admin) -> Outcome<Progress> {
        let topics = admin.growths(Some(&self.topic)).await?.into_iter().flatten();
        let growth = topics.flat_map(|topic| topic.growths).find(|growth| growth.to == self.to);
        let (gates, stragglers) = growth.map_or_else(Default::default, |growth| (growth.groups, growth.stragglers));
        let rows = gates.iter().map(|report| {
            let [state, cause] = explain(Some(&report.gate));
            [json!(report.group), state, cause]
        });
        let groups = Table::new(["group", "state", "cause"], rows);
        let held = gates.iter().filter(|report| is_held(&report.gate)).count();
        let summary = format!(
            "{} has {} partitions: {} held, {}.",
            self.topic,
            self.to,
            counted(held, "group"),
            counted(stragglers, "straggler")
        );
        Ok(Progress {
            text: if gates.is_empty() { summary } else { format!("{summary}\n{groups}") },
            value: json!({ "partitions": self.to, "stragglers": stragglers, "groups": groups, "done": held == 0 }),
            is_done: held == 0,
        })
    }
}

fn describe(preview: &Preview) -> String {
    let Preview { from, guarantee, .. } = preview;
    let mut text = format!(
        "Sampled {} with {}.",
        counted(preview.sampled_records, "record"),
        counted(preview.sampled_keys, "key")
    );
    if let Some((hash, fit)) = preview.partitioner.zip(preview.explained_percent) {
        let doubt = if fit < GOOD_FIT { " The figures hold only if producers use it." } else { "" };
        text += &format!(" {} explains where {fit}% of them are.{doubt}", hash.name());
    }
    text +=
        &Table::of(["partitions", "keys_moved_percent", "records_moved_percent", "skew"], &preview.counts).section();
    text += &Table::of(["group", "members", "lag", "shares_client_id_with", "outlook"], &preview.groups).section();
    text += &format!("\n\nGuarantee: {}.", guarantee.explain());
    if guarantee.holds_groups() && preview.groups.iter().any(|group| !group.shares_client_id_with.is_empty()) {
        text += "\nGroups that share a client id wait for each other: give each its own client.id.";
    }
    text.extend(preview.recommended.map(|count| {
        format!("\nRecommended: {count}, a multiple of {from}, under which no key moves between the old partitions.")
    }));
    text
}
