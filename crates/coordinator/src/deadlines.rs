//! Named timers.

use std::collections::BTreeSet;

use foldhash::HashMap;
use ordlog_protocol::StrBytes;

/// One deadline for each name. Putting one off, as every heartbeat does, costs only a lookup: the name keeps its
/// place in the queue until that comes up.
#[derive(Default)]
pub struct Deadlines {
    timers: HashMap<StrBytes, Timer>,
    queue: BTreeSet<(i64, StrBytes)>,
}

struct Timer {
    due: i64,
    queued_for: i64,
}

impl Deadlines {
    pub fn len(&self) -> usize {
        self.timers.len()
    }

    pub fn is_empty(&self) -> bool {
        self.timers.is_empty()
    }

    pub fn contains(&self, name: &str) -> bool {
        self.timers.contains_key(name.as_bytes())
    }

    /// Keeps `name`, which must therefore not be a slice of a request.
    pub fn set(&mut self, name: &StrBytes, due: i64) {
        match self.timers.get_mut(name) {
            Some(timer) if timer.queued_for <= due => timer.due = due,
            _ => {
                self.cancel(name);
                self.timers.insert(name.clone(), Timer { due, queued_for: due });
                self.queue.insert((due, name.clone()));
            }
        }
    }

    /// Says whether there was such a timer.
    pub fn cancel(&mut self, name: &str) -> bool {
        self.timers
            .remove_entry(name.as_bytes())
            .is_some_and(|(name, timer)| self.queue.remove(&(timer.queued_for, name)))
    }

    /// Nothing is due before this.
    pub fn next(&self) -> Option<i64> {
        self.queue.first().map(|(queued_for, _)| *queued_for)
    }

    pub fn pop_due(&mut self, now: i64) -> Option<StrBytes> {
        while self.next()? <= now {
            let (_, name) = self.queue.pop_first()?;
            let Timer { due, .. } = self.timers.remove(&name)?;
            if due <= now {
                return Some(name);
            }
            self.set(&name, due);
        }
        None
    }
}
