//! Who has read what of a partition since the broker started. It is the only evidence about a group that has no
//! commit there. It is local to the node, and no part of the shard's state.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

const MOST_REMEMBERED_IDS: usize = 32;

#[derive(Default)]
pub struct Readers(Mutex<State>);

#[derive(Default)]
struct State {
    connected: Vec<Weak<Reading>>,
    /// Each client id with the lowest offset that it was ever served. A full list proves nothing about the others.
    served: Vec<(Arc<str>, i64)>,
}

/// One connection's reading.
pub struct Reading {
    client_id: Arc<str>,
    position: AtomicI64,
    lowest_served: AtomicI64,
}

/// What some client ids have done about the records below an offset.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Evidence {
    pub fetches_beyond: bool,
    /// `None` if it may have been another program with the same id.
    pub was_served: Option<bool>,
}

impl Readers {
    pub fn enter(&self, client_id: Arc<str>) -> Arc<Reading> {
        let reading =
            Arc::new(Reading { client_id, position: AtomicI64::new(-1), lowest_served: AtomicI64::new(i64::MAX) });
        let connected = &mut self.0.lock().connected;
        if connected.len() == connected.capacity() {
            connected.retain(|reading| reading.strong_count() > 0);
        }
        connected.push(Arc::downgrade(&reading));
        reading
    }

    pub fn note(&self, reading: &Reading, offset: i64, served: bool) {
        if served && offset < reading.lowest_served.load(Relaxed) {
            reading.lowest_served.store(offset, Relaxed);
            let served = &mut self.0.lock().served;
            if let Some((_, lowest)) = served.iter_mut().find(|(id, _)| *id == reading.client_id) {
                *lowest = offset.min(*lowest);
            } else if served.len() < MOST_REMEMBERED_IDS {
                served.push((reading.client_id.clone(), offset));
            }
        }
        reading.position.store(offset, Relaxed);
    }

    pub fn evidence(&self, is_theirs: impl Fn(&str) -> bool, mark: i64) -> Evidence {
        let state = self.0.lock();
        let theirs: Vec<_> =
            state.connected.iter().filter_map(Weak::upgrade).filter(|each| is_theirs(&each.client_id)).collect();
        let fetches_beyond = theirs.iter().any(|reading| reading.position.load(Relaxed) >= mark);
        let maybe_served = state.served.len() == MOST_REMEMBERED_IDS
            || state.served.iter().any(|(id, lowest)| *lowest < mark && is_theirs(id));
        let is_served = theirs.iter().any(|reading| reading.lowest_served.load(Relaxed) < mark);
        Evidence { fetches_beyond, was_served: (is_served || !maybe_served).then_some(is_served) }
    }
}
