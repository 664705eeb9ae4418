//! The classic side of a change of protocol.

use foldhash::HashMap;
use ordlog_protocol::extension::Cause;
use ordlog_protocol::{ErrorCode, StrBytes};

use super::{Context, Group, Member};
use crate::history::Chronicle;
use crate::record::GroupRecord;

impl Group {
    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.roster.iter()
    }

    pub fn generation(&self) -> i32 {
        self.generation
    }

    /// The generation that this member has been told.
    pub fn generation_of(&self, id: &str) -> i32 {
        self.inherited_epochs.get(id.as_bytes()).copied().unwrap_or(self.generation)
    }

    /// Sends whoever waits at a barrier to join again, as a consumer group takes over the members that `stay`.
    pub fn dissolve(mut self, context: &mut Context<'_>, stays: impl Fn(&str) -> bool) -> Chronicle {
        for id in self.roster.ids(|_| true) {
            let error = if stays(&id) { ErrorCode::RebalanceInProgress } else { ErrorCode::UnknownMemberId };
            self.remove(context, &id, error);
        }
        self.chronicle
    }

    /// Takes over from a consumer group. A rebalance gives its members a leader, and one generation for their epochs.
    pub fn inherit(
        context: &mut Context<'_>,
        name: StrBytes,
        record: &GroupRecord,
        inherited_epochs: HashMap<StrBytes, i32>,
        chronicle: Chronicle,
    ) -> Self {
        let mut group = Self { inherited_epochs, chronicle, ..Self::restore(context.now, name, Some(record)) };
        if !group.chronicle.is_open() {
            group.chronicle.note(context.now.unix_ms, Cause::Rejoined, None, "only classic members are left");
        }
        group.start_rebalance(context);
        group
    }
}
