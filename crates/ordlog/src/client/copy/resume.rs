//! Finds out from the destination's last records how far an earlier run has come.

use std::time::Duration;

use ordlog_client::Offset;

use super::destination::{Destination, foreign};
use super::search::first_stamps;
use super::source::{Source, at_source};
use crate::client::topic::extents;
use crate::client::{Outcome, refuse};

/// A killed run's last requests land within the first of these waits. Only a live writer goes on through all.
const WAITS: usize = 3;

/// How far one partition is copied.
#[derive(Clone, Copy, Default)]
pub struct Lane {
    /// The source offset after the last record that was copied, or 0.
    pub next: i64,
    /// The source offset before which everything is copied. It passes markers and aborted records.
    pub read: i64,
    /// The destination offset of the next record.
    pub end: i64,
}

/// By partition number.
pub async fn find_lanes(source: &Source, destination: &Destination, quiet: Duration) -> Outcome<Vec<Lane>> {
    if destination.is_created {
        return Ok(vec![Lane::default(); destination.topic.partitions.len()]);
    }
    let ends = still_ends(destination, quiet).await?;
    let last = ends.iter().enumerate().map(|(number, &end)| (number, (end - 1).max(0)..end));
    let stamps = first_stamps(destination, last).await?;
    let starts = destination.offsets(Offset::Start).await?;
    let sources = extents(&source.client.admin(), &source.topic).await.map_err(at_source)?;
    let lane = |(number, ((end, start), kept)): (usize, ((i64, i64), std::ops::Range<i64>))| {
        let partition = destination.partition(number);
        let next = match stamps.get(&number) {
            Some(stamp) => stamp.from + 1,
            None if end == 0 => 0,
            // Retention has emptied both, so nothing can be repeated.
            None if start == end && kept.is_empty() => kept.end,
            None if start == end => {
                return refuse(format!(
                    "the records of {partition} were deleted, so nothing tells how far it was copied: delete the \
                     topic and start again with -c retention.ms=-1"
                ));
            }
            None => return Err(foreign(&partition)),
        };
        Ok(Lane { next, read: next, end })
    };
    ends.into_iter().zip(starts).zip(sources.into_values()).enumerate().map(lane).collect()
}

async fn still_ends(destination: &Destination, quiet: Duration) -> Outcome<Vec<i64>> {
    let mut ends = destination.offsets(Offset::End).await?;
    for _ in 0..WAITS {
        tokio::time::sleep(quiet).await;
        let before = std::mem::replace(&mut ends, destination.offsets(Offset::End).await?);
        if before == ends {
            return Ok(ends);
        }
    }
    refuse(format!("{} is being written to: stop the other copy or the producers first", destination.topic.name))
}
