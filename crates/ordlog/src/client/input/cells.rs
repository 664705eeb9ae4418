//! Splits CSV lines into cells. It is strict about quotes: a lenient reader takes an unclosed one for a long cell, and
//! swallows the rows after it without a word.

use super::lines::MAX_ROW_BYTES;

pub struct Splitter {
    delimiter: char,
    cells: Vec<String>,
    /// A quoted cell that goes on in the next line.
    open: Option<String>,
    bytes: usize,
}

impl Splitter {
    pub fn new(delimiter: char) -> Self {
        Self { delimiter, cells: Vec::new(), open: None, bytes: 0 }
    }

    pub fn is_mid_row(&self) -> bool {
        self.open.is_some()
    }

    /// The row that this line completes. The spaces around a cell are kept, unless they are outside its quotes.
    pub fn feed(&mut self, mut line: &str) -> Result<Option<Vec<String>>, &'static str> {
        self.bytes = line.len() + if self.is_mid_row() { self.bytes + 1 } else { 0 };
        if self.bytes > MAX_ROW_BYTES {
            return Err(UNCLOSED);
        }
        loop {
            if let Some(quoted) = line.trim_start_matches(' ').strip_prefix('"').filter(|_| !self.is_mid_row()) {
                (self.open, line) = (Some(String::new()), quoted);
            }
            let quoted = match self.open.take() {
                Some(mut cell) => match close(&mut cell, line) {
                    Some(rest) => {
                        line = rest;
                        Some(cell)
                    }
                    None => {
                        self.open = Some(cell + "\n");
                        return Ok(None);
                    }
                },
                None => None,
            };
            let (bare, rest) = line.split_once(self.delimiter).map_or((line, None), |(bare, rest)| (bare, Some(rest)));
            if quoted.is_some() && !bare.trim().is_empty() {
                self.cells.clear();
                return Err("text follows a closing quote: a quote inside a quoted cell is written twice");
            }
            self.cells.push(quoted.unwrap_or_else(|| bare.to_owned()));
            match rest {
                Some(rest) => line = rest,
                None => return Ok(Some(std::mem::take(&mut self.cells))),
            }
        }
    }
}

pub const UNCLOSED: &str = "a quote is opened and never closed";

/// Adds to a quoted cell, and gives what follows its closing quote.
fn close<'a>(cell: &mut String, mut text: &'a str) -> Option<&'a str> {
    while let Some((before, after)) = text.split_once('"') {
        cell.push_str(before);
        let Some(after) = after.strip_prefix('"') else { return Some(after) };
        cell.push('"');
        text = after;
    }
    cell.push_str(text);
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_cells_come_back_from_their_quoted_form_and_any_line_is_survived() {
        let mut dice = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut text = || {
                (0..dice.usize(..6))
                    .filter_map(|_| dice.choice("a é,;\"\n".chars().collect::<Vec<_>>()))
                    .collect::<String>()
            };
            let cells = vec![text(), text(), text()];
            let quote = |cell: &String| {
                if cell.contains([';', '"', '\n']) {
                    format!("\"{}\"", cell.replace('"', "\"\""))
                } else {
                    cell.clone()
                }
            };
            let mut splitter = Splitter::new(';');
            let written = cells.iter().map(quote).collect::<Vec<_>>().join(";");
            assert_eq!(
                written.split('\n').filter_map(|line| splitter.feed(line).unwrap()).collect::<Vec<_>>(),
                [cells]
            );
            let line = text();
            assert_eq!(splitter.feed(&line) == Ok(None), splitter.is_mid_row());
        }
    }
}
