//! What the doctor reports.

use std::collections::BTreeSet;

use serde::Serialize;

const MOST_CULPRITS: usize = 10;

macro_rules! rules {
    ($($rule:ident $name:literal,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
        pub enum Rule {
            $(#[serde(rename = $name)] $rule,)*
        }

        impl Rule {
            pub const ALL: &[Self] = &[$(Self::$rule,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$rule => $name,)*
                }
            }
        }
    };
}

rules! {
    BrokerFault "broker-fault",
    Offline "offline",
    UnderReplicated "under-replicated",
    MixedHashes "mixed-hashes",
    SplitKeys "split-keys",
    NullKeys "null-keys",
    NoIdempotence "no-idempotence",
    LookalikeKeys "lookalike-keys",
    Stragglers "stragglers",
    GrowthHold "growth-hold",
    Retention "retention",
    Stuck "stuck",
    GrowingLag "growing-lag",
    HotPartition "hot-partition",
    FewKeys "few-keys",
    RepeatedRebalances "repeated-rebalances",
    EagerRebalances "eager-rebalances",
    UnevenAssignment "uneven-assignment",
    IdleMembers "idle-members",
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Warning,
    /// Order is broken, records are being lost, or work has stopped.
    Critical,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Culprit {
    pub client_id: String,
    /// Empty if it is not known.
    pub host: String,
}

impl Culprit {
    pub fn new(client_id: &str, host: &str) -> Self {
        Self { client_id: client_id.into(), host: host.trim_start_matches('/').into() }
    }
}

impl std::fmt::Display for Culprit {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}{}{}", self.client_id, if self.host.is_empty() { "" } else { " on " }, self.host)
    }
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Finding {
    pub rule: Rule,
    pub severity: Severity,
    pub topic: Option<String>,
    pub group: Option<String>,
    pub summary: String,
    pub evidence: Vec<String>,
    pub culprits: Vec<Culprit>,
    pub cure: String,
}

impl Finding {
    pub(super) fn new(rule: Rule, severity: Severity, summary: String) -> Self {
        let (topic, group, evidence, culprits, cure) = Default::default();
        Self { rule, severity, topic, group, summary, evidence, culprits, cure }
    }

    pub(super) fn topic(self, topic: &str) -> Self {
        Self { topic: Some(topic.into()), ..self }
    }

    pub(super) fn group(self, group: &str) -> Self {
        Self { group: Some(group.into()), ..self }
    }

    pub(super) fn evidence(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        self.evidence.extend(lines);
        self
    }

    pub(super) fn culprits(self, culprits: impl IntoIterator<Item = Culprit>) -> Self {
        Self { culprits: BTreeSet::from_iter(culprits).into_iter().take(MOST_CULPRITS).collect(), ..self }
    }

    pub(super) fn cure(self, cure: impl Into<String>) -> Self {
        Self { cure: cure.into(), ..self }
    }
}
