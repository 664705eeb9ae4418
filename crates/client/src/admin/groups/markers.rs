//! Finds the transaction markers at the ends of partitions. Many clients commit just before one, which is no lag.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::timeout;

use crate::{Admin, Extents, Isolation, Lag, Step, TopicPartition};

/// Each producer whose transaction was open at the last record adds one.
const MOST_MARKERS: i64 = 16;
const MOST_PARTITIONS: usize = 2000;
const PATIENCE: Duration = Duration::from_secs(2);

impl Admin {
    /// For partitions on which a group lags by a few offsets, the offset from which on there are only markers, as
    /// [`Lag::with_markers_from`] takes it. What cannot be read at once is left out.
    pub async fn closing_markers(
        &self,
        lags: impl IntoIterator<Item = (TopicPartition, Lag)>,
    ) -> BTreeMap<TopicPartition, i64> {
        let mut extents = Extents::new();
        for (id, lag) in lags.into_iter().filter(|(_, lag)| (1..=MOST_MARKERS).contains(&lag.behind())) {
            if let Some(committed) = lag.committed.filter(|&at| at >= lag.start && extents.len() < MOST_PARTITIONS) {
                let extent = extents.entry(id).or_insert(committed..lag.end);
                extent.start = extent.start.min(committed);
            }
        }
        let mut firsts: BTreeMap<_, _> = extents.iter().map(|(id, extent)| (id.clone(), extent.start)).collect();
        // The records of an open transaction are lag, so they must be seen.
        let client = self.0.with(|config| config.isolation(Isolation::ReadUncommitted));
        let scan = client.scan(extents, |record| {
            firsts.insert(record.source().clone(), record.offset() + 1);
            Step::Next
        });
        if matches!(timeout(PATIENCE, scan).await, Ok(Ok(()))) { firsts } else { BTreeMap::new() }
    }
}
