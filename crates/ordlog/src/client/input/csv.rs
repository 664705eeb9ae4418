//! CSV with a header. Each row becomes a JSON object of strings, so that `007` and `1,50` stay as they were typed.

use std::cmp::Reverse;

use super::cells::{Splitter, UNCLOSED};
use super::lines::Parser;
use super::rows::{BadRow, Sink};
use super::template::{KeyTemplate, position};
use crate::client::output::{counted, note};

const DELIMITERS: [char; 4] = [',', ';', '\t', '|'];
/// How many lines are looked at to find the delimiter and the header.
const SAMPLE_LINES: usize = 30;

#[derive(Default)]
pub struct Csv {
    pub keys: Vec<KeyTemplate>,
    pub delimiter: Option<char>,
    pub header_line: Option<u64>,
    sample: Vec<(u64, Vec<u8>)>,
    table: Option<Table>,
}

struct Table {
    splitter: Splitter,
    header_line: u64,
    /// Empty for the columns that a spreadsheet adds at the side.
    names: Vec<String>,
    /// Whether the file sets its cells apart with spaces, as its header shows.
    is_padded: bool,
    row_line: u64,
}

/// A row and the line that it starts on.
type Numbered = (u64, Vec<String>);

fn filled(cells: &[String]) -> usize {
    cells.iter().filter(|cell| !cell.trim().is_empty()).count()
}

impl Parser for Csv {
    fn line(&mut self, number: u64, line: &[u8], sink: &mut Sink) -> Result<(), BadRow> {
        if let Some(table) = &mut self.table {
            return table.line(number, line, &self.keys, sink);
        }
        let declared = line.strip_prefix(b"sep=").filter(|_| number == 1).and_then(|rest| rest.first());
        if let Some(&delimiter) = declared {
            self.delimiter.get_or_insert(delimiter.into());
        } else if self.header_line.is_none_or(|header| number >= header) && !(self.sample.is_empty() && line.is_empty())
        {
            self.sample.push((number, line.to_vec()));
        }
        if self.sample.len() >= SAMPLE_LINES { self.begin(sink) } else { Ok(()) }
    }

    fn end(&mut self, sink: &mut Sink) -> Result<(), BadRow> {
        if self.table.is_none() {
            self.begin(sink)?;
        }
        let unclosed = self.table.as_ref().filter(|table| table.splitter.is_mid_row());
        unclosed.map_or(Ok(()), |table| Err(BadRow::fatal(table.row_line, UNCLOSED)))
    }
}

impl Csv {
    pub fn new(keys: Vec<KeyTemplate>, delimiter: Option<char>, header_line: Option<u64>) -> Self {
        Self { keys, delimiter, header_line, ..Self::default() }
    }

    /// Settles the layout, and goes through the lines that have waited for it.
    fn begin(&mut self, sink: &mut Sink) -> Result<(), BadRow> {
        let Some(&(first_line, _)) = self.sample.first() else { return Ok(()) };
        let delimiter = self.delimiter.map_or_else(|| self.guess_delimiter(first_line), Ok)?;
        let rows = self.sampled_rows(delimiter);
        let header_line = self.header_line.or_else(|| self.find_header(&rows)).unwrap_or(first_line);
        let mut splitter = Splitter::new(delimiter);
        for (line, text) in self.sample.iter().take_while(|(line, _)| *line < header_line) {
            // It may be the real header, and then the first row would be lost.
            let parsed = splitter.feed(&String::from_utf8_lossy(text));
            parsed.map_err(|cause| BadRow::fatal(*line, format!("{cause}; if it is a title, pass --header-line")))?;
        }
        for (line, _) in rows.iter().take_while(|(line, _)| *line < header_line) {
            note(format_args!("Line {line} is taken for a title, and line {header_line} for the header."));
        }
        let header = rows.iter().find(|(line, _)| *line == header_line).map_or(&[][..], |(_, cells)| cells);
        if let Some(number) =
            header.iter().find(|cell| self.header_line.is_none() && cell.trim().parse().is_ok_and(f64::is_finite))
        {
            return Err(BadRow::fatal(
                header_line,
                format!(
                    "{number:?} does not look like a column's name: add a header, or name its line with --header-line"
                ),
            ));
        }
        let table =
            Table { splitter: Splitter::new(delimiter), header_line, names: Vec::new(), is_padded: false, row_line: 0 };
        let table = self.table.insert(table);
        for (number, line) in std::mem::take(&mut self.sample).into_iter().filter(|(number, _)| *number >= header_line)
        {
            let parsed = table.line(number, &line, &self.keys, sink);
            sink.tolerate(parsed)?;
        }
        Ok(())
    }

    /// The sample's rows that have anything in them.
    fn sampled_rows(&self, delimiter: char) -> Vec<Numbered> {
        let (mut splitter, mut start) = (Splitter::new(delimiter), 0);
        let rows = self.sample.iter().filter_map(|(number, line)| {
            start = if splitter.is_mid_row() { start } else { *number };
            Some((start, splitter.feed(&String::from_utf8_lossy(line)).ok()??))
        });
        rows.filter(|(_, cells)| filled(cells) > 0).collect()
    }

