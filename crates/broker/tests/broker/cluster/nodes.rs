//! The cluster under test, and a client that follows its leaders.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use ordlog_broker::{Broker, Settings, StartError, StopError};
use ordlog_protocol::batch;
use ordlog_protocol::extension::{ClusterReport, NodeReport, OrdlogRequest, OrdlogResponse};
use ordlog_protocol::messages::metadata_request::MetadataRequestTopic;
use ordlog_protocol::messages::metadata_response::MetadataResponsePartition;
use ordlog_protocol::messages::{FindCoordinatorRequest, MetadataRequest};
use ordlog_storage::disk::{Disk, Open, OsDisk, SimulatedDisk};
use parking_lot::{Mutex, MutexGuard};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;

use super::links::Links;
use crate::server::{has_panicked, record_panics_and_warnings};
use crate::topic::{PRODUCE, Topic, produced};
use crate::wire::{Wire, eventually, text, unique};

/// Elections go by the clock, so clusters do not compete with each other for a small machine.
static ONE_AT_A_TIME: Mutex<()> = Mutex::new(());

pub struct Nodes {
    running: BTreeMap<i32, Running>,
    /// Empty if the nodes use real folders.
    pub disks: BTreeMap<i32, SimulatedDisk>,
    pub links: Links,
    pub reach: Reach,
    pub given: Vec<(&'static str, String)>,
    /// The nodes that `--peers` lists.
    pub listed: Vec<i32>,
    folder: TempDir,
    thread_name: String,
    _turn: MutexGuard<'static, ()>,
}

/// Each node has a loopback address of its own, so that its ports are free and stay the same.
#[derive(Clone, Copy)]
pub struct Reach(u16);

struct Running {
    runtime: Runtime,
    starting: Option<JoinHandle<Result<Broker, StartError>>>,
    broker: Option<Broker>,
}

impl Nodes {
    pub fn three(given: &[(&'static str, &str)]) -> Self {
        let mut nodes = Self::stopped(3, given);
        nodes.start_all();
        nodes
    }

    pub fn stopped(count: i32, given: &[(&'static str, &str)]) -> Self {
        record_panics_and_warnings();
        let few = [("offsets.topic.num.partitions", "4"), ("disk.reserve.bytes", "0")];
        Self {
            _turn: ONE_AT_A_TIME.lock(),
            running: BTreeMap::new(),
            disks: BTreeMap::new(),
            links: Links::new(),
            reach: Reach(fastrand::u16(256..)),
            given: few.iter().chain(given).map(|&(name, value)| (name, value.to_owned())).collect(),
            listed: (1..=count).collect(),
            folder: TempDir::new().unwrap(),
            thread_name: unique("node"),
        }
    }

    pub fn folder(&self, node: i32) -> PathBuf {
        if self.disks.is_empty() { self.folder.path().join(node.to_string()) } else { "/data".into() }
    }

    fn disk(&self, node: i32) -> Arc<dyn Disk> {
        self.disks.get(&node).map_or(Arc::new(OsDisk), |disk| Arc::new(disk.clone()))
    }

    pub fn settings(&self, node: i32) -> Settings {
        let mut settings = Settings::default();
        self.given.iter().for_each(|(name, value)| _ = settings.set(name, value).unwrap());
        (settings.node_id, settings.data_dir) = (node, self.folder(node));
        settings.set("listeners", &self.reach.clients(node)).unwrap();
        settings.peer_listen = (!self.listed.is_empty()).then(|| self.reach.peers(node));
        let link = |&to: &i32| (to, self.links.open(node, to, self.reach.peers(to)));
        settings.peers = self.listed.iter().map(link).collect();
        settings
    }

    /// Does not wait until it serves.
    pub fn launch_with(&mut self, settings: Settings) {
        self.running.remove(&settings.node_id);
        let runtime = Builder::new_multi_thread().worker_threads(1).thread_name(&self.thread_name).enable_all().build();
        let (runtime, node) = (runtime.unwrap(), settings.node_id);
        let starting = Some(runtime.spawn(Broker::start_on(settings, self.disk(node))));
        self.running.insert(node, Running { runtime, starting, broker: None });
    }

    pub fn launch(&mut self, node: i32) {
        self.launch_with(self.settings(node));
    }

    pub fn started(&mut self, node: i32) -> Result<(), StartError> {
        let running = self.running.get_mut(&node).unwrap();
        let Some(starting) = running.starting.take() else { return Ok(()) };
        eventually("a node has started", || starting.is_finished());
        running.runtime.block_on(starting).unwrap().map(|broker| running.broker = Some(broker))
    }

    pub fn is_running(&self, node: i32) -> bool {
        self.running.contains_key(&node)
    }

    /// Starts those that are down, and waits until everything is in place.
    pub fn start_all(&mut self) {
        let down: Vec<_> = self.listed.iter().copied().filter(|&node| !self.is_running(node)).collect();
        down.into_iter().for_each(|node| self.launch(node));
        self.listed.clone().into_iter().for_each(|node| self.started(node).unwrap());
        self.await_settled();
    }

    pub fn stop(&mut self, node: i32) -> Result<(), StopError> {
        self.started(node).unwrap();
        let Running { runtime, broker, .. } = self.running.remove(&node).unwrap();
        runtime.block_on(broker.unwrap().stop())
    }

    /// Gives the reason.
    pub fn await_end(&mut self, node: i32) -> StopError {
        let Running { runtime, broker, .. } = &self.running[&node];
        let ended =
            async { tokio::time::timeout(std::time::Duration::from_secs(40), broker.as_ref().unwrap().ended()).await };
        runtime.block_on(ended).expect("the node goes on");
        self.stop(node).unwrap_err()
    }

    /// Only on simulated disks.
    pub fn cut_power(&mut self, node: i32) {
        self.disks.insert(node, self.disks[&node].unplug());
        if let Some(Running { runtime, broker, .. }) = self.running.remove(&node) {
            drop(runtime);
            drop(broker);
        }
    }

    pub fn crash(&mut self, node: i32) {
        self.running.remove(&node);
    }

    pub fn wipe(&self, node: i32) {
        std::fs::remove_dir_all(self.folder(node)).unwrap();
    }

    pub fn connect(&self, node: i32) -> Wire {
        Wire::connect(&self.reach.clients(node))
    }

    pub fn ask(&self, node: i32, request: OrdlogRequest) -> OrdlogResponse {
        self.connect(node).call(0, &request)
    }

    pub fn report(&self, node: i32) -> ClusterReport {
        let OrdlogResponse::Cluster(report) = self.ask(node, OrdlogRequest::DescribeCluster) else { panic!() };
        report
    }

    pub fn counters(&self, node: i32) -> NodeReport {
        let OrdlogResponse::Node(report) = self.ask(node, OrdlogRequest::DescribeNode) else { panic!() };
        *report
    }

    /// As every running node sees it.
    #[track_caller]
    pub fn await_settled(&self) {
        let all = || self.running.keys().map(|&node| self.report(node));
        let waited = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
            eventually("all shards are in place", || all().all(|report| report.is_settled()));
        }));
        assert!(waited.is_ok(), "{:#?}", all().find(|report| !report.is_settled()));
    }

    /// A stopped node's batches of one partition, by their offsets, straight from its files.
    pub fn batches(&self, node: i32, topic: &Topic, partition: i32) -> BTreeMap<i64, Vec<u8>> {
        let (disk, mut batches) = (self.disk(node), BTreeMap::new());
        for path in self.segments(node, topic, partition) {
            let file = disk.open(&path, Open::Existing).unwrap();
            for batch in batch::batches(&file.read(0, file.size().unwrap() as usize).unwrap()).map(Result::unwrap) {
                batch.verify().unwrap();
                assert!(
                    batches.insert(batch.header.base_offset, batch.bytes().to_vec()).is_none(),
                    "a batch is stored twice"
                );
            }
        }
        batches
    }

    pub fn segments(&self, node: i32, topic: &Topic, partition: i32) -> Vec<PathBuf> {
        let folder = self.folder(node).join(format!("topics/{}-{}", topic.name, topic.id.simple()));
        let names = self.disk(node).list(&folder).unwrap_or_default().into_iter().map(|file| file.name);
        let mut own: Vec<_> =
            names.filter(|name| name.starts_with(&format!("{partition}-")) && name.ends_with(".log")).collect();
        own.sort();
        own.into_iter().map(|name| folder.join(name)).collect()
    }

    /// Stops everything, and compares the files of each partition's replicas.
    pub fn assert_replicas_equal(&mut self, topic: &Topic, partitions: i32) {
        self.await_settled();
        let replicas: Vec<_> = (0..partitions).map(|index| self.reach.partition(topic, index).replica_nodes).collect();
        // A follower hears of the last commit with the next heartbeat.
        let size = |node: &i32| {
            self.connect(*node).call(4, &ordlog_protocol::messages::DescribeLogDirsRequest::default().with_topics(None))
        };
        eventually("all replicas have applied everything", || {
            let mut sizes = BTreeMap::<i32, Vec<i64>>::new();
            let described = self.running.keys().flat_map(|node| size(node).results.remove(0).topics);
            for found in described.filter(|found| found.name.as_str() == topic.name).flat_map(|found| found.partitions)
            {
                sizes.entry(found.partition_index).or_default().push(found.partition_size);
            }
            sizes.values().all(|sizes| sizes.len() == 3 && sizes.iter().all(|size| *size == sizes[0]))
        });
        self.running.keys().copied().collect::<Vec<_>>().into_iter().for_each(|node| self.stop(node).unwrap());
        for (index, nodes) in (0..).zip(replicas) {
            let first = self.batches(*nodes[0], topic, index);
            assert!(
                !first.is_empty() && nodes.iter().all(|node| self.batches(**node, topic, index) == first),
                "partition {index}"
            );
        }
    }
}

impl Drop for Nodes {
    fn drop(&mut self) {
        assert!(std::thread::panicking() || !has_panicked(&self.thread_name), "a node panicked");
    }
}

impl Reach {
    pub fn clients(self, node: i32) -> String {
        format!("127.{}.{}.{node}:9092", self.0 >> 8, self.0 & 255)
    }

