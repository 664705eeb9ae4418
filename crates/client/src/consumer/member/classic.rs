//! The classic protocol: members join and sync together, and one of them shares the partitions out.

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
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use super::{End, Seat};
use crate::consumer::embedded;
use crate::consumer::state::State;
use crate::net::{Coordinator, Identity, backoff, later, millis, text};
use crate::{Error, Result, TopicPartition};

/// The first heartbeat after a sync. A cooperative handover needs a second round, which every member must hear of
/// before the moved partitions have an owner again.
const FIRST_HEARTBEAT: Duration = Duration::from_millis(5);

pub(super) struct Classic<'a> {
    seat: Seat<'a>,
    assignors: &'a [Assignor],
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

impl<'a> Classic<'a> {
    pub fn new(seat: Seat<'a>) -> Self {
        let Seat { shared, config, committer } = seat;
        let assignors = if config.assignors.is_empty() { &[Assignor::CooperativeSticky] } else { &*config.assignors };
        let parking = Coordinator::new(&shared.client, &committer.coordinator.group);
        Self { seat, assignors, parking, round: Mutex::default(), synced: Notify::new() }
    }

    /// Joins, and stays until something ends the membership.
    pub async fn take_part(&self) -> End {
        let end = tokio::select! {
            end = self.rebalance_when_needed() => end,
            error = self.send_heartbeats() => End::Refused(error),
        };
        let End::Refused(error) = &end else { return end };
        match error.code() {
            Some(ErrorCode::UnknownMemberId) => self.round.lock().member_id = StrBytes::default(),
            Some(ErrorCode::IllegalGeneration) => {}
            _ => return end,
        }
        End::Expelled
    }

    /// Forgets a membership that has ended.
    pub fn reset(&self) {
        self.round.lock().share = None;
        self.parking.disconnect();
    }

