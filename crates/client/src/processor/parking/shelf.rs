//! What is parked of one partition for one group. It follows from the letters alone, so all who read them agree.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::letter::{Kind, Letter};

pub type Key = Option<Vec<u8>>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Place {
    /// In the partition that the record came from.
    pub offset: i64,
    pub era: u32,
    /// In the dead-letter topic.
    pub letter: i64,
}

/// Outlives its records, since a member that resumes from an older commit must not handle them again.
#[derive(Debug, Default)]
pub struct Pile {
    pub records: VecDeque<Place>,
    /// The offset after the last record that was ever parked.
    pub end: i64,
    pub error: String,
}

#[derive(Debug, Default)]
pub struct Shelf {
    /// The offset of the latest claim.
    pub owner: Option<i64>,
    pub piles: BTreeMap<Key, Pile>,
    pub replays: BTreeSet<Key>,
}

impl Shelf {
    pub fn apply(&mut self, letter: Letter, key: Key, position: i64) {
        match letter.kind {
            Kind::Claim => return self.owner = Some(position),
            Kind::Replay | Kind::Drop => {}
            _ if self.owner != Some(letter.owner) => return,
            Kind::Failed => drop(self.piles.entry(key.clone()).or_default()),
            _ => {}
        }
        let Some(pile) = self.piles.get_mut(&key) else { return };
        match letter.kind {
            // The key was dropped while this letter was on its way, so its writer handles the record after all.
            Kind::Behind if pile.records.is_empty() => {}
            Kind::Failed | Kind::Behind if letter.offset >= pile.end => {
                if pile.records.is_empty() {
                    pile.error = letter.error;
                }
                pile.records.push_back(Place { offset: letter.offset, era: letter.era, letter: position });
                pile.end = letter.offset.saturating_add(1);
            }
            Kind::Release => while pile.records.pop_front_if(|place| place.offset <= letter.offset).is_some() {},
            Kind::Halt => {
                pile.error = letter.error;
                self.replays.remove(&key);
            }
            Kind::Replay => drop(self.replays.insert(key.clone())),
            Kind::Drop => pile.records.clear(),
            _ => {}
        }
        if pile.records.is_empty() {
            *pile = Pile { end: pile.end, ..Pile::default() };
            self.replays.remove(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::TopicPartition;

    /// The offsets that stay parked, after letters of one key given as kind, owner and offset.
    fn parked(letters: &[(Kind, i64, i64)]) -> Vec<i64> {
        let mut shelf = Shelf::default();
        for (&(kind, owner, offset), position) in letters.iter().zip(0..) {
            shelf.apply(
                Letter { owner, offset, ..Letter::new(kind, "g", &TopicPartition::new("t", 0)) },
                None,
                position,
            );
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
    fn a_record_is_parked_once() {
        assert_eq!(parked(&[&START[..], &START[1..]].concat()), [5, 6]);
    }

    #[test]
    fn a_letter_that_crosses_a_drop_does_not_park_the_key_again() {
        assert_eq!(parked(&[&START[..], &[(Kind::Drop, -1, -1), (Kind::Behind, 0, 7)]].concat()), [0; 0]);
    }
}
