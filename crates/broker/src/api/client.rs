//! What a handler knows of the connection and the request that it serves.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use ordlog_coordinator::Caller;
use ordlog_protocol::{Request, frame};
use tokio::net::TcpStream;
use tokio::time::Instant;

use super::fetch::Session;
use crate::cluster::{Cluster, Topology};
use crate::growth::Seat;
use crate::growth::producers::Conduct;
use crate::net::{Endpoint, Fault};
use crate::node::Node;
use crate::watch::producers::Watch;

pub struct Client<'a> {
    pub node: &'a Arc<Node>,
    pub cluster: &'a Cluster,
    /// `None` for a request that another node has passed on.
    pub stream: Option<&'a TcpStream>,
    pub address: SocketAddr,
    /// This broker, as this client should reach it.
    pub endpoint: Endpoint,
    pub version: i16,
    pub correlation_id: i32,
    pub(super) id: String,
    /// `None` if it has not said, as KafkaJS does not.
    pub(super) is_ordlog: Option<bool>,
    pub(super) connected: Instant,
    pub(super) conduct: Conduct,
    pub(super) watch: Watch,
    /// Whether this request came before the reply to the last one.
    pub is_pipelining: bool,
    pub(super) seats: Vec<Arc<Seat>>,
    /// Set when the connection must end after the replies that it is owed.
    pub is_dismissed: bool,
    /// In the form that Kafka's tools show.
    pub(super) host: String,
    pub(super) fetch_session: Option<Box<Session>>,
}

impl<'a> Client<'a> {
    pub fn new(node: &'a Arc<Node>, stream: Option<&'a TcpStream>, address: SocketAddr, endpoint: Endpoint) -> Self {
        let (cluster, host) = (&*node.cluster, format!("/{}", address.ip().to_canonical()));
        Self {
            node,
            cluster,
            stream,
            address,
            endpoint,
            version: 0,
            correlation_id: 0,
            id: String::new(),
            is_ordlog: None,
            connected: Instant::now(),
            conduct: Conduct::default(),
            watch: Watch::default(),
            is_pipelining: false,
            seats: Vec::new(),
            is_dismissed: false,
            host,
            fetch_session: None,
        }
    }

    pub(super) fn decode<R: Request>(&mut self, frame: Bytes) -> Result<R, Fault> {
        let (header, request) = frame::decode_request(frame, self.version)?;
        self.correlation_id = header.correlation_id;
        header.client_id.as_deref().unwrap_or_default().clone_into(&mut self.id);
        Ok(request)
    }

    pub fn caller(&self) -> Caller<'_> {
        Caller { client_id: &self.id, host: &self.host, version: self.version }
    }

    pub async fn topology(&self) -> Topology {
        self.cluster.topology(&self.endpoint).await
    }

    /// Completes if the client closes with nothing more to say, so that a parked request need not outlive it.
    pub async fn gone(&self) {
        if let Some(stream) = self.stream
            && !matches!(stream.peek(&mut [0]).await, Ok(1..))
        {
            return;
        }
        std::future::pending().await
    }
}
