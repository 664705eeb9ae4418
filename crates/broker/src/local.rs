//! Several nodes in one process, for trying things out and for tests.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener};

use futures_util::future::{join_all, select_all, try_join_all};
use tempfile::TempDir;

use crate::error::setup;
use crate::{Broker, Settings, StartError, StopError};

pub struct LocalCluster {
    brokers: Vec<Broker>,
    _temporary: Option<TempDir>,
}

impl From<Broker> for LocalCluster {
    fn from(broker: Broker) -> Self {
        Self { brokers: vec![broker], _temporary: None }
    }
}

impl LocalCluster {
    /// Node N has the folder `node-N` in that of `settings`, and its port is N - 1 above theirs, unless that is 0.
    pub async fn start(settings: &Settings, nodes: u16) -> Result<Self, StartError> {
        let peers = free_addresses(nodes).map_err(setup)?;
        let start = |(step, &id): (u16, &i32)| {
            let mut node = settings.clone();
            (node.node_id, node.peers, node.peer_listen) = (id, peers.clone(), None);
            node.data_dir = settings.data_dir.join(format!("node-{id}"));
            let fixed = node.listeners.iter_mut().chain(&mut node.advertised).filter(|listener| listener.port != 0);
            fixed.for_each(|listener| listener.port = listener.port.saturating_add(step));
            Broker::start(node)
        };
        Ok(Self { brokers: try_join_all((0..).zip(peers.keys()).map(start)).await?, _temporary: None })
    }

    /// On free ports of this machine, with data that is deleted when it is dropped.
    pub async fn temporary(mut settings: Settings, nodes: u16) -> Result<Self, StartError> {
        let folder = TempDir::with_prefix("ordlog-").map_err(setup)?;
        settings.data_dir = folder.path().to_owned();
        settings.listen_anywhere_here();
        Ok(Self { _temporary: Some(folder), ..Self::start(&settings, nodes).await? })
    }

    pub fn brokers(&self) -> &[Broker] {
        &self.brokers
    }

    /// The value for a client's `bootstrap.servers`.
    pub fn bootstrap_servers(&self) -> String {
        self.brokers.iter().map(Broker::bootstrap_servers).collect::<Vec<_>>().join(",")
    }

    /// Returns if a node stops by itself.
    pub async fn ended(&self) {
        if !self.brokers.is_empty() {
            select_all(self.brokers.iter().map(|broker| Box::pin(broker.ended()))).await;
        }
    }

    pub async fn stop(self) -> Result<(), StopError> {
        join_all(self.brokers.into_iter().map(Broker::stop)).await.into_iter().collect()
    }
}

/// They differ from run to run, which nodes allow.
fn free_addresses(nodes: u16) -> std::io::Result<BTreeMap<i32, String>> {
    let listeners = (0..nodes).map(|_| TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).collect::<Result<Vec<_>, _>>()?;
    (1..).zip(&listeners).map(|(id, listener)| Ok((id, listener.local_addr()?.to_string()))).collect()
}
