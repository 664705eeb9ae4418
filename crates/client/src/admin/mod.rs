//! Topics, settings, groups, offsets, lag, users and ACLs.

mod acls;
mod backup;
mod cluster;
mod groups;
mod growth;
mod inside;
mod settings;
mod topics;
mod users;

use std::collections::BTreeMap;

pub use backup::BackupLine;
pub use groups::{GroupInfo, GroupState, GroupSummary, Lag, MemberInfo};
use ordlog_protocol::Request;
use parking_lot::Mutex;
pub use settings::{Resource, Setting};
pub use topics::NewTopic;
pub use users::Quotas;

use crate::net::retrying;
use crate::{Broker, Client, Offset, Result, TopicPartition};

/// Looks at and changes a cluster. Each call is retried for up to `default.api.timeout.ms`.
///
/// ```
/// use ordlog_client::{Client, NewTopic, Resource};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let broker = ordlog_broker::Broker::temporary().await?;
/// let admin = Client::connect(broker.bootstrap_servers()).await?.admin();
/// admin.create_topic(&NewTopic::new("orders").partitions(12).setting("retention.ms", "86400000")).await?;
/// assert_eq!(admin.topic("orders").await?.partitions.len(), 12);
/// admin.alter_settings(Resource::Topic("orders"), &[("retention.ms", None)]).await?;
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Clone)]
pub struct Admin(pub(crate) Client);

impl Admin {
    pub async fn brokers(&self) -> Result<Vec<Broker>> {
        self.retrying(|| self.0.cluster.describe(Some(&[]), false)).await?;
        Ok(self.0.cluster.brokers())
    }

    /// Where `offset` lies in each of these partitions. Under `read_committed` they end at their first open
    /// transaction.
    pub async fn offsets(
        &self,
        partitions: impl IntoIterator<Item = TopicPartition>,
        offset: Offset,
    ) -> Result<BTreeMap<TopicPartition, i64>> {
        let (wanted, found): (Vec<_>, _) = (partitions.into_iter().collect(), Mutex::new(BTreeMap::new()));
        self.retrying(|| async {
            let missing: Vec<_> =
                wanted.iter().filter(|id| !found.lock().contains_key(*id)).map(|id| (id.clone(), offset)).collect();
            let mut outcome = Ok(());
            for (id, result) in self.0.cluster.find_offsets(&missing, self.0.config.isolation).await {
                match result {
                    Ok(offset) => found.lock().extend([(id, offset)]),
                    Err(error) => outcome = Err(error),
                }
            }
            outcome
        })
        .await?;
        Ok(found.into_inner())
    }

    /// As [`offsets`](Self::offsets), for a look at a cluster that may be unwell: it asks the leaders that were last
    /// heard of, once, and leaves out the partitions that do not answer.
    pub async fn offsets_at_hand(&self, wanted: &[(TopicPartition, Offset)]) -> BTreeMap<TopicPartition, i64> {
        let found = self.0.cluster.find_at_known_leaders(wanted, self.0.config.isolation).await;
        found.into_iter().filter_map(|(id, offset)| Some((id, offset.ok()?))).collect()
    }

    /// `read` makes the result of the controller's answer, or an error that may be retried.
    async fn ask_controller<R: Request, T>(&self, request: &R, read: impl Fn(R::Response) -> Result<T>) -> Result<T> {
        self.retrying(|| async { read(self.0.cluster.controller().await?.call(request).await?) }).await
    }

    async fn retrying<T, F: Future<Output = Result<T>>>(&self, attempt: impl FnMut() -> F) -> Result<T> {
        retrying(&self.0.config, attempt).await
    }
}
