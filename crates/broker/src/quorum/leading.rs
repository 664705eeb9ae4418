//! Serves one shard while this node leads it: everything that is waiting becomes one entry, and the next entry
//! gathers while that one is replicated.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ordlog_protocol::ErrorCode;
use ordlog_replication::{Group, HEARTBEAT, LEASE, MemberId, NotLeader};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::{Quorum, steward};
use crate::clock;
use crate::commit::Ticket;
use crate::node::Node;
use crate::shard::{Command, Entry, Outcome, ShardId};

const ENTRY_BYTES: usize = 4 << 20;
/// For how long a write that needs every replica waits for the last.
const LAST_REPLICA_PATIENCE: Duration = Duration::from_secs(3);

struct Term<'a> {
    node: &'a Node,
    quorum: &'a Quorum,
    shard: ShardId,
    number: u64,
    entry: Entry,
    tickets: Vec<Ticket>,
}

pub(super) async fn run(node: &Node, quorum: &Quorum, shard: ShardId) {
    let group = quorum.group(shard);
    loop {
        let number = group.elected().await;
        let mut term = Term { node, quorum, shard, number, entry: Entry::default(), tickets: Vec::new() };
        // On a task of its own, so that it is not polled for every entry.
        let mut lapse = AbortOnDropHandle::new(tokio::spawn(lapse(group.clone(), number)));
        // Once an entry of its own is applied, so is everything that any leader has acknowledged or left behind.
        let is_open = tokio::select! {
            written = term.write() => written.is_ok(),
            _ = &mut lapse => false,
        };
        if !is_open {
            let _ = timeout(HEARTBEAT, group.deposed(number)).await;
            continue;
        }
        term.set_serving(true);
        let heir = tokio::select! {
            biased;
            heir = term.serve() => heir.ok(),
            _ = lapse => None,
        };
        term.set_serving(false);
        if let Some(heir) = heir {
            group.hand_over(heir).await;
            let _ = timeout(2 * LEASE, group.deposed(number)).await;
        }
    }
}

async fn lapse(group: Arc<Group>, term: u64) {
    while timeout(HEARTBEAT, group.deposed(term)).await.is_err() && group.standing().leads_in == Some(term) {}
}

impl Term<'_> {
    fn set_serving(&mut self, is_serving: bool) {
        let (cluster, shard) = (&self.node.cluster, self.shard);
        self.quorum.heirs[usize::from(shard)].send_replace(None);
        cluster.proposals.set_open(shard, is_serving);
        cluster.lead(shard).set(is_serving.then_some(self.number as i32));
        self.node.follow_leads();
        // Producers that were turned away, here or elsewhere, may now retry out of order.
        cluster.store.health.note_refusal();
        steward::announce(cluster, self.quorum);
        if !is_serving {
            cluster.proposals.take(shard, usize::MAX, &mut self.entry.commands, &mut self.tickets);
            self.tickets.drain(..).for_each(|ticket| ticket.redeem(Err(ErrorCode::NotLeaderOrFollower)));
            cluster.store.shard(shard).partitions().iter().for_each(|partition| partition.wake_watchers());
        }
    }

    /// Ends well when it is time to hand over, and all that was accepted has been answered.
    async fn serve(&mut self) -> Result<MemberId, NotLeader> {
        let (proposals, shard) = (&self.node.cluster.proposals, self.shard);
        let mut heirs = self.quorum.heirs[usize::from(shard)].subscribe();
        let mut heir = std::pin::pin!(async { heirs.wait_for(Option::is_some).await.ok().and_then(|heir| *heir) });
        let heir = loop {
            tokio::select! {
                biased;
                heir = &mut heir => break heir.ok_or(NotLeader)?,
                () = proposals.called(shard) => {}
            }
            if proposals.is_waiting(shard) {
                self.commit_waiting().await?;
            }
            proposals.finish_round(shard);
        };
        proposals.set_open(shard, false);
        while proposals.is_waiting(shard) {
            self.commit_waiting().await?;
        }
        Ok(heir)
    }

    async fn commit_waiting(&mut self) -> Result<(), NotLeader> {
        self.node.cluster.proposals.take(self.shard, ENTRY_BYTES, &mut self.entry.commands, &mut self.tickets);
        let (index, outcomes) = self.write().await?;
        let mut demanding = Vec::new();
        let outcomes = outcomes.into_iter().chain(std::iter::repeat(Err(ErrorCode::UnknownServerError)));
        for (ticket, outcome) in self.tickets.drain(..).zip(outcomes) {
            if ticket.needs_every_replica && outcome.is_ok() {
                demanding.push((ticket, outcome));
            } else {
                ticket.redeem(outcome);
            }
        }
        if !demanding.is_empty() {
            let group = self.quorum.group(self.shard).clone();
            tokio::spawn(async move {
                let is_everywhere = group.reaches_all_voters(index, LAST_REPLICA_PATIENCE).await;
                for (ticket, outcome) in demanding {
                    ticket.redeem(if is_everywhere { outcome } else { Err(ErrorCode::NotEnoughReplicasAfterAppend) });
                }
            });
        }
        Ok(())
    }

    async fn write(&mut self) -> Result<(u64, Vec<Outcome>), NotLeader> {
        let entry = &mut self.entry;
        entry.time_ms = clock::unix_ms();
        entry.after_refusal = self.node.cluster.store.health.refused_lately(entry.time_ms);
        let room = Vec::with_capacity(size_of::<Entry>() + entry.commands.iter().map(Command::size).sum::<usize>());
        let payload = ordlog_storage::encode_into(room, entry);
        entry.commands.clear();
        let (index, reply) = self.quorum.group(self.shard).write(self.number, Bytes::from(payload)).await?;
        Ok((index, *reply.downcast().map_err(|_| NotLeader)?))
    }
}
