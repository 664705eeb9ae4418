//! Reads rows, each with a key and a value, from a file or standard input: lines, JSON Lines or CSV.

mod cells;
mod csv;
mod formats;
mod lines;
mod rows;
mod template;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
pub use formats::json_keys;
use indicatif::ProgressBar;
use lines::Parser;
use rows::Sink;
pub use rows::{BadRow, Chunk};
pub use template::KeyTemplate;
use tokio::sync::{mpsc, oneshot};

use super::escapes::Delimiter;
use super::output::{self, note};
use super::{Failure, Outcome, refuse};

#[derive(Args)]
pub struct Input {
    /// The file to read [default: standard input]
    pub file: Option<PathBuf>,
    /// What the input is [default: by the file's extension, or else lines; records if it is from consume --json]
    #[arg(long, ignore_case = true)]
    format: Option<Format>,
    /// Split each line into key and value at the first of these
    #[arg(short = 'K', long, value_name = "DELIMITER", conflicts_with = "key")]
    key_delimiter: Option<Delimiter>,
    /// With -K, take an empty key or value for null
    #[arg(short = 'Z', long, requires = "key_delimiter")]
    empty_as_null: bool,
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
    pub from_line: u64,
    /// Name each bad row and go on, instead of stopping at the first
    #[arg(long)]
    pub skip_bad_rows: bool,
}

/// What of each row is needed.
#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Records,
    /// A line without a key delimiter is then a key.
    Keys,
}

/// Input that is open, and has not been read yet.
pub struct Opened {
    file: File,
    parser: Box<dyn Parser + Send>,
}

pub struct Reading {
    /// With several key templates, each row comes once for each, in their order.
    pub chunks: mpsc::Receiver<Chunk>,
    pub end: oneshot::Receiver<Result<(), BadRow>>,
    pub progress: ProgressBar,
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

impl Input {
    pub fn open(&self, keys: &[KeyTemplate], need: Need) -> Outcome<Opened> {
        let parser = self.parser(keys, need)?;
        let file = match self.file.as_ref().filter(|file| file.as_os_str() != "-") {
            Some(file) if file.is_dir() => refuse(format!("{} is a folder, not a file", file.display())),
            Some(file) => File::open(file).or_else(|cause| refuse(format!("cannot open {}: {cause}", file.display()))),
            None => Ok(io::stdin().as_fd().try_clone_to_owned().map_err(Failure::Setup)?.into()),
        };
        Ok(Opened { file: file?, parser })
    }

    fn parser(&self, keys: &[KeyTemplate], need: Need) -> Outcome<Box<dyn Parser + Send>> {
        let extension = self.file.as_ref().and_then(|file| Some(file.extension()?.to_str()?.to_lowercase()));
        let format = self.format.unwrap_or(match extension.as_deref() {
            _ if self.key_delimiter.is_some() => Format::Lines,
            _ if self.delimiter.is_some() || self.header_line.is_some() => Format::Csv,
            Some("csv" | "tsv") => Format::Csv,
            Some("jsonl" | "ndjson" | "json") => Format::Jsonl,
            _ if !keys.is_empty() => Format::Jsonl,
            _ => Format::Lines,
        });
        if keys.iter().any(|key| key.fields().next().is_none()) {
            return refuse("--key names no field, so all records would have one key: write a field as {name}");
        }
        let parser: Box<dyn Parser + Send> = match format {
            Format::Lines | Format::Records if !keys.is_empty() => return refuse("--key needs --format jsonl or csv"),
            Format::Lines => {
                let delimiter =
                    self.key_delimiter.as_ref().map(|delimiter| memchr::memmem::Finder::new(&delimiter.0).into_owned());
                Box::new(formats::Plain { delimiter, empty_is_null: self.empty_as_null, is_key: need == Need::Keys })
            }
            _ if self.key_delimiter.is_some() => return refuse("-K needs --format lines; other formats take --key"),
            Format::Jsonl => Box::new(formats::JsonLines(keys.into())),
            Format::Csv => return Ok(Box::new(csv::Csv::new(keys.into(), self.delimiter, self.header_line))),
            Format::Records => Box::new(formats::Envelopes),
        };
        let is_chosen = self.format.is_some() || !keys.is_empty() || self.key_delimiter.is_some();
        Ok(if is_chosen { parser } else { Box::new(formats::UnlessEnvelopes { other: parser, found: None }) })
    }

    /// Reads on a thread of its own, which may wait for input for ever and is not waited for.
    pub fn read(&self, Opened { file, mut parser }: Opened) -> Outcome<Reading> {
        let size = file.metadata().ok().filter(|file| file.is_file()).map(|file| file.len());
        let progress = size.map_or_else(ProgressBar::hidden, |size| output::progress(Some(size), "bytes"));
        if file.is_terminal() {
            note("Type one on each line, and end with Ctrl-D.");
        }
        let ((mut sink, chunks), (done, end)) = (Sink::new(self.from_line, self.skip_bad_rows), oneshot::channel());
        let mut decoder = DecodeReaderBytesBuilder::new();
        let text = decoder.encoding(self.encoding).utf8_passthru(true).strip_bom(true).build(progress.wrap_read(file));
        let read = move || {
            let parsed = lines::parse(text, &mut *parser, &mut sink);
            sink.flush();
            done.send(parsed).ok();
        };
        std::thread::Builder::new().spawn(read).map_err(Failure::Setup)?;
        Ok(Reading { chunks, end, progress })
    }
}
