//! What a partition's owner does with the dead-letter topic.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use parking_lot::Mutex;

use super::DeadLetters;
use super::letter::{Kind, Letter, NAMES};
use super::shelf::{Key, Pile, Place, Shelf};
use crate::processor::ProcessError;
use crate::processor::driver::Outcome;
use crate::processor::job::Stored;
use crate::{Offset, Records, TopicPartition};

/// A replay reads this many records at a time, and stops early at this many bytes.
const REPLAY_RECORDS: usize = 256;
const REPLAY_BYTES: usize = 256 << 10;
const MAX_ERROR_BYTES: usize = 2048;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// It is for the handler.
    Free,
    /// It must join its key's records in the dead-letter topic.
    Parked,
    /// It is there already, or has been dropped.
    Settled,
    /// A growth may have moved its key here, and what other partitions have parked is not known yet.
    Unknown,
}

#[derive(Clone)]
pub struct Claim {
    letters: DeadLetters,
    /// What all its letters have in common.
    template: Arc<Letter>,
    shelf: Arc<Mutex<Shelf>>,
    /// All that was parked before this era is known.
    known_era: Arc<AtomicU32>,
}

impl DeadLetters {
    /// Returns once everything that earlier owners parked is known.
    pub(in crate::processor) async fn claim(self, group: String, id: TopicPartition) -> Result<Claim, ProcessError> {
        let letter = Letter::new(Kind::Claim, &group, &id);
        let owner = self.append(&letter, None, None).await?;
        let shelf = self.shelves.lock().of(&letter);
        {
            let mut shelf = shelf.lock();
            shelf.news = shelf.replays.clone();
        }
        Ok(Claim { letters: self, template: Arc::new(Letter { owner, ..letter }), shelf, known_era: Arc::default() })
    }
}

impl Claim {
    pub fn standing(&self, record: &Stored) -> Standing {
        match self.standing_here(record) {
            Standing::Free if record.replayed => Standing::Free,
            Standing::Free if record.era > self.known_era.load(Ordering::Acquire) => Standing::Unknown,
            Standing::Free if self.parked_before(record.key(), record.era).is_some() => Standing::Parked,
            standing => standing,
        }
    }

    /// The broker gives out an era's records only after the earlier ones are committed, and so handled or parked.
    pub async fn learn_of_era(self, era: u32) -> Result<Outcome, ProcessError> {
        self.letters.catch_up().await?;
        self.known_era.fetch_max(era, Ordering::Release);
        Ok(Outcome::After(Vec::new()))
    }

    /// Another partition that has parked records of the key from before `era`.
    fn parked_before(&self, key: Option<&[u8]>, era: u32) -> Option<i32> {
        let key = Some(key.filter(|_| era > 0)?.to_vec());
        self.letters.shelves.lock().parked_before(&self.template, &key, era)
    }

    fn with_pile<T>(&self, record: &Stored, look: impl FnOnce(&Pile) -> T) -> Option<T> {
        let shelf = self.shelf.lock();
        (!shelf.piles.is_empty()).then(|| shelf.piles.get(&record.key().map(Vec::from))).flatten().map(look)
    }

    fn standing_here(&self, record: &Stored) -> Standing {
        let standing = |pile: &Pile| match pile.find(record.offset) {
            Ok(0) if record.replayed => Standing::Free,
            Ok(_) => Standing::Settled,
            Err(_) if record.replayed || pile.dropped.contains(&record.offset) => Standing::Settled,
            // Nothing that is parked precedes it.
            Err(0) => Standing::Free,
            Err(_) => Standing::Parked,
        };
        self.with_pile(record, standing).unwrap_or(Standing::Free)
    }

    pub fn has_released(&self, record: &Stored) -> bool {
        self.with_pile(record, |pile| pile.released.contains(&record.offset)) == Some(true)
    }

    /// The keys whose replay has become possible since the last call, each after its first parked offset.
    pub fn new_replays(&self) -> impl Iterator<Item = (i64, Key)> {
        let news = std::mem::take(&mut self.shelf.lock().news);
        news.into_iter().filter_map(|key| Some((self.replayable(&key, 1)?.first()?.offset, key)))
    }

