use std::collections::BTreeSet;
use std::sync::Arc;

use regex_lite::Regex;

use crate::{Error, Result, TopicInfo};

/// The topics that a consumer reads.
#[derive(Debug, Clone)]
pub struct Subscription(Selection);

#[derive(Debug, Clone)]
enum Selection {
    Named(BTreeSet<Arc<str>>),
    Pattern(Regex),
}

impl Subscription {
    pub fn topics(names: impl IntoIterator<Item = impl Into<Arc<str>>>) -> Self {
        Self(Selection::Named(names.into_iter().map(Into::into).collect()))
    }

    /// Every topic, now or later, whose whole name matches this regular expression. Internal topics never do.
    pub fn pattern(pattern: &str) -> Result<Self> {
        let whole = Regex::new(pattern).and_then(|_| Regex::new(&format!("^(?:{pattern})$")));
        let invalid = |cause| Error::Config(format!("{pattern:?} is not a regular expression: {cause}"));
        Ok(Self(Selection::Pattern(whole.map_err(invalid)?)))
    }

    /// `None` if it takes all topics to tell.
    pub(super) fn names(&self) -> Option<&BTreeSet<Arc<str>>> {
        match &self.0 {
            Selection::Named(names) => Some(names),
            Selection::Pattern(_) => None,
        }
    }

    pub(super) fn resolve(&self, existing: impl Iterator<Item = Arc<TopicInfo>>) -> BTreeSet<Arc<str>> {
        match &self.0 {
            Selection::Named(names) => names.clone(),
            Selection::Pattern(pattern) => existing
                .filter(|topic| !topic.internal && pattern.is_match(&topic.name))
                .map(|topic| topic.name.clone())
                .collect(),
        }
    }
}