    async fn rebalance_when_needed(&self) -> End {
        let cooperative = self.assignors.iter().all(|&assignor| assignor == Assignor::CooperativeSticky);
        let mut failures = 0;
        loop {
            let topics = self.seat.shared.until(|state| state.topics.clone()).await;
            self.seat.revoke(|id| !cooperative || !topics.contains(&id.topic)).await;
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
                    self.seat.pause_after(failures, &error).await;
                    continue;
                }
                Err(error) => return End::Refused(error),
            };
            failures = 0;
            self.seat.shared.update(|state| state.grant(share.iter().cloned()));
            self.synced.notify_one();
            if !self.seat.revoke(|id| !share.contains(id)).await {
                self.seat.shared.until(|state| self.must_rejoin(state, &topics).then_some(())).await;
            }
        }
    }

    fn must_rejoin(&self, state: &State, joined_with: &BTreeSet<Arc<str>>) -> bool {
        self.round.lock().must_rejoin
            || state.topics.as_ref().is_some_and(|topics| topics != joined_with)
            || state.led.iter().any(|(name, &count)| self.partition_count(name) != count)
    }

    fn partition_count(&self, topic: &str) -> usize {
        self.seat.shared.client.cluster.cached(topic).map_or(0, |topic| topic.partitions.len())
    }

    async fn join(&self, topics: &BTreeSet<Arc<str>>) -> Result<BTreeSet<TopicPartition>> {
        let (connection, patience) = (self.parking.connection().await?, self.seat.config.max_poll_interval);
        let joined = connection.call_parked(&self.join_request(topics)?, patience).await?;
        if joined.error_code == 0 || joined.error_code == ErrorCode::MemberIdRequired.code() {
            self.round.lock().member_id = joined.member_id.clone();
        }
        self.parking.check(joined.error_code)?;
        let identity = Identity {
            member_id: joined.member_id.clone(),
            instance_id: self.seat.instance_id(),
            generation: joined.generation_id,
        };
        *self.seat.committer.identity.lock() = Some(identity.clone());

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
        self.seat.shared.state.lock().lease = Some(later(Instant::now(), self.seat.config.session_timeout));
        let mut round = self.round.lock();
        (round.joining, round.must_rejoin, round.share) = (false, false, Some((share.clone(), identity.generation)));
        Ok(share)
    }

    fn join_request(&self, topics: &BTreeSet<Arc<str>>) -> Result<JoinGroupRequest> {
        let owned: Vec<_> = self.seat.shared.state.lock().partitions.keys().cloned().collect();
        let round = self.round.lock();
        let (previous, generation) = round.share.clone().unwrap_or((BTreeSet::new(), -1));
        let protocol = |&assignor: &Assignor| {
            let metadata = embedded::subscription(assignor, topics, &owned, &previous, generation)?;
            Ok(JoinGroupRequestProtocol::default().with_name(text(assignor.name())).with_metadata(metadata))
        };
        Ok(JoinGroupRequest::default()
            .with_group_id(self.parking.group.clone())
            .with_session_timeout_ms(millis(self.seat.config.session_timeout))
            .with_rebalance_timeout_ms(millis(self.seat.config.max_poll_interval))
            .with_member_id(round.member_id.clone())
            .with_group_instance_id(self.seat.instance_id())
            .with_protocol_type(text("consumer"))
            .with_protocols(self.assignors.iter().map(protocol).collect::<Result<_>>()?))
    }

    /// Every member's share if this one leads, and otherwise nothing.
    async fn lead(&self, joined: JoinGroupResponse) -> Result<Vec<SyncGroupRequestAssignment>> {
        self.seat.shared.state.lock().led.clear();
        if joined.leader != joined.member_id {
            return Ok(Vec::new());
        }
        let chosen = self.assignors.iter().find(|assignor| joined.protocol_name.as_deref() == Some(assignor.name()));
        let assignor = *chosen.ok_or_else(|| Error::refused(&self.parking, ErrorCode::InconsistentGroupProtocol))?;
        let applicants = embedded::applicants(assignor, joined.members)?;
        let names: BTreeSet<_> = applicants.iter().flat_map(|applicant| &applicant.topics).collect();
        let names: Vec<Arc<str>> = names.into_iter().map(|name| name.as_str().into()).collect();
        self.seat.shared.client.cluster.describe(Some(&names), false).await?;
        let counts: BTreeMap<_, _> = names.iter().map(|name| (name.clone(), self.partition_count(name))).collect();
        // A static leader that has restarted watches the topics, but leaves the shares as they are.
        let shares = if joined.skip_assignment { Vec::new() } else { embedded::assign(assignor, &counts, applicants)? };
        self.seat.shared.update(|state| (state.wants_metadata, state.led) = (true, counts));
        Ok(shares)
    }

    /// Goes on during joins, to know that the partitions still being read are still this member's.
    async fn send_heartbeats(&self) -> Error {
        let mut pause = self.seat.config.heartbeat_interval;
        loop {
            pause = match timeout(pause, self.synced.notified()).await {
                Ok(()) => {
                    pause = FIRST_HEARTBEAT;
                    continue;
                }
                Err(_) => pause.saturating_mul(2).min(self.seat.config.heartbeat_interval),
            };
            let Some(identity) = self.seat.committer.identity.lock().clone() else { continue };
            let (sent, result) = (Instant::now(), self.heartbeat(&identity).await);
            let is_current =
                self.seat.committer.identity.lock().as_ref() == Some(&identity) && !self.round.lock().joining;
            match result {
                Err(error) if error.is_retriable() => {
                    pause = backoff(self.seat.config, 2).min(self.seat.config.heartbeat_interval)
                }
                Err(error) if error.code() != Some(ErrorCode::RebalanceInProgress) => {
                    if is_current {
                        return error;
                    }
                }
                alive => {
                    self.round.lock().must_rejoin |= alive.is_err() && is_current;
                    self.seat.extend_lease(sent);
                }
            }
        }
    }

    async fn heartbeat(&self, identity: &Identity) -> Result<()> {
        let coordinator = &self.seat.committer.coordinator;
        let request = HeartbeatRequest::default()
            .with_group_id(coordinator.group.clone())
            .with_generation_id(identity.generation)
            .with_member_id(identity.member_id.clone())
            .with_group_instance_id(identity.instance_id.clone());
        self.seat
            .in_time(async { coordinator.check(coordinator.connection().await?.call(&request).await?.error_code) })
            .await
    }

    /// A static member stays, so that it can come back without a rebalance.
    pub async fn leave(&self) {
        let (coordinator, member_id) = (&self.seat.committer.coordinator, self.round.lock().member_id.clone());
        if member_id.is_empty() || self.seat.config.instance_id.is_some() {
            return;
        }
        self.round.lock().member_id = StrBytes::default();
        let request = LeaveGroupRequest::default()
            .with_group_id(coordinator.group.clone())
            .with_members(vec![MemberIdentity::default().with_member_id(member_id)]);
        let leave = || async { coordinator.check(coordinator.connection().await?.call(&request).await?.error_code) };
        self.seat.say_goodbye(leave).await;
    }
}
