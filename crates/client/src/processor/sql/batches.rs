//! Fills one transaction at a time with ready records.
//!
//! A transaction that fails is rolled back whole, and its records run again in smaller ones. A failure counts only
//! against a record that was alone, so none is blamed for another's, and the usual case needs no savepoints.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;

use super::tables::{self, Tables};
use super::{Batch, Database, Fault, Step};
use crate::Client;
use crate::processor::driver::{Desk, Done, Flow, Outcome};
use crate::processor::policy::Policy;
use crate::processor::runner::{Claimer, Runner};
use crate::processor::scheduler::{LaneId, Tenure};

/// Transactions shrink when they take longer, to hold their locks briefly.
const SLOW: Duration = Duration::from_millis(500);
/// A database that fails this often in a row, although it can be reached, will not mend by itself.
const MAX_UNKNOWN: u32 = 10;

pub(super) struct Batches<D> {
    tables: Arc<Tables<D>>,
    timeout: Duration,
    /// The most records in the next transaction.
    limit: usize,
    under_way: Option<UnderWay>,
    store_all: bool,
    unknown: u32,
    /// No partition is held that was claimed in an earlier database session than this.
    session: u64,
}

struct UnderWay {
    since: Instant,
    /// With the number of records taken from each.
    lanes: Vec<(LaneId, usize)>,
    stored: Vec<(Tenure, Option<i64>)>,
}

impl<D: Database> Batches<D> {
    pub fn new(client: &Client, group: &str, policy: &Policy, database: Arc<D>) -> Self {
        let (client, group, adopt_group_offsets) = (client.clone(), group.to_owned(), policy.adopt_group_offsets);
        Self {
            // A transaction that is idle for a whole session is taken for a frozen member's.
            timeout: policy.timeout.min(client.config.session_timeout / 2),
            tables: Arc::new(Tables { client, group, database, adopt_group_offsets }),
            limit: 1,
            under_way: None,
            store_all: false,
            unknown: 0,
            session: 0,
        }
    }

    fn take_runs(&self, desk: &mut Desk<Result<(), Fault>>) -> Vec<(LaneId, Vec<Step>)> {
        let (mut runs, mut count) = (Vec::new(), 0);
        while count < self.limit
            && let Some((lane, first)) = desk.next_job()
        {
            let share = (self.limit - count).div_ceil(desk.scheduler.ready() + 1);
            let jobs = std::iter::once(first).chain(desk.followers(lane)).take(share);
            let steps = jobs.zip(count..).map(|(job, index)| {
                let mark = || tables::mark_replayed(&self.tables.group, job.source(), job.offset());
                Step { index, replay: desk.was_parked(lane, &job.record).then(mark), job }
            });
            let steps: Vec<_> = steps.collect();
            count += steps.len();
            runs.push((lane, steps));
        }
        runs
    }
}

impl<D: Database> Runner for Batches<D> {
    type Report = Result<(), Fault>;

    fn claimer(&self) -> Claimer {
        let tables = self.tables.clone();
        Box::new(|id, commit| tables.claim(id, commit).boxed())
    }

    fn catch_up(&mut self, desk: &mut Desk<Self::Report>) {
        if desk.failure.is_some() {
            return;
        }
        self.session = self.tables.database.session();
        let stale =
            desk.held.iter().filter(|(_, held)| held.flow != Flow::Claiming && held.fence.session < self.session);
        for (tenure, held) in stale {
            tracing::warn!("{}: resuming from the database's offsets, since the connection was lost", held.id);
            desk.doubted.insert(*tenure);
        }
    }

    fn start(&mut self, desk: &mut Desk<Self::Report>, now: Instant) {
        if self.under_way.is_some() {
            return;
        }
        let runs = self.take_runs(desk);
        let mut finishing = BTreeMap::<Tenure, Vec<i64>>::new();
        for (lane, steps) in &runs {
            let offsets = steps.iter().filter(|step| !step.job.record.replayed).map(|step| step.job.offset());
            finishing.entry(lane.tenure).or_default().extend(offsets);
        }
        if std::mem::take(&mut self.store_all) {
            let moved = desk.held.iter().filter(|(tenure, held)| {
                desk.scheduler.checkpoint(**tenure, &[]).is_some_and(|reached| Some(reached.offset) != held.stored)
            });
            for (tenure, _) in moved {
                finishing.entry(*tenure).or_default();
            }
        }
        if finishing.is_empty() {
            return;
        }
        let mut rows = BTreeMap::new();
        for (tenure, mut offsets) in finishing {
            offsets.sort_unstable();
            let Some(held) = desk.held.get(&tenure) else { continue };
            let checkpoint = desk.scheduler.checkpoint(tenure, &offsets);
            let with = tables::store(&self.tables.group, &held.id, held.fence.owner, checkpoint.as_ref());
            rows.insert(&held.id, ((tenure, with), (tenure, checkpoint.map(|checkpoint| checkpoint.offset))));
        }
        let (progress, stored): (_, Vec<_>) = rows.into_values().unzip();
        let lanes = runs.iter().map(|(lane, steps)| (*lane, steps.len())).collect();
        self.under_way = Some(UnderWay { since: now, lanes, stored });
        let batch = Batch {
            progress,
            runs: runs.into_iter().map(|(_, steps)| steps).collect(),
            timeout: self.timeout,
            #[cfg(feature = "postgres")]
            session: self.session,
        };
        // No revocation cancels it: the next owner's claim waits for it, or fences it.
        desk.tasks.spawn(self.tables.database.clone().apply(batch).map(Done::Runner));
    }

    fn conclude(&mut self, desk: &mut Desk<Self::Report>, report: Self::Report) {
        let Some(UnderWay { since, lanes, stored }) = self.under_way.take() else { return };
        let count: usize = lanes.iter().map(|(_, count)| count).sum();
        self.unknown = if matches!(report, Err(Fault::Unknown(_))) { self.unknown + 1 } else { 0 };
        match (report, lanes.as_slice()) {
            (Ok(()), _) => {
                let next = if since.elapsed() > SLOW { count / 2 } else { self.limit.max(2 * count) };
                self.limit = next.clamp(1, desk.policy.max_batch);
                for (tenure, offset) in stored {
                    desk.held.entry(tenure).and_modify(|held| held.stored = offset);
                }
                return lanes.into_iter().for_each(|(lane, count)| desk.settle(lane, Outcome::Handled(count)));
            }
            (Err(Fault::Rejected { cause, .. }), &[(lane, 1)]) => return desk.settle(lane, Outcome::Failed(cause)),
            (Err(Fault::Rejected { suspect, .. }), [_, ..]) => self.limit = suspect.unwrap_or(count / 2).max(1),
            (Err(Fault::Fenced(tenure)), _) => drop(desk.doubted.insert(tenure)),
            #[cfg(feature = "sqlite")]
            (Err(Fault::Busy), _) => tracing::warn!("waiting for another writer to unlock the database"),
            #[cfg(feature = "postgres")]
            (Err(Fault::Replaced), _) => {}
            (Err(Fault::Unknown(cause)), _) if self.unknown < MAX_UNKNOWN => {
                tracing::warn!("resuming from the database's offsets, since a transaction's fate is unknown: {cause}");
                desk.doubted.extend(stored.iter().map(|(tenure, _)| *tenure));
            }
            (Err(fault), _) => drop(desk.failure.get_or_insert(fault.into_error())),
        }
        lanes.into_iter().rev().for_each(|(lane, _)| desk.scheduler.put_back(lane, Vec::new()));
    }

    fn store_progress(&mut self) {
        self.store_all = true;
    }
}
