//! Taking partitions over, committing them, and letting them go.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::{Instant, sleep};

use super::held::{Flow, Held};
use super::{Done, Driver};
use crate::net::{Coordinator, later, retrying};
use crate::processor::ProcessError;
use crate::processor::parking::Claim;
use crate::processor::runner::{Runner, Start};
use crate::processor::scheduler::Tenure;
use crate::{Commit, Offset, Rebalance, Result, Revocation, TopicPartition};

/// Two members that both believe that they own a partition take turns this slowly, until one learns better.
const RECLAIM_PAUSE: Duration = Duration::from_millis(250);

pub(super) type Commits = BTreeMap<TopicPartition, Commit>;

/// Partitions that start nothing new, and go once their handlers have ended or the deadline has passed.
pub(super) struct Departure {
    pub deadline: Instant,
    partitions: Vec<TopicPartition>,
    revocation: Option<Revocation>,
}

impl<R: Runner> Driver<R> {
    pub(super) fn rebalance(&mut self, rebalance: Rebalance) {
        match rebalance {
            Rebalance::Assigned(partitions) => self.claim(partitions, Duration::ZERO),
            Rebalance::Revoking(revocation) => self.depart(revocation.partitions.clone(), Some(revocation)),
            Rebalance::Lost(partitions) => {
                tracing::warn!("{} partition(s) were lost, and their handlers are cancelled", partitions.len());
                // It must not go out under a later membership.
                self.committing = None;
                partitions.iter().for_each(|id| self.forget(id));
                self.departures
                    .iter_mut()
                    .for_each(|departure| departure.partitions.retain(|id| !partitions.contains(id)));
            }
        }
    }

    fn claim(&mut self, partitions: Vec<TopicPartition>, pause: Duration) {
        partitions.iter().for_each(|id| drop(self.consumer.pause(id)));
        if self.stopping {
            return;
        }
        let (client, group, wanted) = (self.client.clone(), self.group.clone(), partitions.clone());
        let commits = async move {
            if !pause.is_zero() {
                sleep(pause).await;
            }
            let coordinator = Coordinator::new(&client, &group);
            retrying(&client.config, || coordinator.committed(Some(&wanted))).await.map(std::sync::Arc::new)
        };
        let commits = commits.boxed().shared();
        for id in partitions {
            let tenure = self.desk.scheduler.open();
            self.tenures.insert(id.clone(), tenure);
            self.desk.held.insert(tenure, Held::new(id.clone()));
            let (commits, claimer) = (commits.clone(), self.runner.claimer());
            let (dead_letters, group) = (self.dead_letters.clone(), self.group.clone());
            let claim = async move {
                let start = claimer(id.clone(), commits.await?.get(&id).cloned()).await?;
                // This comes second, so that what an earlier owner parks from now on cannot reach the database.
                let parking = match dead_letters {
                    Some(dead_letters) => Some(dead_letters.claim(group, id).await?),
                    None => None,
                };
                Ok(Done::Claimed(tenure, Box::new((start, parking))))
            };
            self.desk
                .spawn(tenure, claim.map(|done| done.unwrap_or_else(|error: ProcessError| Done::Fatal(error.into()))));
        }
    }

    pub(super) fn begin(&mut self, tenure: Tenure, start: Start, claim: Option<Claim>) {
        let Some(held) = self.desk.held.get_mut(&tenure).filter(|held| !held.leaving) else { return };
        (held.fence, held.claim, held.flow) = (start.fence, claim, Flow::Overfull);
        // Reading may have gone ahead in an earlier tenure, which has stored nothing if there is no checkpoint.
        let offset = start.checkpoint.as_ref().map(|checkpoint| checkpoint.offset);
        if let Some(offset) = offset.or(self.unstored.remove(&held.id)) {
            (held.next_offset, held.first_offset) = (offset, Some(offset));
            self.consumer.seek(&held.id, Offset::At(offset)).ok();
        }
        if let Some(checkpoint) = start.checkpoint {
            self.desk.scheduler.resume(tenure, checkpoint);
        }
    }

