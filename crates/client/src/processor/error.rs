use std::any::Any;

use crate::{Error, TopicPartition};

/// Why a handler failed. `?` turns any error into one, and so does `"text".into()`.
pub type HandlerError = Box<dyn std::error::Error + Send + Sync>;

/// Why a processor stopped. What it had finished is committed, if that was possible, and nothing else is.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum ProcessError {
    #[error(transparent)]
    Client(#[from] Error),
    #[error(
        "{partition}, offset {offset}: giving up after {attempts} attempt(s): {cause}; nothing was skipped, so mend \
         the cause and start again, or park such keys in a dead-letter topic"
    )]
    Exhausted { partition: TopicPartition, offset: i64, attempts: u32, cause: String },
    #[error("{place} is in format {found}, and this version reads only {known}: upgrade ordlog; nothing was changed")]
    NewerFormat { place: String, found: String, known: u32 },
    #[error("{place} is damaged; nothing was changed")]
    Damaged { place: String },
    #[error("the database failed: {0}")]
    Database(String),
    #[error("{0} was deleted and created again, so the stored offsets no longer apply: use another group")]
    Recreated(TopicPartition),
    #[error(
        "{partition}: the group is at offset {offset}, but the database has no offset for it; to read from the start \
         use another group, and to go on from there adopt the group's offsets"
    )]
    UnknownToDatabase { partition: TopicPartition, offset: i64 },
}

impl ProcessError {
    pub(super) fn check_format(found: &str, known: u32, place: &str) -> Result<(), Self> {
        match found.parse() == Ok(known) {
            true => Ok(()),
            false => Err(Self::NewerFormat { place: place.to_owned(), found: found.to_owned(), known }),
        }
    }
}

/// An error followed by those of its causes that it does not already quote.
pub fn describe(error: &dyn std::error::Error) -> String {
    let mut line = error.to_string();
    for cause in std::iter::successors(error.source(), |&cause| cause.source()).map(ToString::to_string) {
        if !line.contains(&cause) {
            line = format!("{line}: {cause}");
        }
    }
    line
}

/// The cause of a failed attempt, from what a handler returned or panicked with.
pub(super) fn verdict(result: Result<Result<(), HandlerError>, Box<dyn Any + Send>>) -> Result<(), String> {
    let panicked = |payload: Box<dyn Any + Send>| {
        let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
        format!("the handler panicked: {}", text.unwrap_or("no message"))
    };
    result.map_err(panicked)?.map_err(|error| describe(&*error))
}
