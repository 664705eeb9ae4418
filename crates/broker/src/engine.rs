//! Starts the store and all that writes to it in order, and stops them in the reverse.

use std::sync::Arc;

use ordlog_replication::{Card, Outbox, PeerTls, Peers};
use ordlog_storage::disk::Disk;
use ordlog_storage::journal::JournalWriter;
use tempfile::TempDir;
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, JoinSet, spawn_blocking};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::chores::{self, Bells};
use crate::cluster::Cluster;
use crate::commit::{Committer, Scribe};
use crate::error::setup;
use crate::growth::Warden;
use crate::net::{self, Endpoint, Memory};
use crate::node::Node;
use crate::quorum::{self, Quorum};
use crate::store::{Sizes, Store};
use crate::{Settings, StartError, StopError};

const LARGE_INFLATIONS: usize = 1;

/// Dropping it ends its tasks and threads, as a crash would.
pub struct Engine {
    cluster: Arc<Cluster>,
    tasks: JoinSet<()>,
    journal: JoinHandle<()>,
    stop_journal: Option<DropGuard>,
    chores: Vec<std::thread::JoinHandle<()>>,
}

impl Engine {
    /// `endpoints` are what other nodes will tell clients of this one.
    pub async fn start(settings: Settings, disk: Arc<dyn Disk>, endpoints: Vec<Endpoint>) -> Result<Self, StartError> {
        let open = move || Store::open(&settings, disk, Sizes::of(&settings)).map(|opened| (settings, opened));
        let (settings, (store, writer)) = spawn_blocking(open).await.map_err(setup)??;
        let (mut tasks, stop) = (JoinSet::new(), CancellationToken::new());
        let stop_journal = Some(stop.clone().drop_guard());
        let (cluster, journal) = if settings.peers.is_empty() {
            let cluster = Cluster::new(settings, Arc::new(store), Arc::default(), None);
            (cluster.clone(), tokio::spawn(Committer::new(cluster, writer).map_err(setup)?.run(stop)))
        } else {
            start_replicated(settings, store, writer, endpoints, &mut tasks, stop).await?
        };
        let mut engine = Self { cluster, tasks, journal, stop_journal, chores: Vec::new() };
        engine.chores = chores::start(&engine.cluster).map_err(setup)?;
        Ok(engine)
    }

    /// Returns once clients can be served.
    pub async fn open(&mut self) -> Result<Arc<Node>, StartError> {
        let cluster = &self.cluster;
        let node = Arc::new(Node {
            warden: Warden::new(&cluster.grown_topics()),
            groups: Default::default(),
            memory: Memory::new(&cluster.settings),
            accounts: Default::default(),
            large_inflations: Semaphore::new(LARGE_INFLATIONS),
            logins: Semaphore::new(1).into(),
            started_ms: crate::clock::unix_ms(),
            cluster: cluster.clone(),
        });
        match &cluster.quorum {
            None => cluster.open().await.map_err(setup)?,
            Some(quorum) => {
                quorum.run(&node, &mut self.tasks);
                tokio::select! {
                    () = quorum.await_opening(cluster) => {}
                    cause = quorum.ended() => return Err(StartError::Formation(cause.to_string())),
                }
            }
        }
        node.follow_leads();
        let timed = node.clone();
        self.tasks.spawn(async move {
            tokio::join!(
                timed.groups.keep_time(),
                timed.warden.keep_watch(&timed),
                crate::transactions::keep_sweeping(&timed.cluster),
                crate::census::keep_counting(&timed),
                chores::retention::run(&timed),
                chores::expiry::expire_producers(&timed),
                chores::expiry::expire_offsets(&timed)
            );
        });
        Ok(node)
    }

    /// Returns when clients should be turned away.
    pub async fn run_until(&self, stop: CancellationToken) -> Result<(), StopError> {
        let Some(quorum) = &self.cluster.quorum else {
            stop.cancelled().await;
            return Ok(());
        };
        match stop.run_until_cancelled(quorum.ended()).await {
            Some(cause) => return Err(cause),
            None => quorum.hand_over_all(&self.cluster).await,
        }
        Ok(())
    }

    pub async fn stop(mut self, temporary: Option<TempDir>) -> Result<(), StopError> {
        self.tasks.shutdown().await;
        if let Some(quorum) = &self.cluster.quorum {
            quorum.stop().await;
        }
        self.stop_journal = None;
        let _ = (&mut self.journal).await;
        let finish = move || {
            self.cluster.bells.stop();
            self.chores.drain(..).for_each(|thread| drop(thread.join()));
            let store = &self.cluster.store;
            let finished = if temporary.is_some() { Ok(()) } else { store.write_behind().and(store.checkpoint()) };
            store.release_folder();
            finished
        };
        let finished = spawn_blocking(finish).await.map_err(|error| error.to_string());
        finished.and_then(|outcome| outcome.map_err(|error| error.to_string())).map_err(StopError::Checkpoint)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.cluster.bells.stop();
    }
}

async fn start_replicated(
    settings: Settings,
    store: Store,
    writer: JournalWriter,
    endpoints: Vec<Endpoint>,
    tasks: &mut JoinSet<()>,
    stop: CancellationToken,
) -> Result<(Arc<Cluster>, JoinHandle<()>), StartError> {
    let own = settings.peers.get(&settings.node_id).cloned().unwrap_or_default();
    let tls = settings.peer_tls().map(|(material, subjects)| PeerTls::new(material, subjects)).transpose();
    let tls = tls.map_err(|cause| StartError::Tls { port: "the port for other nodes".into(), cause })?;
    let (listener, _) =
        net::bind(settings.peer_listen.as_ref().unwrap_or(&own), settings.insecure || tls.is_some()).await?;
    let has_data = store.has_data() && !store.is_in_cluster();
    let peers = Peers::new(Card { member: store.member(settings.node_id), has_data, ..Card::default() }, tls);
    let cluster_id = store.is_in_cluster().then(|| store.cluster_id().to_owned());
    peers.edit_card(|card| card.cluster = cluster_id);
    tasks.spawn(peers.clone().serve(listener));

    let store = Arc::new(quorum::enter(store, &settings, &peers).await?);
    let (bells, outbox) = (Arc::<Bells>::default(), Arc::<Outbox>::default());
    let journal =
        tokio::spawn(Scribe::new(store.clone(), writer, outbox.clone(), bells.clone()).map_err(setup)?.run(stop));
    let quorum = Quorum::start(&store, &bells, outbox, peers, endpoints).await.map_err(setup)?;
    Ok((Cluster::new(settings, store, bells, Some(quorum)), journal))
}
