//! Carries rows from the thread that reads to the one that uses them, many at a time.

use std::ops::Range;

use tokio::sync::mpsc;

/// A little input can make far more, since each row of a CSV file repeats the header's names.
const FULL_CHUNK_BYTES: usize = 1 << 20;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("line {line}: {cause}")]
pub struct BadRow {
    pub line: u64,
    pub cause: String,
    /// Whether later rows can still be told apart.
    pub skippable: bool,
}

impl BadRow {
    pub fn new(line: u64, cause: impl Into<String>) -> Self {
        Self { line, cause: cause.into(), skippable: true }
    }

    pub fn fatal(line: u64, cause: impl Into<String>) -> Self {
        Self { skippable: false, ..Self::new(line, cause) }
    }
}

#[derive(Default)]
pub struct Chunk {
    pub bytes: Vec<u8>,
    pub rows: Vec<Row>,
    pub skipped: Vec<BadRow>,
}

pub struct Row {
    pub line: u64,
    pub key: Option<Range<usize>>,
    pub value: Option<Range<usize>>,
    pub details: Option<Box<Details>>,
}

/// What only whole records have.
pub struct Details {
    pub partition: Option<i32>,
    pub timestamp: Option<i64>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

pub struct Sink {
    chunk: Chunk,
    /// The size of the causes of the chunk's skipped rows.
    skipped_bytes: usize,
    chunks: mpsc::Sender<Chunk>,
    first_line: u64,
    skips_bad_rows: bool,
}

impl Sink {
    pub fn new(first_line: u64, skips_bad_rows: bool) -> (Self, mpsc::Receiver<Chunk>) {
        let (chunks, receiver) = mpsc::channel(2);
        (Self { chunk: Chunk::default(), skipped_bytes: 0, chunks, first_line, skips_bad_rows }, receiver)
    }

    #[inline]
    pub fn push(&mut self, line: u64, key: Option<&[u8]>, value: Option<&[u8]>, details: Option<Box<Details>>) {
        if line >= self.first_line {
            let Chunk { bytes, rows, .. } = &mut self.chunk;
            let mut store = |part: &[u8]| {
                bytes.extend_from_slice(part);
                bytes.len() - part.len()..bytes.len()
            };
            rows.push(Row { line, key: key.map(&mut store), value: value.map(&mut store), details });
        }
    }

    /// One row for each key, or else one without a key.
    pub fn push_keyed(&mut self, line: u64, keys: &[String], value: &[u8]) {
        let keys = keys.iter().map(|key| Some(key.as_bytes())).chain(keys.is_empty().then_some(None));
        keys.for_each(|key| self.push(line, key, Some(value), None));
    }

    /// Lets a bad row pass if it lies before the first line, or if the user has asked for that.
    #[inline]
    pub fn tolerate(&mut self, result: Result<(), BadRow>) -> Result<(), BadRow> {
        match result {
            Err(row) if row.skippable && row.line < self.first_line => {}
            Err(row) if row.skippable && self.skips_bad_rows => {
                self.skipped_bytes += row.cause.len();
                self.chunk.skipped.push(row);
            }
            result => return result,
        }
        Ok(())
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.chunk.bytes.len() + self.skipped_bytes >= FULL_CHUNK_BYTES
    }

    /// Tells whether more rows are wanted.
    pub fn flush(&mut self) -> bool {
        let Chunk { bytes, rows, skipped } = &self.chunk;
        if rows.is_empty() && skipped.is_empty() {
            return !self.chunks.is_closed();
        }
        let next = Chunk {
            bytes: Vec::with_capacity(bytes.len() * 9 / 8),
            rows: Vec::with_capacity(rows.len() * 9 / 8),
            skipped: Vec::new(),
        };
        self.skipped_bytes = 0;
        self.chunks.blocking_send(std::mem::replace(&mut self.chunk, next)).is_ok()
    }
}
