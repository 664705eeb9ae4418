//! Version 7 adds sessions, 9 leader epochs, and 13 names topics by id. Stored batches are returned untouched.

mod encode;
mod read;
mod session;

use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::FetchRequest;
use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, sleep_until};

use encode::Reply;
pub use session::{Session, TopicRef};

use super::Client;
use crate::clock;
use crate::net::{Fault, Outbox};
use crate::shard::Flow;

/// A fetch that has some records but wants more looks again this often, rather than at every append.
const GATHERING_PAUSE: Duration = Duration::from_millis(2);
const LEAST_BYTES_OF_A_PARTITION: usize = 16;

pub async fn handle(client: &mut Client<'_>, frame: Bytes, outbox: &mut Outbox) -> Result<(), Fault> {
    let mut session = client.fetch_session.take().unwrap_or_default();
    let new_partitions = if session.size() == 0 { frame.len() / LEAST_BYTES_OF_A_PARTITION } else { 0 };
    let turn = client.node.memory.turn_for(new_partitions).await;
    // Its session asks for the rights.
    let (request, _): (FetchRequest, _) = client.admit(frame)?;
    let mut reply = Reply {
        throttle_ms: 0,
        version: client.version,
        correlation_id: client.correlation_id,
        read_committed: request.isolation_level == 1,
        wants_eras: client.is_ordlog == Some(true),
    };
    let (wait, min_bytes) = (clock::duration(request.max_wait_ms), request.min_bytes.max(0) as usize);
    let max_bytes = (request.max_bytes.max(0) as usize).min(client.cluster.settings.fetch_max_bytes);
    let second_of_quota = client.quota(Flow::Fetch).map_or(usize::MAX, |quota| quota.bytes_per_second as usize);
    let mut is_kept = true;
    match session.update(request, client.version) {
        Err(error) => reply.refuse(outbox, error),
        Ok(()) => {
            let mut answers = gather(client, &mut session, min_bytes, (max_bytes, second_of_quota), wait, turn).await?;
            if answers.iter().any(is_out_of_range) {
                Box::pin(confirm_ranges(client, &session, &mut answers)).await;
            }
            let reported = session.conclude(answers);
            is_kept = session.is_worth_keeping(client.node.memory.room_for_a_session());
            if !is_kept {
                session.decline();
            }
            let bytes = reported.iter().flat_map(|answer| &answer.found).map(|(_, batches)| batches.size).sum();
            reply.throttle_ms = client.charge(Flow::Fetch, bytes);
            reply.encode(outbox, &session, reported);
        }
    }
    if !is_kept {
        session.forget_partitions();
    }
    outbox.session_bytes = session.size();
    client.fetch_session = Some(session);
    Ok(())
}

fn is_out_of_range(answer: &read::Answer) -> bool {
    matches!(answer.found, Err(ErrorCode::OffsetOutOfRange))
}

/// That error makes a consumer reset its offset, so a leader that may have been replaced must not give it.
async fn confirm_ranges(client: &Client<'_>, session: &Session, answers: &mut [read::Answer]) {
    let doubted = answers.iter().filter(|answer| is_out_of_range(answer));
    for shard in doubted.filter_map(|answer| session.shard(answer.slot)).collect::<BTreeSet<_>>() {
        if let Err(error) = client.cluster.confirm(shard).await {
            let of_shard = answers.iter_mut().filter(|answer| session.shard(answer.slot) == Some(shard));
            of_shard.for_each(|answer| answer.found = Err(error));
        }
    }
}

/// The long poll.
async fn gather(
    client: &Client<'_>,
    session: &mut Session,
    min_bytes: usize,
    (max_bytes, most_allowed): (usize, usize),
    wait: Duration,
    mut turn: Option<SemaphorePermit<'_>>,
) -> Result<Vec<read::Answer>, Fault> {
    let (deadline, mut last_look) = (Instant::now() + wait, wait.is_zero());
    loop {
        let room = most_allowed.min(client.node.memory.unread.room_for_a_fetch());
        let round = read::read(session.wanted(client), max_bytes.min(room), &client.node.memory.reads).await?;
        turn.take();
        if last_look || round.bytes >= min_bytes.min(room.div_ceil(2).max(1)) || round.is_urgent || session.is_empty() {
            client.cluster.store.counters.fetched_bytes.fetch_add(round.bytes as u64, Relaxed);
            return Ok(round.answers);
        }
        session.watch(&round.answers);
        let pause = (round.bytes > 0).then(|| deadline.min(Instant::now() + GATHERING_PAUSE));
        drop(round);
        tokio::select! {
            biased;
            () = session.changed() => if let Some(pause) = pause {
                sleep_until(pause).await;
                last_look = pause == deadline;
            } else {
                last_look = Instant::now() >= deadline;
            },
            () = sleep_until(deadline) => last_look = true,
            () = client.gone() => last_look = true,
        }
    }
}
