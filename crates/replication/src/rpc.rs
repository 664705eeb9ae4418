//! openraft's messages between nodes: how they are sent, and how they are answered.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::{Buf, Bytes};
use futures_util::future::{BoxFuture, ready};
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, stream_append_sequential};
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{AnyError, EmptyNode, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::entry::{Applied, Entry, Stamp, Types, Vote};
use crate::peers::{SMALLEST_SHARED, kind};
use crate::{Lane, MemberId, Message, Peers, Service, ShardId, node_of};

const SHORT_PATIENCE: Duration = Duration::from_secs(2);
const SNAPSHOT_PAUSE: Duration = Duration::from_millis(250);
const ENTRIES_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
struct Request {
    shard: ShardId,
    to: MemberId,
    vote: Vote,
    call: Call,
}

#[derive(Serialize, Deserialize)]
enum Call {
    /// The payloads follow.
    Append {
        previous: Option<Stamp>,
        committed: Option<Stamp>,
        entries: Vec<Entry<usize>>,
    },
    Vote {
        is_trial: bool,
        last: Option<Stamp>,
        handed_over_by: Option<Vote>,
    },
    HandOver {
        to: MemberId,
        last: Option<Stamp>,
    },
    /// The machine's state follows.
    Snapshot(Applied),
}

#[derive(Serialize, Deserialize)]
enum Appended {
    Through(Option<Stamp>),
    Conflict { at: Stamp, hint: Option<Vec<Stamp>> },
    HigherVote(Vote),
}

#[derive(Serialize, Deserialize)]
struct Ballot {
    vote: Vote,
    is_granted: bool,
    last: Option<Stamp>,
}

/// Reaches one group's other members.
#[derive(Clone)]
pub(crate) struct Network {
    pub peers: Arc<Peers>,
    pub shard: ShardId,
    /// Whether followers must hear of a commit at once. Otherwise the next entry or heartbeat tells them.
    pub announces_commits: bool,
    /// The leader wants to free the entries up to here.
    pub purge_wanted: Arc<AtomicU64>,
}

pub(crate) struct Client {
    network: Network,
    to: MemberId,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, to: MemberId, _: &EmptyNode) -> Client {
        Client { network: self.clone(), to }
    }
}

fn unreachable(cause: impl ToString) -> Unreachable<Types> {
    Unreachable::new(&AnyError::error(cause))
}

impl Client {
    fn message(&self, vote: VoteOf<Types>, call: Call) -> Message {
        Message::new(&Request { shard: self.network.shard, to: self.to, vote: Vote::of(vote), call })
    }

    async fn call<R: DeserializeOwned>(&self, lane: Lane, request: Message) -> Result<R, Unreachable<Types>> {
        let patience = if matches!(lane, Lane::Entries) { ENTRIES_PATIENCE } else { SHORT_PATIENCE };
        let reply = self.network.peers.call_as(kind::RAFT, node_of(self.to), lane, request, patience).await;
        postcard::from_bytes(&reply.map_err(unreachable)?).map_err(unreachable)
    }

    async fn ask_vote(&self, ask: VoteRequest<Types>, is_trial: bool) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let (last, handed_over_by) = (ask.last_log_id.map(Stamp::of), ask.leadership_transfer_from.map(Vote::of));
        let request = self.message(ask.vote, Call::Vote { is_trial, last, handed_over_by });
        let Ballot { vote, is_granted, last } = self.call(Lane::Heartbeats, request).await?;
        Ok(VoteResponse::new(vote.raft(), last.map(Stamp::id), is_granted))
    }
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = Bytes;

    async fn append_entries(
        &mut self,
        append: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let (previous, committed) = (append.prev_log_id.map(Stamp::of), append.leader_commit.map(Stamp::of));
        let lane = if append.entries.is_empty() { Lane::Heartbeats } else { Lane::Entries };
        // openraft keeps entries for as long as a follower is being sent them, so a slow one must be let go.
        if !append.entries.is_empty() && previous.is_some_and(|at| at.index < self.network.purge_wanted.load(Relaxed)) {
            return Err(unreachable("it is too far behind").into());
        }
        let mut payloads = Vec::with_capacity(append.entries.len());
        let mut detach = |payload: Bytes| Ok::<_, Infallible>(payloads.push_mut(payload).len());
        let entries = append.entries.into_iter().flat_map(|entry| Entry::of(entry).map(&mut detach)).collect();
        let request = self.message(append.vote, Call::Append { previous, committed, entries }).attach(payloads);
        Ok(match self.call(lane, request).await? {
            Appended::Through(last) => Ok(last.map(Stamp::id)),
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(vote.raft())),
            Appended::Conflict { at, hint } => Err(AppendError::Conflict {
                log_id: at.id(),
                hint: hint.map(|hint| ConflictHint::new(hint.into_iter().map(Stamp::id).collect())),
            }),
        })
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        option: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        // The first is a probe or a heartbeat. A later one without entries only announces a commit.
        let (announces_commits, mut is_first) = (self.network.announces_commits, true);
        let is_needed = move |request: &AppendEntriesRequest<Types>| {
            ready(std::mem::take(&mut is_first) || announces_commits || !request.entries.is_empty())
        };
        stream_append_sequential(self, requests.filter(is_needed), option)
    }

    async fn vote(&mut self, ask: VoteRequest<Types>, _: RPCOption) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(ask, false).await
    }

    async fn pre_vote(
        &mut self,
        ask: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask_vote(ask, true).await
    }

    async fn transfer_leader(
        &mut self,
        transfer: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let call = Call::HandOver { to: *transfer.to_node_id(), last: transfer.last_log_id().copied().map(Stamp::of) };
        Ok(Ok(self.call(Lane::Heartbeats, self.message(*transfer.from_leader(), call)).await?))
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Bytes>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let request = self.message(vote, Call::Snapshot(Applied::of(&snapshot.meta))).attach(vec![snapshot.snapshot]);
        let (peers, node) = (&self.network.peers, node_of(self.to));
        let send = async {
            let reply = peers.call_at_length(node, request).await;
            // openraft has the state captured anew for each attempt.
            while reply.is_err() && tokio::time::sleep(SNAPSHOT_PAUSE).then(|()| peers.greet(node)).await.is_err() {}
            let vote: Vote = postcard::from_bytes(&reply.map_err(unreachable)?).map_err(unreachable)?;
            Ok(SnapshotResponse::new(vote.raft()))
        };
        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = send => sent,
        }
    }
}

