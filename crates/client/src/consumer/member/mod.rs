//! Membership of a group. It runs beside the application, which goes on reading the partitions that it keeps.

mod classic;
mod holdings;
mod seat;
mod server_assigned;

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use classic::Classic;
use futures_util::future::Either;
use ordlog_protocol::ErrorCode;
use seat::{LEAVE_TIMEOUT, Seat};
use server_assigned::ServerAssigned;
use tokio::time::timeout;

use super::commit::Committer;
use super::state::Shared;
use crate::net::later;
use crate::{Error, GroupProtocol};

pub(super) struct Member<'a> {
    seat: Seat<'a>,
    classic: Classic<'a>,
    server_assigned: ServerAssigned<'a>,
    is_classic: AtomicBool,
}

/// Why a membership ended.
enum End {
    Unsubscribed,
    /// The application stayed away for `max.poll.interval.ms`.
    Overdue,
    /// The coordinator could not be reached for `session.timeout.ms`.
    Silence,
    /// The group has gone on without this member, which may join again.
    Expelled,
    /// The coordinator no longer agrees with this member about its epoch.
    Fenced,
    Refused(Error),
}

impl<'a> Member<'a> {
    pub fn new(shared: &'a Shared, committer: &'a Committer) -> Self {
        let seat = Seat { shared, config: &shared.client.config, committer };
        let is_classic = seat.config.needs_classic_group().into();
        Self { seat, classic: Classic::new(seat), server_assigned: ServerAssigned::new(seat), is_classic }
    }

    /// Returns only after an error that no retry can mend.
    pub async fn run(&self) {
        let (seat @ Seat { shared, config, committer }, group) = (self.seat, &self.seat.committer.coordinator);
        loop {
            shared
                .until(|state| {
                    (state.topics.as_ref().is_some_and(|topics| !topics.is_empty()) && !seat.is_overdue(state))
                        .then_some(())
                })
                .await;
            let membership = match self.is_classic.load(Relaxed) {
                true => Either::Left(self.classic.take_part()),
                false => Either::Right(self.server_assigned.take_part()),
            };
            let end = tokio::select! {
                end = membership => end,
                () = seat.wait_for(|state| state.lease) => End::Silence,
                () = seat.wait_for(|state| Some(later(state.away_since?, config.max_poll_interval))) => End::Overdue,
            };
            if matches!(end, End::Overdue) {
                tracing::warn!("leaving {group}: poll was not called within max.poll.interval.ms");
                timeout(LEAVE_TIMEOUT, seat.commit_automatically()).await.ok();
            }
            shared.update(|state| {
                state.lose(|_| true);
                (state.lease, state.led) = (None, BTreeMap::new());
            });
            committer.identity.lock().take();
            self.classic.reset();
            match end {
                End::Unsubscribed | End::Overdue | End::Fenced => self.leave().await,
                End::Silence => tracing::warn!("{group} has not answered within session.timeout.ms"),
                End::Expelled => {}
                End::Refused(error) if self.may_fall_back(&error) => {
                    tracing::debug!("using the classic protocol: {error}");
                    self.is_classic.store(true, Relaxed);
                }
                End::Refused(error) => {
                    shared.update(|state| state.fatal = Some(error));
                    return self.leave().await;
                }
            }
        }
    }

    /// Whether the broker lacks the newer protocol, or has a classic group of this name that it cannot convert.
    fn may_fall_back(&self, error: &Error) -> bool {
        self.seat.config.group_protocol == GroupProtocol::Auto
            && !self.is_classic.load(Relaxed)
            && matches!(error.code(), Some(ErrorCode::UnsupportedVersion | ErrorCode::GroupIdNotFound))
    }

    pub async fn leave(&self) {
        if self.is_classic.load(Relaxed) { self.classic.leave().await } else { self.server_assigned.leave().await }
    }
}
