//! The topic that is copied, and the changes to it that a copy cannot follow.

use std::sync::Arc;

use ordlog_client::{Client, Config, Isolation, Step, TopicInfo};

use super::CopyTopic;
use crate::client::topic::extents;
use crate::client::{Failure, Outcome, PATIENCE, refuse};

pub struct Source {
    pub client: Client,
    /// As it was when the command began.
    pub topic: Arc<TopicInfo>,
}

/// With two clusters about, an error must say which one it means.
pub fn at_source(cause: impl std::fmt::Display) -> Failure {
    Failure::Refused(format!("at the source: {cause}"))
}

impl Source {
    pub async fn open(options: &CopyTopic) -> Outcome<Self> {
        let config = options.from_config.iter().try_fold(Config::default().api_timeout(PATIENCE), Config::load)?;
        let config = config
            .bootstrap_servers(options.from.clone())
            .group_id(None)
            .isolation(Isolation::ReadCommitted)
            .skip_lost_records(options.skip_lost);
        let (client, name) = (Client::new(config).await.map_err(at_source)?, &options.topic);
        let topic = client.admin().topic(name).await.map_err(at_source)?;
        if topic.internal {
            return refuse(format!("{name} belongs to the source's brokers, and means nothing to others"));
        }
        let grown = client.admin().growths(Some(name)).await.map_err(at_source)?;
        if grown.into_iter().flatten().any(|topic| !topic.growths.is_empty()) {
            return refuse(format!(
                "{name} has records from before it grew, and a copy would lack the holds that keep their keys in \
                 order: wait until retention has deleted them, or first move to a new topic with ordlog topic migrate"
            ));
        }
        Ok(Self { client, topic })
    }

    pub async fn check_unchanged(&self) -> Outcome {
        let TopicInfo { name, id, partitions, .. } = &*self.topic;
        let now = self.client.admin().topic(name).await.map_err(at_source)?;
        let change = match (partitions.len(), now.partitions.len()) {
            _ if now.id != *id => "was deleted and created again".into(),
            (before, after) if before != after => format!("grew from {before} to {after} partitions, which moves keys"),
            _ => return Ok(()),
        };
        Err(at_source(format_args!("{name} {change}: delete the copy and start again")))
    }

    /// The oldest record's, in milliseconds, going by the first record of each partition.
    pub async fn age(&self) -> Outcome<i64> {
        let (kept, mut times) = (extents(&self.client.admin(), &self.topic).await.map_err(at_source)?, Vec::new());
        let first = |record: &ordlog_client::Record| {
            times.push(record.timestamp());
            Step::Skip
        };
        self.client.scan(kept, first).await.map_err(at_source)?;
        let oldest = times.into_iter().filter(|&time| time >= 0).min();
        Ok(oldest.map_or(0, |time| jiff::Timestamp::now().as_millisecond() - time))
    }
}
