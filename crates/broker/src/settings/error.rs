//! Why a setting is refused, or accepted with a remark.

use std::fmt;
use std::path::PathBuf;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SettingError {
    #[error("{name} is not a setting that ordlog supports; correct its name or remove it")]
    Unknown { name: String },
    #[error("{name} is not supported: {cause}")]
    Unsupported { name: String, cause: String },
    #[error("{name} cannot be {value:?}: {cause}")]
    Invalid { name: String, value: String, cause: String },
    #[error("{lower} must not be greater than {upper}")]
    Crossed { lower: &'static str, upper: &'static str },
    #[error("{name} cannot be changed while the broker runs; set it at start-up")]
    ReadOnly { name: String },
    #[error("cannot read {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: String },
    #[error("{}, line {line}: {error}", path.display())]
    InFile { path: PathBuf, line: usize, error: Box<SettingError> },
}

impl SettingError {
    pub(super) fn unknown(name: &str) -> Self {
        Self::Unknown { name: excerpt(name).escape_debug().to_string() }
    }

    pub(super) fn unsupported(name: &str, cause: impl Into<String>) -> Self {
        Self::Unsupported { name: excerpt(name).escape_debug().to_string(), cause: cause.into() }
    }

    pub(super) fn invalid(name: &str, value: &str, cause: impl Into<String>) -> Self {
        let value = if super::is_secret(name) { "[hidden]".into() } else { excerpt(value) };
        Self::Invalid { name: name.to_owned(), value, cause: cause.into() }
    }
}

/// Errors travel back to clients, so what they quote is kept short.
fn excerpt(text: &str) -> String {
    match text.char_indices().nth(120) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}

/// A setting that was accepted but does less than its author may expect.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Warning {
    NoEffect {
        name: String,
    },
    /// Kafka ranks the names of one setting, whatever order they are given in.
    Outranked {
        name: String,
        by: &'static str,
    },
    ControllerListener {
        name: String,
    },
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoEffect { name } => write!(f, "{name} has no effect in ordlog and is ignored"),
            Self::Outranked { name, by } => write!(f, "{name} is ignored because {by} is set"),
            Self::ControllerListener { name } => {
                write!(f, "the CONTROLLER listener in {name} is ignored: ordlog needs none")
            }
        }
    }
}
