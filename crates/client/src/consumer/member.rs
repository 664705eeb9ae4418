//! Membership of a classic group. It runs beside the application, which goes on reading the partitions that it keeps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ordlog_assignors::Assignor;
use ordlog_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use ordlog_protocol::messages::leave_group_request::MemberIdentity;
use ordlog_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use ordlog_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest, SyncGroupRequest,
};
use ordlog_protocol::{ErrorCode, StrBytes};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout};

use super::commit::{Committer, Scope};
use super::state::{Shared, State};
use super::{Rebalance, Revocation, embedded};
use crate::net::{Coordinator, Identity, PERSISTENT, backoff, later, millis, retrying, sleep_until, text};
use crate::{Config, Error, Result, TopicPartition};

/// The first heartbeat after a sync. A cooperative handover needs a second round, which every member must hear of
/// before the moved partitions have an owner again.
const FIRST_HEARTBEAT: Duration = Duration::from_millis(5);
/// Leaving only saves the others a wait, so it is not tried for long.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(5);

pub(super) struct Member<'a> {
    shared: &'a Shared,
    config: &'a Config,
    committer: &'a Committer,
    /// For joins and syncs, which the coordinator parks.
    parking: Coordinator,
    round: Mutex<Round>,
    synced: Notify,
}

#[derive(Default)]
struct Round {
    member_id: StrBytes,
    joining: bool,
    must_rejoin: bool,
    /// The last assignment and its generation.
    share: Option<(BTreeSet<TopicPartition>, i32)>,
}

/// Why a membership ended.
enum End {
    Unsubscribed,
    /// The application stayed away for `max.poll.interval.ms`.
    Overdue,
    /// The coordinator could not be reached for `session.timeout.ms`.
    Silence,
    Refused(Error),
}

impl<'a> Member<'a> {
    pub fn new(shared: &'a Shared, committer: &'a Committer) -> Self {
        let parking = Coordinator::new(&shared.client, &committer.coordinator.group);
        Self {
            shared,
            config: &shared.client.config,
            committer,
            parking,
            round: Mutex::default(),
            synced: Notify::new(),
        }
    }

    /// Returns only after an error that no retry can mend.
    pub async fn run(&self) {
        loop {
            self.shared
                .until(|state| {
                    (state.topics.as_ref().is_some_and(|topics| !topics.is_empty()) && !self.is_overdue(state))
                        .then_some(())
                })
                .await;
            let end = tokio::select! {
                end = self.rebalance_when_needed() => end,
                error = self.send_heartbeats() => End::Refused(error),
                () = self.wait_for(|state| state.lease) => End::Silence,
                () = self.wait_for(|state| Some(later(state.away_since?, self.config.max_poll_interval))) => End::Overdue,
            };
            if matches!(end, End::Overdue) {
                tracing::warn!("leaving {}: poll was not called within max.poll.interval.ms", self.parking);
                timeout(LEAVE_TIMEOUT, self.commit_automatically()).await.ok();
            }
            self.shared.update(|state| {
                state.lose(|_| true);
                (state.lease, state.led) = (None, BTreeMap::new());
            });
            self.committer.identity.lock().take();
            self.round.lock().share = None;
            self.parking.disconnect();
            match end {
                End::Unsubscribed | End::Overdue => self.leave().await,
                End::Silence => tracing::warn!("{} has not answered within session.timeout.ms", self.parking),
                End::Refused(error) => match error.code() {
                    Some(ErrorCode::UnknownMemberId) => self.round.lock().member_id = StrBytes::default(),
                    Some(ErrorCode::IllegalGeneration) => {}
                    _ => {
                        self.shared.update(|state| state.fatal = Some(error));
                        return self.leave().await;
                    }
                },
            }
        }
    }

    fn is_overdue(&self, state: &State) -> bool {
        state.away_since.is_some_and(|since| since.elapsed() >= self.config.max_poll_interval)
    }

    /// Returns once a deadline that keeps moving has passed.
    async fn wait_for(&self, deadline: impl Fn(&State) -> Option<Instant>) {
        loop {
            let (now, deadline) = (Instant::now(), deadline(&self.shared.state.lock()));
            if deadline.is_some_and(|deadline| deadline <= now) {
                return;
            }
            let shortest = self.config.session_timeout.min(self.config.max_poll_interval);
            sleep_until(deadline.or(Some(later(now, shortest)))).await;
        }
    }

