//! Wakes a background thread, or tells it to end.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

#[derive(Default)]
pub struct Bell {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    rung: bool,
    stopped: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Woken {
    Rung,
    TimedOut,
    Stopped,
}

impl Bell {
    pub fn ring(&self) {
        self.state.lock().rung = true;
        self.changed.notify_one();
    }

    pub fn stop(&self) {
        self.state.lock().stopped = true;
        self.changed.notify_all();
    }

    pub fn is_stopped(&self) -> bool {
        self.state.lock().stopped
    }

    pub fn wait(&self, longest: Duration) -> Woken {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| !state.rung && !state.stopped, longest);
        match (state.stopped, std::mem::take(&mut state.rung)) {
            (true, _) => Woken::Stopped,
            (false, true) => Woken::Rung,
            (false, false) => Woken::TimedOut,
        }
    }

    /// Waits the whole time, however it is rung. False if it was stopped.
    pub fn pause(&self, time: Duration) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while_for(&mut state, |state| !state.stopped, time);
        !state.stopped
    }
}
