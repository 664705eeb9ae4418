//! Keeps each key in order while its topic grows. Partitions enforce the holds (`shard::gate`). The controller's warden
//! surveys the cluster, decides which groups have processed the earlier records, and tells the partitions through their
//! shards.

mod drain;
#[cfg(test)]
mod model;
pub mod producers;
mod review;
mod roll;
mod survey;
mod views;

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use ordlog_protocol::ErrorCode;
use ordlog_protocol::extension::{GroupGate, GrowthReport, Opening};
use ordlog_replication::Message;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

pub use roll::Seat;
use roll::Seats;
use survey::Survey;
use views::{Bulletin, Views};

use crate::cluster::Topic;
use crate::error::Refusal;
use crate::node::Node;
use crate::quorum;
use crate::shard::{Command, GateChange, METADATA_SHARD, Pass, ShardId};

const PAUSE_WHILE_HOLDING: Duration = Duration::from_millis(100);
const PAUSE: Duration = Duration::from_secs(1);
/// Longer than an election.
const REFRESH_PATIENCE: Duration = Duration::from_secs(3);

pub struct Warden {
    pub seats: Seats,
    pub views: Views,
    state: tokio::sync::Mutex<State>,
}

/// What wardens ask of each other.
#[derive(Serialize, Deserialize)]
pub enum Errand {
    Survey(Vec<Uuid>),
    Commits(Vec<(String, String)>),
    Post(Bulletin),
    Refresh,
}

/// The controller's, in one epoch.
#[derive(Default)]
struct State {
    epoch: Option<i32>,
    bulletins: u64,
    /// When the last review that succeeded began.
    reviewed: Option<Instant>,
    timers: review::Timers,
    /// What the last review found of each topic that had grown.
    findings: HashMap<Uuid, Findings>,
}

#[derive(Clone, Default)]
pub struct Findings {
    last_growth: u32,
    /// None once all are retired.
    pub growths: Vec<GrowthReport>,
    pub ungated_crossings: u64,
}

impl Warden {
    pub fn new(topics: &[Arc<Topic>]) -> Self {
        Self { seats: Seats::default(), views: Views::new(topics), state: Default::default() }
    }

    pub async fn findings(&self, topic: Uuid) -> Findings {
        self.state.lock().await.findings.get(&topic).cloned().unwrap_or_default()
    }

    pub async fn keep_watch(&self, node: &Node) {
        loop {
            self.seats.expire_kept();
            let has_failed = node.cluster.is_controller() && self.review_anew(node).await.is_err();
            let is_held = |report: &GrowthReport| report.groups.iter().any(|it| !matches!(it.gate, GroupGate::Open(_)));
            let is_holding = self.state.lock().await.findings.values().flat_map(|it| &it.growths).any(is_held);
            sleep(if has_failed || is_holding { PAUSE_WHILE_HOLDING } else { PAUSE }).await;
        }
    }

    /// Returns once the gates know a group's members of this moment, if it reads a topic that has grown.
    pub async fn refresh_for(&self, node: &Node, group: &str) -> Result<(), ErrorCode> {
        let mut topics = node.cluster.grown_topics();
        // The controller's bulletin can be ahead of this node's metadata.
        topics.extend(self.views.topics().into_iter().filter_map(|id| node.cluster.topic_by_id(id)));
        let reads_any = |coordinator: &mut ordlog_coordinator::Coordinator, _| {
            let consumers = coordinator.consumers().find(|consumers| consumers.group == *group);
            consumers.is_some_and(|it| topics.iter().any(|topic| it.subscriptions.includes(&topic.name)))
        };
        if topics.is_empty() || !node.groups.run(group, reads_any)? { Ok(()) } else { self.refresh(node).await }
    }

    /// Returns once the gates reflect the members and commits of this moment.
    pub async fn refresh(&self, node: &Node) -> Result<(), ErrorCode> {
        let Some(quorum) = &node.cluster.quorum else { return self.review_anew(node).await };
        let deadline = Instant::now() + REFRESH_PATIENCE;
        loop {
            let outcome = match node.cluster.is_controller() {
                true => self.review_anew(node).await,
                false => quorum.ask_controller(&quorum::Errand::Growth(Errand::Refresh)).await,
            };
            if outcome.is_ok() || Instant::now() >= deadline {
                return outcome;
            }
            sleep(PAUSE_WHILE_HOLDING / 2).await;
        }
    }

    pub async fn answer(&self, node: &Node, errand: Errand) -> Result<Message, String> {
        Ok(match errand {
            Errand::Survey(topics) => Message::new(&Survey::here(node, &topics)),
            Errand::Commits(questions) => Message::new(&survey::commits_here(node, &questions)),
            Errand::Post(bulletin) => Message::new(&self.views.post(node, bulletin)),
            Errand::Refresh => Message::new(&self.review_anew(node).await.map_err(|error| error.to_string())?),
        })
    }

    /// Callers that wait together share a review.
    async fn review_anew(&self, node: &Node) -> Result<(), ErrorCode> {
        let asked = Instant::now();
        let mut state = self.state.lock().await;
        if state.reviewed.is_some_and(|began| began > asked) {
            return Ok(());
        }
        self.review(node, &mut state).await
    }

