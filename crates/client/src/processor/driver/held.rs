//! A partition that this member owns.

use std::collections::BTreeSet;

use tokio_util::sync::CancellationToken;

use crate::processor::parking::{Claim, Key};
use crate::processor::runner::Fence;
use crate::{Commit, Consumer, TopicPartition};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    /// Its starting point is not known yet.
    Claiming,
    Open,
    /// Nothing more is fetched.
    Full,
    /// What had been fetched was dropped too.
    Overfull,
}

pub struct Held {
    pub id: TopicPartition,
    pub flow: Flow,
    pub leaving: bool,
    /// No record may come before this.
    pub next_offset: i64,
    /// That of the first record which it was given.
    pub first_offset: Option<i64>,
    pub committed: Option<Commit>,
    pub fence: Fence,
    /// The offset that the database is known to have.
    pub stored: Option<i64>,
    /// Present if keys can be parked.
    pub claim: Option<Claim>,
    /// Keys to replay, by the offset that must have been read first.
    pub to_replay: BTreeSet<(i64, Key)>,
    pub replaying: BTreeSet<Key>,
    /// Cancels its tasks.
    pub ended: CancellationToken,
}

impl Held {
    pub fn new(id: TopicPartition) -> Self {
        let (leaving, next_offset, first_offset, committed, fence, stored) = Default::default();
        let (flow, (claim, to_replay, replaying, ended)) = (Flow::Claiming, Default::default());
        Self {
            id,
            flow,
            leaving,
            next_offset,
            first_offset,
            committed,
            fence,
            stored,
            claim,
            to_replay,
            replaying,
            ended,
        }
    }

    /// Stops and resumes reading by whether it has more than its share of memory, and whether memory is short in all.
    pub fn regulate(&mut self, consumer: &mut Consumer, over_share: bool, short: bool) {
        // These fail only if the partition has been lost, which the next event tells.
        let (flow, _) = match (self.flow, over_share) {
            _ if self.leaving => return,
            (Flow::Full | Flow::Overfull, false) => (Flow::Open, consumer.resume(&self.id)),
            (Flow::Open | Flow::Full, true) if short => (Flow::Overfull, consumer.pause(&self.id)),
            (Flow::Open, true) => (Flow::Full, consumer.stop_fetching(&self.id)),
            _ => return,
        };
        self.flow = flow;
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.ended.cancel();
    }
}
