//! `ordlog parked`

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use clap::{Args, Subcommand};
use ordlog_client::processor::{DeadLetters, ParkedKey};
use serde_json::json;

use super::envelope::Data;
use super::output::{Consent, Table, counted, report};
use super::{Common, Outcome, refuse};

const EXAMPLES: &str = "\
Examples:
  ordlog parked list orders.failed
  ordlog parked replay orders.failed -g billing --key acc-7
  ordlog parked drop orders.failed -g billing --all --yes";

/// List, replay and drop the keys that a processor has parked in a dead-letter topic
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Parked {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Verb {
    /// Show each parked key, how many of its records wait, and why
    #[command(after_help = EXAMPLES)]
    List {
        /// The dead-letter topic
        topic: String,
        /// Only this group's keys
        #[arg(short, long)]
        group: Option<String>,
    },
    /// Have the group handle keys' parked records in order, and then their new ones
    #[command(after_help = EXAMPLES)]
    Replay(Choice),
    /// Give up keys' parked records, so that their new ones are handled again
    #[command(after_help = EXAMPLES)]
    Drop(Choice),
}

#[derive(Args)]
struct Choice {
    /// The dead-letter topic
    topic: String,
    /// The group that parked them
    #[arg(short, long)]
    group: String,
    /// This key; it may be repeated
    #[arg(short, long = "key", value_name = "KEY", required_unless_present = "all", conflicts_with = "all")]
    keys: Vec<OsString>,
    /// Every parked key of the group
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    consent: Consent,
}

impl Parked {
    pub async fn run(self) -> Outcome {
        let (topic, group) = match &self.verb {
            Verb::List { topic, group } => (topic, group.as_ref()),
            Verb::Replay(choice) | Verb::Drop(choice) => (&choice.topic, Some(&choice.group)),
        };
        let (letters, json) = (DeadLetters::open(&self.common.connect().await?, topic).await?, self.common.json);
        let mut keys = letters.list().await?;
        keys.retain(|key| group.is_none_or(|group| key.group == *group));
        let (Verb::Replay(choice) | Verb::Drop(choice)) = &self.verb else {
            let table = table(&keys);
            return report(json, &table, &table);
        };
        let is = |parked: &ParkedKey, name: &OsString| parked.key.as_deref() == Some(name.as_bytes());
        if let Some(name) = choice.keys.iter().find(|name| !keys.iter().any(|parked| is(parked, name))) {
            return refuse(format!("group {} has not parked the key {name:?} in {topic}", choice.group));
        }
        keys.retain(|parked| choice.all || choice.keys.iter().any(|name| is(parked, name)));
        let (replays, count) = (matches!(self.verb, Verb::Replay(_)), counted(keys.len(), "key"));
        let (question, done) = match replays {
            true => (format!("Replay {count}?"), format!("The group's processor will replay {count}.")),
            false => (format!("Give up the records of {count} for good?"), format!("Dropped {count}.")),
        };
        let action = async {
            for key in &keys {
                if replays { letters.replay(key).await? } else { letters.discard(key).await? }
            }
            Ok(())
        };
        choice.consent.act(json, &table(&keys), &question, &done, action).await
    }
}

fn table(keys: &[ParkedKey]) -> Table<8> {
    let row = |parked: &ParkedKey| {
        [
            json!(parked.group),
            json!(*parked.source.topic),
            json!(parked.source.partition),
            json!(parked.key.as_deref().map(Data::new)),
            json!(parked.records),
            json!(parked.offset),
            json!(if parked.replaying { "replaying" } else { "parked" }),
            json!(parked.error),
        ]
    };
    Table::new(["group", "topic", "partition", "key", "records", "offset", "state", "error"], keys.iter().map(row))
}
