//! What is parked. It follows from the letters alone, so all who read them agree.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;

use super::letter::{Kind, Letter};
use crate::TopicPartition;

pub type Key = Option<Vec<u8>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    /// In the partition that the record came from.
    pub offset: i64,
    pub era: u32,
    /// In the dead-letter topic.
    pub letter: i64,
}

/// One key's records. It outlives them, since a member that resumes from an older commit meets them again.
#[derive(Debug, Default)]
pub struct Pile {
    /// By rising offset.
    pub records: VecDeque<Place>,
    pub released: BTreeSet<i64>,
    pub dropped: BTreeSet<i64>,
    pub error: String,
}

impl Pile {
    pub fn find(&self, offset: i64) -> Result<usize, usize> {
        self.records.binary_search_by_key(&offset, |place| place.offset)
    }
}

/// One partition's piles, for one group.
#[derive(Debug, Default)]
pub struct Shelf {
    /// The offset of the latest claim.
    pub owner: Option<i64>,
    pub piles: BTreeMap<Key, Pile>,
    pub replays: BTreeSet<Key>,
    /// Those of `replays` that may have become possible since the partition's owner last looked.
    pub news: BTreeSet<Key>,
}

#[derive(Default)]
pub struct Shelves(pub BTreeMap<(String, TopicPartition), Arc<Mutex<Shelf>>>);

impl Shelves {
    pub fn of(&mut self, letter: &Letter) -> Arc<Mutex<Shelf>> {
        self.0.entry((letter.group.clone(), letter.source.clone())).or_default().clone()
    }

    /// Those of the other partitions of the letter's topic, to and from which a growth moves keys.
    fn beside<'a>(&'a self, letter: &'a Letter) -> impl Iterator<Item = (i32, &'a Mutex<Shelf>)> {
        let at = |partition| (letter.group.clone(), TopicPartition::new(letter.source.topic.clone(), partition));
        let others = self.0.range(at(0)..=at(i32::MAX)).filter(|((_, id), _)| *id != letter.source);
        others.map(|((_, id), shelf)| (id.partition, &**shelf))
    }

    /// Another partition than the letter's that has parked records of the key from before `era`.
    pub fn parked_before(&self, letter: &Letter, key: &Key, era: u32) -> Option<i32> {
        key.as_ref().filter(|_| era > 0)?;
        let mut others = self.beside(letter);
        others.find(|(_, shelf)| shelf.lock().first(key).is_some_and(|first| first.era < era)).map(|(other, _)| other)
    }

    pub fn apply(&mut self, letter: &Letter, key: Key, position: i64) {
        let follows = letter.kind == Kind::Behind && self.parked_before(letter, &key, letter.era).is_some();
        let counts = self.of(letter).lock().apply(letter, &key, position, follows);
        if !counts || key.is_none() || !matches!(letter.kind, Kind::Release | Kind::Drop) {
            return;
        }
        for (_, shelf) in self.beside(letter) {
            let mut shelf = shelf.lock();
            // A replay goes on where the key has moved to, whenever its records were parked there.
            let goes_on = letter.kind == Kind::Release && shelf.first(&key).is_some_and(|first| first.era > letter.era);
            if goes_on || shelf.replays.contains(&key) {
                shelf.ask_for_replay(&key);
            }
        }
    }
}

impl Shelf {
    pub fn first(&self, key: &Key) -> Option<&Place> {
        self.piles.get(key)?.records.front()
    }

    fn ask_for_replay(&mut self, key: &Key) {
        self.replays.insert(key.clone());
        self.news.insert(key.clone());
    }

    /// `follows` tells whether another partition has earlier records of the key. False if the letter does not count.
    fn apply(&mut self, letter: &Letter, key: &Key, position: i64, follows: bool) -> bool {
        match letter.kind {
            Kind::Claim => self.owner = Some(position),
            Kind::Replay | Kind::Drop => {}
            _ if self.owner != Some(letter.owner) => return false,
            // The key was freed while this letter was on its way, so its writer handles the record after all.
            Kind::Behind if !follows && self.first(key).is_none() => return false,
            Kind::Failed | Kind::Behind => drop(self.piles.entry(key.clone()).or_default()),
            Kind::Release | Kind::Halt => {}
        }
        let Some(pile) = self.piles.get_mut(key) else { return false };
        match letter.kind {
            // After a rewind, a record may fail that precedes those which are parked.
            Kind::Failed | Kind::Behind if let Err(index) = pile.find(letter.offset) => {
                if index == 0 {
                    pile.error.clone_from(&letter.error);
                }
                pile.records.insert(index, Place { offset: letter.offset, era: letter.era, letter: position });
            }
            Kind::Release => {
                while let Some(place) = pile.records.pop_front_if(|place| place.offset <= letter.offset) {
                    pile.released.insert(place.offset);
                }
            }
            Kind::Halt => pile.error.clone_from(&letter.error),
            Kind::Drop => pile.dropped.extend(pile.records.drain(..).map(|place| place.offset)),
            _ => {}
        }
        let is_empty = pile.records.is_empty();
        if is_empty {
            (pile.records, pile.error) = Default::default();
        }
        if is_empty || letter.kind == Kind::Halt {
            self.replays.remove(key);
            self.news.remove(key);
        } else if letter.kind == Kind::Replay {
            self.ask_for_replay(key);
        }
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The offsets that stay parked, after letters of one key given as kind, owner and offset.
    fn parked(letters: &[(Kind, i64, i64)]) -> Vec<i64> {
        let mut shelf = Shelf::default();
        for (&(kind, owner, offset), position) in letters.iter().zip(0..) {
            let letter = Letter { owner, offset, ..Letter::new(kind, "g", &TopicPartition::new("t", 0)) };
            shelf.apply(&letter, &None, position, false);
        }
        shelf.piles.values().flat_map(|pile| &pile.records).map(|place| place.offset).collect()
    }

    const START: [(Kind, i64, i64); 3] = [(Kind::Claim, -1, -1), (Kind::Failed, 0, 5), (Kind::Behind, 0, 6)];

    #[test]
    fn an_earlier_owner_changes_nothing() {
        let late = [(Kind::Claim, -1, -1), (Kind::Behind, 0, 9), (Kind::Release, 0, 6), (Kind::Behind, 3, 7)];
        assert_eq!(parked(&[&START[..], &late].concat()), [5, 6, 7]);
    }

    #[test]
    fn a_letter_that_crosses_the_end_of_a_replay_elsewhere_does_not_park_the_key_again() {
        let (mut shelves, key) = (Shelves::default(), Some(b"k".to_vec()));
        let letters = [(Kind::Claim, 0), (Kind::Claim, 1), (Kind::Failed, 0), (Kind::Release, 0), (Kind::Behind, 1)];
        for ((kind, partition), position) in letters.into_iter().zip(0..) {
            let letter = Letter::new(kind, "g", &TopicPartition::new("t", partition));
            let letter = Letter { owner: partition.into(), era: partition as u32, offset: 0, ..letter };
            shelves.apply(&letter, key.clone(), position);
        }
        assert!(shelves.0.values().all(|shelf| shelf.lock().first(&key).is_none()));
    }

    #[test]
    fn a_record_is_parked_once() {
        assert_eq!(parked(&[&START[..], &START[1..]].concat()), [5, 6]);
    }

    #[test]
    fn a_letter_that_crosses_a_drop_does_not_park_the_key_again() {
        assert_eq!(parked(&[&START[..], &[(Kind::Drop, -1, -1), (Kind::Behind, 0, 7)]].concat()), [0; 0]);
    }
}
