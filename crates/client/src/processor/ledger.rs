//! Which of a partition's records are unfinished.

use std::collections::VecDeque;

use super::checkpoint::{self, Checkpoint};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Admission {
    Admitted,
    /// An earlier owner has finished it.
    Finished,
    /// The checkpoint could outgrow a commit's metadata, until earlier records finish.
    Full,
}

#[derive(Default)]
pub(super) struct Ledger {
    /// Rising offsets, each with whether it is finished. The first never is.
    entries: VecDeque<(i64, bool)>,
    unfinished: usize,
    /// Nothing from this on is finished.
    horizon: i64,
    /// The next offset to be read, once that is known.
    position: Option<i64>,
    /// The horizon of the checkpoint that this began from.
    inherited: i64,
}

impl Ledger {
    pub fn resume(checkpoint: Checkpoint) -> Self {
        Self {
            entries: checkpoint.unfinished.iter().map(|&offset| (offset, false)).collect(),
            unfinished: checkpoint.unfinished.len(),
            horizon: checkpoint.horizon,
            position: Some(checkpoint.offset),
            inherited: checkpoint.horizon,
        }
    }

    /// Offsets must rise.
    pub fn admit(&mut self, offset: i64) -> Admission {
        self.reach(offset);
        let admission = if offset < self.inherited {
            if self.find(offset).is_some() { Admission::Admitted } else { Admission::Finished }
        } else if self
            .entries
            .front()
            .is_none_or(|(first, _)| checkpoint::fits(self.unfinished + 1, offset.abs_diff(*first) + 1))
        {
            self.entries.push_back((offset, false));
            self.unfinished += 1;
            Admission::Admitted
        } else {
            return Admission::Full;
        };
        self.position = Some(offset + 1);
        admission
    }

    /// There are no more records before `position`. Those that an earlier owner left may have been compacted away.
    pub fn reach(&mut self, position: i64) {
        let before = self.position.unwrap_or(position);
        self.position = Some(position.max(before));
        if before < position.min(self.inherited) {
            let from = self.entries.partition_point(|(offset, _)| *offset < before);
            let gone = self.entries.range(from..).map(|(offset, _)| *offset).take_while(|offset| *offset < position);
            gone.collect::<Vec<_>>().into_iter().for_each(|offset| self.finish(offset));
        }
    }

    pub fn position(&self) -> Option<i64> {
        self.position
    }

    pub fn finish(&mut self, offset: i64) {
        let Some(index) = self.find(offset) else { return };
        self.entries[index].1 = true;
        self.unfinished -= 1;
        self.horizon = self.horizon.max(offset + 1);
        while self.entries.pop_front_if(|(_, finished)| *finished).is_some() {}
        if self.entries.len() > 2 * self.unfinished + 4096 {
            self.entries.retain(|(_, finished)| !finished);
        }
    }

    fn find(&self, offset: i64) -> Option<usize> {
        // Offsets mostly have no gaps, which gives the place without a search.
        let guess = offset.abs_diff(self.entries.front()?.0) as usize;
        let index = match self.entries.get(guess) {
            Some((found, _)) if *found == offset => guess,
            _ => self.entries.binary_search_by_key(&offset, |(offset, _)| *offset).ok()?,
        };
        (!self.entries[index].1).then_some(index)
    }

    /// As it will be once the offsets in `finishing`, which rise, are finished too.
    pub fn checkpoint(&self, finishing: &[i64]) -> Option<Checkpoint> {
        let horizon = finishing.last().map_or(self.horizon, |last| self.horizon.max(last + 1));
        let mut left = self
            .entries
            .iter()
            .filter(|(offset, finished)| !finished && finishing.binary_search(offset).is_err())
            .map(|(offset, _)| *offset)
            .peekable();
        let offset = left.peek().copied().unwrap_or(self.position?.max(horizon));
        let unfinished = left.take_while(|offset| *offset < horizon).collect();
        Some(Checkpoint { offset, horizon: horizon.max(offset), unfinished })
    }
}
