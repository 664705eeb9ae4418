//! The catalog, as coordinators see it.

use ordlog_coordinator::{TopicShape, Topics};
use ordlog_protocol::StrBytes;
use ordlog_security::acl::Operation;

use crate::access::{Resource, Rights, User};
use crate::api::Client;

impl Topics for Client<'_> {
    fn find(&self, name: &str) -> Option<TopicShape> {
        self.cluster.topic(name).map(|topic| TopicShape { id: topic.id, partitions: topic.partitions.len() as i32 })
    }

    fn names(&self, viewer: &[u8]) -> Vec<StrBytes> {
        let user: Option<User> = postcard::from_bytes(viewer).unwrap_or_default();
        let (rights, topics) = (Rights::new(self.cluster, user.as_ref()), self.cluster.topics());
        let names = topics.iter().map(|topic| &topic.name);
        names.filter(|name| rights.may(Operation::Describe, Resource::Topic(name))).cloned().collect()
    }

    fn viewer(&self) -> Vec<u8> {
        ordlog_storage::encode_into(Vec::new(), &self.user)
    }
}
