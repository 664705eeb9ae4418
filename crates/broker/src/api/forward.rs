//! Any node takes the requests that only the controller can serve, and passes them on as they came, with their user.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use ordlog_protocol::messages::ApiKey;

use super::Client;
use crate::access::User;
use crate::net::{Endpoint, Fault, Outbox};
use crate::node::Node;
use crate::quorum::Errand;

pub fn needs_controller(key: ApiKey) -> bool {
    use ApiKey::*;
    matches!(key, CreateTopics | DeleteTopics | CreatePartitions | AlterConfigs | IncrementalAlterConfigs)
        || matches!(key, CreateAcls | DeleteAcls | AlterUserScramCredentials | AlterClientQuotas)
}

/// False if it is for this node to answer. Unless that is the controller, it will say that there is none.
pub async fn relay(client: &Client<'_>, frame: &Bytes, outbox: &mut Outbox) -> bool {
    let is_elsewhere = client.line.is_some() && !client.cluster.is_controller();
    let Some((quorum, user)) = client.cluster.quorum.as_ref().filter(|_| is_elsewhere).zip(client.user.clone()) else {
        return false;
    };
    let reply =
        quorum.ask_controller::<Bytes>(&Errand::Forward { frame: frame.clone(), from: client.address, user }).await;
    reply.map(|reply| outbox.buffer.extend_from_slice(&reply)).is_ok()
}

pub async fn answer_forwarded(node: &Arc<Node>, frame: Bytes, from: SocketAddr, user: User) -> Result<Bytes, Fault> {
    let mut outbox = Outbox::default();
    super::answer(&mut Client::new(node, None, from, Endpoint::default(), Some(user)), frame, &mut outbox).await?;
    Ok(std::mem::take(&mut outbox.buffer).into())
}