    fn forget(&mut self, id: &TopicPartition) {
        self.unstored.remove(id);
        if let Some(tenure) = self.tenures.remove(id) {
            self.runner.cancel(&mut self.desk, tenure);
            self.desk.held.remove(&tenure);
            self.desk.scheduler.close(tenure);
        }
    }

    /// Starts again from what is stored, wherever that may differ from what is known here.
    pub(super) fn reclaim_doubted(&mut self) {
        while let Some(tenure) = self.desk.doubted.pop_first() {
            let Some(held) = self.desk.held.get(&tenure) else { continue };
            let (id, leaving, first_offset) = (held.id.clone(), held.leaving, held.first_offset);
            self.forget(&id);
            if !leaving {
                self.unstored.extend(first_offset.map(|offset| (id.clone(), offset)));
                self.claim(vec![id], RECLAIM_PAUSE);
            }
        }
    }

    pub(super) fn depart(&mut self, partitions: Vec<TopicPartition>, revocation: Option<Revocation>) {
        self.runner.recall(&mut self.desk);
        for (id, tenure) in partitions.iter().filter_map(|id| self.tenures.get_key_value(id)) {
            self.consumer.pause(id).ok();
            self.desk.scheduler.drain(*tenure);
            self.desk.held.entry(*tenure).and_modify(|held| held.leaving = true);
        }
        let deadline = later(Instant::now(), self.desk.policy.drain_timeout);
        self.departures.push_back(Departure { deadline, partitions, revocation });
    }

    /// Starts the commit that is due, if any: a departure's last one, or the periodic one.
    pub(super) fn commit_if_due(&mut self, now: Instant) {
        let is_running =
            |id: &TopicPartition| self.tenures.get(id).is_some_and(|tenure| self.desk.scheduler.is_running(*tenure));
        let is_over = |departure: &Departure| departure.deadline <= now || !departure.partitions.iter().any(is_running);
        if self.committing.is_some() {
        } else if self.departures.front().is_some_and(is_over)
            && let Some(Departure { partitions, revocation, .. }) = self.departures.pop_front()
        {
            let commit = self.commit();
            partitions.iter().for_each(|id| self.forget(id));
            self.committing = Some(commit.inspect(move |_| drop(revocation)).boxed());
        } else if self.commit_at <= now {
            self.commit_at = later(now, self.client.config.auto_commit_interval);
            self.committing = Some(self.commit());
            self.runner.store_progress();
        }
    }

    fn commit(&mut self) -> BoxFuture<'static, Result<Commits>> {
        let mut commits = Commits::new();
        for (&tenure, held) in self.desk.held.iter_mut().filter(|(_, held)| held.flow != Flow::Claiming) {
            // A position that has gone back belongs to a new topic of the same name, or to a later membership.
            let position = self.consumer.known_position(&held.id).filter(|position| *position >= held.next_offset);
            let Some(position) = position else { continue };
            // It passes transaction markers, which would otherwise stay as lag.
            self.desk.scheduler.reach(tenure, position);
            let commit = self.desk.scheduler.checkpoint(tenure, &[]).map(|checkpoint| checkpoint.to_commit());
            if let Some(commit) = commit.filter(|commit| held.committed.as_ref() != Some(commit)) {
                held.committed = None;
                commits.insert(held.id.clone(), commit);
            }
        }
        self.consumer.detached_commit(commits.clone()).map(|result| result.map(|()| commits)).boxed()
    }

    pub(super) fn committed(&mut self, result: Result<Commits>) {
        self.committing = None;
        match result {
            Ok(commits) => {
                for (id, commit) in commits {
                    let held = self.tenures.get(&id).and_then(|tenure| self.desk.held.get_mut(tenure));
                    held.into_iter().for_each(|held| held.committed = Some(commit.clone()));
                }
            }
            Err(error) if self.stopping || matches!(error, crate::Error::Broker { .. }) && !error.is_retriable() => {
                self.desk.failure.get_or_insert(error.into());
            }
            Err(error) => tracing::warn!("a commit failed, so finished records may be delivered again: {error}"),
        }
    }
}
