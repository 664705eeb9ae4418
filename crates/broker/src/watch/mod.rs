//! What the broker notices beyond its job, for the doctor and the metrics.

pub mod producers;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use ordlog_protocol::extension::NodeReport;

use crate::node::Node;

const MOST_DAMAGE_NAMED: usize = 10;

#[derive(Default)]
pub struct Counters {
    pub connections: AtomicU64,
    pub journal_writes: AtomicU64,
    pub journal_bytes: AtomicU64,
    pub journal_micros: AtomicU64,
    pub fetched_bytes: AtomicU64,
    pub copied_bytes: AtomicU64,
    pub refused_batches: AtomicU64,
}

pub fn describe(node: &Node) -> NodeReport {
    let store = &node.cluster.store;
    let (counters, partitions) = (&store.counters, store.partitions());
    let damage: Vec<_> = partitions.iter().flat_map(|partition| partition.log.damage()).collect();
    NodeReport {
        id: node.cluster.settings.node_id,
        version: env!("CARGO_PKG_VERSION").into(),
        started_ms: node.started_ms,
        connections: counters.connections.load(Relaxed),
        journal_writes: counters.journal_writes.load(Relaxed),
        journal_bytes: counters.journal_bytes.load(Relaxed),
        journal_micros: counters.journal_micros.load(Relaxed),
        fetched_bytes: counters.fetched_bytes.load(Relaxed),
        copied_bytes: counters.copied_bytes.load(Relaxed),
        refused_batches: counters.refused_batches.load(Relaxed),
        rebalances: node.groups.hosts().iter().map(|host| host.rebalances.load(Relaxed)).sum(),
        stored_bytes: partitions.iter().map(|partition| partition.log.size()).sum(),
        unwritten_bytes: store.unwritten_bytes() as u64,
        free_disk_bytes: store.site.volume.disk().space(&store.folder).ok().map(|space| space.free),
        fault: store.health.fault().map(Into::into),
        damage: damage.iter().take(MOST_DAMAGE_NAMED).map(ToString::to_string).collect(),
        damage_count: damage.len() as u64,
    }
}
