//! The web console, Prometheus metrics, and health and readiness checks. It sees the cluster as any client does, and
//! changes nothing.
//!
//! `http` answers requests, `desk` finds their user, `pages` and `metrics` make the answers, and `monitor` keeps what they
//! are made from. The browser's side is in `web`, and is compiled in.

mod cached;
mod desk;
mod guard;
mod http;
mod metrics;
mod monitor;
mod pages;
mod series;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use desk::Desk;
pub use desk::{Audience, Readiness, Source};
use guard::Guard;
use ordlog_security::tls::Acceptor;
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
    tls: Option<Acceptor>,
}

impl Listener {
    /// `hosts` are the names by which it may be reached, besides IP addresses, this machine's names and `address`.
    pub fn bind(address: &str, mut hosts: Vec<String>, tls: Option<Acceptor>) -> Result<Self, ListenError> {
        let whole = with_host(address);
        hosts.extend(whole.rsplit_once(':').map(|(host, _)| host.to_owned()));
        let bind = || {
            let socket = TcpListener::bind(&whole)?;
            socket.set_nonblocking(true)?;
            Ok(Self { address: socket.local_addr()?, socket, guard: Guard::new(hosts), tls })
        };
        bind().map_err(|cause| ListenError { address: address.into(), cause })
    }

    /// Answers on threads of its own, so that neither it nor a broker beside it holds the other up.
    pub fn serve(self) -> Result<Console, ListenError> {
        let Self { socket, address, guard, tls } = self;
        let url = format!("{}://{}/", if tls.is_some() { "https" } else { "http" }, reachable(address));
        let start = || {
            let runtime = Builder::new_multi_thread().worker_threads(2).thread_name("console").enable_all().build()?;
            let (desk, _entered) = (Arc::<Desk>::default(), runtime.enter());
            runtime.spawn(http::serve(tokio::net::TcpListener::from_std(socket)?, guard, tls, desk.clone()));
            Ok(Console { url, desk, runtime: Some(runtime) })
        };
        start().map_err(|cause| ListenError { address: address.to_string(), cause })
    }
}

/// A console that is alive, and ready once it has a cluster to show. Dropping it stops it.
pub struct Console {
    url: String,
    desk: Arc<Desk>,
    runtime: Option<Runtime>,
}

impl Console {
    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn show(&self, source: Source) {
        self.desk.source.get_or_init(|| source);
        self.runtime.as_ref().map(|runtime| runtime.spawn(self.desk.clone().keep_house()));
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// Whether other machines could reach a console at this address.
pub fn is_public(address: &str) -> bool {
    with_host(address).to_socket_addrs().into_iter().flatten().any(|found| !found.ip().to_canonical().is_loopback())
}

fn with_host(address: &str) -> String {
    if address.starts_with(':') { format!("0.0.0.0{address}") } else { address.to_owned() }
}

/// An address of this machine by which to reach a port that listens on `address`.
pub fn reachable(mut address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    address
}
