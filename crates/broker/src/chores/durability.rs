//! Keeps memory, recovery time and the journal bounded. The store reports failures, and each step is tried again.

use std::time::Duration;

use super::bell::Woken;
use crate::cluster::Cluster;

const RETRY_PAUSE: Duration = Duration::from_millis(250);
const SPACE_CHECK_INTERVAL: Duration = Duration::from_millis(500);
const CHECKPOINT_INTERVAL: Duration = Duration::from_secs(30);

pub(super) fn write_behind(Cluster { store, bells, .. }: &Cluster) {
    while bells.write_behind.wait(SPACE_CHECK_INTERVAL) != Woken::Stopped {
        let outcome = store.write_behind();
        bells.written_behind.notify_waiters();
        if outcome.is_err() {
            bells.write_behind.pause(RETRY_PAUSE);
        }
        if store.wants_write_behind() {
            bells.write_behind.ring();
        }
    }
}

pub(super) fn checkpoint(Cluster { store, bells, .. }: &Cluster) {
    loop {
        match bells.checkpoint.wait(CHECKPOINT_INTERVAL) {
            Woken::Stopped => return,
            Woken::TimedOut if !store.has_changed_since_checkpoint() => {}
            _ => while store.checkpoint().is_err() && bells.checkpoint.pause(RETRY_PAUSE) {},
        }
    }
}

pub(super) fn journal_spare(Cluster { store, bells, .. }: &Cluster) {
    let mut failing = false;
    while bells.journal_spare.wait(Duration::MAX) != Woken::Stopped {
        let outcome = store.journal_files.prepare_spare();
        if let Err(error) = &outcome {
            if !failing {
                tracing::warn!("the next journal file is not ready: {error}");
            }
            // A checkpoint retires files, which can be used again without free space.
            bells.checkpoint.ring();
            bells.journal_spare.pause(RETRY_PAUSE * 4);
        }
        failing = outcome.is_err();
    }
}
