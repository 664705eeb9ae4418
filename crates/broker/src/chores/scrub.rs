//! Reads everything that is stored, slowly, so that damage is found before a consumer needs those records.

use std::ops::ControlFlow;
use std::time::Duration;

use crate::cluster::Cluster;

const FIRST_PAUSE: Duration = Duration::from_secs(60);
const PAUSE_BETWEEN_ROUNDS: Duration = Duration::from_secs(24 * 60 * 60);
const STEP_BYTES: usize = 1 << 20;

pub(super) fn run(cluster: &Cluster) {
    let (rate, bell) = (cluster.settings.scrub_bytes_per_second, &cluster.bells.upkeep);
    let mut unpaid = 0;
    let mut pace = |bytes| {
        unpaid += bytes;
        let is_due = unpaid >= STEP_BYTES;
        if is_due && !bell.pause(Duration::from_secs_f64(std::mem::take(&mut unpaid) as f64 / rate as f64)) {
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    };
    let mut pause = FIRST_PAUSE;
    while rate > 0 && bell.pause(pause) {
        // In no fixed order, so that frequent restarts do not leave the same partitions out.
        let mut partitions = cluster.store.partitions();
        fastrand::shuffle(&mut partitions);
        for partition in partitions {
            match partition.log.scrub(&mut pace) {
                Ok(ControlFlow::Break(())) => return,
                Ok(ControlFlow::Continue(())) => {}
                Err(error) => tracing::error!("the scrub could not check a segment: {error}"),
            }
        }
        pause = PAUSE_BETWEEN_ROUNDS;
    }
}
