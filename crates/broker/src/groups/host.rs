use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};

use foldhash::HashMap;
use ordlog_coordinator::{Coordinator, Effect, Forget, Now, Waiter};
use ordlog_protocol::ErrorCode;
use ordlog_protocol::messages::{ConsumerGroupHeartbeatResponse, JoinGroupResponse, SyncGroupResponse};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use crate::clock;
use crate::cluster::Cluster;
use crate::commit::Receipt;
use crate::shard::{Command, Partition, Placement, ShardId, Target};

pub struct Host {
    partition: Arc<Partition>,
    coordinator: Arc<Mutex<Coordinator>>,
    cluster: Arc<Cluster>,
    /// Changes only while the coordinator is locked.
    is_serving: AtomicBool,
    started: Instant,
    /// When the timer will next go off, in the coordinator's time.
    alarm_ms: AtomicI64,
    alarm_moved: Notify,
    pub joins: Parked<JoinGroupResponse>,
    pub syncs: Parked<SyncGroupResponse>,
    pub heartbeats: Parked<ConsumerGroupHeartbeatResponse>,
    pub rebalances: AtomicU64,
}

/// Requests that wait at a barrier, or for a store.
#[derive(Default)]
pub struct Parked<R>(Mutex<(Waiter, HashMap<Waiter, oneshot::Sender<R>>)>);

impl<R> Parked<R> {
    /// `begin` hands the request to the coordinator, under the name that its reply will carry.
    pub fn park(&self, begin: impl FnOnce(Waiter)) -> oneshot::Receiver<R> {
        let (last, waiting) = &mut *self.0.lock();
        let (sender, receiver) = oneshot::channel();
        *last += 1;
        waiting.insert(*last, sender);
        begin(*last);
        receiver
    }

    fn dismiss_all(&self) {
        self.0.lock().1.clear();
    }

    fn answer(&self, waiter: Waiter, response: R) {
        if let Some(sender) = self.0.lock().1.remove(&waiter) {
            let _ = sender.send(response);
        }
    }
}

impl Host {
    pub(super) fn new(partition: &Arc<Partition>, cluster: Arc<Cluster>) -> Option<Arc<Self>> {
        Some(Arc::new(Self {
            partition: partition.clone(),
            coordinator: partition.coordinator.clone()?,
            cluster,
            is_serving: AtomicBool::new(false),
            started: Instant::now(),
            alarm_ms: AtomicI64::new(i64::MAX),
            alarm_moved: Notify::new(),
            joins: Parked::default(),
            syncs: Parked::default(),
            heartbeats: Parked::default(),
            rebalances: AtomicU64::new(0),
        }))
    }

    pub fn shard(&self) -> ShardId {
        self.partition.shard
    }

    pub fn target(&self) -> Target {
        (self.partition.shard, self.partition.key)
    }

    pub fn is_serving(&self) -> bool {
        self.is_serving.load(Relaxed)
    }

    /// Says whether it has just begun to serve.
    pub(super) fn follow_lead(self: &Arc<Self>) -> bool {
        let is_led = self.cluster.epoch(self.shard()).is_ok();
        if is_led == self.is_serving() {
            return false;
        }
        let mut coordinator = self.coordinator.lock();
        self.is_serving.store(is_led, Relaxed);
        if is_led {
            coordinator.activate(self.now());
            self.carry_out(&mut coordinator);
        } else {
            coordinator.deactivate();
            self.joins.dismiss_all();
            self.syncs.dismiss_all();
            self.heartbeats.dismiss_all();
        }
        is_led
    }

    fn now(&self) -> Now {
        Now { monotonic_ms: clock::millis(self.started.elapsed()), unix_ms: clock::unix_ms() }
    }

    /// Runs one step of the coordinator and carries out its effects. What is proposed inside `step` is journalled in
    /// the order in which it was decided.
    pub fn run<T>(self: &Arc<Self>, step: impl FnOnce(&mut Coordinator, Now) -> T) -> Result<T, ErrorCode> {
        let mut coordinator = self.coordinator.lock();
        if !self.is_serving() {
            return Err(ErrorCode::NotCoordinator);
        }
        let result = step(&mut coordinator, self.now());
        self.carry_out(&mut coordinator);
        Ok(result)
    }

    fn carry_out(self: &Arc<Self>, coordinator: &mut Coordinator) {
        for effect in coordinator.take_effects() {
            match effect {
                Effect::Joined(waiter, response) => self.joins.answer(waiter, response),
                Effect::Synced(waiter, response) => self.syncs.answer(waiter, response),
                Effect::Heard(waiter, response) => self.heartbeats.answer(waiter, response),
                Effect::Rebalanced(group, report) => {
                    let (within, group) = (self.partition.key, group.as_str().into());
                    self.rebalances.fetch_add(1, Relaxed);
                    self.cluster
                        .proposals
                        .propose(self.partition.shard, Command::NoteRebalance { within, group, report });
                }
                Effect::Store(id, batch) => {
                    let (host, receipt) = (Arc::downgrade(self), self.append(batch));
                    tokio::spawn(async move {
                        let stored = receipt.outcome().await.is_ok();
                        host.upgrade().map(|host| host.run(|coordinator, now| coordinator.stored(now, id, stored)))
                    });
                }
            }
        }
        if let Some(deadline) = coordinator.next_deadline()
            && deadline < self.alarm_ms.load(Relaxed)
        {
            self.alarm_ms.store(deadline, Relaxed);
            self.alarm_moved.notify_one();
        }
    }

    pub fn append(&self, batch: Vec<u8>) -> Receipt {
        self.cluster.proposals.propose(
            self.partition.shard,
            Command::Append { to: self.partition.key, batch: batch.into(), placement: Placement::Unkeyed },
        )
    }

    pub fn append_in_transaction(&self, batch: Vec<u8>, serial: u64) -> Receipt {
        let (shard, to) = self.target();
        let append = Command::AppendInTransaction { to, batch: batch.into(), placement: Placement::Unkeyed, serial };
        self.cluster.proposals.propose(shard, append)
    }

    pub fn forget(&self, which: Vec<Forget>) -> Receipt {
        let (shard, within) = (self.partition.shard, self.partition.key);
        self.cluster.proposals.propose_all(
            which.into_iter().map(|which| (shard, Command::ForgetOffsets { within, which: Box::new(which) })),
        )
    }

    /// Expires sessions and ends barriers, for ever.
    pub async fn keep_time(self: Arc<Self>) {
        loop {
            let wait = clock::duration(self.alarm_ms.load(Relaxed)).saturating_sub(self.started.elapsed());
            if tokio::time::timeout(wait, self.alarm_moved.notified()).await.is_err() {
                self.alarm_ms.store(i64::MAX, Relaxed);
                let _ = self.run(Coordinator::tick);
            }
        }
    }
}
