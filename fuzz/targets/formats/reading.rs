//! Runs a parser over text on one thread.

use std::cell::RefCell;
use std::io::{self, Read};

use ordlog_fuzz::memory;

use crate::client::lines::{self, Parser};
use crate::client::rows::{BadRow, Chunk, Sink};

#[derive(Debug, PartialEq)]
pub struct Row {
    pub line: u64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    pub rows: Vec<Row>,
    pub skipped: Vec<BadRow>,
    pub end: Option<BadRow>,
}

/// The text arrives `step` bytes at a time.
pub fn read(text: &[u8], step: usize, parser: &mut dyn Parser, skips_bad_rows: bool) -> Outcome {
    let mut outcome = Outcome::default();
    outcome.end = run(Drip(text, step), parser, skips_bad_rows, |Chunk { bytes, rows, skipped }| {
        outcome.skipped.extend(skipped);
        outcome.rows.extend(rows.into_iter().map(|row| Row {
            line: row.line,
            key: row.key.map(|range| bytes[range].to_vec()),
            value: row.value.map(|range| bytes[range].to_vec()),
            headers: row.details.map(|details| details.headers).unwrap_or_default(),
        }));
    });
    assert!(outcome.rows.is_sorted_by(|one, next| one.line < next.line));
    outcome
}

/// Makes a file of 16 KiB by repeating the last line. A few chunks of its rows are all that may be in memory.
pub fn read_long(text: &[u8], parser: &mut dyn Parser) {
    let Some(last) = text.split_inclusive(|&byte| byte == b'\n').next_back() else { return };
    let long = [text, &last.repeat((16 << 10) / last.len())].concat();
    memory::within(8 << 20, || run(Drip(&long, usize::MAX), parser, true, drop));
}

fn run(input: Drip, parser: &mut dyn Parser, skips_bad_rows: bool, take: impl FnMut(Chunk)) -> Option<BadRow> {
    let (mut sink, chunks) = Sink::new(1, skips_bad_rows);
    let taker = RefCell::new((chunks, take));
    let drain = || {
        let (chunks, take) = &mut *taker.borrow_mut();
        std::iter::from_fn(|| chunks.try_recv().ok()).for_each(take);
    };
    let end = lines::parse(input, &mut Draining(parser, &drain), &mut sink).err();
    drain();
    sink.flush();
    drain();
    end
}

struct Drip<'a>(&'a [u8], usize);

impl Read for Drip<'_> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let most = into.len().min(self.1);
        self.0.read(&mut into[..most])
    }
}

/// Takes the chunks before each line, since the sink waits while two are untaken.
struct Draining<'a>(&'a mut dyn Parser, &'a dyn Fn());

impl Parser for Draining<'_> {
    fn line(&mut self, number: u64, line: &[u8], sink: &mut Sink) -> Result<(), BadRow> {
        self.1();
        self.0.line(number, line, sink)
    }

    fn end(&mut self, sink: &mut Sink) -> Result<(), BadRow> {
        self.0.end(sink)
    }
}
