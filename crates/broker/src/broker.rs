//! Starts the parts in order, and stops them in the reverse.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use ordlog_storage::disk::{Disk, OsDisk};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, JoinSet, spawn_blocking};
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::chores::{self, Bells};
use crate::cluster::Cluster;
use crate::commit::{Committer, Proposals};
use crate::groups::Groups;
use crate::growth::Warden;
use crate::net::{self, Endpoint, RequestMemory};
use crate::node::Node;
use crate::store::{Sizes, Store};
use crate::{Settings, StartError, StopError};

const LARGE_INFLATIONS: usize = 1;
const DISK_READERS: usize = 32;

/// The runtime that suits a process which only runs a broker. A broker also runs on any other.
pub fn runtime() -> std::io::Result<Runtime> {
    let mut builder = match std::thread::available_parallelism()?.get() {
        1 => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    builder.enable_all().max_blocking_threads(DISK_READERS).build()
}

/// A running broker. Dropping it stops it in the background; [`Broker::stop`] also waits.
pub struct Broker {
    address: SocketAddr,
    endpoint: Endpoint,
    running: JoinHandle<Result<(), StopError>>,
    stop: DropGuard,
}

impl Broker {
    /// Recovers the data folder, and returns once clients are served.
    pub async fn start(settings: Settings) -> Result<Self, StartError> {
        Self::launch(settings, Arc::new(OsDisk), None).await
    }

    /// A broker on a free port of this machine, whose data is deleted when it stops.
    pub async fn temporary() -> Result<Self, StartError> {
        Self::temporary_with(Settings::default()).await
    }

    /// Like [`Broker::temporary`], with settings other than the folder and the address.
    pub async fn temporary_with(mut settings: Settings) -> Result<Self, StartError> {
        let folder = TempDir::with_prefix("ordlog-").map_err(setup)?;
        (settings.data_dir, settings.listen) = (folder.path().to_owned(), "127.0.0.1:0".into());
        Self::launch(settings, Arc::new(OsDisk), Some(folder)).await
    }

    /// Like [`Broker::start`], on a disk of the caller's: one that fails on demand, say.
    pub async fn start_on(settings: Settings, disk: Arc<dyn Disk>) -> Result<Self, StartError> {
        Self::launch(settings, disk, None).await
    }

    async fn launch(settings: Settings, disk: Arc<dyn Disk>, temporary: Option<TempDir>) -> Result<Self, StartError> {
        settings.check()?;
        let cannot_listen = |cause| StartError::Listen { address: settings.listen.clone(), cause };
        let listener = net::bind(&settings.listen).await.map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        let endpoint = Endpoint::advertised(&settings, address, (Ipv4Addr::LOCALHOST, address.port()).into());

        let engine = Engine::start(settings, disk).await?;
        let cluster = engine.cluster.clone();
        cluster.open().await.map_err(setup)?;
        let groups = Groups::activate(&cluster).ok_or_else(|| setup("the offsets topic is missing"))?;
        let node = Arc::new(Node {
            warden: Warden::new(&cluster.grown_topics(), &groups),
            groups,
            request_memory: RequestMemory::new(cluster.settings.max_request_bytes),
            large_inflations: Semaphore::new(LARGE_INFLATIONS),
            started_ms: crate::clock::unix_ms(),
            cluster,
        });
        let stop = CancellationToken::new();
        let serving = net::serve(node.clone(), listener, address, stop.clone());
        let running = tokio::spawn(async move {
            let mut timers = start_timers(node);
            serving.await;
            timers.shutdown().await;
            engine.stop(temporary).await
        });
        Ok(Self { address, endpoint, running, stop: stop.drop_guard() })
    }

    /// The address that it listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// The value for a client's `bootstrap.servers`.
    pub fn bootstrap_servers(&self) -> String {
        let Endpoint { host, port } = &self.endpoint;
        if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
    }

    /// Answers the requests under way, takes a checkpoint, and releases the folder.
    pub async fn stop(self) -> Result<(), StopError> {
        drop(self.stop);
        self.running.await.map_err(|error| StopError(error.to_string()))?
    }
}

fn start_timers(node: Arc<Node>) -> JoinSet<()> {
    let mut timers: JoinSet<()> = node.groups.hosts().iter().map(|host| host.clone().keep_time()).collect();
    timers.spawn(async move {
        tokio::join!(
            node.warden.keep_watch(&node),
            chores::retention::run(&node),
            chores::expiry::expire_producers(&node),
            chores::expiry::expire_offsets(&node)
        );
    });
    timers
}

/// The store and all that writes to it. Dropping it ends its task and threads, as a crash would.
struct Engine {
    cluster: Arc<Cluster>,
    committer: JoinHandle<()>,
    stop_committer: CancellationToken,
    chores: Vec<std::thread::JoinHandle<()>>,
}

impl Engine {
    async fn start(settings: Settings, disk: Arc<dyn Disk>) -> Result<Self, StartError> {
        let open = move || Store::open(&settings, disk, Sizes::of(&settings)).map(|opened| (settings, opened));
        let (settings, (store, writer)) = spawn_blocking(open).await.map_err(setup)??;
        let (proposals, store, bells) =
            (Arc::new(Proposals::new(store.shards.len())), Arc::new(store), Arc::<Bells>::default());
        let committer =
            Committer::new(store.clone(), writer, proposals.clone(), bells.clone(), settings.fsync).map_err(setup)?;
        let stop_committer = CancellationToken::new();
        let mut engine = Self {
            cluster: Arc::new(Cluster::new(settings, store, proposals, bells)),
            committer: tokio::spawn(committer.run(stop_committer.clone())),
            stop_committer,
            chores: Vec::new(),
        };
        engine.chores = chores::start(&engine.cluster).map_err(setup)?;
        Ok(engine)
    }

    async fn stop(mut self, temporary: Option<TempDir>) -> Result<(), StopError> {
        self.stop_committer.cancel();
        let _ = (&mut self.committer).await;
        let finish = move || {
            self.cluster.bells.stop();
            self.chores.drain(..).for_each(|thread| drop(thread.join()));
            let store = &self.cluster.store;
            if temporary.is_some() { Ok(()) } else { store.write_behind().and(store.checkpoint()) }
        };
        let finished = spawn_blocking(finish).await.map_err(|error| error.to_string());
        finished.and_then(|outcome| outcome.map_err(|error| error.to_string())).map_err(StopError)
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.stop_committer.cancel();
        self.cluster.bells.stop();
    }
}

fn setup(cause: impl ToString) -> StartError {
    StartError::Setup(cause.to_string())
}
