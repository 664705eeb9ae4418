//! Splits input into numbered lines, whichever line ends it has.

use std::io::{ErrorKind, Read};

use memchr::memchr;

use super::rows::{BadRow, Sink};

const READ_BYTES: usize = 256 << 10;
/// No broker takes a record of this size without being told to, and a file that has no lines must not fill the memory.
pub const MAX_ROW_BYTES: usize = 32 << 20;

/// Turns lines into rows.
pub trait Parser {
    fn line(&mut self, number: u64, line: &[u8], sink: &mut Sink) -> Result<(), BadRow>;

    fn end(&mut self, _: &mut Sink) -> Result<(), BadRow> {
        Ok(())
    }
}

/// Passes rows on before each read, so that none waits for input that is slow to come.
pub fn parse(mut input: impl Read, parser: &mut (impl Parser + ?Sized), sink: &mut Sink) -> Result<(), BadRow> {
    let (mut buffer, mut filled, mut number, mut line_end) = (vec![0; READ_BYTES], 0, 1, None);
    loop {
        if !sink.flush() {
            return Ok(());
        } else if filled >= MAX_ROW_BYTES {
            return Err(BadRow::new(number, format!("it is longer than {MAX_ROW_BYTES} bytes")));
        } else if filled == buffer.len() {
            buffer.resize(2 * filled, 0);
        }
        let count = match input.read(&mut buffer[filled..]) {
            Err(cause) if cause.kind() == ErrorKind::Interrupted => continue,
            count => count.map_err(|cause| BadRow::new(number, format!("it cannot be read: {cause}")))?,
        };
        filled += count;
        // A lone CR ends lines only in input that begins without any LF, and elsewhere it is data.
        line_end = line_end.or_else(|| match memchr(b'\n', &buffer[..filled]) {
            Some(_) => Some(b'\n'),
            None => memchr(b'\r', &buffer[..filled]).filter(|_| count == 0 || filled == buffer.len()).map(|_| b'\r'),
        });
        let mut start = 0;
        let unterminated = (count == 0 && filled > 0 && Some(buffer[filled - 1]) != line_end).then_some(filled);
        for end in memchr::memchr_iter(line_end.unwrap_or(b'\n'), &buffer[..filled]).chain(unterminated) {
            let line = &buffer[start..end];
            let line = if line_end == Some(b'\r') { line.strip_prefix(b"\n") } else { line.strip_suffix(b"\r") }
                .unwrap_or(line);
            let parsed = parser.line(number, line, sink);
            sink.tolerate(parsed)?;
            if sink.is_full() && !sink.flush() {
                return Ok(());
            }
            (start, number) = (end + 1, number + 1);
        }
        if count == 0 {
            let ended = parser.end(sink);
            return sink.tolerate(ended);
        }
        buffer.copy_within(start..filled, 0);
        filled -= start;
    }
}

#[cfg(test)]
mod tests {
    use super::super::csv::Csv;
    use super::super::formats::Plain;
    use super::*;

    /// The count of rows, good or bad, and the bytes in the largest chunk.
    fn chunked(text: String, mut parser: impl Parser + Send + 'static) -> (usize, usize) {
        let (mut sink, mut chunks) = Sink::new(1, true);
        std::thread::spawn(move || parse(text.as_bytes(), &mut parser, &mut sink).map(|()| sink.flush()));
        std::iter::from_fn(|| chunks.blocking_recv()).fold((0, 0), |(count, largest), chunk| {
            let bytes = chunk.bytes.len() + chunk.skipped.iter().map(|row| row.cause.len()).sum::<usize>();
            (count + chunk.rows.len() + chunk.skipped.len(), bytes.max(largest))
        })
    }

    #[test]
    fn short_lines_that_make_long_rows_or_errors_come_in_small_chunks() {
        let (long, lines) = ("j".repeat(2000), "c\n".repeat(2000));
        let delimiter = Some(memchr::memmem::Finder::new(&long).into_owned());
        for (count, largest) in [
            chunked(format!("{long}\n{lines}"), Csv::default()),
            chunked(lines, Plain { delimiter, empty_is_null: false, is_key: false }),
        ] {
            assert!(count == 2000 && largest < 2 << 20, "{count} rows, {largest} bytes");
        }
    }
}
