//! Finds the parameters in a statement. Records are bound to them, and never become part of its text.

use ordlog_client::processor::Job;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Field {
    Key,
    Value,
    Partition,
    Offset,
    Timestamp,
}

#[derive(Debug)]
pub enum Bound<'a> {
    Bytes(Option<&'a [u8]>),
    Number(i64),
}

impl Field {
    /// `name` starts with its colon.
    pub fn named(name: &str) -> Result<Self, String> {
        Ok(match name {
            ":key" => Self::Key,
            ":value" => Self::Value,
            ":partition" => Self::Partition,
            ":offset" => Self::Offset,
            ":timestamp" => Self::Timestamp,
            _ => return Err(format!("{name} is none of :key, :value, :partition, :offset and :timestamp")),
        })
    }

    pub fn of(self, job: &Job) -> Bound<'_> {
        match self {
            Self::Key => Bound::Bytes(job.raw_key()),
            Self::Value => Bound::Bytes(job.raw_value()),
            Self::Partition => Bound::Number(job.partition().into()),
            Self::Offset => Bound::Number(job.offset()),
            Self::Timestamp => Bound::Number(job.timestamp()),
        }
    }
}

/// The statement with PostgreSQL's `$1`, `$2`, … Each use gets a number of its own, and so a type of its own.
pub fn numbered(sql: &str) -> Result<(String, Vec<Field>), String> {
    let (mut text, mut fields, mut rest) = (String::new(), Vec::new(), sql);
    while !rest.is_empty() {
        let (token, after) = rest.split_at(token_length(rest));
        let numeric = token.strip_prefix('$').is_some_and(|digits| digits.starts_with(|c: char| c.is_ascii_digit()));
        // In `list[low:high]` the colon follows a word.
        let is_name = token.strip_prefix(':').is_some_and(|name| name.starts_with(char::is_alphabetic));
        match Field::named(token) {
            Ok(field) => {
                fields.push(field);
                text += &format!(" ${}", fields.len());
            }
            Err(unknown) if numeric || is_name && !text.ends_with(is_word) => return Err(unknown),
            Err(_) => text += token,
        }
        rest = after;
    }
    Ok((text, fields))
}

fn is_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

/// Quotes and comments are one token each. One that is never closed runs to the end, for the server to refuse.
fn token_length(text: &str) -> usize {
    let through = |from: usize, end: &str| text[from..].find(end).map_or(text.len(), |at| from + at + end.len());
    let word = |from: usize| text[from..].find(|c| !is_word(c)).map_or(text.len(), |at| from + at);
    match text.as_bytes() {
        [b':', b':', ..] => 2,
        [b':', ..] | [b'$', b'0'..=b'9', ..] => word(1),
        [b'-', b'-', ..] => through(2, "\n"),
        [b'\'' | b'"', ..] => through(1, &text[..1]),
        [b'$', ..] if text[word(1)..].starts_with('$') => through(word(1) + 1, &text[..=word(1)]),
        [b'e' | b'E', b'\'', ..] => escaped_length(text.as_bytes()),
        [b'/', b'*', ..] => comment_length(text.as_bytes()),
        _ if text.starts_with(is_word) => text.find(|c| !is_word(c) && c != '$').unwrap_or(text.len()),
        _ => text.ceil_char_boundary(1),
    }
}

fn escaped_length(text: &[u8]) -> usize {
    let mut at = 2;
    loop {
        match text.get(at..).unwrap_or_default() {
            [b'\\', ..] | [b'\'', b'\'', ..] => at += 2,
            [b'\'', ..] => return at + 1,
            [] => return text.len(),
            _ => at += 1,
        }
    }
}

fn comment_length(text: &[u8]) -> usize {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 && at < text.len() {
        (at, depth) = match &text[at..] {
            [b'/', b'*', ..] => (at + 2, depth + 1),
            [b'*', b'/', ..] => (at + 2, depth - 1),
            _ => (at + 1, depth),
        };
    }
    at
}

#[cfg(test)]
mod tests {
    use super::*;

    const INERT: [&str; 11] = [
        "':key'",
        "'it''s :key'",
        "E'\\':key'",
        "\":key\"",
        "-- :key\n",
        "/* /* é */ :key */",
        "$$:key$$",
        "$tag$ $$ :key $tag$",
        "a::value",
        "list[1:n]",
        "é",
    ];

    #[test]
    fn only_parameters_are_replaced() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let (mut sql, mut expected, mut count) = (String::new(), String::new(), 0);
            for _ in 0..8 {
                let inert = INERT[random.usize(..INERT.len())];
                (sql, expected) = (format!("{sql},{inert}"), format!("{expected},{inert}"));
                if random.bool() {
                    count += 1;
                    (sql, expected) = (format!("{sql}+:value::int"), format!("{expected}+ ${count}::int"));
                }
            }
            assert_eq!(numbered(&sql), Ok((expected, vec![Field::Value; count])));
        }
    }

    #[test]
    fn text_without_parameters_is_kept_or_refused() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let sql: String =
                (0..10).filter_map(|_| random.choice("'\"$:eé\\/*-1 €".chars().collect::<Vec<_>>())).collect();
            assert!(numbered(&sql).ok().is_none_or(|(text, fields)| text == sql && fields.is_empty()), "{sql}");
        }
    }

    #[test]
    fn other_parameters_are_refused() {
        assert!(numbered("VALUES (:keys)").unwrap_err().starts_with(":keys is none of"));
        assert!(numbered("VALUES ($1, :key)").unwrap_err().starts_with("$1 is none of"));
    }
}
