//! The tables that hold a group's progress, in SQL that PostgreSQL and SQLite share.

use std::sync::Arc;

use tokio::time::{Instant, sleep};

use super::Database;
use crate::net::{backoff, later};
use crate::processor::ProcessError;
use crate::processor::checkpoint::Checkpoint;
use crate::processor::runner::{Fence, Start};
use crate::{Client, Commit, Offset, OffsetReset, TopicPartition};

const FORMAT: u32 = 1;

pub const CREATE: &str = "
CREATE TABLE IF NOT EXISTS ordlog_offsets (
    group_id TEXT NOT NULL, topic TEXT NOT NULL, partition_id BIGINT NOT NULL,
    format BIGINT NOT NULL, topic_id TEXT NOT NULL, owner BIGINT NOT NULL, next_offset BIGINT, finished TEXT NOT NULL,
    PRIMARY KEY (group_id, topic, partition_id));
CREATE TABLE IF NOT EXISTS ordlog_replayed (
    group_id TEXT NOT NULL, topic TEXT NOT NULL, partition_id BIGINT NOT NULL, record_offset BIGINT NOT NULL,
    PRIMARY KEY (group_id, topic, partition_id, record_offset))";

const READ: &str = "
SELECT format, topic_id, owner, next_offset, finished FROM ordlog_offsets
WHERE group_id = $1 AND topic = $2 AND partition_id = $3";

/// It waits for the last owner's open transaction, and so returns all that this owner will ever store.
const CLAIM: &str = "
INSERT INTO ordlog_offsets (group_id, topic, partition_id, format, topic_id, owner, next_offset, finished)
VALUES ($1, $2, $3, 1, $4, 1, $5, $6)
ON CONFLICT (group_id, topic, partition_id) DO UPDATE SET owner = ordlog_offsets.owner + 1
WHERE ordlog_offsets.format = 1
RETURNING format, topic_id, owner, next_offset, finished";

/// Changes no row for an owner that has been replaced.
pub const STORE: &str = "
UPDATE ordlog_offsets SET next_offset = $1, finished = $2
WHERE owner = $3 AND group_id = $4 AND topic = $5 AND partition_id = $6";

/// Changes no row if the record has been replayed before.
pub const MARK_REPLAYED: &str = "
INSERT INTO ordlog_replayed (group_id, topic, partition_id, record_offset) VALUES ($1, $2, $3, $4)
ON CONFLICT DO NOTHING";

#[derive(Clone)]
pub enum Parameter {
    Text(String),
    Number(Option<i64>),
}

/// The format, the topic's id, the owner, the next offset, and what is finished beyond it.
pub type Row = (i64, String, i64, Option<i64>, String);

fn key(group: &str, id: &TopicPartition) -> [Parameter; 3] {
    [Parameter::Text(group.into()), Parameter::Text(id.topic.to_string()), Parameter::Number(Some(id.partition.into()))]
}

fn progress(checkpoint: Option<&Checkpoint>) -> [Parameter; 2] {
    let (offset, finished) = checkpoint.map(|checkpoint| (checkpoint.offset, checkpoint.metadata())).unzip();
    [Parameter::Number(offset), Parameter::Text(finished.unwrap_or_default())]
}

pub fn store(group: &str, id: &TopicPartition, owner: i64, checkpoint: Option<&Checkpoint>) -> Vec<Parameter> {
    progress(checkpoint).into_iter().chain([Parameter::Number(Some(owner))]).chain(key(group, id)).collect()
}

pub fn mark_replayed(group: &str, id: &TopicPartition, offset: i64) -> Vec<Parameter> {
    key(group, id).into_iter().chain([Parameter::Number(Some(offset))]).collect()
}

pub struct Tables<D> {
    pub client: Client,
    pub group: String,
    pub database: Arc<D>,
    pub adopt_group_offsets: bool,
}

impl<D: Database> Tables<D> {
    /// Fences the partition's earlier owners, and tells where they left off.
    pub async fn claim(self: Arc<Self>, id: TopicPartition, commit: Option<Commit>) -> Result<Start, ProcessError> {
        let topic_id = self.client.admin().topic(&id.topic).await?.id.to_string();
        let place = format!("the row of {id} in ordlog_offsets");
        let check = |(format, stored_id, _, next_offset, finished): &Row| {
            ProcessError::check_format(&format.to_string(), FORMAT, &place)?;
            if *stored_id != topic_id {
                return Err(ProcessError::Recreated(id.clone()));
            }
            next_offset.map(|offset| Checkpoint::parse(offset, finished, &place)).transpose()
        };
        let committed = || Start::from_commit(&id, commit.as_ref()).map(|start| start.checkpoint);
        let first = match self.row(READ, key(&self.group, &id).into()).await? {
            Some(row) => check(&row).map(|_| None)?,
            None => committed()?,
        };
        if let Some(first) = first.as_ref().filter(|first| first.horizon > 0 && !self.adopt_group_offsets) {
            return Err(ProcessError::UnknownToDatabase { partition: id, offset: first.offset });
        }
        let with = key(&self.group, &id).into_iter().chain([Parameter::Text(topic_id.clone())]);
        let (with, session) = (with.chain(progress(first.as_ref())).collect(), self.database.session());
        let row = self.row(CLAIM, with).await?.ok_or_else(|| ProcessError::Damaged { place: place.clone() })?;
        let checkpoint = match check(&row)? {
            // The commit may mirror transactions that the database has lost.
            None if commit.is_some() && self.client.config.offset_reset == OffsetReset::Earliest => {
                self.client.admin().offsets([id.clone()], Offset::Start).await?.into_values().next().map(Checkpoint::at)
            }
            None => committed()?,
            stored => stored,
        };
        Ok(Start { checkpoint, fence: Fence { owner: row.2, session } })
    }

    /// Waits out a database that is away or locked, for `default.api.timeout.ms` and a frozen member's session.
    async fn row(&self, sql: &'static str, with: Vec<Parameter>) -> Result<Option<Row>, ProcessError> {
        let config = &self.client.config;
        let (deadline, mut failures) = (later(later(Instant::now(), config.api_timeout), config.session_timeout), 0);
        loop {
            match self.database.clone().row(sql, with.clone()).await.map_err(super::Fault::into_error) {
                Err(error) if Instant::now() < deadline => {
                    failures += 1;
                    if failures == 1 {
                        tracing::warn!("{error}; it is being tried again");
                    }
                    sleep(backoff(config, failures)).await;
                }
                result => return result,
            }
        }
    }
}
