//! Gathers what a review needs from the nodes that have it: marks and readers from partitions' leaders, and members and
//! commits from groups' coordinators.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use ordlog_coordinator::STARTING_COMMIT;
use ordlog_protocol::ErrorCode;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::Errand;
use super::roll::Readers;
use crate::cluster::{Epochs, Topic};
use crate::node::Node;
use crate::quorum;
use crate::shard::{Holds, Mark, Partition, Readership};

/// What stands in for any part of a survey that no node could give.
const UNAVAILABLE: ErrorCode = ErrorCode::LeaderNotAvailable;

#[derive(Serialize, Deserialize)]
pub(super) struct Survey {
    /// The shards that it covers, with the epochs in which they were led.
    pub shards: Epochs,
    /// In the order in which they were asked for.
    pub topics: Vec<TopicSurvey>,
    /// The other nodes that lead any of the shards.
    #[serde(skip)]
    pub leaders: BTreeSet<i32>,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct TopicSurvey {
    pub partitions: BTreeMap<i32, PartitionSurvey>,
    pub readers: Readers,
    pub ungated_crossings: u64,
    /// Of the groups that were asked about and exist.
    #[serde(skip)]
    pub commits: BTreeMap<String, Commits>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct PartitionSurvey {
    pub start_offset: i64,
    pub marks: BTreeMap<u32, Mark>,
    pub holds: BTreeMap<u32, Holds>,
    pub readership: Readership,
    /// What earlier leaders served is not known.
    pub led_for: Duration,
}

/// A group's offset in each partition where it has one. `None` is a commit that a growth has made on its behalf.
pub(super) type Commits = BTreeMap<i32, Option<i64>>;

/// For each question, `None` if this node does not serve the group, and otherwise its commits if it exists.
pub(super) type CommitAnswers = Vec<Option<Option<Commits>>>;

impl Survey {
    pub fn here(node: &Node, topics: &[Uuid]) -> Self {
        let (cluster, roll) = (&node.cluster, node.warden.seats.call_roll(node));
        let partition = |partition: &Arc<Partition>| {
            let (marks, holds) = {
                let gate = partition.gate();
                (gate.awaited(), gate.holds.clone())
            };
            let readership = if marks.is_empty() { Readership::default() } else { partition.readers.readership() };
            let (start_offset, led_for) = (partition.log.bounds().start, cluster.lead(partition.shard).age());
            (partition.key.index, PartitionSurvey { start_offset, marks, holds, readership, led_for })
        };
        let topic = |topic: Arc<Topic>| TopicSurvey {
            partitions: topic
                .partitions
                .iter()
                .filter(|it| roll.shards.contains_key(&it.shard))
                .map(partition)
                .collect(),
            readers: roll.readers_of(&topic.name),
            ungated_crossings: topic.partitions.iter().map(|partition| partition.ungated_crossings.load(Relaxed)).sum(),
            commits: BTreeMap::new(),
        };
        let found: Option<Vec<_>> = topics.iter().map(|&id| cluster.topic_by_id(id).map(topic)).collect();
        // A node that does not know a topic yet cannot vouch for its groups.
        let shards = found.as_ref().map(|_| roll.shards.clone()).unwrap_or_default();
        Self { shards, topics: found.unwrap_or_default(), leaders: BTreeSet::new() }
    }

    /// Fails unless every shard has answered. `also` is a group whose commits are wanted though it may not be reading.
    pub async fn everywhere(node: &Node, topics: &[Arc<Topic>], also: Option<&str>) -> Result<Self, ErrorCode> {
        let ids: Vec<_> = topics.iter().map(|topic| topic.id).collect();
        let mut all = Self::here(node, &ids);
        for (id, other) in node.cluster.ask_others::<Self>(&quorum::Errand::Growth(Errand::Survey(ids))).await {
            // Two leaders of one shard: one of them is about to learn better.
            if other.shards.keys().any(|shard| all.shards.contains_key(shard)) {
                return Err(UNAVAILABLE);
            }
            all.leaders.extend(other.shards.first_key_value().map(|_| id));
            all.shards.extend(other.shards);
            for (topic, more) in all.topics.iter_mut().zip(other.topics) {
                topic.partitions.extend(more.partitions);
                topic.readers.merge(more.readers);
                topic.ungated_crossings += more.ungated_crossings;
            }
        }
        let is_whole = |(topic, found): (&Arc<Topic>, &TopicSurvey)| found.partitions.len() >= topic.partitions.len();
        if !node.cluster.is_covered_by(&all.shards)
            || all.topics.len() < topics.len()
            || !topics.iter().zip(&all.topics).all(is_whole)
        {
            return Err(UNAVAILABLE);
        }
        all.add_commits(node, topics, also).await.map(|()| all)
    }

    async fn add_commits(&mut self, node: &Node, topics: &[Arc<Topic>], also: Option<&str>) -> Result<(), ErrorCode> {
        let mut asked = Vec::new();
        for (place, survey) in self.topics.iter().enumerate() {
            let holds = survey.partitions.values().flat_map(|partition| partition.holds.values());
            let named = holds.flat_map(|holds| holds.passes.keys()).chain(survey.readers.by_group.keys());
            let groups: BTreeSet<_> = named.map(String::as_str).chain(also).collect();
            asked.extend(groups.into_iter().map(|group| (place, group.to_owned())));
        }
        if asked.is_empty() {
            return Ok(());
        }
        let questions: Vec<_> =
            asked.iter().map(|(place, group)| (topics[*place].name.to_string(), group.clone())).collect();
        for ((place, group), answer) in asked.into_iter().zip(commits_everywhere(node, questions).await?) {
            self.topics[place].commits.extend(answer.map(|commits| (group, commits)));
        }
        Ok(())
    }
}

pub(super) async fn group_exists(node: &Node, group: &str) -> Result<bool, ErrorCode> {
    Ok(commits_everywhere(node, vec![(String::new(), group.to_owned())]).await?.iter().all(Option::is_some))
}

async fn commits_everywhere(node: &Node, questions: Vec<(String, String)>) -> Result<Vec<Option<Commits>>, ErrorCode> {
    let mut answers = commits_here(node, &questions);
    let errand = quorum::Errand::Growth(Errand::Commits(questions));
    for (_, more) in node.cluster.ask_others::<CommitAnswers>(&errand).await {
        answers.iter_mut().zip(more).filter(|(answer, _)| answer.is_none()).for_each(|(answer, more)| *answer = more);
    }
    answers.into_iter().collect::<Option<_>>().ok_or(UNAVAILABLE)
}

/// Each question is a topic and a group.
pub(super) fn commits_here(node: &Node, questions: &[(String, String)]) -> CommitAnswers {
    let answer = |(topic, group): &(String, String)| {
        let found = node.groups.run(group, |coordinator, _| {
            let of_topic = coordinator.commits(group).filter(|(name, ..)| name == topic);
            let own = of_topic
                .map(|(_, index, commit)| (index, (commit.metadata != *STARTING_COMMIT).then_some(commit.offset)));
            coordinator.knows(group).then(|| own.collect())
        });
        found.ok()
    };
    questions.iter().map(answer).collect()
}
