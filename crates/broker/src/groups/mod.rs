//! Gives the group coordinators, which are pure state machines, their clock, their journal and their waiting clients.

mod host;
mod topics;

use std::sync::Arc;

pub use host::Host;

use crate::cluster::Cluster;
use crate::shard::OFFSETS_TOPIC;

/// One host for each partition of the offsets topic.
pub struct Groups(Vec<Arc<Host>>);

impl Groups {
    /// Brings the stored groups to life. `None` if there is no offsets topic.
    pub fn activate(cluster: &Cluster) -> Option<Self> {
        let topic = cluster.topic(OFFSETS_TOPIC)?;
        let host = |partition| Host::activate(partition, cluster.proposals.clone());
        topic.partitions.iter().map(host).collect::<Option<_>>().map(Self)
    }

    pub fn hosts(&self) -> &[Arc<Host>] {
        &self.0
    }

    pub fn host(&self, group: &str) -> &Arc<Host> {
        &self.0[ordlog_coordinator::partition_for(group, self.0.len() as i32) as usize]
    }
}
