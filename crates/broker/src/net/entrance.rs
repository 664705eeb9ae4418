//! A listener that is open, and the address that its clients are told.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use ordlog_protocol::StrBytes;
use ordlog_security::tls::Acceptor;
use tokio::net::{TcpListener, TcpSocket};

use crate::StartError;
use crate::settings::{Listener, Protection, Settings, join_address};

/// A broker as the clients of one listener reach it.
#[derive(Clone, Default)]
pub struct Endpoint {
    pub listener: StrBytes,
    pub host: StrBytes,
    pub port: i32,
}

impl Endpoint {
    pub fn address(&self) -> String {
        join_address(&self.host, self.port)
    }
}

pub struct Entrance {
    pub bound: SocketAddr,
    pub protection: Protection,
    pub(super) tls: Option<Acceptor>,
    listener: Listener,
    advertised: Option<Listener>,
}

impl Entrance {
    pub async fn open(settings: &Settings, listener: &Listener) -> Result<(TcpListener, Self), StartError> {
        let protection = settings.protection(&listener.name)?;
        let tls =
            protection.protocol.has_tls().then(|| Acceptor::new(protection.material.clone(), protection.client_auth));
        let tls =
            tls.transpose().map_err(|cause| StartError::Tls { port: format!("listener {}", listener.name), cause })?;
        let (socket, bound) = bind(&listener.address(), settings.insecure || protection.authenticates()).await?;
        let advertised = settings.advertised_for(listener).cloned();
        Ok((socket, Self { bound, protection, tls, listener: listener.clone(), advertised }))
    }

    /// Unless one is set, it is the address that was asked for or, on all interfaces, the host that was `reached`.
    pub fn endpoint(&self, reached: &str) -> Endpoint {
        let (host, port) = match &self.advertised {
            Some(advertised) => (&*advertised.host, advertised.port),
            None if self.bound.ip().is_unspecified() => (reached.trim_matches(['[', ']']), self.bound.port()),
            None => (&*self.listener.host, self.bound.port()),
        };
        Endpoint { listener: self.listener.name.clone().into(), host: host.to_owned().into(), port: port.into() }
    }

    pub fn endpoint_from_here(&self) -> Endpoint {
        self.endpoint(&Ipv4Addr::LOCALHOST.to_string())
    }
}

pub async fn bind(address: &str, may_be_public: bool) -> Result<(TcpListener, SocketAddr), StartError> {
    let failed = |cause| StartError::Listen { address: address.to_owned(), cause };
    let resolved = tokio::net::lookup_host(address).await.map_err(failed)?.min_by_key(SocketAddr::is_ipv6);
    let resolved = resolved.ok_or_else(|| failed(io::ErrorKind::AddrNotAvailable.into()))?;
    if !may_be_public && !resolved.ip().to_canonical().is_loopback() {
        return Err(StartError::Exposed(address.to_owned()));
    }
    let listener = listen(resolved).map_err(failed)?;
    listener.local_addr().map(|bound| (listener, bound)).map_err(failed)
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.set_keepalive(true)?;
    socket.bind(address)?;
    // After a restart every client comes back at once.
    socket.listen(4096)
}
