//! A partition as its shard sees it: the only way in which it changes.

use std::ops::Range;
use std::sync::Arc;

use ordlog_coordinator::Forget;
use ordlog_protocol::ErrorCode;
use ordlog_protocol::batch::{Batch, BatchBuilder, Producer, Records};
use ordlog_protocol::compression::Codec;
use ordlog_protocol::extension::{RebalanceReport, STALE_PLACEMENT};
use ordlog_storage::producers::{Admission, Producers};
use parking_lot::Mutex;

use super::{Applied, Moment, OFFSETS_TOPIC, Outcome, Partition, Placement, Site};

/// A tail of this size is worth a write of its own.
const LONG_TAIL_BYTES: usize = 256 << 10;
const TOMBSTONES_IN_A_BATCH: usize = 256;

pub(super) struct Replica {
    pub partition: Arc<Partition>,
    pub topic_name: Arc<str>,
    pub producers: Producers,
}

impl Replica {
    pub fn new(partition: Arc<Partition>, topic_name: Arc<str>) -> Self {
        Self { partition, topic_name, producers: Producers::default() }
    }

    pub fn append(&mut self, site: &Site, moment: Moment, bytes: &[u8], placement: Placement) -> Outcome {
        let batch = Batch::parse(bytes).map_err(|error| error.code())?;
        let log = &self.partition.log;
        let bounds = log.bounds();
        let mut gate = self.partition.gate_mut();
        if gate.as_ref().is_some_and(|gate| gate.is_stale(placement)) {
            let first = self.producers.original_offset(&batch.header).ok_or(STALE_PLACEMENT)?;
            return Ok(Applied { first, start_offset: bounds.start });
        }
        let admission = self.producers.admit(&batch.header, bounds.end, moment.time_ms, moment.after_refusal)?;
        if let Admission::Duplicate { base_offset } = admission {
            return Ok(Applied { first: base_offset, start_offset: bounds.start });
        }
        let unwritten = log.append(bytes, &batch.header, moment.term, moment.time_ms);
        if let Some(mut gate) = gate.take() {
            gate.note_batch(placement, batch.header.record_count.unsigned_abs(), log.bounds().end);
        }
        if (LONG_TAIL_BYTES..LONG_TAIL_BYTES + bytes.len()).contains(&unwritten) {
            site.awaiting_io.lock().push(self.partition.clone());
        }
        if self.partition.coordinator.is_some() {
            let records = Records::new(batch.payload()).flatten();
            self.replay_group_records(records.map(|record| (record.key.unwrap_or_default(), record.value)));
        }
        self.partition.wake_watchers();
        Ok(Applied { first: bounds.end, start_offset: bounds.start })
    }

    pub fn replay_group_records<'a>(&self, records: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>) {
        let Some(mut coordinator) = self.partition.coordinator.as_deref().map(Mutex::lock) else { return };
        for (key, value) in records {
            if let Err(error) = coordinator.replay(key, value) {
                tracing::error!("a record in {OFFSETS_TOPIC}-{} is unreadable: {error}", self.partition.key.index);
            }
        }
    }

    pub fn forget_groups(&self, site: &Site) {
        if let Some(coordinator) = &self.partition.coordinator {
            *coordinator.lock() = site.new_coordinator();
        }
    }

    pub fn remember_rebalances(&self, group: &str, reports: impl IntoIterator<Item = RebalanceReport>) {
        if let Some(mut coordinator) = self.partition.coordinator.as_deref().map(Mutex::lock) {
            reports.into_iter().for_each(|report| coordinator.remember(group, report));
        }
    }

    pub fn forget(&mut self, site: &Site, moment: Moment, which: &Forget) -> Result<(), ErrorCode> {
        let keys = self.partition.coordinator.as_ref().map(|coordinator| coordinator.lock().tombstones(which));
        for keys in keys.unwrap_or_default().chunks(TOMBSTONES_IN_A_BATCH) {
            let mut batch = BatchBuilder::with_capacity(0);
            keys.iter().for_each(|key| batch.push(moment.time_ms, Some(key), None));
            let batch = batch.finish(Codec::None, Producer::ANONYMOUS).map_err(|error| error.code())?;
            self.append(site, moment, &batch, Placement::Unkeyed)?;
        }
        Ok(())
    }

    /// Commits offset 0 of these new partitions for the groups that use their topic.
    pub fn start_offsets(
        &mut self,
        site: &Site,
        moment: Moment,
        topic: &str,
        partitions: Range<i32>,
    ) -> Result<(), ErrorCode> {
        let coordinator = self.partition.coordinator.as_ref();
        let batches =
            coordinator.map(|coordinator| coordinator.lock().starting_commits(topic, partitions, moment.time_ms));
        batches.iter().flatten().try_for_each(|batch| self.append(site, moment, batch, Placement::Unkeyed).map(drop))
    }

    pub fn advance_start(&self, site: &Site, offset: i64) -> Applied {
        let start_offset = self.partition.log.advance_start(offset);
        site.awaiting_io.lock().push(self.partition.clone());
        self.partition.wake_watchers();
        Applied { start_offset, ..Applied::default() }
    }

    pub fn close(self, site: &Site) {
        self.partition.log.close();
        self.partition.wake_watchers();
        site.awaiting_io.lock().push(self.partition);
    }
}