pub(crate) async fn answer(service: &dyn Service, from: MemberId, mut body: Bytes) -> Result<Message, String> {
    fn text(cause: impl ToString) -> String {
        cause.to_string()
    }
    let (Request { shard, to, vote, call }, rest) = postcard::take_from_bytes(&body).map_err(text)?;
    body.advance(body.len() - rest.len());
    let group = service.group(shard).ok_or("there is no such shard")?;
    if to != group.member {
        return Err("its data folder has been replaced".into());
    }
    let (raft, vote) = (&group.raft, vote.raft());
    match call {
        Call::Append { previous, committed, entries } => {
            if !entries.is_empty() {
                service.has_room().await?;
            }
            let append = AppendEntriesRequest {
                vote,
                prev_log_id: previous.map(Stamp::id),
                leader_commit: committed.map(Stamp::id),
                entries: attach(entries, body)?,
            };
            Ok(Message::new(&match group.append(append).await? {
                Ok(last) => Appended::Through(last.map(Stamp::of)),
                Err(AppendError::HigherVote(vote)) => Appended::HigherVote(Vote::of(vote)),
                Err(AppendError::Conflict { log_id, hint }) => Appended::Conflict {
                    at: Stamp::of(log_id),
                    hint: hint.map(|hint| hint.log_ids.into_iter().map(Stamp::of).collect()),
                },
            }))
        }
        Call::Vote { is_trial, last, handed_over_by } => {
            let (last_log_id, leadership_transfer_from) = (last.map(Stamp::id), handed_over_by.map(Vote::raft));
            let ask = VoteRequest { vote, last_log_id, leadership_transfer_from };
            let given = if is_trial { raft.pre_vote(ask).await } else { raft.vote(ask).await }.map_err(text)?;
            let (vote, last) = (Vote::of(given.vote), given.last_log_id.map(Stamp::of));
            Ok(Message::new(&Ballot { vote, is_granted: given.vote_granted, last }))
        }
        Call::HandOver { .. } if group.log.is_hollow() => Err("it has no replica".into()),
        Call::HandOver { to, last } => {
            let transfer = TransferLeaderRequest::new(vote, to, last.map(Stamp::id));
            raft.handle_transfer_leader(transfer).await.map_err(text)?.map_err(text)?;
            Ok(Message::default())
        }
        Call::Snapshot(applied) => {
            // It must run to its end even if the connection does not.
            let install = tokio::spawn(group.clone().install(node_of(from), vote, applied, body));
            Ok(Message::new(&Vote::of(install.await.map_err(text)??)))
        }
    }
}

fn attach(
    entries: Vec<Entry<usize>>,
    mut payloads: Bytes,
) -> Result<Vec<openraft::type_config::alias::EntryOf<Types>>, String> {
    let mut take = |length: usize| {
        let payload = (length <= payloads.len()).then(|| payloads.split_to(length)).ok_or("a message is cut short")?;
        // A small one would keep a whole read buffer alive.
        Ok::<_, String>(if length < SMALLEST_SHARED { Bytes::copy_from_slice(&payload) } else { payload })
    };
    entries.into_iter().map(|entry| entry.map(&mut take).map(Entry::raft)).collect()
}
