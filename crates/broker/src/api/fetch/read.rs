//! One round of reading a fetch's partitions, within its limits.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use ordlog_protocol::ErrorCode;
use ordlog_storage::log::{Aborted, Bounds, Limit, Read, Slices};
use tokio::sync::Semaphore;

use crate::api::read_failure;
use crate::net::Fault;
use crate::shard::{Fetcher, Partition, Passage};

/// What one reply may copy out of files. Beyond that, only ranges that the kernel can send are added.
const MOST_COPIED_BYTES: usize = 2 << 20;

pub struct Want {
    pub slot: usize,
    pub partition: Result<Arc<Partition>, ErrorCode>,
    pub offset: i64,
    pub max_bytes: usize,
    /// The groups whose fetch this may be, if the topic has holds and they are known.
    pub groups: Option<Arc<[String]>>,
    pub is_inspection: bool,
    pub is_committed: bool,
}

pub struct Answer {
    pub slot: usize,
    pub found: Result<(Bounds, Slices), ErrorCode>,
    pub aborted: Vec<Aborted>,
}

pub struct Round {
    pub answers: Vec<Answer>,
    pub bytes: usize,
    /// An error, or a reader that is behind: waiting would add nothing.
    pub is_urgent: bool,
}

/// Readers that keep up are served from memory, on the spot. The others wait for the disk on another thread.
pub async fn read(wants: Vec<Want>, max_bytes: usize, turns: &Semaphore) -> Result<Round, Fault> {
    let from_memory = |partition: &Partition, offset, limit| partition.log.read_from_memory(offset, limit).map(Ok);
    if let Some(round) = read_all(&wants, max_bytes, from_memory) {
        return Ok(round);
    }
    let from_disk = |partition: &Partition, offset, limit| {
        Some(partition.log.read(offset, limit).map_err(|error| read_failure(&error)))
    };
    let _turn = turns.acquire().await;
    let round = tokio::task::spawn_blocking(move || read_all(&wants, max_bytes, from_disk)).await;
    round
        .ok()
        .flatten()
        .map(|round| Round { is_urgent: round.is_urgent || round.bytes > 0, ..round })
        .ok_or(Fault::Gone)
}

fn read_all(
    wants: &[Want],
    max_bytes: usize,
    read: impl Fn(&Partition, i64, Limit) -> Option<Result<Read, ErrorCode>>,
) -> Option<Round> {
    let mut round = Round { answers: Vec::with_capacity(wants.len()), bytes: 0, is_urgent: false };
    let mut copied_bytes = MOST_COPIED_BYTES;
    for want in wants {
        let bytes = want.max_bytes.min(max_bytes.saturating_sub(round.bytes));
        let limit = Limit { bytes, at_least_one: round.bytes == 0, copied_bytes, below: i64::MAX };
        let mut aborted = Vec::new();
        let read = match &want.partition {
            Ok(partition) if want.is_committed => read_committed(partition, want, limit, &read, &mut aborted)?,
            Ok(partition) => read_through_gate(partition, want, limit, &read)?,
            Err(error) => Err(*error),
        };
        let found = read.and_then(|read| match (read.batches, &want.partition) {
            (Some(batches), _) => Ok((read.bounds, batches)),
            // A deleted topic must not look like an offset that is out of range, or the client would reset it.
            (None, Ok(partition)) if partition.log.is_closed() => Err(ErrorCode::NotLeaderOrFollower),
            (None, _) => Err(ErrorCode::OffsetOutOfRange),
        });
        match &found {
            Ok((_, batches)) => {
                (round.bytes, copied_bytes) = (round.bytes + batches.size, copied_bytes.saturating_sub(batches.copied))
            }
            Err(_) => round.is_urgent = true,
        }
        round.answers.push(Answer { slot: want.slot, found, aborted });
    }
    Some(round)
}

fn read_committed(
    partition: &Partition,
    want: &Want,
    limit: Limit,
    read: impl Fn(&Partition, i64, Limit) -> Option<Result<Read, ErrorCode>>,
    aborted: &mut Vec<Aborted>,
) -> Option<Result<Read, ErrorCode>> {
    let mut past = want.offset;
    loop {
        let view = partition.log.committed_view_past(want.offset, past);
        let below = view.as_ref().map_or(i64::MAX, |view| view.below);
        let found = read_through_gate(partition, want, Limit { below, ..limit }, &read)?;
        let Ok(Read { bounds, batches }) = &found else { return Some(found) };
        let is_served = batches.as_ref().is_some_and(|batches| batches.size > 0);
        match view {
            // A transaction has begun during the read, or the one that held it back has ended.
            None if is_served && partition.log.committed_view(want.offset).is_some() => {}
            Some(_) if below <= want.offset && want.offset < bounds.stable => {}
            // Compaction may have left nothing below the view's end.
            Some(_) if !is_served && limit.at_least_one && past < below && below < bounds.stable => {
                past = bounds.stable
            }
            view => {
                *aborted = view.filter(|_| is_served).map(|view| view.aborted).unwrap_or_default();
                return Some(found);
            }
        }
    }
}

fn read_through_gate(
    partition: &Partition,
    want: &Want,
    limit: Limit,
    read: impl Fn(&Partition, i64, Limit) -> Option<Result<Read, ErrorCode>>,
) -> Option<Result<Read, ErrorCode>> {
    loop {
        let (changes, mut below, mut is_ungated_crossing) = (partition.gate_changes(), i64::MAX, false);
        if changes > 0 {
            let (fetcher, start_offset) =
                (want.groups.as_deref().map_or(Fetcher::Unknown, Fetcher::Of), partition.log.bounds().start);
            Passage { below, is_ungated_crossing } = partition.gate().passage(want.offset, start_offset, fetcher);
        }
        let found = read(partition, want.offset, Limit { below: below.min(limit.below), ..limit })?;
        // A hold that was added during the read may already have records behind it.
        if partition.gate_changes() == changes {
            let is_served =
                found.as_ref().is_ok_and(|read| read.batches.as_ref().is_some_and(|batches| batches.size > 0));
            if is_ungated_crossing && is_served && !want.is_inspection {
                partition.ungated_crossings.fetch_add(1, Relaxed);
            }
            return Some(found);
        }
    }
}