    /// The one that gives the most rows of equal width.
    fn guess_delimiter(&self, first_line: u64) -> Result<char, BadRow> {
        let mut scores = DELIMITERS.map(|delimiter| {
            let rows = self.sampled_rows(delimiter);
            let score = |(_, cells): &Numbered| {
                (rows.iter().filter(|(_, other)| other.len() == cells.len()).count(), cells.len())
            };
            (rows.iter().filter(|(_, cells)| cells.len() > 1).map(score).max().unwrap_or_default(), delimiter)
        });
        scores.sort_by_key(|(score, _)| Reverse(*score));
        match scores {
            [(best, one), (next, other), ..] if best == next && best.0 > 0 => Err(BadRow::fatal(
                first_line,
                format!("both {one:?} and {other:?} could be the delimiter: choose with --delimiter"),
            )),
            [(_, best), ..] => Ok(best),
        }
    }

    /// The first row with the key's fields, or else the first with several cells, unless most rows have just one.
    fn find_header(&self, rows: &[Numbered]) -> Option<u64> {
        let has_key = |cells: &[String]| {
            let found = |field| position(cells.iter().map(|cell| cell.trim()), field).is_ok();
            !self.keys.is_empty() && self.keys.iter().flat_map(KeyTemplate::fields).all(found)
        };
        let wide = || rows.iter().filter(|(_, cells)| filled(cells) > 1);
        let titles = rows.iter().take_while(|(_, cells)| filled(cells) == 1).count();
        let is_single_column = wide().count() < 2 && titles > 0
            || rows.iter().skip(titles).filter(|(_, cells)| cells.len() == 1).count() >= wide().count();
        let header = rows
            .iter()
            .find(|(_, cells)| has_key(cells))
            .or(wide().next().filter(|_| !is_single_column))
            .or(rows.first());
        header.map(|(line, _)| *line)
    }
}

impl Table {
    fn line(&mut self, number: u64, line: &[u8], keys: &[KeyTemplate], sink: &mut Sink) -> Result<(), BadRow> {
        let spans_lines = self.splitter.is_mid_row();
        self.row_line = if spans_lines { self.row_line } else { number };
        let (row_line, is_header) = (self.row_line, self.names.is_empty());
        let bad = |cause: String| BadRow { line: row_line, cause, skippable: !is_header && !spans_lines };
        let not_text =
            |_| BadRow::fatal(row_line, "it is not UTF-8: name the file's encoding, as in --encoding windows-1252");
        let Some(mut cells) =
            self.splitter.feed(str::from_utf8(line).map_err(not_text)?).map_err(|cause| bad(cause.into()))?
        else {
            return Ok(());
        };
        if filled(&cells) == 0 {
            return Ok(());
        } else if filled(&cells) > 1 && cells.iter().map(|cell| cell.trim()).eq(&self.names) {
            // Where files were joined. In a single column it could as well be a value.
            note(format_args!("Line {row_line} repeats the header, and is left out."));
            return Ok(());
        } else if is_header {
            return self.take_header(&cells, keys).map_err(bad);
        } else if self.is_padded {
            cells.iter_mut().for_each(|cell| *cell = cell.trim().to_owned());
        }
        let value = self.object(&cells).map_err(bad)?;
        let field = |name: &str| {
            Ok(cells.get(position(self.names.iter().map(String::as_str), name)?).map_or("", String::as_str).into())
        };
        let keys = keys.iter().map(|key| key.render(field)).collect::<Result<Vec<_>, _>>().map_err(bad)?;
        sink.push_keyed(row_line, &keys, &value);
        Ok(())
    }

    fn take_header(&mut self, cells: &[String], keys: &[KeyTemplate]) -> Result<(), String> {
        self.is_padded = cells.len() > 1 && cells[1..].iter().all(|cell| cell.starts_with(' '));
        self.names = cells.iter().map(|cell| cell.trim().to_owned()).collect();
        let mut seen = std::collections::HashSet::new();
        if let Some(name) = self.names.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
            return Err(format!("the header has two columns named {name:?}"));
        }
        keys.iter()
            .flat_map(KeyTemplate::fields)
            .try_for_each(|field| position(self.names.iter().map(String::as_str), field).map(drop))
    }

    fn object(&self, cells: &[String]) -> Result<Vec<u8>, String> {
        let named = self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let is_stray = |(column, cell): (usize, &String)| {
            self.names.get(column).is_none_or(String::is_empty) && !cell.trim().is_empty()
        };
        let header = self.header_line;
        if cells.len() < named || cells.len() > self.names.len() && cells.iter().enumerate().any(is_stray) {
            return Err(format!(
                "it has {}, and the header on line {header} has {named}",
                counted(cells.len(), "cell")
            ));
        } else if let Some(column) = cells.iter().enumerate().position(is_stray) {
            return Err(format!("column {} has no name in the header on line {header}", column + 1));
        }
        let mut object = Vec::new();
        let fields = self.names.iter().zip(cells).filter(|(name, _)| !name.is_empty());
        serde::Serializer::collect_map(&mut serde_json::Serializer::new(&mut object), fields)
            .map_err(|cause| cause.to_string())?;
        Ok(object)
    }
}
