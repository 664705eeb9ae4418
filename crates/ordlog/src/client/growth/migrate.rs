//! `ordlog topic migrate`. All that it knows comes from the cluster, so running it again resumes it.

use std::collections::BTreeSet;
use std::time::Duration;

use clap::Args;
use ordlog_client::{Admin, Client, ErrorCode, Extents, Isolation, Resource, Step};
use ordlog_insight::{Group, Scope, Survey, length, size};
use serde_json::json;
use tokio::time::Instant;

use super::{Progress, follow};
use crate::client::output::{Table, counted, report};
use crate::client::processing::seconds;
use crate::client::topic::{create_or_find, extents};
use crate::client::{Outcome, pair, refuse};

/// A group that is at most this far from each end may have only markers and aborted records left, which it never
/// commits.
const SHORT_TAIL: i64 = 10_000;

const EXAMPLES: &str = "\
Examples:
  ordlog topic migrate orders orders-v2 --partitions 16
  ordlog topic migrate orders orders-v2 --partitions 4 --quiet 300 -g billing -g shipping";

/// Move producers and groups to a new topic with each key in order, on ordlog or Apache Kafka
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Migrate {
    old: String,
    new: String,
    /// The new topic's number of partitions
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: i32,
    /// A setting of the new topic, which otherwise has those of the old one
    #[arg(short = 'c', long, value_name = "KEY=VALUE", value_parser = pair)]
    set: Vec<(String, String)>,
    /// Producers count as gone once the old topic has had no record for this long
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = seconds)]
    quiet: Duration,
    /// Wait only for this group; it may be repeated [default: all that read the old topic]
    #[arg(short, long = "group", value_name = "GROUP")]
    groups: Vec<String>,
}

/// The old topic's ends, and since when they have stood there.
struct Stillness {
    ends: Vec<i64>,
    since: Instant,
    has_moved: bool,
}

impl Migrate {
    pub async fn run(self, client: &Client, json: bool) -> Outcome {
        let (old, new) = (&self.old, &self.new);
        if old == new {
            return refuse("the new topic needs another name");
        }
        let readers = Survey::take(client, Scope::Topics(&[old])).await?.whole()?.groups;
        if let Some(group) = self.groups.iter().find(|&group| !readers.contains_key(group)) {
            return refuse(format!("group {group} does not read {old}"));
        }
        let is_created = self.prepare(&client.admin()).await?;
        let text = format!(
            "{} {new} with {}. No record is copied to it.\n\
             1. Move every producer from {old} to {new}. Each must flush before it writes to {new}.\n\
             2. Leave each group on {old} until it may switch, then start it at the beginning of {new}.",
            if is_created { "Created" } else { "Found" },
            counted(self.partitions, "partition")
        );
        report(json, text, &json!({ "old": old, "new": new, "partitions": self.partitions, "created": is_created }))
            .or_else(|cause| refuse(format!("interrupted: {cause}")))?;
        let (mut stillness, mut known) = (None, readers.into_keys().collect());
        follow(json, "the same command resumes the migration", async || {
            self.progress(client, &mut stillness, &mut known).await
        })
        .await
    }

