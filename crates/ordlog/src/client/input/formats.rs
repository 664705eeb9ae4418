//! The formats that have one record on each line.

use std::borrow::Cow;
use std::collections::BTreeMap;

use memchr::memmem::Finder;
use serde_json::value::RawValue;

use super::lines::Parser;
use super::rows::{BadRow, Details, Sink};
use super::template::{KeyTemplate, position};
use crate::client::envelope::{Data, Envelope};

/// Any bytes.
pub struct Plain {
    pub delimiter: Option<Finder<'static>>,
    pub empty_is_null: bool,
    /// Whether a line without a delimiter is a key, rather than a value.
    pub is_key: bool,
}

impl Parser for Plain {
    #[inline]
    fn line(&mut self, number: u64, line: &[u8], sink: &mut Sink) -> Result<(), BadRow> {
        let (key, value) = match &self.delimiter {
            _ if line.is_empty() => return Ok(()),
            None if self.is_key && line.trim_ascii().is_empty() => return Ok(()),
            None if self.is_key => (Some(line), &[][..]),
            None => (None, line),
            Some(delimiter) => match delimiter.find(line) {
                Some(at) => (Some(&line[..at]), &line[at + delimiter.needle().len()..]),
                None if line.trim_ascii().is_empty() => return Ok(()),
                None => {
                    return Err(BadRow::new(
                        number,
                        format!("it has no \"{}\" after its key", delimiter.needle().escape_ascii()),
                    ));
                }
            },
        };
        let is_kept = |part: &&[u8]| !(self.empty_is_null && part.is_empty());
        sink.push(number, key.filter(is_kept), Some(value).filter(is_kept), None);
        Ok(())
    }
}

/// A JSON object on each line, which is the value just as it is written.
pub struct JsonLines(pub Vec<KeyTemplate>);

type Object<'a> = BTreeMap<String, &'a RawValue>;

impl Parser for JsonLines {
    fn line(&mut self, number: u64, line: &[u8], sink: &mut Sink) -> Result<(), BadRow> {
        let line = line.trim_ascii();
        if !line.is_empty() {
            let keys = json_keys(line, &self.0).map_err(|cause| BadRow::new(number, cause))?;
            sink.push_keyed(number, &keys, line);
        }
        Ok(())
    }
}

/// The key that each template makes of a JSON object.
pub fn json_keys(json: &[u8], templates: &[KeyTemplate]) -> Result<Vec<String>, String> {
    let object = serde_json::from_slice::<Object>(json).map_err(|cause| unparsed("a JSON object", &cause))?;
    templates.iter().map(|template| template.render(|name| field(&object, name))).collect()
}

/// A field's text. A dot leads into a nested object, and a number keeps its spelling.
fn field<'a>(object: &Object<'a>, path: &str) -> Result<Cow<'a, str>, String> {
    let find = |name| {
        position(object.keys().map(String::as_str), name)
            .map(|at| object.values().nth(at).map_or("null", |value| value.get()))
    };
    let json = match (find(path), path.split_once('.')) {
        (Err(_), Some((outer, inner))) => {
            let nested =
                serde_json::from_str(find(outer)?).map_err(|_| format!("the field {outer:?} is not an object"))?;
            return field(&nested, inner);
        }
        (found, _) => found?,
    };
    match json.as_bytes().first() {
        Some(b'"') => {
            serde_json::from_str(json).map_err(|cause| format!("the key's field {path:?} is not text: {cause}"))
        }
        Some(b'{' | b'[' | b'n') => Err(format!("the key's field {path:?} must be text, a number, true or false")),
        _ => Ok(json.into()),
    }
}

fn unparsed(expected: &str, cause: &serde_json::Error) -> String {
    // Each line is parsed alone, so the parser's own line number would mislead.
    let cause = cause.to_string().replace(" at line 1 column ", " at column ");
    format!("it is not {expected}: {cause}")
}

/// Whole records, as `consume --json` prints them.
pub struct Envelopes;

impl Parser for Envelopes {
    fn line(&mut self, number: u64, line: &[u8], sink: &mut Sink) -> Result<(), BadRow> {
        if line.trim_ascii().is_empty() {
            return Ok(());
        }
        let record: Envelope = serde_json::from_slice(line)
            .map_err(|cause| BadRow::new(number, unparsed("a record of `consume --json`", &cause)))?;
        let bytes =
            |data: Option<Data>| data.map(Data::into_bytes).transpose().map_err(|cause| BadRow::new(number, cause));
        let mut details = Details { partition: record.partition, timestamp: record.timestamp, headers: Vec::new() };
        for header in record.headers {
            let name = String::from_utf8(bytes(Some(header.key))?.unwrap_or_default());
            details.headers.push((
                name.map_err(|_| BadRow::new(number, "a header's name must be UTF-8 text"))?,
                bytes(header.value)?,
            ));
        }
        sink.push(number, bytes(record.key)?.as_deref(), bytes(record.value)?.as_deref(), Some(Box::new(details)));
        Ok(())
    }
}

/// Another format, unless the first line is from `consume --json`.
pub struct UnlessEnvelopes {
    pub other: Box<dyn Parser + Send>,
    pub found: Option<bool>,
}

impl Parser for UnlessEnvelopes {
    fn line(&mut self, number: u64, line: &[u8], sink: &mut Sink) -> Result<(), BadRow> {
        match !line.is_empty() && *self.found.get_or_insert_with(|| Envelope::is_printed(line)) {
            true => Envelopes.line(number, line, sink),
            false => self.other.line(number, line, sink),
        }
    }
}
