//! Who has read what of a partition since the broker started. It is the only evidence about a group that has no
//! commit there. It is local to the node, and no part of the shard's state.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const MOST_REMEMBERED_IDS: usize = 32;
/// A connection that has not asked for a partition for this long has probably given it up.
const ABANDONED: Duration = Duration::from_secs(30);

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
    began: Instant,
    /// Kept only once the topic has grown.
    last_fetch: Mutex<Option<Instant>>,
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
        let (position, lowest_served, last_fetch) = (AtomicI64::new(-1), AtomicI64::new(i64::MAX), Mutex::new(None));
        let reading = Arc::new(Reading { client_id, position, lowest_served, began: Instant::now(), last_fetch });
        let connected = &mut self.0.lock().connected;
        if connected.len() == connected.capacity() {
            connected.retain(|reading| reading.strong_count() > 0);
        }
        connected.push(Arc::downgrade(&reading));
        reading
    }

    pub fn note(&self, reading: &Reading, offset: i64, served: bool, has_grown: bool) {
        if has_grown {
            *reading.last_fetch.lock() = Some(Instant::now());
        }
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

    /// A reading that began before the group `joined` may be another program's.
    pub fn evidence(&self, is_theirs: impl Fn(&str) -> bool, joined: Option<Instant>, mark: i64) -> Evidence {
        let state = self.0.lock();
        let theirs: Vec<_> =
            state.connected.iter().filter_map(Weak::upgrade).filter(|each| is_theirs(&each.client_id)).collect();
        let (beyond, below): (Vec<_>, Vec<_>) =
            theirs.iter().partition(|reading| reading.position.load(Relaxed) >= mark);
        let is_active =
            |reading: &&Arc<Reading>| reading.last_fetch.lock().is_some_and(|last| last.elapsed() < ABANDONED);
        let fetches_beyond = !beyond.is_empty() && !below.iter().any(is_active);
        let maybe_served = state.served.len() == MOST_REMEMBERED_IDS
            || !beyond.iter().any(|reading| joined.is_some_and(|joined| reading.began >= joined))
            || state.served.iter().any(|(id, lowest)| *lowest < mark && is_theirs(id));
        let is_served = theirs.iter().any(|reading| reading.lowest_served.load(Relaxed) < mark);
        Evidence { fetches_beyond, was_served: (is_served || !maybe_served).then_some(is_served) }
    }
}
