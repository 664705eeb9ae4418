//! The types and ranges of settings, and how their text is read.

/// What a setting accepts.
#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    Boolean,
    /// Kafka's 32-bit number, from this minimum.
    Int(i32),
    /// Kafka's 64-bit number, from this minimum.
    Long(i64),
    /// A 32-bit number between two inclusive bounds.
    Between(i32, i32),
    /// A fraction from 0 to 1.
    Ratio,
    /// One of these words, in this letter case.
    OneOf(&'static [&'static str]),
    /// Any of these words, separated by commas.
    AnyOf(&'static [&'static str]),
    /// Any words, separated by commas.
    List,
    Text,
}

impl Kind {
    /// Says what was expected instead, if `text` is not of this kind.
    pub(super) fn check(self, text: &str) -> Result<(), String> {
        let within = |min: i64, max: i64| match text.parse::<i64>() {
            Ok(number) if (min..=max).contains(&number) => Ok(()),
            _ if min == i64::MIN => Err("expected a whole number".to_owned()),
            _ if max == i64::MAX => Err(format!("expected a whole number of at least {min}")),
            _ => Err(format!("expected a whole number from {min} to {max}")),
        };
        match self {
            // Taken literally, as Java does, they would end up in a folder's name.
            _ if text.starts_with(['"', '\'']) => Err("leave out the quotes".to_owned()),
            Self::Int(min) => within(min.into(), i32::MAX.into()),
            Self::Long(min) => within(min, i64::MAX),
            Self::Between(min, max) => within(min.into(), max.into()),
            Self::Boolean if !is_true(text) && !text.eq_ignore_ascii_case("false") => {
                Err("expected true or false".to_owned())
            }
            Self::Ratio if !text.parse().is_ok_and(|ratio: f64| (0.0..=1.0).contains(&ratio)) => {
                Err("expected a number from 0 to 1, such as 0.5".to_owned())
            }
            Self::OneOf(words) if !words.contains(&text) => Err(format!("expected one of {}", words.join(", "))),
            Self::AnyOf(words) if !items(text).all(|item| words.contains(&item)) => {
                Err(format!("expected any of {}, separated by commas", words.join(", ")))
            }
            _ => Ok(()),
        }
    }

    /// The type's number in a DescribeConfigs response.
    pub(super) fn wire_type(self) -> i8 {
        match self {
            Self::Boolean => 1,
            Self::OneOf(_) | Self::Text => 2,
            Self::Int(_) | Self::Between(..) => 3,
            Self::Long(_) => 5,
            Self::Ratio => 6,
            Self::AnyOf(_) | Self::List => 7,
        }
    }

    /// The one spelling of checked `text`, which clients can compare: `TRUE` is `true` and `+01` is `1`.
    pub(super) fn canonical(self, text: &str) -> String {
        match self {
            Self::Boolean => is_true(text).to_string(),
            Self::Int(_) | Self::Long(_) | Self::Between(..) => number::<i64>(text).to_string(),
            Self::AnyOf(_) | Self::List => items(text).collect::<Vec<_>>().join(","),
            Self::Ratio | Self::OneOf(_) | Self::Text => text.to_owned(),
        }
    }

    pub(super) fn is_list(self) -> bool {
        matches!(self, Self::AnyOf(_) | Self::List)
    }
}

/// The items of a comma-separated list.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

pub(super) fn is_true(text: &str) -> bool {
    text.eq_ignore_ascii_case("true")
}

/// Reads a number that has passed [`Kind::check`].
pub(super) fn number<T: std::str::FromStr + Default>(checked: &str) -> T {
    checked.parse().unwrap_or_default()
}
