//! One partition's part in the growths of its topic.
//!
//! A **mark** is where an old partition's earlier records end. A **hold** is where records begin that may follow
//! earlier ones in other partitions. A group's fetches stop at a hold until the group has a **pass**.

use std::collections::BTreeMap;

use ordlog_protocol::extension::{Era, Opening};
use serde::{Deserialize, Serialize};

use super::OpenTransactions;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Gate {
    /// The number of the last growth, and the count that it led to.
    growth: u32,
    partitions: i32,
    pub marks: BTreeMap<u32, Mark>,
    pub holds: BTreeMap<u32, Holds>,
    pub eras: Vec<Era>,
    /// By growth and producer, where the records end that an open transaction has below a mark.
    undecided: BTreeMap<(u32, i64), i64>,
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct Mark {
    pub offset: i64,
    /// Between this and the mark there is nothing that a consumer is given.
    deliverable_end: i64,
    /// Only for a multiple. Otherwise it would pass this partition's own hold, and no group could ever reach it.
    rises: bool,
    pub stragglers: u64,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Holds {
    /// Offsets, each with the last round that put a hold there. Stragglers cause further rounds.
    at: BTreeMap<i64, u32>,
    pub round: u32,
    pub passes: BTreeMap<String, Pass>,
    pub unverified_openings: u64,
    pub forced_openings: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pass {
    /// It covers the holds of this round and of earlier ones.
    pub round: u32,
    pub opening: Opening,
}

/// Each can be repeated.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum GateChange {
    Grow {
        growth: u32,
        partitions: i32,
        is_multiple: bool,
        is_new: bool,
    },
    HoldAtEnd {
        growth: u32,
    },
    SetPass {
        growth: u32,
        group: String,
        pass: Option<Pass>,
    },
    /// Retention has passed every mark.
    Retire {
        growth: u32,
    },
}

/// What is known of how a batch's keys were placed.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub enum Placement {
    Unkeyed,
    /// The broker knew of growths up to this one when it counted the batch's stragglers.
    Checked {
        growth: u32,
        stragglers: u32,
    },
    /// Its producer named the count that it used, and places it anew if that is stale.
    Under {
        partitions: i32,
    },
}

/// Whose fetch it is.
#[derive(Clone, Copy)]
pub enum Fetcher<'a> {
    /// No group's, if there are none.
    Of(&'a [String]),
    Unknown,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Passage {
    pub below: i64,
    /// It starts at a hold that nothing enforces.
    pub is_ungated_crossing: bool,
}

impl Gate {
    pub fn apply(&mut self, change: GateChange, end_offset: i64) {
        match change {
            GateChange::Grow { growth, partitions, is_multiple, is_new } if growth > self.growth => {
                (self.growth, self.partitions) = (growth, partitions);
                if !is_new {
                    let mark =
                        Mark { offset: end_offset, deliverable_end: end_offset, rises: is_multiple, stragglers: 0 };
                    self.marks.insert(growth, mark);
                }
                // Under a multiple, no key moves to an old partition.
                if is_new || !is_multiple {
                    let first_offset = if is_new { 0 } else { end_offset };
                    self.holds.insert(growth, Holds { at: [(first_offset, 0)].into(), ..Holds::default() });
                    self.eras.push(Era { growth, first_offset });
                }
            }
            GateChange::Grow { .. } => {}
            GateChange::HoldAtEnd { growth } => {
                if let Some(holds) = self.holds.get_mut(&growth).filter(|_| growth == self.growth) {
                    holds.round += 1;
                    holds.at.insert(end_offset, holds.round);
                }
            }
            GateChange::SetPass { growth, group, pass } => {
                let Some(holds) = self.holds.get_mut(&growth) else { return };
                let before = match pass {
                    Some(pass) => holds.passes.insert(group, pass),
                    None => holds.passes.remove(&group),
                };
                let opening =
                    pass.map(|pass| pass.opening).filter(|&now| before.is_none_or(|before| before.opening != now));
                holds.unverified_openings += u64::from(opening == Some(Opening::Unverified));
                holds.forced_openings += u64::from(opening == Some(Opening::Released));
            }
            GateChange::Retire { growth } => {
                self.marks.remove(&growth);
                self.holds.remove(&growth);
            }
        }
    }

    pub fn is_stale(&self, placement: Placement) -> bool {
        matches!(placement, Placement::Under { partitions } if partitions < self.partitions)
    }

    /// Hears of a batch of `records` that has been appended.
    pub fn note_batch(&mut self, placement: Placement, records: u32, end_offset: i64) {
        let (Placement::Checked { growth, stragglers }, Some(mark)) = (placement, self.marks.get_mut(&self.growth))
        else {
            return;
        };
        // One that was checked just before the growth can only have been placed under the old count.
        let stragglers = if growth < self.growth { records } else { stragglers };
        mark.stragglers += u64::from(stragglers);
        if stragglers > 0 && mark.rises {
            mark.offset = end_offset;
        }
    }

    /// Looks behind a mark that has just been set or raised to the log's end.
    pub fn discount(&mut self, end_offset: i64, open: &OpenTransactions) {
        if let Some(mark) = self.marks.get_mut(&self.growth).filter(|mark| mark.offset == end_offset) {
            mark.deliverable_end = open.deliverable_end;
            self.undecided.extend(open.by_producer.iter().map(|(&id, open)| ((self.growth, id), open.end_offset)));
        }
    }

    pub fn note_marker(&mut self, producer_id: i64, commits: bool) {
        for ((growth, _), end_offset) in self.undecided.extract_if(.., |(_, id), _| *id == producer_id) {
            if let Some(mark) = self.marks.get_mut(&growth).filter(|_| commits) {
                mark.deliverable_end = mark.deliverable_end.max(end_offset);
            }
        }
    }

    /// The marks as far as a group must commit: open transactions are awaited, and markers and aborted records are not.
    pub fn awaited(&self) -> BTreeMap<u32, Mark> {
        let awaited = |(&growth, mark): (&u32, &Mark)| {
            let undecided = self.undecided.range((growth, i64::MIN)..=(growth, i64::MAX)).map(|(_, &end)| end);
            (growth, Mark { offset: undecided.fold(mark.deliverable_end, i64::max), ..*mark })
        };
        self.marks.iter().map(awaited).collect()
    }

    /// How far a fetch from `offset` may go. A hold that retention has passed stands at `start_offset`.
    pub fn passage(&self, offset: i64, start_offset: i64, fetcher: Fetcher) -> Passage {
        let mut passage = Passage { below: i64::MAX, is_ungated_crossing: false };
        for holds in self.holds.values() {
            let ahead =
                holds.at.iter().map(|(&at, &round)| (at.max(start_offset), round)).filter(|&(at, _)| at >= offset);
            for (at, round) in ahead {
                let stops = match fetcher {
                    Fetcher::Unknown => true,
                    // It pauses at the hold only so that its crossing can be counted.
                    Fetcher::Of([]) => at > offset,
                    Fetcher::Of(groups) => {
                        groups.iter().any(|group| holds.passes.get(group).is_none_or(|pass| pass.round < round))
                    }
                };
                passage.is_ungated_crossing |= at == offset && matches!(fetcher, Fetcher::Of([]));
                if stops {
                    passage.below = passage.below.min(at);
                }
            }
        }
        passage
    }
}
