//! What a member does under either protocol.

use std::time::Duration;

use ordlog_protocol::{ErrorCode, StrBytes};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, timeout};

use crate::consumer::commit::{Committer, Scope};
use crate::consumer::state::{Partition, Shared, State};
use crate::net::{PERSISTENT, backoff, later, retrying, sleep_until, text};
use crate::{Config, Error, Rebalance, Result, Revocation, TopicPartition};

/// Leaving only saves the others a wait, so it is not tried for long.
pub(super) const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy)]
pub(super) struct Seat<'a> {
    pub shared: &'a Shared,
    pub config: &'a Config,
    pub committer: &'a Committer,
}

impl Seat<'_> {
    pub fn instance_id(&self) -> Option<StrBytes> {
        self.config.instance_id.as_deref().map(text)
    }

    pub fn is_overdue(&self, state: &State) -> bool {
        state.away_since.is_some_and(|since| since.elapsed() >= self.config.max_poll_interval)
    }

    /// Returns once a deadline that keeps moving has passed.
    pub async fn wait_for(&self, deadline: impl Fn(&State) -> Option<Instant>) {
        loop {
            let (now, deadline) = (Instant::now(), deadline(&self.shared.state.lock()));
            if deadline.is_some_and(|deadline| deadline <= now) {
                return;
            }
            let shortest = self.config.session_timeout.min(self.config.max_poll_interval);
            sleep_until(deadline.or(Some(later(now, shortest)))).await;
        }
    }

    /// Stops delivery, lets the application finish, commits, and only then lets go. Tells whether there were any.
    pub async fn revoke(&self, unwanted: impl Fn(&TopicPartition) -> bool) -> bool {
        let (release, released) = oneshot::channel();
        let any = self.shared.update(|state| {
            state.discard(&unwanted);
            let leaving = state.partitions.iter_mut().filter(|(id, _)| unwanted(id));
            let mark = |(id, partition): (&TopicPartition, &mut Partition)| {
                partition.revoking = true;
                id.clone()
            };
            let partitions: Vec<_> = leaving.map(mark).collect();
            let any = !partitions.is_empty();
            state
                .rebalances
                .extend(any.then(|| Rebalance::Revoking(Revocation { partitions, _release: Some(release) })));
            any
        });
        if any {
            released.await.ok();
            self.commit_automatically().await;
            self.shared.update(|state| state.remove(unwanted));
        }
        any
    }

    pub async fn commit_automatically(&self) {
        self.committer.settled().await;
        if self.config.auto_commit
            && let Err(error) = self.shared.commit(Scope::Automatic).await
        {
            tracing::warn!("finished records will be read again, since their commit failed: {error}");
        }
    }

    /// The coordinator has accepted a heartbeat that was `sent` then.
    pub fn extend_lease(&self, sent: Instant) {
        self.shared.update(|state| state.lease = state.lease.max(Some(later(sent, self.config.session_timeout))));
    }

    /// A coordinator that hangs must be replaced while the session still lasts.
    pub async fn in_time<T>(&self, heartbeat: impl Future<Output = Result<T>>) -> Result<T> {
        timeout(self.config.session_timeout / 3, heartbeat).await.unwrap_or_else(|_| {
            self.committer.coordinator.disconnect();
            Err(Error::refused(&self.committer.coordinator, ErrorCode::CoordinatorNotAvailable))
        })
    }

    pub async fn pause_after(&self, failures: usize, error: &Error) {
        if failures == PERSISTENT {
            tracing::warn!("{} cannot be joined, and is still being tried: {error}", self.committer.coordinator);
        }
        sleep(backoff(self.config, failures)).await;
    }

    pub async fn say_goodbye<F: Future<Output = Result<()>>>(&self, leave: impl FnMut() -> F) {
        if !matches!(timeout(LEAVE_TIMEOUT, retrying(self.config, leave)).await, Ok(Ok(()))) {
            let coordinator = &self.committer.coordinator;
            tracing::debug!("{coordinator} will notice when the session ends that this member has gone");
        }
    }
}
