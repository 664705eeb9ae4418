//! The options of the commands that run a processor.

use std::time::Duration;

use clap::{Args, ValueEnum};
use ordlog_client::processor::{Backoff, Exhausted, Order, Processor};
use ordlog_client::{Client, Topic};

use super::{Outcome, interruption};

#[derive(Args)]
#[command(next_help_heading = "Processing")]
pub struct Processing {
    /// Which records must stay in order [default: key]
    #[arg(long)]
    order: Option<Ordering>,
    /// How often a record is tried, with pauses that double from 0.1 s to 30 s [default: 10]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    attempts: Option<u32>,
    /// An attempt that takes longer has failed [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// Park a record that has run out of attempts here, with its key's later ones, instead of stopping
    #[arg(long, value_name = "TOPIC")]
    dead_letter: Option<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Ordering {
    Key,
    Partition,
    None,
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    parsed.filter(|time| !time.is_zero()).ok_or("expected a number of seconds above 0")
}

impl Processing {
    /// It drains and commits at Ctrl-C or SIGTERM.
    pub fn processor(&self, client: &Client, topic: &str, group: &str) -> Outcome<Processor> {
        let order = match self.order {
            None | Some(Ordering::Key) => Order::Key,
            Some(Ordering::Partition) => Order::Partition,
            Some(Ordering::None) => Order::None,
        };
        Ok(client
            .processor(&Topic::new(topic), group)
            .order(order)
            .retry(self.attempts.into_iter().fold(Backoff::exponential(), Backoff::attempts))
            .timeout(self.timeout.unwrap_or(Duration::from_secs(30)))
            .on_exhausted(self.dead_letter.clone().map_or(Exhausted::Stop, Exhausted::DeadLetter))
            .shutdown_on(interruption()?.cancelled_owned()))
    }
}
