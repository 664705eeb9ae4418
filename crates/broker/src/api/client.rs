//! What a handler knows of the connection and the request that it serves.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ordlog_coordinator::Caller;
use ordlog_protocol::frame;
use tokio::time::Instant;

use super::fetch::Session;
use super::login::Login;
use super::rules::{Amendment, Guarded, Ruling};
use crate::access::quotas::{Meter, Quota};
use crate::access::{Rights, User};
use crate::backup::Source;
use crate::cluster::{Cluster, Topology};
use crate::growth::Seat;
use crate::growth::producers::Conduct;
use crate::net::{Endpoint, Fault, Socket};
use crate::node::Node;
use crate::settings::Protection;
use crate::shard::Flow;
use crate::watch::producers::Watch;

pub struct Client<'a> {
    pub node: &'a Arc<Node>,
    pub cluster: &'a Cluster,
    /// `None` for a request that another node has passed on.
    pub(super) line: Option<(&'a Socket, &'a Protection)>,
    /// `None` until it has logged in.
    pub user: Option<User>,
    pub(super) login: Option<Box<Login>>,
    /// The policy under which its user was last seen to exist.
    pub(super) vouched_under: u64,
    meter: Meter,
    /// For how long a quota keeps its next request waiting.
    pub pause: Duration,
    pub(super) backup: Option<Box<Source>>,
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
    pub fn new(
        node: &'a Arc<Node>,
        line: Option<(&'a Socket, &'a Protection)>,
        address: SocketAddr,
        endpoint: Endpoint,
        user: Option<User>,
    ) -> Self {
        let (cluster, host) = (&*node.cluster, format!("/{}", address.ip().to_canonical()));
        Self {
            node,
            cluster,
            line,
            user,
            login: None,
            vouched_under: 0,
            meter: Meter::default(),
            pause: Duration::ZERO,
            backup: None,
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

    /// The only way from a frame to a request, so that none gets past its rule.
    pub(super) fn admit<R: Guarded>(&mut self, frame: Bytes) -> Result<(R, Ruling<R::Response>), Fault> {
        let (header, mut request): (_, R) = frame::decode_request(frame, self.version)?;
        self.correlation_id = header.correlation_id;
        header.client_id.as_deref().unwrap_or_default().clone_into(&mut self.id);
        let is_unrestricted = self.user.as_ref().is_some_and(User::is_unrestricted);
        let ruling = if is_unrestricted { Ok(None) } else { request.screen(&self.rights(), self.version) };
        Ok((request, ruling))
    }

    pub(super) fn amend<T>(&self, response: &mut T, amendment: Amendment<T>) {
        amendment.into_iter().for_each(|amend| amend(response, &self.rights()));
    }

    pub fn rights(&self) -> Rights<'_> {
        Rights::new(self.cluster, self.user.as_ref())
    }

    pub(super) fn quota(&mut self, flow: Flow) -> Option<&Quota> {
        let names = [self.user.as_ref()?.name(), &self.id];
        self.meter.quota(flow, &self.cluster.policy(), &self.node.accounts, names)
    }

    /// Gives the `throttle_time_ms` of the reply.
    pub(super) fn charge(&mut self, flow: Flow, bytes: usize) -> i32 {
        self.pause = self.quota(flow).map_or(Duration::ZERO, |quota| quota.charge(bytes));
        self.pause.as_millis().try_into().unwrap_or(i32::MAX)
    }

    pub fn caller(&self) -> Caller<'_> {
        Caller { client_id: &self.id, host: &self.host, version: self.version }
    }

    pub async fn topology(&self) -> Topology {
        self.cluster.topology(&self.endpoint).await
    }

    /// Completes if the client closes with nothing more to say, so that a parked request need not outlive it.
    pub async fn gone(&self) {
        match self.line {
            Some((socket, _)) => socket.gone().await,
            None => std::future::pending().await,
        }
    }
}
