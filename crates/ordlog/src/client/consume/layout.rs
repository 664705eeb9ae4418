//! kcat's `-f` formats.

use std::str::FromStr;

use ordlog_client::Record;

use crate::client::escapes::next_byte;

#[derive(Debug, Clone, PartialEq)]
pub struct Layout(Vec<Part>);

#[derive(Debug, Clone, Copy, PartialEq)]
enum Part {
    Byte(u8),
    Value,
    ValueLength,
    ValueLengthBinary,
    Key,
    KeyLength,
    Topic,
    Partition,
    Offset,
    Timestamp,
    Headers,
}

impl FromStr for Layout {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (mut rest, mut parts) = (text.as_bytes(), Vec::new());
        while let is_field = rest.starts_with(b"%")
            && let Some(byte) = next_byte(&mut rest)
        {
            parts.push(match is_field.then(|| rest.split_off_first()) {
                None | Some(Some(b'%')) => Part::Byte(byte),
                Some(Some(b's')) => Part::Value,
                Some(Some(b'S')) => Part::ValueLength,
                Some(Some(b'R')) => Part::ValueLengthBinary,
                Some(Some(b'k')) => Part::Key,
                Some(Some(b'K')) => Part::KeyLength,
                Some(Some(b't')) => Part::Topic,
                Some(Some(b'p')) => Part::Partition,
                Some(Some(b'o')) => Part::Offset,
                Some(Some(b'T')) => Part::Timestamp,
                Some(Some(b'h')) => Part::Headers,
                Some(_) => return Err("% must be followed by one of s, S, R, k, K, t, p, o, T, h and %"),
            });
        }
        Ok(Self(parts))
    }
}

impl Layout {
    /// A value on each line, after its key if there is a delimiter for that.
    pub fn lines(key_delimiter: Option<&[u8]>) -> Self {
        let key = key_delimiter
            .into_iter()
            .flat_map(|delimiter| [Part::Key].into_iter().chain(delimiter.iter().copied().map(Part::Byte)));
        Self(key.chain([Part::Value, Part::Byte(b'\n')]).collect())
    }

    /// `null` is what stands for a null key or value.
    #[inline]
    pub fn write(&self, record: &Record, null: &[u8], out: &mut Vec<u8>) {
        let length = |bytes: Option<&[u8]>| bytes.map_or(-1, |bytes| bytes.len() as i64);
        let number =
            |out: &mut Vec<u8>, number: i64| out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
        for part in &self.0 {
            match part {
                Part::Byte(byte) => out.push(*byte),
                Part::Value => out.extend_from_slice(record.raw_value().unwrap_or(null)),
                Part::ValueLength => number(out, length(record.raw_value())),
                Part::ValueLengthBinary => out.extend_from_slice(&(length(record.raw_value()) as i32).to_be_bytes()),
                Part::Key => out.extend_from_slice(record.raw_key().unwrap_or(null)),
                Part::KeyLength => number(out, length(record.raw_key())),
                Part::Topic => out.extend_from_slice(record.topic().as_bytes()),
                Part::Partition => number(out, record.partition().into()),
                Part::Offset => number(out, record.offset()),
                Part::Timestamp => number(out, record.timestamp()),
                Part::Headers => {
                    for (index, (name, value)) in record.headers().enumerate() {
                        out.extend([&b","[..index.min(1)], name, b"=", value.unwrap_or(b"NULL")].concat());
                    }
                }
            }
        }
    }
}
