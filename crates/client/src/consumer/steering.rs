//! What the processor needs of a consumer, beyond what applications do.

use std::collections::BTreeMap;

use tokio::time::Instant;

use super::Consumer;
use super::commit::Scope;
use crate::{Commit, Result, TopicPartition};

impl<K, V> Consumer<K, V> {
    /// Fetches no more for this partition until `resume`. Unlike `pause`, it still hands out what has been fetched.
    pub(crate) fn stop_fetching(&mut self, id: &TopicPartition) -> Result<()> {
        self.shared.update(|state| state.partition(id).map(|partition| partition.paused = true))
    }

    pub(crate) fn known_position(&self, id: &TopicPartition) -> Option<i64> {
        let position = self.shared.state.lock().partition(id).ok()?.tenure.progress.lock().position;
        position.map(|cursor| cursor.offset)
    }

    /// False once the group may have given the partitions to others, and until the application has been told.
    pub(crate) fn is_surely_member(&self, now: Instant) -> bool {
        let state = self.shared.state.lock();
        state.lease.is_some_and(|end| now < end) && state.rebalances.is_empty()
    }

    /// A commit that can be awaited beside `next_event`.
    pub(crate) fn detached_commit(
        &self,
        commits: BTreeMap<TopicPartition, Commit>,
    ) -> impl Future<Output = Result<()>> + Send + use<K, V> {
        let shared = self.shared.clone();
        async move { shared.commit(Scope::Given(&commits)).await }
    }
}
