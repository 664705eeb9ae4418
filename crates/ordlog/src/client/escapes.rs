//! Backslash escapes in delimiters and formats, where a shell makes the bytes themselves awkward to type.

/// Takes one byte off the front, which `\n`, `\r`, `\t`, `\\` and `\xHH` spell. Any other backslash is itself.
pub fn next_byte(text: &mut &[u8]) -> Option<u8> {
    let hex = |digit: &u8| char::from(*digit).to_digit(16);
    let (byte, rest) = match *text {
        [b'\\', b'n', rest @ ..] => (b'\n', rest),
        [b'\\', b'r', rest @ ..] => (b'\r', rest),
        [b'\\', b't', rest @ ..] => (b'\t', rest),
        [b'\\', b'\\', rest @ ..] => (b'\\', rest),
        [b'\\', b'x', high, low, rest @ ..] if let (Some(high), Some(low)) = (hex(high), hex(low)) => {
            ((high * 16 + low) as u8, rest)
        }
        [byte, rest @ ..] => (*byte, rest),
        [] => return None,
    };
    *text = rest;
    Some(byte)
}

#[derive(Debug, Clone)]
pub struct Delimiter(pub Vec<u8>);

impl std::str::FromStr for Delimiter {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut rest = text.as_bytes();
        if rest.is_empty() {
            Err("a delimiter cannot be empty")
        } else {
            Ok(Self(std::iter::from_fn(|| next_byte(&mut rest)).collect()))
        }
    }
}