    /// The first records of a key that is to be replayed. They are of one era, and none that is parked precedes them.
    fn replayable(&self, key: &Key, most: usize) -> Option<Vec<Place>> {
        let shelf = self.shelf.lock();
        let records = &shelf.piles.get(key).filter(|_| shelf.replays.contains(key))?.records;
        let era = records.front()?.era;
        let places = records.iter().take_while(|place| place.era == era).take(most).copied().collect();
        drop(shelf);
        self.parked_before(key.as_deref(), era).is_none().then_some(places)
    }

    /// Without an error, the record is parked only because its key is.
    pub async fn park(self, record: Arc<Stored>, error: Option<String>) -> Result<Outcome, ProcessError> {
        let moved_from = || self.parked_before(record.key(), record.era);
        let kind = if error.is_some() { Kind::Failed } else { Kind::Behind };
        let error = error.or_else(|| Some(format!("its earlier records were parked in partition {}", moved_from()?)));
        let outcome = self.write(kind, &record, error.unwrap_or_default(), 1).await?;
        let missed = matches!(outcome, Outcome::Finished(_)) && self.standing(&record) != Standing::Settled;
        Ok(if missed { Outcome::After(Vec::new()) } else { outcome })
    }

    pub async fn release(self, record: Arc<Stored>) -> Result<Outcome, ProcessError> {
        self.write(Kind::Release, &record, String::new(), 1).await
    }

    /// Ends a replay at `record`, which with those behind it makes `queued` records in the lane.
    pub async fn halt(self, record: Arc<Stored>, error: String, queued: usize) -> Result<Outcome, ProcessError> {
        self.write(Kind::Halt, &record, error, queued).await
    }

    async fn write(
        &self,
        kind: Kind,
        record: &Stored,
        mut error: String,
        settles: usize,
    ) -> Result<Outcome, ProcessError> {
        error.truncate(error.floor_char_boundary(MAX_ERROR_BYTES));
        let (offset, timestamp, era) = (record.offset, record.timestamp, record.era);
        let letter = Letter { kind, offset, timestamp, era, error, ..Letter::clone(&self.template) };
        let content = matches!(kind, Kind::Failed | Kind::Behind).then_some(record);
        self.letters.append(&letter, record.key(), content).await?;
        Ok(if self.shelf.lock().owner == Some(letter.owner) { Outcome::Finished(settles) } else { Outcome::Fenced })
    }

    /// Reads the key's first parked records, unless its replay is over or must wait for another partition.
    pub fn next_to_replay(&self, key: &Key) -> Option<impl Future<Output = Result<Outcome, ProcessError>> + use<>> {
        Some(self.clone().read(self.replayable(key, REPLAY_RECORDS)?))
    }

    async fn read(self, places: Vec<Place>) -> Result<Outcome, ProcessError> {
        let (mut reader, log) = (self.letters.replay_reader()?, &self.letters.log);
        let (mut polled, mut found, mut bytes) = (None::<Records>, Vec::new(), 0);
        for Place { letter: position, .. } in places {
            if !polled.iter().flatten().any(|record| record.offset() == position) {
                reader.seek(log, Offset::At(position))?;
                polled = Some(reader.poll().await?);
            }
            let missing = || ProcessError::Damaged { place: format!("{log}@{position}") };
            let record = polled.iter().flatten().find(|record| record.offset() == position).ok_or_else(missing)?;
            let (letter, mut stored) = (Letter::read(&record)?.ok_or_else(missing)?, Stored::copy(&record));
            (stored.source, stored.offset, stored.timestamp) = (letter.source, letter.offset, letter.timestamp);
            (stored.headers, stored.replayed) = (stored.headers.into_iter().skip(NAMES.len()).collect(), true);
            stored.era = letter.era;
            bytes += stored.size();
            found.push(stored);
            if bytes >= REPLAY_BYTES {
                break;
            }
        }
        Ok(Outcome::After(found))
    }
}