    pub fn peers(self, node: i32) -> String {
        self.clients(node).replace(":9092", ":9093")
    }

    pub fn partition_at(self, node: i32, topic: &Topic, index: i32) -> Option<MetadataResponsePartition> {
        let wanted = MetadataRequestTopic::default().with_name(Some(text(&topic.name)));
        let request = MetadataRequest::default().with_topics(Some(vec![wanted])).with_allow_auto_topic_creation(false);
        Wire::try_call(&self.clients(node), 12, &request)?.topics.remove(0).partitions.into_iter().nth(index as usize)
    }

    /// As the node that knows the newest leader has it.
    pub fn partition(self, topic: &Topic, index: i32) -> MetadataResponsePartition {
        let mut found = None;
        eventually("a partition has a leader", || {
            let seen = (1..=5).filter_map(|node| self.partition_at(node, topic, index));
            found = seen.filter(|seen| *seen.leader_id > 0).max_by_key(|seen| seen.leader_epoch);
            found.is_some()
        });
        found.unwrap()
    }

    pub fn leader(self, topic: &Topic, index: i32) -> i32 {
        *self.partition(topic, index).leader_id
    }

    pub fn coordinator(self, group: &str, asked: i32) -> Option<i32> {
        let found = Wire::try_call(&self.clients(asked), 3, &FindCoordinatorRequest::default().with_key(text(group)))?;
        (found.error_code == 0).then_some(*found.node_id)
    }

    /// Sends a batch again and again, to each node in turn, until one acknowledges it.
    pub fn produce(self, topic: &Topic, index: i32, batch: &[u8]) -> i64 {
        let (request, mut offset) = (topic.produce_request(&[(index, batch)]), None);
        eventually("a batch is acknowledged", || {
            let replies = (1..=5).filter_map(|node| Wire::try_call(&self.clients(node), PRODUCE, &request));
            offset = replies.map(|reply| produced(&reply)[0]).find_map(|outcome| {
                assert!(outcome.err().is_none_or(|error| error.is_retriable()), "{outcome:?}");
                outcome.ok()
            });
            offset.is_some()
        });
        offset.unwrap()
    }
}
