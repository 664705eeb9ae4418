//! Figures, keys and names as they read in a sentence.

use std::fmt::Display;

const MOST_KEY_BYTES: usize = 120;
const MOST_LISTED: usize = 5;

pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or_default();
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// To a tenth, and 0 of nothing.
pub fn percent(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { (part / whole * 1000.0).round() / 10.0 } else { 0.0 }
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..1.0 => format!("{:.0} ms", seconds * 1000.0),
        ..10.0 => format!("{seconds:.1} s"),
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.0} h", seconds / 3600.0),
        _ => format!("{:.0} days", seconds / 86_400.0),
    }
}

pub fn key(key: &[u8]) -> String {
    excerpt(key, MOST_KEY_BYTES)
}

/// The start of some bytes: as they are if they are text, and otherwise with escapes.
pub fn excerpt(bytes: &[u8], most: usize) -> String {
    let shown = match str::from_utf8(bytes).ok().map(|text| &text[..text.floor_char_boundary(most)]) {
        Some(text) if !text.contains(char::is_control) => text.to_owned(),
        _ => bytes[..bytes.len().min(most)].escape_ascii().to_string(),
    };
    if bytes.len() > most { shown + "…" } else { shown }
}

/// The first few, and how many more there are.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let first = items.by_ref().take(MOST_LISTED).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// Rising numbers, with each run as its two ends.
pub fn ranges(numbers: impl IntoIterator<Item = i32>) -> String {
    let numbers = Vec::from_iter(numbers);
    list(numbers.chunk_by(|&one, &next| one.checked_add(1) == Some(next)).map(|run| match run {
        [first, .., last] => format!("{first}–{last}"),
        _ => run[0].to_string(),
    }))
}

/// Other clients choose names, and a suggested command may be pasted into a shell. Backticks enclose such commands,
/// so none may come from a name.
pub fn argument(name: &str) -> String {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || "._-".contains(letter);
    if !name.is_empty() && name.chars().all(is_plain) {
        name.into()
    } else {
        format!("'{}'", name.replace('\'', r"'\''").replace('`', r"'$'\x60''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_reaches_a_command_as_one_argument_and_has_no_backtick() {
        for name in ["orders", "", "a b", "it's", "`exit 1`", "$(exit 1); \"x\" \\"] {
            let script = format!("printf '[%s]' {}", argument(name));
            let printed = std::process::Command::new("bash").args(["-c", &script]).output().unwrap().stdout;
            assert_eq!((String::from_utf8(printed).unwrap(), script.contains('`')), (format!("[{name}]"), false));
        }
    }
}