    async fn rebalance_when_needed(&self) -> End {
        let cooperative = self.config.assignors.iter().all(|&assignor| assignor == Assignor::CooperativeSticky);
        let mut failures = 0;
        loop {
            let topics = self.shared.until(|state| state.topics.clone()).await;
            self.revoke(|id| !cooperative || !topics.contains(&id.topic)).await;
            if topics.is_empty() {
                return End::Unsubscribed;
            }
            self.round.lock().joining = true;
            let share = match self.join(&topics).await {
                Ok(share) => share,
                Err(error)
                    if matches!(error.code(), Some(ErrorCode::RebalanceInProgress | ErrorCode::MemberIdRequired)) =>
                {
                    continue;
                }
                Err(error) if error.is_retriable() => {
                    failures += 1;
                    if failures == PERSISTENT {
                        tracing::warn!("{} cannot be joined, and is still being tried: {error}", self.parking);
                    }
                    sleep(backoff(self.config, failures)).await;
                    continue;
                }
                Err(error) => return End::Refused(error),
            };
            failures = 0;
            self.shared.update(|state| state.grant(share.iter().cloned()));
            self.synced.notify_one();
            if !self.revoke(|id| !share.contains(id)).await {
                self.shared.until(|state| self.must_rejoin(state, &topics).then_some(())).await;
            }
        }
    }

    fn must_rejoin(&self, state: &State, joined_with: &BTreeSet<Arc<str>>) -> bool {
        self.round.lock().must_rejoin
            || state.topics.as_ref().is_some_and(|topics| topics != joined_with)
            || state.led.iter().any(|(name, &count)| self.partition_count(name) != count)
    }

    fn partition_count(&self, topic: &str) -> usize {
        self.shared.client.cluster.cached(topic).map_or(0, |topic| topic.partitions.len())
    }

