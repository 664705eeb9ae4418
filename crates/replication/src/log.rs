//! One shard's Raft state on one node. Entries are read from memory alone: a follower that needs older ones gets a
//! snapshot, which costs only what it has missed.

use std::collections::VecDeque;
use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::entry::{Applied, Content, Entry, MemberId, Members, Stamp, Vote};
use crate::outbox::{Change, Record};

/// More than the lost members can have used, so that no term has two leaders.
const TERMS_SKIPPED_BY_FORCE: u64 = 1000;
/// More than another survivor can be ahead, so that it takes a snapshot.
const ENTRIES_SKIPPED_BY_FORCE: u64 = 1 << 32;

pub struct ShardLog {
    /// Locked before `recent`, and for as long as the machine changes.
    pub(crate) applied: Mutex<Applied>,
    pub(crate) recent: Mutex<Recent>,
    is_hollow: AtomicBool,
}

#[derive(Default)]
pub(crate) struct Recent {
    pub vote: Option<Vote>,
    pub committed: Option<Stamp>,
    pub purged: Option<Stamp>,
    pub entries: VecDeque<Entry>,
    pub bytes: usize,
}

/// What a checkpoint keeps beside the machine's state.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stored {
    vote: Option<Vote>,
    applied: Applied,
    unapplied: Vec<Entry>,
    is_hollow: bool,
}

impl Recent {
    pub fn last(&self) -> Option<Stamp> {
        self.entries.back().map(|entry| entry.at).or(self.purged)
    }

    pub fn position(&self, index: u64) -> usize {
        self.entries.partition_point(|entry| entry.at.index < index)
    }

    pub fn push(&mut self, entry: Entry) {
        self.truncate_from(entry.at.index);
        self.bytes += entry.size();
        self.entries.push_back(entry);
    }

    pub fn truncate_from(&mut self, index: u64) {
        while let Some(entry) = self.entries.pop_back_if(|entry| entry.at.index >= index) {
            self.bytes -= entry.size();
        }
    }

    pub fn purge(&mut self, through: Stamp) {
        self.purged = self.purged.max(Some(through));
        while let Some(entry) = self.entries.pop_front_if(|entry| entry.at.index <= through.index) {
            self.bytes -= entry.size();
        }
    }

    /// Takes an entry only if it continues the log. A checkpoint is newer than the start of its journal, so an entry
    /// in there may have been applied or overruled already.
    fn recover(&mut self, entry: Entry) {
        if self.purged.is_some_and(|purged| entry.at.index <= purged.index) {
            return;
        }
        self.truncate_from(entry.at.index);
        let follows = |last: Stamp| last.index + 1 == entry.at.index && last.term <= entry.at.term;
        if self.last().is_some_and(follows) {
            self.push(entry);
        }
    }
}

impl ShardLog {
    pub fn restore(Stored { vote, applied, unapplied, is_hollow }: Stored) -> Self {
        let mut recent = Recent { vote, committed: applied.at, purged: applied.at, ..Recent::default() };
        unapplied.into_iter().for_each(|entry| recent.recover(entry));
        Self { applied: applied.into(), recent: recent.into(), is_hollow: is_hollow.into() }
    }

    /// `capture` sees the machine at the entry that the result names.
    pub fn store<T>(&self, capture: impl FnOnce() -> T) -> (Stored, T) {
        let applied = self.applied.lock();
        let (captured, recent) = (capture(), self.recent.lock());
        let first = recent.position(applied.at.map_or(0, |at| at.index + 1));
        let unapplied = recent.entries.range(first..).cloned().collect();
        (Stored { vote: recent.vote, applied: applied.clone(), unapplied, is_hollow: self.is_hollow() }, captured)
    }

    /// Replays one record of the journal, and applies what it shows to be committed.
    pub fn replay(&self, record: Record, apply: impl FnMut(Stamp, &[u8]) -> io::Result<()>) -> io::Result<()> {
        let mut recent = self.recent.lock();
        match record.change {
            Change::Vote(vote) if recent.vote.is_none_or(|known| known.raft() < vote.raft()) => {
                recent.vote = Some(vote)
            }
            Change::Vote(_) => {}
            Change::Truncate { after } => recent.truncate_from(after.map_or(0, |after| after.index + 1)),
            Change::Append { committed, entries } => {
                entries.into_iter().for_each(|entry| recent.recover(entry));
                let is_here = |at: &Stamp| recent.entries.get(recent.position(at.index)).is_some_and(|it| it.at == *at);
                if let Some(committed) = committed.filter(is_here) {
                    drop(recent);
                    return self.apply_through(committed.index, apply);
                }
            }
        }
        Ok(())
    }

    fn apply_through(&self, index: u64, mut apply: impl FnMut(Stamp, &[u8]) -> io::Result<()>) -> io::Result<()> {
        let (mut applied, mut recent) = (self.applied.lock(), self.recent.lock());
        while let Some(entry) = recent.entries.front().filter(|entry| entry.at.index <= index).cloned() {
            recent.purge(entry.at);
            recent.committed = Some(entry.at);
            self.advance(&mut applied, entry, &mut apply)?;
        }
        Ok(())
    }

    pub(crate) fn advance<T>(
        &self,
        applied: &mut Applied,
        Entry { at, content }: Entry,
        apply: impl FnOnce(Stamp, &[u8]) -> io::Result<T>,
    ) -> io::Result<Option<T>> {
        let mut reply = None;
        match content {
            Content::Payload(bytes) if !self.is_hollow() => reply = Some(apply(at, &bytes)?),
            Content::Members(members) => (applied.members_at, applied.members) = (Some(at), *members),
            Content::Blank | Content::Payload(_) => {}
        }
        applied.at = Some(at);
        Ok(reply)
    }

