//! `ordlog produce`

mod cells;
mod csv;
mod formats;
mod key;
mod ledger;
mod lines;
mod rows;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, UNIX_EPOCH};

use clap::{Args, ValueEnum};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use indicatif::ProgressBar;
use key::KeyTemplate;
use ledger::Ledger;
use lines::Parser;
use ordlog_client::{Codec, Config, ErrorCode, Options, Producer, Topic};
use rows::{BadRow, Chunk, Sink};
use tokio::sync::{mpsc, oneshot};

use super::escapes::Delimiter;
use super::output::{self, note};
use super::{Common, Failure, Outcome, interruption, pair, refuse};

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
    /// The file to read [default: standard input]
    file: Option<PathBuf>,
    /// What the input is [default: by the file's extension, or else lines; records if it is from consume --json]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// Split each line into key and value at the first of these
    #[arg(short = 'K', long, value_name = "DELIMITER", conflicts_with = "key")]
    key_delimiter: Option<Delimiter>,
    /// Build each key from the fields of JSON or CSV, as in '{tenant}:{order}'
    #[arg(short, long, value_name = "TEMPLATE")]
    key: Option<KeyTemplate>,
    /// With -K, send an empty key or value as null
    #[arg(short = 'Z', long, requires = "key_delimiter")]
    empty_as_null: bool,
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
    /// What separates CSV cells [default: whichever of , ; tab | fits]
    #[arg(long, value_name = "CHARACTER", value_parser = character)]
    delimiter: Option<char>,
    /// The line of a CSV file's header [default: the first after any title]
    #[arg(long, value_name = "N")]
    header_line: Option<u64>,
    /// The input's encoding, such as windows-1252 [default: UTF-8, or what a byte order mark says]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
    /// Leave out the records before this line
    #[arg(long, value_name = "N", default_value_t = 1)]
    from_line: u64,
    /// Name each bad row and go on, instead of stopping at the first
    #[arg(long)]
    skip_bad_rows: bool,
    /// Check the input and write nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// Each line is a value
    Lines,
    /// Each line is a JSON object, which is the value
    Jsonl,
    /// Each row becomes a JSON object, named by the header
    Csv,
    /// Each line is a whole record, as consume --json prints it
    Records,
}

fn character(text: &str) -> Result<char, &'static str> {
    String::from_utf8(text.parse::<Delimiter>()?.0)
        .ok()
        .and_then(|text| text.parse().ok())
        .ok_or("expected one character")
}

fn encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("expected an encoding, such as utf-8, utf-16le or windows-1252")
}

impl Produce {
    pub async fn run(self) -> Outcome<ExitCode> {
        let (parser, input) = (self.parser()?, self.open()?);
        let producer = if self.dry_run { None } else { Some(self.connect().await?) };
        let size = input.metadata().ok().filter(|file| file.is_file()).map(|file| file.len());
        let progress = size.map_or_else(ProgressBar::hidden, |size| output::progress(Some(size), "bytes"));
        if input.is_terminal() {
            note("Type a record on each line, and end with Ctrl-D.");
        }
        let (mut chunks, read) = self.read(progress.wrap_read(input), parser)?;

        let (interruption, mut ledger, mut next_line) = (interruption()?, Ledger::default(), self.from_line);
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

    fn parser(&self) -> Outcome<Box<dyn Parser + Send>> {
        let extension = self.file.as_ref().and_then(|file| Some(file.extension()?.to_str()?.to_lowercase()));
        let format = self.format.unwrap_or(match extension.as_deref() {
            _ if self.key_delimiter.is_some() => Format::Lines,
            _ if self.delimiter.is_some() || self.header_line.is_some() => Format::Csv,
            Some("csv" | "tsv") => Format::Csv,
            Some("jsonl" | "ndjson" | "json") => Format::Jsonl,
            _ if self.key.is_some() => Format::Jsonl,
            _ => Format::Lines,
        });
        if self.key.as_ref().is_some_and(|key| key.fields().next().is_none()) {
            return refuse("--key names no field, so all records would have one key: write a field as {name}");
        }
        let parser: Box<dyn Parser + Send> = match format {
            Format::Lines | Format::Records if self.key.is_some() => {
                return refuse("--key needs --format jsonl or csv");
            }
            Format::Lines => {
                let delimiter =
                    self.key_delimiter.as_ref().map(|delimiter| memchr::memmem::Finder::new(&delimiter.0).into_owned());
                Box::new(formats::Plain { delimiter, empty_is_null: self.empty_as_null })
            }
            _ if self.key_delimiter.is_some() => return refuse("-K needs --format lines; other formats take --key"),
            Format::Jsonl => Box::new(formats::JsonLines(self.key.clone())),
            Format::Csv => return Ok(Box::new(csv::Csv::new(self.key.clone(), self.delimiter, self.header_line))),
            Format::Records => Box::new(formats::Envelopes),
        };
        let is_chosen = self.format.is_some() || self.key.is_some() || self.key_delimiter.is_some();
        Ok(if is_chosen { parser } else { Box::new(formats::UnlessEnvelopes { other: parser, found: None }) })
    }

    fn open(&self) -> Outcome<File> {
        match self.file.as_ref().filter(|file| file.as_os_str() != "-") {
            Some(file) if file.is_dir() => refuse(format!("{} is a folder, not a file", file.display())),
            Some(file) => File::open(file).or_else(|cause| refuse(format!("cannot open {}: {cause}", file.display()))),
            None => Ok(io::stdin().as_fd().try_clone_to_owned().map_err(Failure::Setup)?.into()),
        }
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

    /// Reads on a thread of its own, which may wait for input for ever and is not waited for.
    fn read(&self, input: impl io::Read + Send + 'static, mut parser: Box<dyn Parser + Send>) -> Outcome<Reading> {
        let (mut sink, chunks) = Sink::new(self.from_line, self.skip_bad_rows);
        let (done, result) = oneshot::channel();
        let text =
            DecodeReaderBytesBuilder::new().encoding(self.encoding).utf8_passthru(true).strip_bom(true).build(input);
        let read = move || {
            let parsed = lines::parse(text, &mut *parser, &mut sink);
            sink.flush();
            done.send(parsed).ok();
        };
        std::thread::Builder::new().spawn(read).map_err(Failure::Setup)?;
        Ok((chunks, result))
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

/// The rows, and then how the input ended.
type Reading = (mpsc::Receiver<Chunk>, oneshot::Receiver<Result<(), BadRow>>);
