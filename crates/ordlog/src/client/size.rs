//! `ordlog topic size`

use clap::Args;
use ordlog_insight::sizing;
use ordlog_insight::words::list;

use super::output::{counted, report};
use super::{Outcome, refuse};

const EXAMPLES: &str = "\
Rates may be in any unit, such as records or MB per second, as long as all have the same.

Example:
  ordlog topic size --rate 5000 --consumer-rate 500";

/// Work out how many partitions a topic should have, and why
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Size {
    /// What the topic must carry at its peak
    #[arg(long, value_parser = rate)]
    rate: f64,
    /// What one consumer processes
    #[arg(long, value_name = "RATE", value_parser = rate)]
    consumer_rate: f64,
    /// What one partition can be written at [default: no limit]
    #[arg(long, value_name = "RATE", value_parser = rate)]
    partition_rate: Option<f64>,
    /// Room for catching up and for growth
    #[arg(long, value_name = "PERCENT", default_value_t = 20, value_parser = clap::value_parser!(u32).range(..=10_000))]
    headroom: u32,
}

fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|&rate: &f64| rate.is_finite() && rate > 0.0)
        .ok_or("expected a number above 0, such as 5000")
}

impl Size {
    pub fn run(&self, json: bool) -> Outcome {
        let Self { rate, consumer_rate, partition_rate, headroom } = *self;
        let Some(sizing) = sizing::size(rate, consumer_rate, partition_rate, headroom) else {
            return refuse("that would take over a million partitions: are the rates in the same unit?");
        };
        let mut lines = vec![
            format!("Choose {}.\n", counted(sizing.partitions, "partition")),
            format!(
                "Reading {rate} at {consumer_rate} each takes {}, and each needs a partition.",
                counted(sizing.for_consumers, "consumer")
            ),
        ];
        lines.extend(
            partition_rate
                .zip(sizing.for_writes)
                .map(|(each, count)| format!("Writing {rate} at {each} each takes {}.", counted(count, "partition"))),
        );
        lines.extend([
            format!("{} with {headroom}% headroom is {}.", sizing.needed, sizing.with_headroom),
            format!(
                "{} is the next count with many divisors: it gives equal shares to a group of {}.",
                sizing.partitions,
                list(&sizing.even_group_sizes)
            ),
            format!("If traffic may double, take {} now: adding partitions later moves keys.", sizing.multiple),
        ]);
        report(json, lines.join("\n"), &sizing)
    }
}