    /// The newest that it has heard of, committed or not.
    pub fn members(&self) -> Members {
        let (applied, recent) = (self.applied.lock(), self.recent.lock());
        let newest = recent.entries.iter().rev().find_map(|entry| match &entry.content {
            Content::Members(members) => Some(&**members),
            _ => None,
        });
        newest.unwrap_or(&applied.members).clone()
    }

    /// Makes `member` the only voter of a new group. The machine may have applied `own_entries` before it was replicated.
    pub fn found(&self, member: MemberId, term: u64, own_entries: u64) {
        self.restart(member, Stamp { term, index: own_entries + 1 });
    }

    /// Makes `member` the only voter, and all that it has the truth, by force. No group may be running.
    pub fn seize(&self, member: MemberId, apply: impl FnMut(Stamp, &[u8]) -> io::Result<()>) -> io::Result<()> {
        self.apply_through(u64::MAX, apply)?;
        let index = self.applied.lock().at.map_or(0, |at| at.index) + ENTRIES_SKIPPED_BY_FORCE;
        let term = self.recent.lock().vote.map_or(0, |vote| vote.term) + TERMS_SKIPPED_BY_FORCE;
        self.restart(member, Stamp { term, index });
        self.set_hollow(false);
        Ok(())
    }

    fn restart(&self, member: MemberId, at: Stamp) {
        let (mut applied, mut recent) = (self.applied.lock(), self.recent.lock());
        let (term, at) = (at.term, Some(at));
        let members = Members { voters: vec![[member].into()], all: [member].into() };
        *applied = Applied { at, members_at: at, members };
        let vote = Some(Vote { term, member, has_won: true });
        *recent = Recent { vote, committed: at, purged: at, ..Recent::default() };
    }

    /// Whether this node holds the shard's data, however old.
    pub fn has_replica(&self) -> bool {
        self.applied.lock().at.is_some() && !self.is_hollow()
    }

    /// The shard has moved away and its data is gone. The vote and the last entry's place stay, or a candidate from an
    /// old membership could win with this node's help. Only a snapshot fills it again.
    pub(crate) fn is_hollow(&self) -> bool {
        self.is_hollow.load(SeqCst)
    }

    pub(crate) fn set_hollow(&self, is_hollow: bool) {
        self.is_hollow.store(is_hollow, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[derive(Debug, Clone)]
    enum Step {
        Append(u64),
        Commit(u64),
        /// A new leader overrules this many entries.
        Overrule(u64),
    }

    fn step() -> impl Strategy<Value = Step> {
        prop_oneof![
            (1..4u64).prop_map(Step::Append),
            (1..4u64).prop_map(Step::Commit),
            (0..4u64).prop_map(Step::Overrule)
        ]
    }

    fn founded() -> ShardLog {
        let log = ShardLog::restore(Stored::default());
        log.found(1, 0, 0);
        log
    }

    /// Each record, with the checkpoint and the whole log as they were after it.
    fn run(steps: &[Step]) -> Vec<(Record, Stored, Vec<Stamp>)> {
        let (log, mut whole, mut term, mut history) = (founded(), Vec::<Stamp>::new(), 1, Vec::new());
        for step in steps {
            let last = log.recent.lock().last().unwrap();
            let committed = log.recent.lock().committed;
            let change = match *step {
                Step::Commit(count) => {
                    log.apply_through(committed.unwrap().index + count, |_, _| Ok(())).unwrap();
                    continue;
                }
                Step::Append(count) => {
                    let stamps = (1..=count).map(|next| Stamp { term, index: last.index + next });
                    whole.extend(stamps.clone());
                    let entries: Vec<_> =
                        stamps.map(|at| Entry { at, content: Content::Payload("x".into()) }).collect();
                    entries.iter().for_each(|entry| log.recent.lock().push(entry.clone()));
                    Change::Append { committed, entries }
                }
                Step::Overrule(count) => {
                    let kept = last.index.saturating_sub(count).max(committed.unwrap().index);
                    term += 1;
                    whole.retain(|at| at.index <= kept);
                    log.recent.lock().truncate_from(kept + 1);
                    Change::Truncate { after: log.recent.lock().last() }
                }
            };
            history.push((Record { shard: 0, change }, log.store(|| ()).0, whole.clone()));
        }
        history
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(8), ..Default::default() })]

        /// A checkpoint is taken after its journal position, and may hold records that never reached the journal.
        #[test]
        fn recovery_keeps_every_synced_entry_and_applies_only_committed_ones(
            steps in prop::collection::vec(step(), 0..30),
            picks in any::<[prop::sample::Index; 3]>(),
        ) {
            let history = run(&[&[Step::Append(1)], &steps[..]].concat());
            let from = picks[0].index(history.len());
            let [taken, synced] = [picks[1], picks[2]].map(|pick| from + pick.index(history.len() - from));
            let log = ShardLog::restore(history[taken].1.clone());
            let mut applied = Vec::new();
            for (record, ..) in &history[from..=synced] {
                log.replay(record.clone(), |at, _| { applied.push(at); Ok(()) }).unwrap();
            }
            let (recent, (_, _, finally)) = (log.recent.lock(), history.last().unwrap());
            prop_assert!(applied.iter().all(|at| finally.contains(at)));
            let kept: Vec<_> = recent.purged.into_iter().chain(recent.entries.iter().map(|entry| entry.at)).collect();
            prop_assert!(kept.is_sorted_by(|one, next| one.index + 1 == next.index && one.term <= next.term));
            let never_overruled = history[synced].2.iter().filter(|at| finally.contains(at));
            for at in never_overruled.filter(|at| at.index > kept[0].index) {
                prop_assert!(kept.contains(at), "{at:?} is missing from {kept:?}");
            }
        }
    }
}
