//! Commits, one at a time, so that an older one never lands on a newer one.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::{self, BoxFuture};
use ordlog_protocol::ErrorCode;
use parking_lot::Mutex;

use super::Rebalance;
use super::state::{Shared, State};
use crate::net::{Coordinator, Identity, retrying};
use crate::{Client, Commit, Error, Result, TopicPartition};

pub(super) struct Committer {
    /// For requests that are answered at once. Joins have a connection of their own.
    pub coordinator: Coordinator,
    /// `None` while a subscriber is not in its group.
    pub identity: Mutex<Option<Identity>>,
    turn: tokio::sync::Mutex<()>,
    /// A background commit that has not read the offsets yet, and so serves later callers too.
    queued: Mutex<Option<PendingCommit>>,
}

impl Committer {
    pub fn new(client: &Client, group: &str, identity: Option<Identity>) -> Self {
        Self {
            coordinator: Coordinator::new(client, group),
            identity: Mutex::new(identity),
            turn: Default::default(),
            queued: Mutex::new(None),
        }
    }

    /// The error that has a commit tried again, once the member has a new generation or no partitions.
    pub fn rebalancing(&self) -> Error {
        Error::refused(format_args!("{} is rebalancing", self.coordinator), ErrorCode::CoordinatorLoadInProgress)
    }

    /// Waits for the commits that have been asked for so far.
    pub async fn settled(&self) {
        let queued = self.queued.lock().clone();
        if let Some(queued) = queued {
            queued.await.ok();
        }
        drop(self.turn.lock().await);
    }
}

/// The result of a commit in the background, which goes on if this is dropped.
#[derive(Clone)]
pub struct PendingCommit(future::Shared<BoxFuture<'static, Result<()>>>);

impl Future for PendingCommit {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Result<()>> {
        self.0.poll_unpin(context)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Scope<'a> {
    Finished,
    /// Finished work, for nobody who waits to hear that a partition has been lost or its topic deleted.
    Automatic,
    Given(&'a BTreeMap<TopicPartition, Commit>),
}

impl Shared {
    pub fn committer(&self) -> Result<&Committer> {
        self.committer
            .as_ref()
            .ok_or_else(|| Error::Config("this consumer has no group to commit to: set group.id".into()))
    }

    pub async fn commit(&self, scope: Scope<'_>) -> Result<()> {
        let (committer, losses) = (self.committer()?, self.state.lock().losses);
        let _turn = committer.turn.lock().await;
        self.commit_in_turn(committer, scope, losses).await
    }

    pub fn commit_in_background(self: &Arc<Self>) -> Result<PendingCommit> {
        let (shared, losses) = (self.clone(), self.state.lock().losses);
        let commit = async move {
            let committer = shared.committer()?;
            let _turn = committer.turn.lock().await;
            committer.queued.lock().take();
            let result = shared.commit_in_turn(committer, Scope::Finished, losses).await;
            result.inspect_err(|error| tracing::warn!("a commit failed: {error}"))
        };
        let start =
            || PendingCommit(tokio::spawn(commit).map(|joined| joined.unwrap_or(Err(Error::Closed))).boxed().shared());
        Ok(self.committer()?.queued.lock().get_or_insert_with(start).clone())
    }

    pub async fn commit_periodically(&self) {
        if !self.client.config.auto_commit {
            return;
        }
        loop {
            tokio::time::sleep(self.client.config.auto_commit_interval).await;
            match self.commit(Scope::Automatic).await {
                Err(error @ Error::Broker { .. }) => self.update(|state| state.problem = Some(error)),
                Err(error) => tracing::warn!("a commit failed, and the next one will make up for it: {error}"),
                Ok(()) => {}
            }
        }
    }

    async fn commit_in_turn(&self, committer: &Committer, scope: Scope<'_>, losses: u64) -> Result<()> {
        retrying(&self.client.config, || async {
            // The identity is read first: offsets from before a loss must not go out under a later membership.
            let identity = committer.identity.lock().clone();
            let (commits, tenures) = {
                let state = &mut *self.state.lock();
                let commits = self.gather(state, scope, losses)?;
                let tenure = |id| state.partition(id).map(|partition| partition.tenure.clone());
                let tenures = commits.keys().map(tenure).collect::<Result<Vec<_>>>()?;
                (commits, tenures)
            };
            if commits.is_empty() {
                return Ok(());
            }
            let identity = identity.ok_or_else(|| committer.rebalancing())?;
            // Until the answer is in, the coordinator may hold either the old offset or the new one.
            tenures.iter().for_each(|tenure| tenure.progress.lock().committed = None);
            committer.coordinator.commit(&identity, &commits).await.map_err(|error| match error.code() {
                _ if identity.is_outdated_by(&error) => committer.rebalancing(),
                Some(ErrorCode::UnknownTopicOrPartition) => {
                    self.update(|state| state.wants_metadata = true);
                    error
                }
                _ => error,
            })?;
            for (tenure, commit) in tenures.iter().zip(commits.values()) {
                let mut progress = tenure.progress.lock();
                progress.committed = Some(commit.offset);
                progress.finish(0..commit.offset);
            }
            Ok(())
        })
        .await
    }

    fn gather(&self, state: &State, scope: Scope, losses: u64) -> Result<BTreeMap<TopicPartition, Commit>> {
        let automatic = matches!(scope, Scope::Automatic);
        let unseen_loss = state.rebalances.iter().any(|rebalance| matches!(rebalance, Rebalance::Lost(_)));
        if !automatic && (unseen_loss || state.losses != losses) {
            return Err(Error::PartitionsLost);
        }
        if let Scope::Given(commits) = scope {
            return Ok(commits.clone());
        }
        let existing =
            state.partitions.iter().filter(|(id, _)| !automatic || self.client.cluster.cached(&id.topic).is_some());
        let advanced = existing.filter_map(|(id, partition)| {
            let progress = partition.tenure.progress.lock();
            let point = progress
                .safe_point()
                .filter(|point| progress.committed != Some(point.offset) && !progress.is_in_transaction)?;
            Some((id.clone(), Commit { leader_epoch: point.epoch, ..point.offset.into() }))
        });
        Ok(advanced.collect())
    }
}