    /// Stops delivery, lets the application finish, commits, and only then lets go. Tells whether there were any.
    async fn revoke(&self, unwanted: impl Fn(&TopicPartition) -> bool) -> bool {
        let (release, released) = oneshot::channel();
        let any = self.shared.update(|state| {
            state.discard(&unwanted);
            let leaving = state.partitions.iter_mut().filter(|(id, _)| unwanted(id));
            let mark = |(id, partition): (&TopicPartition, &mut super::state::Partition)| {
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

    async fn commit_automatically(&self) {
        self.committer.settled().await;
        if self.config.auto_commit
            && let Err(error) = self.shared.commit(Scope::Automatic).await
        {
            tracing::warn!("finished records will be read again, since their commit failed: {error}");
        }
    }

    async fn join(&self, topics: &BTreeSet<Arc<str>>) -> Result<BTreeSet<TopicPartition>> {
        let (connection, patience) = (self.parking.connection().await?, self.config.max_poll_interval);
        let joined = connection.call_parked(&self.join_request(topics)?, patience).await?;
        if joined.error_code == 0 || joined.error_code == ErrorCode::MemberIdRequired.code() {
            self.round.lock().member_id = joined.member_id.clone();
        }
        self.parking.check(joined.error_code)?;
        let identity = Identity {
            member_id: joined.member_id.clone(),
            instance_id: self.instance_id(),
            generation: joined.generation_id,
        };
        *self.committer.identity.lock() = Some(identity.clone());

        let request = SyncGroupRequest::default()
            .with_group_id(self.parking.group.clone())
            .with_generation_id(identity.generation)
            .with_member_id(identity.member_id)
            .with_group_instance_id(identity.instance_id)
            .with_protocol_type(Some(text("consumer")))
            .with_protocol_name(joined.protocol_name.clone())
            .with_assignments(self.lead(joined).await?);
        let synced = connection.call_parked(&request, patience).await?;
        self.parking.check(synced.error_code)?;
        let share = embedded::decode_assignment(synced.assignment)?;
        self.shared.state.lock().lease = Some(later(Instant::now(), self.config.session_timeout));
        let mut round = self.round.lock();
        (round.joining, round.must_rejoin, round.share) = (false, false, Some((share.clone(), identity.generation)));
        Ok(share)
    }

    fn instance_id(&self) -> Option<StrBytes> {
        self.config.instance_id.as_deref().map(text)
    }

    fn join_request(&self, topics: &BTreeSet<Arc<str>>) -> Result<JoinGroupRequest> {
        let owned: Vec<_> = self.shared.state.lock().partitions.keys().cloned().collect();
        let round = self.round.lock();
        let (previous, generation) = round.share.clone().unwrap_or((BTreeSet::new(), -1));
        let protocol = |&assignor: &Assignor| {
            let metadata = embedded::subscription(assignor, topics, &owned, &previous, generation)?;
            Ok(JoinGroupRequestProtocol::default().with_name(text(assignor.name())).with_metadata(metadata))
        };
        Ok(JoinGroupRequest::default()
            .with_group_id(self.parking.group.clone())
            .with_session_timeout_ms(millis(self.config.session_timeout))
            .with_rebalance_timeout_ms(millis(self.config.max_poll_interval))
            .with_member_id(round.member_id.clone())
            .with_group_instance_id(self.instance_id())
            .with_protocol_type(text("consumer"))
            .with_protocols(self.config.assignors.iter().map(protocol).collect::<Result<_>>()?))
    }

    /// Every member's share if this one leads, and otherwise nothing.
    async fn lead(&self, joined: JoinGroupResponse) -> Result<Vec<SyncGroupRequestAssignment>> {
        self.shared.state.lock().led.clear();
        if joined.leader != joined.member_id {
            return Ok(Vec::new());
        }
        let chosen =
            self.config.assignors.iter().find(|assignor| joined.protocol_name.as_deref() == Some(assignor.name()));
        let assignor = *chosen.ok_or_else(|| Error::refused(&self.parking, ErrorCode::InconsistentGroupProtocol))?;
        let applicants = embedded::applicants(assignor, joined.members)?;
        let names: BTreeSet<_> = applicants.iter().flat_map(|applicant| &applicant.topics).collect();
        let names: Vec<Arc<str>> = names.into_iter().map(|name| name.as_str().into()).collect();
        self.shared.client.cluster.describe(Some(&names), false).await?;
        let counts: BTreeMap<_, _> = names.iter().map(|name| (name.clone(), self.partition_count(name))).collect();
        // A static leader that has restarted watches the topics, but leaves the shares as they are.
        let shares = if joined.skip_assignment { Vec::new() } else { embedded::assign(assignor, &counts, applicants)? };
        self.shared.update(|state| (state.wants_metadata, state.led) = (true, counts));
        Ok(shares)
    }

    /// Goes on during joins, to know that the partitions still being read are still this member's.
    async fn send_heartbeats(&self) -> Error {
        let mut pause = self.config.heartbeat_interval;
        loop {
            pause = match timeout(pause, self.synced.notified()).await {
                Ok(()) => {
                    pause = FIRST_HEARTBEAT;
                    continue;
                }
                Err(_) => pause.saturating_mul(2).min(self.config.heartbeat_interval),
            };
            let Some(identity) = self.committer.identity.lock().clone() else { continue };
            let (sent, result) = (Instant::now(), self.heartbeat(&identity).await);
            let is_current = self.committer.identity.lock().as_ref() == Some(&identity) && !self.round.lock().joining;
            match result {
                Err(error) if error.is_retriable() => {
                    pause = backoff(self.config, 2).min(self.config.heartbeat_interval)
                }
                Err(error) if error.code() != Some(ErrorCode::RebalanceInProgress) => {
                    if is_current {
                        return error;
                    }
                }
                alive => {
                    self.round.lock().must_rejoin |= alive.is_err() && is_current;
                    self.shared
                        .update(|state| state.lease = state.lease.max(Some(later(sent, self.config.session_timeout))));
                }
            }
        }
    }

    async fn heartbeat(&self, identity: &Identity) -> Result<()> {
        let coordinator = &self.committer.coordinator;
        let request = HeartbeatRequest::default()
            .with_group_id(coordinator.group.clone())
            .with_generation_id(identity.generation)
            .with_member_id(identity.member_id.clone())
            .with_group_instance_id(identity.instance_id.clone());
        let beat = async { coordinator.check(coordinator.connection().await?.call(&request).await?.error_code) };
        // A coordinator that hangs must be replaced while the session still lasts.
        let late = |_| coordinator.check(ErrorCode::CoordinatorNotAvailable.code());
        timeout(self.config.session_timeout / 3, beat).await.unwrap_or_else(late)
    }

    /// A static member stays, so that it can come back without a rebalance.
    pub async fn leave(&self) {
        let (coordinator, member_id) = (&self.committer.coordinator, self.round.lock().member_id.clone());
        if member_id.is_empty() || self.config.instance_id.is_some() {
            return;
        }
        self.round.lock().member_id = StrBytes::default();
        let request = LeaveGroupRequest::default()
            .with_group_id(coordinator.group.clone())
            .with_members(vec![MemberIdentity::default().with_member_id(member_id)]);
        let leave = || async { coordinator.check(coordinator.connection().await?.call(&request).await?.error_code) };
        if !matches!(timeout(LEAVE_TIMEOUT, retrying(self.config, leave)).await, Ok(Ok(()))) {
            tracing::debug!("{coordinator} will notice after session.timeout.ms that this member has gone");
        }
    }
}
