//! Which topics a group's members ask for, by name and by pattern.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use foldhash::HashMap;
use ordlog_protocol::{ErrorCode, StrBytes};
use regex::bytes::{Regex, RegexBuilder};

use super::Refusal;
use super::state::Profile;
use crate::{TopicShape, Topics};

const MOST_PATTERNS: usize = 256;
const MOST_COMPILED_BYTES: usize = 256 << 10;

#[derive(Default)]
pub struct Interests {
    /// How many members name each topic.
    names: HashMap<StrBytes, usize>,
    patterns: HashMap<StrBytes, Pattern>,
    /// Whose rights patterns are matched with: the last member to have come with one. Taking those of each in turn
    /// would keep a group of several users rebalancing.
    pub viewer: Option<Vec<u8>>,
}

struct Pattern {
    /// Missing only for a stored pattern that this release refuses.
    regex: Option<Regex>,
    members: usize,
    /// Sorted.
    matches: Vec<StrBytes>,
    /// A digest of the names that it was last tried on.
    tried_on: Option<u64>,
}

/// As in Kafka, a pattern must match the whole name.
pub fn whole_match(pattern: &str) -> Result<Regex, regex::Error> {
    let build = |pattern: &str, unicode| {
        let mut builder = RegexBuilder::new(pattern);
        builder.unicode(unicode).size_limit(MOST_COMPILED_BYTES).dfa_size_limit(MOST_COMPILED_BYTES).build()
    };
    // Names are ASCII, and `\w` is far smaller without Unicode. The bare pattern is tried first, or a stray
    // parenthesis could pair up with ours.
    let whole = |unicode| build(pattern, unicode).and_then(|_| build(&format!("^(?:{pattern})$"), unicode));
    whole(false).or_else(|_| whole(true))
}

impl Interests {
    pub fn check_pattern(&self, pattern: &str) -> Result<(), Refusal> {
        let refuse = |why: String| Err(Refusal::new(ErrorCode::InvalidRegularExpression, why));
        if pattern.is_empty() || self.patterns.contains_key(pattern.as_bytes()) {
            Ok(())
        } else if self.patterns.len() >= MOST_PATTERNS {
            refuse(format!("A group's members can use at most {MOST_PATTERNS} different patterns."))
        } else {
            whole_match(pattern)
                .map(drop)
                .or_else(|error| refuse(format!("Unusable pattern: {:.500}", error.to_string())))
        }
    }

    pub fn add(&mut self, profile: &Profile) {
        for topic in &profile.topics {
            *self.names.entry(topic.clone()).or_default() += 1;
        }
        if let Some(pattern) = &profile.pattern {
            let fresh =
                || Pattern { regex: whole_match(pattern).ok(), members: 0, matches: Vec::new(), tried_on: None };
            self.patterns.entry(pattern.clone()).or_insert_with(fresh).members += 1;
        }
    }

    pub fn remove(&mut self, profile: &Profile) {
        for topic in &profile.topics {
            match self.names.get_mut(topic) {
                Some(members) if *members > 1 => *members -= 1,
                _ => drop(self.names.remove(topic)),
            }
        }
        if let Some(pattern) = &profile.pattern {
            match self.patterns.get_mut(pattern) {
                Some(Pattern { members, .. }) if *members > 1 => *members -= 1,
                _ => drop(self.patterns.remove(pattern)),
            }
        }
    }

    pub fn has_patterns(&self) -> bool {
        !self.patterns.is_empty()
    }

    pub fn has_untried_pattern(&self) -> bool {
        self.patterns.values().any(|pattern| pattern.tried_on.is_none())
    }

    /// Tells whether any pattern's matches have changed.
    pub fn try_patterns(&mut self, names: &[StrBytes]) -> bool {
        let hasher = foldhash::quality::FixedState::default();
        let digest = names.iter().fold(0u64, |digest, name| digest.wrapping_add(hasher.hash_one(name)));
        let mut has_changed = false;
        for pattern in self.patterns.values_mut().filter(|pattern| pattern.tried_on != Some(digest)) {
            let is_match = |name: &&StrBytes| pattern.regex.as_ref().is_some_and(|it| it.is_match(name.as_bytes()));
            let mut matches: Vec<_> = names.iter().filter(is_match).cloned().collect();
            matches.sort_unstable();
            has_changed |= matches != pattern.matches;
            (pattern.matches, pattern.tried_on) = (matches, Some(digest));
        }
        has_changed
    }

    /// It may repeat a topic.
    pub fn all(&self) -> impl Iterator<Item = &StrBytes> {
        self.names.keys().chain(self.patterns.values().flat_map(|pattern| &pattern.matches))
    }

    /// It may repeat a topic.
    pub fn of<'a>(&'a self, profile: &'a Profile) -> impl Iterator<Item = &'a StrBytes> {
        let pattern = profile.pattern.as_ref().and_then(|pattern| self.patterns.get(pattern));
        profile.topics.iter().chain(pattern.into_iter().flat_map(|pattern| &pattern.matches))
    }

    pub fn includes(&self, topic: &StrBytes) -> bool {
        self.names.contains_key(topic) || self.patterns.values().any(|it| it.matches.binary_search(topic).is_ok())
    }

    pub fn look_up(&self, topics: &dyn Topics) -> BTreeMap<StrBytes, TopicShape> {
        self.all().filter_map(|name| Some((name.clone(), topics.find(name)?))).collect()
    }
}
