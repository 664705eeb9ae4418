//! `ordlog produce`

mod ledger;

use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use clap::Args;
use indicatif::ProgressBar;
use ledger::Ledger;
use ordlog_client::{Codec, Config, ErrorCode, Options, Producer, Topic};

use super::input::{BadRow, Chunk, Input, KeyTemplate, Need, Reading};
use super::output::{self, note};
use super::{Common, Outcome, interruption, pair};

/// How long a broker gets to create a missing topic.
const CREATION: Duration = Duration::from_secs(5);

/// Enough to keep three brokers busy.
const BUFFER_BYTES: usize = 16 << 20;

const EXAMPLES: &str = "\
Exit status:
  0 everything was written   1 nothing was   3 a part was   4 the fate of some records is unknown

Examples:
  echo 'acc-1:deposited 100' | ordlog produce events -K :
  ordlog produce orders orders.csv --key '{tenant}:{order}'
  ordlog produce orders orders.jsonl --key '{customer.id}' -z lz4
  ordlog consume orders -e --json | ordlog produce orders-copy";

/// Write records from lines, JSON Lines or CSV
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Produce {
    topic: String,
    #[command(flatten)]
    input: Input,
    /// Build each key from the fields of JSON or CSV, as in '{tenant}:{order}'
    #[arg(short, long, value_name = "TEMPLATE")]
    key: Option<KeyTemplate>,
    /// A header for every record
    #[arg(short = 'H', long = "header", value_name = "NAME=VALUE", value_parser = pair)]
    headers: Vec<(String, String)>,
    /// Send everything to this partition
    #[arg(short, long, value_name = "N")]
    partition: Option<i32>,
    /// Send each record from consume --json to the partition that it came from, instead of by its key
    #[arg(long, conflicts_with = "partition")]
    keep_partitions: bool,
    /// none, gzip, snappy, lz4 or zstd
    #[arg(short = 'z', long, value_name = "CODEC")]
    compression: Option<Codec>,
    /// Check the input and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    common: Common,
}

impl Produce {
    pub async fn run(self) -> Outcome<ExitCode> {
        let input = self.input.open(self.key.as_slice(), Need::Records)?;
        let producer = if self.dry_run { None } else { Some(self.connect().await?) };
        let Reading { mut chunks, end: read, progress } = self.input.read(input)?;

        let (interruption, mut ledger, mut next_line) = (interruption()?, Ledger::default(), self.input.from_line);
        let stop = loop {
            let chunk = tokio::select! {
                biased;
                () = interruption.cancelled() => break Some(BadRow::new(next_line, "interrupted before it was sent")),
                chunk = chunks.recv() => chunk,
                () = ledger.failure() => None,
            };
            match chunk.filter(|_| ledger.error.is_none()) {
                Some(chunk) => {
                    if let Err(refused) = self.send(&chunk, producer.as_ref(), &mut ledger, &progress).await {
                        break Some(refused);
                    }
                    next_line = chunk.rows.last().map_or(next_line, |row| row.line + 1);
                    ledger.catch_up().await;
                }
                None if ledger.error.is_some() => break Some(BadRow::new(next_line, "an earlier record failed")),
                None => {
                    break read
                        .await
                        .unwrap_or_else(|_| Err(BadRow::new(next_line, "the input could not be read")))
                        .err();
                }
            }
        };
        drop((chunks, producer));
        ledger.wait_until(0).await;
        progress.finish_and_clear();
        ledger.stopped_at = stop.as_ref().map(|row| row.line);
        ledger.error = ledger.error.take().or(stop.map(|row| row.to_string()));
        self.report(&ledger)
    }

    fn report(&self, ledger: &Ledger) -> Outcome<ExitCode> {
        if let Some(error) = &ledger.error {
            note(format_args!("error: {error}"));
        }
        // The exit status must tell what was written, even to a caller that has closed the pipe.
        if let Err(cause) = output::report(self.common.json, ledger.summary(&self.topic, self.dry_run), ledger) {
            tracing::debug!("{cause}");
        }
        Ok(ledger.status(self.dry_run))
    }

    async fn connect(&self) -> Outcome<Producer> {
        let client = self.common.connect_with(Config::default().buffer_memory(BUFFER_BYTES)).await?;
        let mut client = client.with(|config| self.compression.into_iter().fold(config, Config::compression));
        match client.admin().topic(&self.topic).await {
            Err(error) if error.code() == Some(ErrorCode::UnknownTopicOrPartition) => {
                note(format_args!("Topic {} does not exist yet: asking the broker to create it.", self.topic));
                client = client.with(|config| config.topic_wait(CREATION));
            }
            topic => drop(topic?),
        }
        Ok(client.producer(&Topic::new(&*self.topic))?)
    }

    /// Stops at the first row that the producer does not accept.
    async fn send(
        &self,
        chunk: &Chunk,
        producer: Option<&Producer>,
        ledger: &mut Ledger,
        progress: &ProgressBar,
    ) -> Result<(), BadRow> {
        for row in &chunk.skipped {
            progress.suspend(|| note(format_args!("skipped {row}")));
            ledger.skipped += 1;
        }
        let Some(producer) = producer else {
            ledger.written += chunk.rows.len() as u64;
            return Ok(());
        };
        let headers: Vec<_> =
            self.headers.iter().map(|(name, value)| (name.as_str(), Some(value.as_bytes()))).collect();
        let now = UNIX_EPOCH.elapsed().ok().map(|since| since.as_millis() as i64);
        for row in &chunk.rows {
            let all_headers: Vec<_>;
            let mut options = Options { partition: self.partition, timestamp: now, headers: &headers };
            if let Some(details) = &row.details {
                all_headers = details
                    .headers
                    .iter()
                    .map(|(name, value)| (name.as_str(), value.as_deref()))
                    .chain(headers.clone())
                    .collect();
                let partition = self.partition.or(details.partition.filter(|_| self.keep_partitions));
                options = Options { partition, timestamp: details.timestamp.or(now), headers: &all_headers };
            }
            let [key, value] = [&row.key, &row.value].map(|part| part.clone().map(|range| &chunk.bytes[range]));
            let delivery = producer.enqueue_with(key, value, &options).await;
            ledger.sent(row.line, delivery.map_err(|error| BadRow::new(row.line, error.cause().to_string()))?);
        }
        Ok(())
    }
}
