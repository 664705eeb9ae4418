//! The web console, Prometheus metrics, and health and readiness checks. It sees the cluster as any client does, and
//! changes nothing.
//!
//! `http` answers requests, `pages` and `metrics` make the answers, and `monitor` keeps what they are made from. The
//! browser's side is in `web`, and is compiled in.

mod cached;
mod guard;
mod http;
mod metrics;
mod monitor;
mod pages;
mod series;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use guard::Guard;
use monitor::Monitor;
use ordlog_client::{Client, Config};
use tokio::runtime::{Builder, Runtime};

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:9080";

/// A page waits no longer than this for a cluster that does not answer.
const PATIENCE: Duration = Duration::from_secs(8);

#[derive(Debug, thiserror::Error)]
#[error("cannot serve HTTP on {address}: {cause}")]
pub struct ListenError {
    address: String,
    cause: io::Error,
}

pub struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    guard: Guard,
}

impl Listener {
    /// `hosts` are the names by which it may be reached, besides IP addresses, this machine's names and `address`.
    pub fn bind(address: &str, mut hosts: Vec<String>) -> Result<Self, ListenError> {
        let whole = if address.starts_with(':') { format!("0.0.0.0{address}") } else { address.to_owned() };
        hosts.extend(whole.rsplit_once(':').map(|(host, _)| host.to_owned()));
        let bind = || {
            let socket = TcpListener::bind(&whole)?;
            socket.set_nonblocking(true)?;
            Ok(Self { address: socket.local_addr()?, socket, guard: Guard::new(hosts) })
        };
        bind().map_err(|cause| ListenError { address: address.into(), cause })
    }

    /// Answers on threads of its own, so that neither it nor a broker beside it holds the other up.
    pub fn serve(self) -> Result<Console, ListenError> {
        let Self { socket, address, guard } = self;
        let start = || {
            let runtime = Builder::new_multi_thread().worker_threads(2).thread_name("console").enable_all().build()?;
            let (monitor, _entered) = (Arc::<Monitor>::default(), runtime.enter());
            runtime.spawn(http::serve(tokio::net::TcpListener::from_std(socket)?, guard, monitor.clone()));
            Ok(Console { address, monitor, runtime: Some(runtime) })
        };
        start().map_err(|cause| ListenError { address: address.to_string(), cause })
    }
}

/// A console that is alive, and ready once it has a cluster to show. Dropping it stops it.
pub struct Console {
    address: SocketAddr,
    monitor: Arc<Monitor>,
    runtime: Option<Runtime>,
}

impl Console {
    pub fn url(&self) -> String {
        format!("http://{}/", reachable(self.address))
    }

    pub fn show(&self, client: Client) {
        self.spawn(self.monitor.clone().watch(client));
    }

    /// Shows the broker that listens on `address`, whether or not this machine can reach the one that it advertises.
    pub fn show_local(&self, node_id: i32, address: SocketAddr, advertised: String) {
        self.monitor.own_node.get_or_init(|| node_id);
        let (address, monitor) = (reachable(address).to_string(), self.monitor.clone());
        let config =
            Config::new(&address).address_map(vec![(advertised, address)]).client_id(Some("ordlog.console".into()));
        self.spawn(async move {
            loop {
                match Client::new(config.clone()).await {
                    Ok(client) => return monitor.watch(client).await,
                    Err(error) => tracing::debug!("the console cannot reach its broker: {error}"),
                }
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        });
    }

    fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.as_ref().map(|runtime| runtime.spawn(task));
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    address
}
