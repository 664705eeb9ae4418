//! A running broker, as programs hold it.

use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use ordlog_storage::disk::{Disk, OsDisk};
use tempfile::TempDir;
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::engine::Engine;
use crate::error::setup;
use crate::net::{self, Entrance};
use crate::store::Store;
use crate::{Settings, StartError, StopError};

const DISK_READERS: usize = 32;

/// The runtime that suits a process which only runs a broker. A broker also runs on any other.
pub fn runtime() -> std::io::Result<Runtime> {
    let mut builder = match std::thread::available_parallelism()?.get() {
        1 => Builder::new_current_thread(),
        _ => Builder::new_multi_thread(),
    };
    builder.enable_all().max_blocking_threads(DISK_READERS).build()
}

/// A listener of a running broker.
#[derive(Debug, Clone)]
pub struct Port {
    pub listener: String,
    pub address: SocketAddr,
    /// The `host:port` that its clients are told.
    pub advertised: String,
}

/// A running broker. Dropping it stops it in the background; [`Broker::stop`] also waits.
pub struct Broker {
    node_id: i32,
    ports: Vec<Port>,
    store: Weak<Store>,
    running: JoinHandle<Result<(), StopError>>,
    stop: DropGuard,
    ended: CancellationToken,
}

impl Broker {
    /// Recovers the data folder, and returns once clients are served. A new cluster first waits for all its nodes.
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
        settings.data_dir = folder.path().to_owned();
        settings.listen_anywhere_here();
        Self::launch(settings, Arc::new(OsDisk), Some(folder)).await
    }

    /// Like [`Broker::start`], on a disk of the caller's: one that fails on demand, say.
    pub async fn start_on(settings: Settings, disk: Arc<dyn Disk>) -> Result<Self, StartError> {
        Self::launch(settings, disk, None).await
    }

    async fn launch(settings: Settings, disk: Arc<dyn Disk>, temporary: Option<TempDir>) -> Result<Self, StartError> {
        settings.check()?;
        let mut entrances = Vec::new();
        for listener in &settings.listeners {
            entrances.push(Entrance::open(&settings, listener).await?);
        }
        let port = |(_, entrance): &(_, Entrance)| {
            let endpoint = entrance.endpoint_from_here();
            Port { listener: endpoint.listener.to_string(), address: entrance.bound, advertised: endpoint.address() }
        };
        let (node_id, ports) = (settings.node_id, entrances.iter().map(port).collect());
        // On all interfaces, it is the host by which other nodes reach this one.
        let own = settings.peers.get(&node_id).and_then(|address| address.rsplit_once(':')).unwrap_or_default().0;
        let endpoints = entrances.iter().map(|(_, entrance)| entrance.endpoint(own)).collect();
        let mut engine = Engine::start(settings, disk, endpoints).await?;
        let node = engine.open().await?;
        let store = Arc::downgrade(&node.cluster.store);
        let (stop, ended) = (CancellationToken::new(), CancellationToken::new());
        let (stopped, ending) = (stop.clone(), ended.clone().drop_guard());
        let running = tokio::spawn(async move {
            let (_ending, close) = (ending, CancellationToken::new());
            let run = async {
                let outcome = engine.run_until(stopped).await;
                close.cancel();
                outcome
            };
            let (outcome, ()) = tokio::join!(run, net::serve(node, entrances, close.clone()));
            outcome.and(engine.stop(temporary).await)
        });
        Ok(Self { node_id, ports, store, running, stop: stop.drop_guard(), ended })
    }

    pub fn node_id(&self) -> i32 {
        self.node_id
    }

    /// In the order of [`Settings::listeners`].
    pub fn ports(&self) -> &[Port] {
        &self.ports
    }

    /// The address of its first listener.
    pub fn address(&self) -> SocketAddr {
        self.ports[0].address
    }

    /// The value for a client's `bootstrap.servers`, on its first listener.
    pub fn bootstrap_servers(&self) -> String {
        self.ports[0].advertised.clone()
    }

    /// A function that says why the broker turns producers away, whenever it does.
    pub fn fault(&self) -> impl Fn() -> Option<String> + Send + Sync + use<> {
        let store = self.store.clone();
        move || store.upgrade().map_or(Some("it has stopped"), |store| store.health.fault()).map(Into::into)
    }

    /// Returns if it stops by itself, as a node does that has been removed. [`Broker::stop`] then says why.
    pub async fn ended(&self) {
        self.ended.cancelled().await;
    }

    /// Hands what it leads to other nodes, answers the requests under way, takes a checkpoint, and releases the folder.
    pub async fn stop(self) -> Result<(), StopError> {
        drop(self.stop);
        self.running.await.map_err(|error| StopError::Checkpoint(error.to_string()))?
    }
}