    async fn review(&self, node: &Node, state: &mut State) -> Result<(), ErrorCode> {
        let (began, cluster) = (Instant::now(), &node.cluster);
        let epoch = cluster.epoch(METADATA_SHARD).map_err(|_| ErrorCode::NotController)?;
        let is_new_epoch = state.epoch != Some(epoch);
        if is_new_epoch {
            *state = State { epoch: Some(epoch), ..State::default() };
        }
        cluster.publish();
        let mut topics = cluster.grown_topics();
        let had_views = is_new_epoch || state.findings.values().any(|found| !found.growths.is_empty());
        state.findings.retain(|id, _| topics.iter().any(|topic| topic.id == *id));
        let found = |topic: &Topic| state.findings.get(&topic.id).filter(|it| it.last_growth == topic.last_growth());
        topics.retain(|topic| found(topic).is_none_or(|found| !found.growths.is_empty()));
        // Clients that are woken for a growth must find it at any node.
        if topics.iter().any(|topic| found(topic).is_none()) {
            cluster.spread().await;
        }
        state.bulletins += 1;
        let mut bulletin = Bulletin { serial: (epoch, state.bulletins), ..Bulletin::default() };
        if topics.is_empty() {
            if had_views {
                self.post(node, bulletin).await;
            }
            return Ok(());
        }

        let (survey, mut commands) = (Survey::everywhere(node, &topics, None).await?, Vec::new());
        state.timers.begin_round();
        for (topic, found) in topics.iter().zip(&survey.topics) {
            let (groups, last_growth) = (found.readers.by_client_id(), topic.last_growth());
            let growths = review::topic(topic, found, &groups, &mut state.timers, &mut commands);
            bulletin.topics.extend((!growths.is_empty()).then_some((topic.id, last_growth, groups)));
            state
                .findings
                .insert(topic.id, Findings { last_growth, growths, ungated_crossings: found.ungated_crossings });
        }
        bulletin.shards = survey.shards;
        let reached = self.post(node, bulletin).await;
        let committed = commit(node, commands).await;
        if committed.is_err() {
            // A growth that was to be retired must be looked at again.
            state.findings.retain(|_, found| !found.growths.is_empty());
        }
        committed?;
        if !survey.leaders.iter().all(|leader| reached.contains(leader)) {
            return Err(ErrorCode::LeaderNotAvailable);
        }
        state.reviewed = Some(began);
        Ok(())
    }

    /// Gives the other nodes that have taken it.
    async fn post(&self, node: &Node, bulletin: Bulletin) -> Vec<i32> {
        self.views.post(node, bulletin.clone());
        let answers = node.cluster.ask_others::<bool>(&quorum::Errand::Growth(Errand::Post(bulletin))).await;
        answers.into_iter().filter(|&(_, has_taken)| has_taken).map(|(node, _)| node).collect()
    }

    /// Lets a group past every hold that it has not passed, and returns the topics on which it had any.
    pub async fn release(&self, node: &Node, group: &str, only: Option<&str>) -> Result<Vec<String>, Refusal> {
        let mut state = self.state.lock().await;
        let (mut commands, mut released, mut topics) = (Vec::new(), Vec::new(), node.cluster.grown_topics());
        topics.retain(|topic| only.is_none_or(|only| topic.name == *only));
        if !survey::group_exists(node, group).await? {
            return Err(Refusal::new(ErrorCode::GroupIdNotFound, format!("There is no group {group:?}.")));
        }
        for (topic, found) in topics.iter().zip(Survey::everywhere(node, &topics, Some(group)).await?.topics) {
            let has_commits = found.commits.get(group).is_some_and(|commits| !commits.is_empty());
            let (before, uses_it) = (commands.len(), has_commits || found.readers.by_group.contains_key(group));
            for (partition, found) in topic.partitions.iter().zip(found.partitions.values()).filter(|_| uses_it) {
                for (&growth, holds) in &found.holds {
                    if holds.passes.get(group).is_none_or(|pass| pass.round < holds.round) {
                        let pass = Some(Pass { round: u32::MAX, opening: Opening::Released });
                        let change = Box::new(GateChange::SetPass { growth, group: group.to_owned(), pass });
                        commands.push((partition.shard, Command::Gate { of: partition.key, change }));
                    }
                }
            }
            if commands.len() > before {
                let name = &topic.name;
                tracing::warn!("group {group:?} is released on topic {name} by hand, so its keys may be out of order");
                released.push(name.to_string());
            }
        }
        commit(node, commands).await?;
        self.review(node, &mut state).await?;
        Ok(released)
    }
}

/// A topic may have been deleted meanwhile, which is no failure.
async fn commit(node: &Node, commands: Vec<(ShardId, Command)>) -> Result<(), ErrorCode> {
    let mut errors = node.cluster.commit_all(commands).await.into_iter().filter_map(Result::err);
    errors.find(|&error| error != ErrorCode::UnknownTopicOrPartition).map_or(Ok(()), Err)
}
