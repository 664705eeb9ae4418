//! `ordlog topic copy`. Each copied record says where it came from, so running the command again resumes it.

mod destination;
mod groups;
mod pump;
mod resume;
mod search;
mod source;
mod stamp;

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use ordlog_client::{Acks, Client, Codec, Config, Isolation};
use serde_json::{Value, json};
use tokio::time::Instant;

use self::destination::Destination;
use self::groups::Commits;
use self::pump::{Pump, Until};
use self::source::Source;
use super::output::{Table, counted, report};
use super::processing::seconds;
use super::{Outcome, interruption, pair, refuse};

/// How long `--follow` copies between translations, at least.
const ROUND: Duration = Duration::from_secs(3);
/// Copying waits while commits are translated, so it gets this many times as long.
const COPYING_SHARE: u32 = 10;

const EXAMPLES: &str = "\
Examples:
  ordlog topic copy orders --from kafka-1:9092 -b ordlog-1:9092 --follow
  ordlog topic copy orders --from kafka-1:9092 --from-config kafka.properties --to shop.orders";

/// Copy a topic from another cluster, partition for partition, with its groups' positions
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct CopyTopic {
    topic: String,
    /// The source's brokers. -b, --config and -X are for the destination
    #[arg(long, value_name = "HOST:PORT")]
    from: String,
    /// A properties file of client settings for the source
    #[arg(long, value_name = "FILE")]
    from_config: Option<PathBuf>,
    /// The name of the copy [default: the same]
    #[arg(long, value_name = "NAME")]
    to: Option<String>,
    /// Go on until Ctrl-C, and translate the groups' positions every few seconds
    #[arg(short, long)]
    follow: bool,
    /// Translate only this group; it may be repeated [default: all with commits in the topic]
    #[arg(short, long = "group", value_name = "GROUP")]
    groups: Vec<String>,
    /// The number of replicas, if the topic is created [default: the destination's]
    #[arg(short, long, value_parser = clap::value_parser!(i16).range(1..))]
    replicas: Option<i16>,
    /// A setting, if the topic is created. It otherwise has those of the source
    #[arg(short = 'c', long, value_name = "KEY=VALUE", value_parser = pair)]
    set: Vec<(String, String)>,
    /// Resume once the destination has had no record for this long
    #[arg(long, value_name = "SECONDS", default_value = "3", value_parser = seconds)]
    quiet: Duration,
    /// Go on past records that the source deleted before they were copied
    #[arg(long)]
    skip_lost: bool,
}

impl CopyTopic {
    /// The source limits a record's size after compression, so one that it holds may need both of these.
    pub fn defaults() -> Config {
        Config::default().compression(Codec::Lz4).max_request_size(16 << 20)
    }

    pub async fn run(self, client: &Client, json: bool) -> Outcome {
        // No setting may let a record be lost or repeated, or hide another writer's open transaction.
        let client = client.with(|config| {
            config.acks(Acks::All).idempotence(true).auto_create_topics(false).isolation(Isolation::ReadUncommitted)
        });
        let source = Source::open(&self).await?;
        let commits = Commits::read(&source, &self.groups).await?;
        if let Some(group) = self.groups.iter().find(|group| !commits.has(group)) {
            return refuse(format!("group {group} has no commit in {} at the source", self.topic));
        }
        let destination = Destination::prepare(client, &source, &self).await?;
        let lanes = resume::find_lanes(&source, &destination, self.quiet).await?;
        announce(&source, &destination, json)?;

        let stop = interruption()?;
        let mut pump = Pump::start(&source, &destination, lanes, stop.clone())?;
        let (mut round, mut shown) = (ROUND, Value::Null);
        loop {
            pump.run(if self.follow { Until::Time(Instant::now() + round) } else { Until::Ends }).await?;
            let began = Instant::now();
            let commits = Commits::read(&source, &self.groups).await?;
            if !self.follow {
                // Running groups have gone past the ends that were first aimed at.
                pump.run(Until::Ends).await?;
            }
            let is_stopped = stop.is_cancelled();
            let groups = commits.translate(&destination, &pump.lanes).await?;
            let (copied, remaining) = (pump.copied, pump.remaining().await?);
            let is_last = is_stopped || !self.follow;

            let value = json!({ "copied": copied, "remaining": remaining, "groups": groups, "final": is_last });
            if value != shown {
                pump.bar.suspend(|| tell(json, summary(copied, remaining, is_last.then_some(&groups)), &value))?;
            }
            if is_stopped && !self.follow {
                return refuse("interrupted: the same command resumes the copy");
            } else if is_last {
                return Ok(());
            }
            (round, shown) = (ROUND.max(COPYING_SHARE * began.elapsed()), value);
        }
    }
}

fn announce(source: &Source, destination: &Destination, json: bool) -> Outcome {
    let Destination { topic, is_created, differences, .. } = destination;
    let (verb, count) = (if *is_created { "Created" } else { "Found" }, topic.partitions.len());
    let mut text = format!("{verb} {} with {}.", topic.name, counted(count, "partition"));
    if !differences.rows.is_empty() {
        text += &format!(" These settings are not the source's:\n\n{differences}\n");
    }
    let value = json!({
        "from": *source.topic.name, "to": *topic.name, "partitions": count, "created": is_created,
        "differences": differences,
    });
    tell(json, text, &value)
}

fn summary(copied: u64, remaining: i64, groups: Option<&Table<4>>) -> String {
    let rest = match remaining {
        0 => "The source has no more.".into(),
        _ => format!("The source has up to {remaining} more, which are new or wait for an open transaction."),
    };
    format!("Copied {}. {rest}{}", counted(copied, "record"), groups.map(Table::section).unwrap_or_default())
}

/// Success says that the copy is done, so a closed pipe must not pass for it.
fn tell(json: bool, text: String, value: &Value) -> Outcome {
    report(json, text, value).or_else(|cause| refuse(format!("interrupted: {cause}")))
}
