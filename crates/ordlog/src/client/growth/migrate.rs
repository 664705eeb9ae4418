//! `ordlog topic migrate`. All that it knows comes from the cluster, so running it again resumes it.

use std::collections::BTreeSet;
use std::time::Duration;

use clap::Args;
use ordlog_client::{Admin, Client, ErrorCode, Isolation, NewTopic, Resource};
use serde_json::json;
use tokio::time::Instant;

use super::readers::{self, Extents, Reader, length};
use super::sample::scan;
use super::{Progress, follow};
use crate::client::output::{Table, counted, report};
use crate::client::processing::seconds;
use crate::client::topic::extents;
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
        let [readers] = readers::of(&client.admin(), [old]).await?;
        if let Some(group) = self.groups.iter().find(|&group| readers.iter().all(|reader| reader.group != *group)) {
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
        let (mut stillness, mut known) = (None, readers.into_iter().map(|reader| reader.group).collect());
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
        let topic = NewTopic::new(&self.new).partitions(self.partitions).replicas(replicas);
        match admin.create_topic(&settings.iter().fold(topic, |topic, (name, value)| topic.setting(name, value))).await
        {
            Err(error) if error.code() == Some(ErrorCode::TopicAlreadyExists) => {}
            created => return Ok(created.map(|_| true)?),
        }
        match admin.topic(&self.new).await?.partitions.len() {
            count if count == self.partitions as usize => Ok(false),
            count => {
                refuse(format!("{} exists with {}, not {}", self.new, counted(count, "partition"), self.partitions))
            }
        }
    }

    /// `known` holds the groups that have been seen on the old topic.
    async fn progress(
        &self,
        client: &Client,
        stillness: &mut Option<Stillness>,
        known: &mut BTreeSet<String>,
    ) -> Outcome<Progress> {
        let admin = client.with(|config| config.isolation(Isolation::ReadUncommitted)).admin();
        let [on_old, on_new] = readers::of(&admin, [&self.old, &self.new]).await?;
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
        known.extend(on_old.iter().map(|reader| reader.group.clone()));
        let (mut groups, mut is_done) = (Table::new(["group", "remaining", "state"], []), have_left);
        for group in known.iter().filter(|group| self.groups.is_empty() || self.groups.contains(group)) {
            let absent = Reader { group: group.clone(), members: Vec::new(), commits: Default::default() };
            let reader = match on_old.iter().find(|reader| reader.group == *group) {
                Some(reader) => reader,
                None if admin.group(group).await.is_err_and(|it| it.code() == Some(ErrorCode::GroupIdNotFound)) => {
                    continue;
                }
                None => &absent,
            };
            let remaining = remaining(client, reader.unread(&extents)).await?;
            let has_started = |new: &Reader| !new.members.is_empty() || new.commits.values().any(|&commit| commit > 0);
            let reads_new = on_new.iter().any(|new| new.group == *group && has_started(new));
            let state = match (remaining > 0, have_left, reads_new) {
                (true, _, true) => "switched too early",
                (true, _, false) if reader.members.is_empty() => "must drain, and is not running",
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

/// The size of `unread`, or 0 if it holds nothing that a consumer would be given.
async fn remaining(client: &Client, unread: Extents) -> Outcome<i64> {
    let size = readers::size(&unread);
    let is_short = size > 0 && unread.values().all(|extent| length(extent) <= SHORT_TAIL);
    let client = client.with(|config| config.isolation(Isolation::ReadCommitted).partition_fetch_bytes(16 << 10));
    Ok(if is_short && scan(&client, unread, |_| false).await? { 0 } else { size })
}
