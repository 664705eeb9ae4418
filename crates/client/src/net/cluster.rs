//! What a client knows of the cluster, and its shared connections for requests that are answered at once.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use ordlog_protocol::messages::MetadataRequest;
use ordlog_protocol::{ErrorCode, Request};
use parking_lot::Mutex;

use super::{Broker, Connection, Pool, TopicInfo};
use crate::config::{Security, require};
use crate::{Config, Error, Result};

/// How long one broker may think before the next one is asked as well.
pub(super) const PATIENCE: Duration = Duration::from_millis(500);

pub(crate) struct Cluster {
    config: Config,
    bootstrap: Vec<String>,
    pub pool: Pool,
    pub(super) security: Security,
    pub(super) known: Mutex<Known>,
    connections: Mutex<HashMap<String, Arc<Connection>>>,
}

#[derive(Default)]
pub(super) struct Known {
    pub brokers: BTreeMap<i32, Broker>,
    pub controller: i32,
    pub topics: HashMap<Arc<str>, Arc<TopicInfo>>,
}

impl Cluster {
    pub fn new(config: Config) -> Result<Self> {
        let listed = config.bootstrap_servers.split([',', ' ']).filter(|address| !address.is_empty());
        let with_port = |address: &str| match address.split_once("://").map_or(address, |(_, rest)| rest) {
            address if address.contains(':') && !address.ends_with(']') => address.to_owned(),
            host => format!("{host}:9092"),
        };
        let bootstrap: Vec<_> = listed.map(with_port).collect();
        require(!bootstrap.is_empty(), "bootstrap.servers is empty: give a broker's host:port")?;
        let (pool, known, connections) = Default::default();
        Ok(Self { security: config.security()?, config, bootstrap, pool, known, connections })
    }

    pub fn brokers(&self) -> Vec<Broker> {
        self.known.lock().brokers.values().cloned().collect()
    }

    fn address(&self, node: i32) -> Result<String> {
        let address = self.known.lock().brokers.get(&node).map(|broker| broker.address.clone());
        address.ok_or_else(|| Error::refused(format!("broker {node}"), ErrorCode::BrokerNotAvailable))
    }

    /// A connection for one user, whose requests would hold up those of others.
    pub async fn dedicated(&self, node: i32, config: &Config) -> Result<Connection> {
        Connection::open(&self.address(node)?, config, self).await
    }

    pub async fn shared(&self, node: i32) -> Result<Arc<Connection>> {
        self.shared_at(&self.address(node)?).await
    }

    pub async fn controller_id(&self) -> Result<i32> {
        self.describe(Some(&[]), false).await.map(|_| self.known.lock().controller)
    }

    pub async fn controller(&self) -> Result<Arc<Connection>> {
        self.shared(self.controller_id().await?).await
    }

    async fn shared_at(&self, address: &str) -> Result<Arc<Connection>> {
        if let Some(connection) = self.connections.lock().get(address).filter(|connection| connection.is_open()) {
            return Ok(connection.clone());
        }
        let connection = Arc::new(Connection::open(address, &self.config, self).await?);
        let mut connections = self.connections.lock();
        connections.retain(|_, connection| connection.is_open());
        Ok(connections.entry(address.to_owned()).or_insert(connection).clone())
    }

    /// Asks any broker. The request must be harmless to repeat, since a slow broker is not waited for.
    pub async fn ask_any<R: Request>(&self, request: &R) -> Result<R::Response> {
        // In random order, so that a broker that has lost touch with the others is not believed for ever.
        let mut addresses: Vec<_> = self.brokers().into_iter().map(|broker| broker.address).collect();
        fastrand::shuffle(&mut addresses);
        let seeds: Vec<_> = self.bootstrap.iter().filter(|seed| !addresses.contains(seed)).cloned().collect();
        self.ask_first(addresses.into_iter().chain(seeds), request).await
    }

    /// A broker in a container often answers on an address other than the one that it tells clients to use.
    pub async fn check_advertised(&self) -> Result<()> {
        let addresses = self.brokers().into_iter().map(|broker| broker.address).collect::<Vec<_>>();
        let request = MetadataRequest::default();
        match self.ask_first(addresses.into_iter(), &request).await {
            Err(Error::Unreachable { tried }) if tried.is_empty() => Ok(()),
            Err(Error::Unreachable { tried }) => Err(Error::Misadvertised { tried }),
            result => result.map(drop),
        }
    }

    async fn ask_first<R: Request>(
        &self,
        mut untried: impl Iterator<Item = String>,
        request: &R,
    ) -> Result<R::Response> {
        let mut asking = FuturesUnordered::new();
        let mut tried = Vec::new();
        loop {
            asking.extend(
                untried.next().map(|address| async move { self.shared_at(&address).await?.call(request).await }),
            );
            match tokio::time::timeout(PATIENCE, asking.next()).await {
                Ok(None) => return Err(Error::Unreachable { tried }),
                Ok(Some(Err(Error::Connection { address, cause } | Error::Protocol { address, cause }))) => {
                    tried.push(format!("{address} ({cause})"));
                }
                Ok(Some(result)) => return result,
                Err(_) => {}
            }
        }
    }
}
