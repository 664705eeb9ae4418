//! Keeps a key's records in the order of their calls while one of them waits to be accepted. Otherwise, of several
//! sends that are polled together, a later one could find the room that an earlier one is waiting for.

use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use tokio::sync::Mutex;

use super::Shared;

/// The keys that have a record waiting.
#[derive(Default)]
pub(super) struct Turns(HashMap<u64, Arc<Mutex<()>>>);

fn id(topic: usize, key: &[u8]) -> u64 {
    FixedState::default().hash_one((topic, key))
}

impl Turns {
    #[inline]
    pub fn is_taken(&self, topic: usize, key: Option<&[u8]>) -> bool {
        !self.0.is_empty() && key.is_some_and(|key| self.0.contains_key(&id(topic, key)))
    }
}

/// One record's place in its key's line.
pub(super) struct Place<'a> {
    shared: &'a Shared,
    id: u64,
    line: Option<Arc<Mutex<()>>>,
}

impl<'a> Place<'a> {
    pub fn take(shared: &'a Shared, topic: usize, key: Option<&[u8]>) -> Self {
        let id = key.map(|key| id(topic, key));
        let line = id.map(|id| shared.buffer.lock().turns.0.entry(id).or_default().clone());
        Self { shared, id: id.unwrap_or_default(), line }
    }

    /// Tokio's mutex is first come, first served, from the first poll on. A spent budget must not put that poll off.
    pub async fn turn(&self) -> Option<tokio::sync::MutexGuard<'_, ()>> {
        Some(tokio::task::coop::unconstrained(self.line.as_ref()?.lock()).await)
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let turns = &mut self.shared.buffer.lock().turns.0;
        if self.line.take().is_some_and(|line| Arc::strong_count(&line) == 2) {
            turns.remove(&self.id);
        }
    }
}
