//! Builds keys from fields, as in `{tenant}:{order}`.

use std::borrow::Cow;
use std::str::FromStr;

#[derive(Debug, Clone, PartialEq)]
pub struct KeyTemplate {
    pub text: String,
    parts: Vec<Part>,
}

#[derive(Debug, Clone, PartialEq)]
enum Part {
    Text(char),
    Field(String),
}

impl FromStr for KeyTemplate {
    type Err = &'static str;

    fn from_str(mut text: &str) -> Result<Self, Self::Err> {
        const UNPAIRED: &str = "braces go around a field's name; write {{ and }} for the braces themselves";
        let (whole, mut parts) = (text, Vec::new());
        while let Some(first) = text.chars().next() {
            text = &text[first.len_utf8()..];
            let (part, rest) = match first {
                '{' | '}' if let Some(rest) = text.strip_prefix(first) => (Part::Text(first), rest),
                '{' => {
                    let (name, rest) = text
                        .split_once('}')
                        .filter(|(name, _)| !name.trim().is_empty() && !name.contains('{'))
                        .ok_or(UNPAIRED)?;
                    (Part::Field(name.trim().to_owned()), rest)
                }
                '}' => return Err(UNPAIRED),
                _ => (Part::Text(first), text),
            };
            parts.push(part);
            text = rest;
        }
        Ok(Self { text: whole.into(), parts })
    }
}

impl KeyTemplate {
    pub fn fields(&self) -> impl Iterator<Item = &str> {
        self.parts.iter().filter_map(|part| if let Part::Field(name) = part { Some(name.as_str()) } else { None })
    }

    /// A key that differs by a slip goes to another partition and loses its order, so slips are errors.
    pub fn render<'a>(&self, mut field: impl FnMut(&str) -> Result<Cow<'a, str>, String>) -> Result<String, String> {
        let mut key = String::new();
        for part in &self.parts {
            match part {
                Part::Text(text) => key.push(*text),
                Part::Field(name) => match field(name)? {
                    text if text.trim().is_empty() => return Err(format!("the key's field {name:?} is empty")),
                    text if text.trim() != text => {
                        return Err(format!("the key's field {name:?} has spaces around it: {text:?}"));
                    }
                    text => key.push_str(&text),
                },
            }
        }
        Ok(key)
    }
}

/// The position of `wanted` among `names`: spelled exactly, or else the only one that differs just in letter case.
pub fn position<'a>(names: impl Iterator<Item = &'a str> + Clone, wanted: &str) -> Result<usize, String> {
    if let Some(exact) = names.clone().position(|name| name == wanted) {
        return Ok(exact);
    }
    let mut alike = names.clone().enumerate().filter(|(_, name)| name.to_lowercase() == wanted.to_lowercase());
    match (alike.next(), alike.next()) {
        (Some((only, _)), None) => Ok(only),
        _ => Err(format!(
            "the key needs the field {wanted:?}, but there are only {:?}",
            names.take(30).collect::<Vec<_>>()
        )),
    }
}
