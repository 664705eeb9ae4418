//! `ordlog group`

mod history;
mod lag;

use std::collections::{BTreeMap, BTreeSet};

use clap::{Args, Subcommand};
use ordlog_client::{Admin, Client, ErrorCode, Lag, Offset, TopicPartition};
use ordlog_insight::{Scope, Survey};
use serde_json::json;

use super::growth::holds::{self, Release};
use super::output::{Consent, Table, counted, report};
use super::place::Place;
use super::{Common, Outcome, refuse};

const SEEK_EXAMPLES: &str = "\
Examples:
  ordlog group seek billing --to beginning
  ordlog group seek billing --to @2026-03-01T09:00:00Z --topic orders --yes
  ordlog group seek billing --to 4500 --topic orders -p 3";

/// List, describe, watch, move, release and delete consumer groups
#[derive(Args)]
#[command(after_help = "Examples:\n  ordlog group describe billing\n  ordlog group seek billing --to beginning")]
pub struct Group {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Verb {
    /// List groups with their lag
    #[command(after_help = "Example:\n  ordlog group list --json")]
    List,
    /// Show a group's members, its lag on each partition, and what holds it after a topic has grown
    #[command(after_help = "Example:\n  ordlog group describe billing")]
    Describe {
        group: String,
    },
    Lag(lag::ShowLag),
    History(history::History),
    /// Move a stopped group's offsets, after a preview
    #[command(after_help = SEEK_EXAMPLES)]
    Seek(Seek),
    /// Lift the holds that keep a group's keys in order after a topic has grown, after a preview
    #[command(
        after_help = "Examples:\n  ordlog group release billing\n  ordlog group release billing --topic orders --yes"
    )]
    Release(Release),
    /// Delete stopped groups and their offsets, after a preview
    #[command(after_help = "Example:\n  ordlog group delete billing --yes")]
    Delete {
        #[arg(required = true)]
        groups: Vec<String>,
        #[command(flatten)]
        consent: Consent,
    },
}

#[derive(Args)]
struct Seek {
    group: String,
    /// beginning, end, an offset, -N for N before the end, or @TIME
    #[arg(long, value_name = "PLACE", allow_hyphen_values = true)]
    to: Place,
    /// Only this topic [default: those that the group has commits for]
    #[arg(short, long = "topic", value_name = "TOPIC")]
    topics: Vec<String>,
    /// Only these partitions
    #[arg(short, long = "partition", value_name = "N", value_delimiter = ',', requires = "topics")]
    partitions: Vec<i32>,
    #[command(flatten)]
    consent: Consent,
}

impl Group {
    pub async fn run(self) -> Outcome {
        let client = self.common.connect().await?;
        let (admin, json) = (client.admin(), self.common.json);
        match self.verb {
            Verb::List => list(&client, json).await,
            Verb::Describe { group } => describe(&admin, &group, json).await,
            Verb::Lag(lag) => lag.run(&client, json).await,
            Verb::History(history) => history.run(&client, json).await,
            Verb::Seek(seek) => seek.run(&admin, json).await,
            Verb::Release(release) => release.run(&admin, json).await,
            Verb::Delete { groups, consent } => delete(&admin, &groups.into_iter().collect(), &consent, json).await,
        }
    }
}

fn total(lags: &BTreeMap<TopicPartition, Lag>) -> i64 {
    lags.values().map(Lag::behind).fold(0, i64::saturating_add)
}

async fn list(client: &Client, json: bool) -> Outcome {
    let survey = Survey::take(client, Scope::All).await?;
    survey.failures.iter().for_each(|error| tracing::warn!("{error}"));
    let rows =
        survey.groups.values().map(|group| [json!(group.name), json!(group.info.state), json!(survey.lag(group))]);
    let table = Table::new(["group", "state", "lag"], rows);
    report(json, &table, &table)
}

