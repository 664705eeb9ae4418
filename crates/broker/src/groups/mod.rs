//! Gives the group coordinators, which are pure state machines, their clock, their journal and their waiting clients.

mod host;
mod topics;

use std::sync::{Arc, OnceLock};

use ordlog_coordinator::{Coordinator, Now};
use ordlog_protocol::ErrorCode;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;

pub use host::Host;

use crate::cluster::{Cluster, Epochs};
use crate::shard::OFFSETS_TOPIC;

/// One host for each partition of the offsets topic, once that exists. Those of the shards that this node leads serve.
#[derive(Default)]
pub struct Groups {
    hosts: OnceLock<Vec<Arc<Host>>>,
    created: Notify,
    following: Mutex<()>,
}

impl Groups {
    /// Brings the groups of newly led shards to life, shows each such host to `started`, and gives the others up.
    pub fn follow_leads(&self, cluster: &Arc<Cluster>, started: impl Fn(&Arc<Host>)) {
        let _alone = self.following.lock();
        if let Some(topic) = cluster.topic(OFFSETS_TOPIC).filter(|_| self.hosts.get().is_none()) {
            let _ = self.hosts.set(topic.partitions.iter().filter_map(|it| Host::new(it, cluster.clone())).collect());
            self.created.notify_one();
        }
        self.hosts().iter().filter(|host| host.follow_lead()).for_each(started);
    }

    pub fn hosts(&self) -> &[Arc<Host>] {
        self.hosts.get().map_or(&[], Vec::as_slice)
    }

    /// The host of a group, whichever node serves it.
    pub fn host(&self, group: &str) -> Result<&Arc<Host>, ErrorCode> {
        let hosts = self.hosts();
        let index = ordlog_coordinator::partition_for(group, hosts.len() as i32);
        hosts.get(index as usize).ok_or(ErrorCode::CoordinatorNotAvailable)
    }

    /// Runs a step of a group's coordinator, if this node serves it.
    pub fn run<T>(&self, group: &str, step: impl FnOnce(&mut Coordinator, Now) -> T) -> Result<T, ErrorCode> {
        self.host(group)?.run(step)
    }

    /// Runs a step of each coordinator that this node serves, and gives the shards of which none was left out.
    pub fn run_each(&self, cluster: &Cluster, mut step: impl FnMut(&mut Coordinator, Now)) -> Epochs {
        let mut covered = self.hosts.get().map(|_| cluster.epochs()).unwrap_or_default();
        for host in self.hosts().iter().filter(|host| host.run(&mut step).is_err()) {
            covered.remove(&host.shard());
        }
        covered
    }

    pub async fn keep_time(&self) {
        self.created.notified().await;
        self.hosts().iter().map(|host| host.clone().keep_time()).collect::<JoinSet<()>>().join_all().await;
    }
}
