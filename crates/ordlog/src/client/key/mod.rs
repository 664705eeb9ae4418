//! `ordlog key`

mod moves;
mod skew;
mod source;
mod trace;

use clap::{Args, Subcommand, ValueEnum};
use ordlog_client::KeyHash;
use serde_json::json;

use super::output::{Table, report};
use super::{Common, Outcome, refuse};

const WHERE_EXAMPLES: &str = "\
Examples:
  ordlog key where acc-1 acc-2 --partitions 12
  ordlog key where 123 --as long --topic orders";

/// See where keys go, how evenly, and what happened to one of them
#[derive(Args)]
#[command(
    after_help = "Examples:\n  ordlog key where acc-1 -p 12\n  ordlog key skew orders.csv -p 12 --key '{tenant}'"
)]
pub struct Key {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    common: Common,
}

#[derive(Subcommand)]
enum Verb {
    /// Show each key's partition under each partitioner
    #[command(after_help = WHERE_EXAMPLES)]
    Where {
        #[arg(required = true, value_name = "KEY", allow_negative_numbers = true)]
        keys: Vec<String>,
        /// The number of partitions
        #[arg(short, long, value_name = "N", value_parser = count, required_unless_present = "topic")]
        partitions: Option<i32>,
        /// Take the number of partitions from this topic
        #[arg(short, long, conflicts_with = "partitions")]
        topic: Option<String>,
        #[command(flatten)]
        spelling: Spelling,
    },
    Moves(moves::Moves),
    Skew(skew::Skew),
    Trace(trace::Trace),
}

#[derive(Args)]
struct Spelling {
    /// How the producer writes the key
    #[arg(long = "as", value_name = "TYPE", default_value = "text")]
    kind: Kind,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Text,
    /// Four bytes, as Java's IntegerSerializer writes
    Int,
    /// Eight bytes, as Java's LongSerializer writes
    Long,
    /// Any bytes, as consume --json prints them
    Base64,
}

impl Spelling {
    fn bytes(&self, key: &str) -> Outcome<Vec<u8>> {
        let (bytes, expected) = match self.kind {
            Kind::Text => (Some(key.into()), "text"),
            Kind::Int => (key.parse().ok().map(|number: i32| number.to_be_bytes().into()), "a 4-byte integer"),
            Kind::Long => (key.parse().ok().map(|number: i64| number.to_be_bytes().into()), "an 8-byte integer"),
            Kind::Base64 => (super::envelope::Data::Binary { base64: key.into() }.into_bytes().ok(), "base64"),
        };
        bytes.map_or_else(|| refuse(format!("the key {key:?} is not {expected}")), Ok)
    }
}

fn count(text: &str) -> Result<i32, &'static str> {
    text.parse().ok().filter(|count| (1..=1_000_000).contains(count)).ok_or("expected a number from 1 to 1000000")
}

impl Key {
    pub async fn run(self) -> Outcome {
        let common = &self.common;
        match self.verb {
            Verb::Where { keys, partitions, topic, spelling } => {
                let count = match topic {
                    Some(topic) => common.connect().await?.admin().topic(&topic).await?.partitions.len() as i32,
                    None => partitions.unwrap_or(1),
                };
                let mut table = Table::new(["key", "murmur2", "crc32", "fnv1a"], []);
                for key in keys {
                    let bytes = spelling.bytes(&key)?;
                    let [murmur2, crc32, fnv1a] = KeyHash::ALL.map(|hash| json!(hash.partition(&bytes, count)));
                    table.rows.push([json!(key), murmur2, crc32, fnv1a]);
                }
                let users = "murmur2 is the default of Java, KafkaJS, franz-go and ordlog, crc32 of librdkafka, and fnv1a of Sarama.";
                report(common.json, format_args!("{table}\n\n{users}"), &table)
            }
            Verb::Moves(moves) => moves.run(common).await,
            Verb::Skew(skew) => skew.run(common).await,
            Verb::Trace(trace) => trace.run(common).await,
        }
    }
}
