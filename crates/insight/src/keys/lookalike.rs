//! Keys are bytes, so two spellings of one key go to different partitions. This reduces spellings to one form.

use std::borrow::Cow;
use std::collections::BTreeMap;

use serde_json::value::RawValue;

const MOST_DEPTH: usize = 16;

/// The plainest spelling of a key, and how this one is written.
pub fn canonical(key: &[u8]) -> (Cow<'_, str>, &'static str) {
    let text = str::from_utf8(key)
        .ok()
        .filter(|text| !text.contains(|letter: char| letter.is_control() && !letter.is_whitespace()));
    let Some(text) = text else { return binary(key) };
    if let Some(rest) = text.strip_prefix('\u{feff}') {
        return (rest.into(), "text with a byte order mark");
    }
    match text.trim_start().as_bytes().first() {
        Some(b'"') if let Ok(inner) = serde_json::from_str::<String>(text) => (inner.into(), "a JSON string"),
        Some(b'{' | b'[') if let Some(sorted) = sorted(text.trim(), 0) => (sorted.into(), "JSON"),
        _ => (text.into(), "text"),
    }
}

fn binary(key: &[u8]) -> (Cow<'static, str>, &'static str) {
    let (pairs, odd) = key.as_chunks();
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<_> = pairs.iter().map(|&pair| unit(pair)).skip_while(|&unit| unit == 0xfeff).collect();
        let is_latin = odd.is_empty() && units.iter().all(|unit| (0x20..0x100).contains(unit));
        String::from_utf16(&units).ok().filter(|_| is_latin)
    };
    let (text, form) = if let Some(text) = utf16(u16::from_be_bytes).or_else(|| utf16(u16::from_le_bytes)) {
        (text, "UTF-16")
    } else if key.iter().all(|byte| matches!(byte, 0x20..0x7f | 0xa0..)) {
        (key.iter().map(|&byte| char::from(byte)).collect(), "Latin-1")
    } else if let Ok(bytes) = key.try_into() {
        (i32::from_be_bytes(bytes).to_string(), "a 4-byte integer")
    } else if let Ok(bytes) = key.try_into() {
        (i64::from_be_bytes(bytes).to_string(), "an 8-byte integer")
    } else if let Ok(bytes) = key.try_into() {
        (uuid::Uuid::from_bytes(bytes).to_string(), "a 16-byte UUID")
    } else {
        // No text has a NUL, so these match only themselves.
        (format!("\0{}", key.escape_ascii()), "bytes")
    };
    (text.into(), form)
}

/// Fields in order, no spaces, and one way to escape. Numbers keep their spelling, since parsing would merge long ones.
fn sorted(json: &str, depth: usize) -> Option<String> {
    let inner = |value: &RawValue| sorted(value.get(), depth + 1);
    Some(match json.as_bytes().first().filter(|_| depth < MOST_DEPTH)? {
        b'{' => {
            let fields: BTreeMap<String, &RawValue> = serde_json::from_str(json).ok()?;
            let fields = fields.into_iter().map(|(name, value)| Some(format!("{name:?}:{}", inner(value)?)));
            format!("{{{}}}", fields.collect::<Option<Vec<_>>>()?.join(","))
        }
        b'[' => {
            let items: Vec<&RawValue> = serde_json::from_str(json).ok()?;
            format!("[{}]", items.into_iter().map(inner).collect::<Option<Vec<_>>>()?.join(","))
        }
        b'"' => format!("{:?}", serde_json::from_str::<String>(json).ok()?),
        _ => json.to_owned(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_key_meet_and_different_keys_do_not() {
        let keys: [&[&[u8]]; 8] = [
            &[b"123", b"\"123\"", b"\0\0\0\x7b", b"\0\0\0\0\0\0\0\x7b", b"\x001\x002\x003", b"\xff\xfe1\x002\x003\x00"],
            &["é1".as_bytes(), b"\xe91", "\u{feff}é1".as_bytes(), br#""\u00e91""#],
            &[br#"{"a":1,"b":{"x":[1],"y":"z"}}"#, b"{ \"b\": {\"y\": \"\\u007a\", \"x\": [ 1 ]},\n \"a\": 1 }"],
            &[br#"{"id":90071992547409930001}"#],
            &[br#"{"id":90071992547409930002}"#],
            &[b"00000000-0000-0000-0000-0000000000ff", b"\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\xff"],
            &[b"acc"],
            &[b"ACC"],
        ];
        for (these, those) in keys.iter().flat_map(|these| keys.iter().map(move |those| (these, those))) {
            for (one, other) in these.iter().flat_map(|one| those.iter().map(move |other| (one, other))) {
                assert_eq!(canonical(one).0 == canonical(other).0, these == those, "{one:?} {other:?}");
            }
        }
    }

    #[test]
    fn any_bytes_have_a_form_and_deep_nesting_is_left_as_it_is() {
        let mut dice = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let key: Vec<_> = (0..dice.usize(..18)).filter_map(|_| dice.choice(*b"{}[]\":,\\ 1a\0\xff\xfe")).collect();
            assert!(!canonical(&key).1.is_empty());
        }
        let deep = "[".repeat(100_000) + &"]".repeat(100_000);
        assert_eq!(canonical(deep.as_bytes()), (deep.as_str().into(), "text"));
    }
}