    /// Creates the new topic, unless an earlier run has.
    async fn prepare(&self, admin: &Admin) -> Outcome<bool> {
        let replicas = admin.topic(&self.old).await?.partitions.iter().map(|partition| partition.replicas.len()).max();
        let replicas = replicas.and_then(|count| count.try_into().ok()).unwrap_or(-1);
        let inherited = admin.settings(Resource::Topic(&self.old)).await?.into_iter().filter(|it| it.overridden);
        let given = self.set.iter().map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()));
        let settings: std::collections::BTreeMap<_, _> =
            inherited.filter_map(|setting| Some((setting.name, setting.value?))).chain(given).collect();
        create_or_find(admin, &self.new, self.partitions, replicas, &settings).await
    }

    /// `known` holds the groups that have been seen on the old topic.
    async fn progress(
        &self,
        client: &Client,
        stillness: &mut Option<Stillness>,
        known: &mut BTreeSet<String>,
    ) -> Outcome<Progress> {
        let admin = client.with(|config| config.isolation(Isolation::ReadUncommitted)).admin();
        let survey = Survey::take(client, Scope::Topics(&[&self.old, &self.new])).await?.whole()?;
        // After the commits, so that no group seems to have drained a topic that has had more since.
        let topic = admin.topic(&self.old).await?;
        let extents = extents(&admin, &topic).await?;
        let stable =
            self::extents(&client.with(|config| config.isolation(Isolation::ReadCommitted)).admin(), &topic).await?;
        let has_open_transaction = stable.values().zip(extents.values()).any(|(stable, all)| stable.end < all.end);

        let ends: Vec<_> = extents.values().map(|extent| extent.end).collect();
        let has_moved = stillness.is_some();
        stillness.take_if(|still| still.ends != ends || has_open_transaction);
        let still = stillness.get_or_insert(Stillness { ends, since: Instant::now(), has_moved });
        let have_left = !has_open_transaction && still.since.elapsed() >= self.quiet;
        let (producers, summary) = match (have_left, still.has_moved) {
            (true, _) => ("left", format!("Producers have left {}: no record for {:?}.", self.old, self.quiet)),
            (false, true) => ("writing", format!("Producers wrote to {} within the last {:?}.", self.old, self.quiet)),
            (false, false) => ("unknown", format!("Watching {} for {:?} without a record.", self.old, self.quiet)),
        };

        // A group that has not committed yet shows no topic while it rebalances or restarts.
        known.extend(survey.readers(&self.old).map(|reader| reader.name.clone()));
        let (mut groups, mut is_done) = (Table::new(["group", "remaining", "state"], []), have_left);
        for group in known.iter().filter(|group| self.groups.is_empty() || self.groups.contains(group)) {
            let reader = survey.groups.get(group);
            if reader.is_none()
                && admin.group(group).await.is_err_and(|it| it.code() == Some(ErrorCode::GroupIdNotFound))
            {
                continue;
            }
            let remaining = remaining(client, unread(reader, &extents)).await?;
            let is_assigned = |topic: &str| reader.is_some_and(|it| it.owners().keys().any(|id| *id.topic == *topic));
            let commits = reader.and_then(|reader| reader.commits.get(&*self.new));
            let reads_new = is_assigned(&self.new) || commits.into_iter().flatten().any(|&commit| commit > Some(0));
            let state = match (remaining > 0, have_left, reads_new) {
                (true, _, true) => "switched too early",
                (true, _, false) if !is_assigned(&self.old) => "must drain, and is not running",
                (true, _, false) => "draining",
                (false, false, _) => "waiting for producers",
                (false, true, false) => "may switch",
                (false, true, true) => "switched",
            };
            is_done &= remaining == 0;
            groups.rows.push([json!(group), json!(remaining), json!(state)]);
        }
        let mut text = if groups.rows.is_empty() { summary } else { format!("{summary}\n{groups}") };
        if is_done {
            text += &format!("\n{} is drained. Delete it once every group reads {}.", self.old, self.new);
        }
        Ok(Progress { text, value: json!({ "producers": producers, "groups": groups, "done": is_done }), is_done })
    }
}

/// What a group has not committed, in the partitions that have any.
fn unread(group: Option<&Group>, extents: &Extents) -> Extents {
    let rest = extents.iter().map(|(id, kept)| {
        let commit = group.and_then(|group| *group.commits.get(&id.topic)?.get(id.partition as usize)?);
        (id.clone(), commit.unwrap_or(0).max(kept.start)..kept.end)
    });
    rest.filter(|(_, rest)| !rest.is_empty()).collect()
}

/// The size of `unread`, or 0 if it holds nothing that a consumer would be given.
async fn remaining(client: &Client, unread: Extents) -> Outcome<i64> {
    let (size, mut has_records) = (size(&unread), unread.values().any(|extent| length(extent) > SHORT_TAIL));
    if !has_records {
        let client = client.with(|config| config.isolation(Isolation::ReadCommitted));
        let found = |_: &ordlog_client::Record| {
            has_records = true;
            Step::Stop
        };
        client.scan(unread, found).await?;
    }
    Ok(if has_records { size } else { 0 })
}
