//! The catalog, as coordinators see it.

use ordlog_coordinator::{TopicShape, Topics};
use ordlog_protocol::StrBytes;
use ordlog_security::acl::Operation;

use crate::access::{Resource, Rights};
use crate::cluster::Cluster;

impl Topics for Cluster {
    fn find(&self, name: &str) -> Option<TopicShape> {
        self.topic(name).map(|topic| TopicShape { id: topic.id, partitions: topic.partitions.len() as i32 })
    }

    fn names(&self) -> Vec<StrBytes> {
        self.topics().iter().map(|topic| topic.name.clone()).collect()
    }
}

/// A pattern matches only the topics that its member may know of.
impl Topics for Rights<'_> {
    fn find(&self, name: &str) -> Option<TopicShape> {
        self.cluster.find(name)
    }

    fn names(&self) -> Vec<StrBytes> {
        self.cluster.names().into_iter().filter(|name| self.may(Operation::Describe, Resource::Topic(name))).collect()
    }
}
