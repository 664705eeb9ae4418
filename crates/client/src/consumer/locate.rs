//! Finds where each partition starts.

use std::collections::BTreeMap;
use std::sync::Arc;

use tokio::time::Instant;

use super::progress::{Cursor, Tenure};
use super::state::{Content, Next, Shared, State};
use crate::net::{Coordinator, Found, PERSISTENT, backoff, later};
use crate::{Commit, Config, Error, Offset, OffsetReset, Result, TopicPartition};

/// A partition, and what was to be done for it when the fetcher set out.
pub(super) type Errand = (Arc<Tenure>, Next);

pub(super) struct Located {
    errands: Vec<Errand>,
    commits: Result<BTreeMap<TopicPartition, Commit>>,
    offsets: Found,
}

pub(super) async fn locate(shared: Arc<Shared>, errands: Vec<Errand>) -> Located {
    let config = &shared.client.config;
    let (mut resuming, mut wanted) = (Vec::new(), Vec::new());
    for (tenure, next) in &errands {
        match *next {
            Next::Resume => resuming.push(tenure.id.clone()),
            Next::Find(offset) => wanted.push((tenure.id.clone(), offset)),
            Next::Explain(_) => wanted.push((tenure.id.clone(), Offset::Start)),
            Next::Fetch(_) => {}
        }
    }
    let commits = match shared.committer.as_ref().filter(|_| !resuming.is_empty()) {
        Some(committer) => commits(&committer.coordinator, config, &resuming).await,
        None => Ok(BTreeMap::new()),
    };
    Located { errands, commits, offsets: shared.client.cluster.find_offsets(&wanted, config.isolation).await }
}

async fn commits(
    coordinator: &Coordinator,
    config: &Config,
    resuming: &[TopicPartition],
) -> Result<BTreeMap<TopicPartition, Commit>> {
    // The other partitions' commits tell an added partition from one of a topic that the group has never read. They
    // need not be stable, and in a group that commits in transactions they may never all be.
    let mut commits = match config.offset_reset {
        OffsetReset::Earliest => BTreeMap::new(),
        _ => coordinator.committed_so_far().await?,
    };
    commits.extend(coordinator.committed(Some(resuming)).await?);
    Ok(commits)
}

impl Located {
    /// `first_counts` holds each topic's partition count when this consumer first saw it.
    pub fn apply(mut self, config: &Config, state: &mut State, first_counts: &BTreeMap<Arc<str>, usize>) {
        for (tenure, next) in std::mem::take(&mut self.errands) {
            if let Err(error) = self.apply_one(config, state, first_counts, &tenure, next) {
                fail(config, state, &tenure, error);
            }
        }
    }

    fn apply_one(
        &mut self,
        config: &Config,
        state: &mut State,
        first_counts: &BTreeMap<Arc<str>, usize>,
        tenure: &Arc<Tenure>,
        next: Next,
    ) -> Result<()> {
        let Some(partition) = state.unmoved(tenure, next) else { return Ok(()) };
        let id = &tenure.id;
        match (next, self.offsets.remove(id).transpose()?) {
            (Next::Resume, _) => {
                // A failed lookup is not the absence of a commit.
                let commits = self.commits.as_ref().map_err(Error::clone)?;
                if let Some(commit) = commits.get(id) {
                    partition.place(Cursor { offset: commit.offset, epoch: commit.leader_epoch });
                    tenure.progress.lock().committed = Some(commit.offset);
                    return Ok(());
                }
                let seen_growing = first_counts.get(&id.topic).is_some_and(|&count| id.partition as usize >= count);
                let of_topic =
                    TopicPartition::new(id.topic.clone(), 0)..=TopicPartition::new(id.topic.clone(), i32::MAX);
                let past_commits = commits.range(of_topic).next_back().is_some_and(|(last, _)| last < id);
                partition.next = Next::Find(match config.offset_reset {
                    _ if seen_growing || past_commits => Offset::Start,
                    OffsetReset::Earliest => Offset::Start,
                    OffsetReset::Latest => Offset::End,
                    OffsetReset::None => return Err(Error::NoOffset(id.clone())),
                });
            }
            (Next::Find(wanted), Some(offset)) => {
                partition.place(Cursor { offset, epoch: -1 });
                partition.at_start = wanted == Offset::Start;
            }
            (Next::Explain(offset), Some(first_kept)) if offset < first_kept => {
                let lost = Error::RecordsLost { partition: id.clone(), offset, first_kept };
                if !partition.at_start && !config.skip_lost_records {
                    return Err(lost);
                } else if !partition.at_start {
                    tracing::warn!("{id}: skipping offsets {offset} to {}, which were deleted unread", first_kept - 1);
                }
                let cursor = Cursor { offset: first_kept, epoch: -1 };
                partition.place(cursor);
                state.push(tenure, Content::Jump(cursor));
            }
            (Next::Explain(offset), Some(_)) => return Err(Error::PastEnd { partition: id.clone(), offset }),
            _ => {}
        }
        Ok(())
    }
}

/// Has the partition try again later, or queues the error behind its records.
pub(super) fn fail(config: &Config, state: &mut State, tenure: &Arc<Tenure>, error: Error) {
    let Ok(partition) = state.partition(&tenure.id) else { return };
    partition.failures += 1;
    // A broker may not have heard yet of a partition that the group's leader has assigned.
    let early = matches!(error, Error::NoSuchPartition { .. }) && partition.failures < 6;
    if error.is_retriable() || early {
        partition.retry_at = Some(later(Instant::now(), backoff(config, partition.failures)));
        if partition.failures == PERSISTENT {
            tracing::warn!("{} cannot be read, and is still being tried: {error}", tenure.id);
        }
        state.wants_metadata = true;
    } else {
        state.push(tenure, Content::Failure(error));
    }
}
