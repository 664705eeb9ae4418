//! The catalog, as coordinators see it.

use ordlog_coordinator::{TopicShape, Topics};
use ordlog_protocol::StrBytes;

use crate::cluster::Cluster;

impl Topics for Cluster {
    fn find(&self, name: &str) -> Option<TopicShape> {
        self.topic(name).map(|topic| TopicShape { id: topic.id, partitions: topic.partitions.len() as i32 })
    }

    fn names(&self) -> Vec<StrBytes> {
        self.topics().iter().map(|topic| topic.name.clone()).collect()
    }
}
