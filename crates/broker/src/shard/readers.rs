//! Who has read what of a partition since the broker started. It is the only evidence about a group that has no
//! commit there. It is local to the node, and no part of the shard's state.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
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

    pub fn readership(&self) -> Readership {
        let state = self.0.lock();
        let describe = |reading: Arc<Reading>| Reader {
            client_id: reading.client_id.clone(),
            position: reading.position.load(Relaxed),
            lowest_served: reading.lowest_served.load(Relaxed),
            age: reading.began.elapsed(),
            is_active: reading.last_fetch.lock().is_some_and(|last| last.elapsed() < ABANDONED),
        };
        let connected = state.connected.iter().filter_map(Weak::upgrade).map(describe).collect();
        Readership { connected, served: state.served.clone() }
    }
}

/// A partition's readers at one moment.
#[derive(Default, Serialize, Deserialize)]
pub struct Readership {
    connected: Vec<Reader>,
    served: Vec<(Arc<str>, i64)>,
}

#[derive(Serialize, Deserialize)]
struct Reader {
    client_id: Arc<str>,
    position: i64,
    lowest_served: i64,
    age: Duration,
    is_active: bool,
}

impl Readership {
    /// A reading that began before the group joined may be another program's.
    pub fn evidence(&self, is_theirs: impl Fn(&str) -> bool, joined_ago: Option<Duration>, mark: i64) -> Evidence {
        let theirs = || self.connected.iter().filter(|reader| is_theirs(&reader.client_id));
        let (beyond, below): (Vec<_>, Vec<_>) = theirs().partition(|reader| reader.position >= mark);
        let fetches_beyond = !beyond.is_empty() && !below.iter().any(|reader| reader.is_active);
        let maybe_served = self.served.len() == MOST_REMEMBERED_IDS
            || !beyond.iter().any(|reader| joined_ago.is_some_and(|joined_ago| reader.age <= joined_ago))
            || self.served.iter().any(|(id, lowest)| *lowest < mark && is_theirs(id));
        let is_served = theirs().any(|reader| reader.lowest_served < mark);
        Evidence { fetches_beyond, was_served: (is_served || !maybe_served).then_some(is_served) }
    }
}
