use std::sync::Arc;

use tokio::sync::Semaphore;

use crate::access::quotas::Accounts;
use crate::cluster::Cluster;
use crate::groups::Groups;
use crate::growth::Warden;
use crate::net::Memory;

/// Everything that a request can reach.
pub struct Node {
    pub cluster: Arc<Cluster>,
    pub groups: Groups,
    pub warden: Warden,
    pub memory: Memory,
    pub accounts: Accounts,
    /// Limits the requests that inflate their batches off the network threads.
    pub large_inflations: Semaphore,
    /// Limits the passwords that are hashed at once.
    pub logins: Arc<Semaphore>,
    pub started_ms: i64,
}

impl Node {
    /// Hears that this node has begun or ceased to lead a shard.
    pub fn follow_leads(&self) {
        self.groups.follow_leads(&self.cluster, |host| self.warden.seats.keep_stored(host));
    }
}
