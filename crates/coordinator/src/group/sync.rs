//! SyncGroup: nobody learns an assignment until it is stored.

use ordlog_protocol::extension::Cause;
use ordlog_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use ordlog_protocol::{ErrorCode, StrBytes};

use super::{Context, Group, State};
use crate::Waiter;

impl Group {
    /// On an error the caller answers `waiter`.
    pub fn sync(
        &mut self,
        context: &mut Context<'_>,
        request: &SyncGroupRequest,
        waiter: Waiter,
    ) -> Result<(), ErrorCode> {
        let id = &request.member_id;
        self.check_member(id, request.group_instance_id.as_deref(), request.generation_id)?;
        let differs = |said: &Option<StrBytes>, actual| said.is_some() && said.as_ref() != actual;
        if differs(&request.protocol_type, Some(&self.protocol_type))
            || differs(&request.protocol_name, self.protocol.as_ref())
        {
            return Err(ErrorCode::InconsistentGroupProtocol);
        }
        if matches!(self.state, State::Joining(_)) {
            return Err(ErrorCode::RebalanceInProgress);
        }

        let superseded = self.roster.touch(context.now, id, |member| {
            member.owes_sync = false;
            member.parked_sync.replace(waiter)
        });
        if let Some(superseded) = superseded.flatten() {
            context.outbox.refuse_sync(superseded, ErrorCode::RebalanceInProgress);
        }
        match self.state {
            State::Stable => self.release_sync(context, id, Ok(())),
            // Only the leader's first word counts, so that a generation has one assignment.
            State::Syncing if *id == self.leader => {
                let assignments = request.assignments.iter();
                self.roster.assign(assignments.map(|given| (given.member_id.as_str(), &given.assignment[..])));
                self.state = State::Storing(self.store(context, None));
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn finish_sync(&mut self, context: &mut Context<'_>, stored: Result<(), ErrorCode>) {
        self.release_syncs(context, stored);
        match stored {
            Ok(()) => {
                self.state = State::Stable;
                self.report_rebalance(context);
            }
            Err(_) => self.rebalance_for(context, Cause::StoreFailed, ""),
        }
    }

    pub(super) fn release_syncs(&mut self, context: &mut Context<'_>, outcome: Result<(), ErrorCode>) {
        for id in self.roster.ids(|member| member.parked_sync.is_some()) {
            self.release_sync(context, &id, outcome);
        }
    }

    fn release_sync(&mut self, context: &mut Context<'_>, id: &str, outcome: Result<(), ErrorCode>) {
        let parked =
            self.roster.touch(context.now, id, |member| (member.parked_sync.take(), member.assignment.clone()));
        let Some((Some(waiter), assignment)) = parked else { return };
        match outcome {
            Ok(()) => {
                let response = SyncGroupResponse::default()
                    .with_protocol_type(Some(self.protocol_type.clone()))
                    .with_protocol_name(self.protocol.clone())
                    .with_assignment(assignment);
                context.outbox.synced(waiter, response);
            }
            Err(error) => context.outbox.refuse_sync(waiter, error),
        }
    }
}