async fn describe(admin: &Admin, name: &str, json: bool) -> Outcome {
    let (group, lags) = tokio::try_join!(admin.group(name), admin.lag(name))?;
    let owners: BTreeMap<_, _> =
        group.members.iter().flat_map(|member| member.partitions.iter().map(|id| (id, &member.id))).collect();
    let rows = lags.iter().map(|(id, lag)| {
        [
            json!(*id.topic),
            json!(id.partition),
            json!(lag.committed),
            json!(lag.end),
            json!(lag.behind()),
            json!(owners.get(id)),
        ]
    });
    let partitions = Table::new(["topic", "partition", "committed", "end", "lag", "member"], rows);
    let rows = group.members.iter().map(|it| {
        [json!(it.id), json!(it.instance_id), json!(it.client_id), json!(it.host), json!(it.partitions.len())]
    });
    let members = Table::new(["member", "instance", "client", "host", "partitions"], rows);
    let assignor = Some(&group.assignor).filter(|assignor| !assignor.is_empty());
    let summary = Table::new(
        ["group", "state", "assignor", "lag"],
        [[json!(name), json!(group.state), json!(assignor), json!(total(&lags))]],
    );
    let holds = holds::of_group(admin, name, None, |_| true).await?;
    let held = holds.as_ref().map(Table::section).unwrap_or_default();
    let text = format!("{summary}\n\n{partitions}{}{held}", members.section());
    let value = json!({
        "group": name, "state": group.state, "assignor": assignor, "lag": total(&lags), "partitions": partitions, "members": members,
        "holds": holds,
    });
    report(json, text, &value)
}

async fn require_stopped(admin: &Admin, name: &str) -> Outcome {
    match admin.group(name).await?.members.len() {
        0 => Ok(()),
        count => refuse(format!("group {name} has {}: stop its consumers first", counted(count, "member"))),
    }
}

impl Seek {
    async fn run(self, admin: &Admin, json: bool) -> Outcome {
        match require_stopped(admin, &self.group).await {
            // Naming the topics places a group before its first start.
            Err(super::Failure::Client(error))
                if error.code() == Some(ErrorCode::GroupIdNotFound) && !self.topics.is_empty() => {}
            stopped => stopped?,
        }
        let commits = admin.committed(&self.group).await?;
        let committed_topics = commits.keys().map(|id| &*id.topic).filter(|_| self.topics.is_empty());
        let mut partitions = Vec::new();
        for name in committed_topics.chain(self.topics.iter().map(String::as_str)).collect::<BTreeSet<_>>() {
            partitions.extend(super::topic::select(&*admin.topic(name).await?, &self.partitions)?);
        }
        if partitions.is_empty() {
            return refuse(format!("group {} has no commits: name a topic with --topic", self.group));
        }

        let targets = self.to.find(admin, &partitions).await?;
        let (starts, ends) =
            tokio::try_join!(admin.offsets(partitions.clone(), Offset::Start), admin.offsets(partitions, Offset::End))?;
        let mut plan = Table::new(["topic", "partition", "from", "to", "replayed", "skipped"], []);
        for ((id, &to), (start, end)) in targets.iter().zip(starts.into_values().zip(ends.into_values())) {
            if !(start..=end).contains(&to) {
                return refuse(format!(
                    "nothing was changed: {id} runs from offset {start} to {end}, and {to} is outside it"
                ));
            }
            let from = commits.get(id).map(|commit| commit.offset);
            let moved = to - from.unwrap_or(start);
            plan.rows.push([
                json!(*id.topic),
                json!(id.partition),
                json!(from),
                json!(to),
                json!((-moved).max(0)),
                json!(moved.max(0)),
            ]);
        }
        let what = format!("{} on {}", self.group, counted(targets.len(), "partition"));
        let action = async { Ok(admin.commit(&self.group, targets).await?) };
        self.consent.act(json, &plan, &format!("Move {what}?"), &format!("Moved {what}."), action).await
    }
}

async fn delete(admin: &Admin, names: &BTreeSet<String>, consent: &Consent, json: bool) -> Outcome {
    let mut plan = Table::new(["group", "commits", "lag"], []);
    for name in names {
        require_stopped(admin, name).await?;
        let lags = admin.lag(name).await?;
        plan.rows.push([
            json!(name),
            json!(lags.values().filter(|lag| lag.committed.is_some()).count()),
            json!(total(&lags)),
        ]);
    }
    let groups = counted(names.len(), "group");
    let action = async {
        for name in names {
            admin.delete_group(name).await?;
        }
        Ok(())
    };
    consent.act(json, &plan, &format!("Delete {groups} for good?"), &format!("Deleted {groups}."), action).await
}
