//! A partition as its shard sees it: the only way in which it changes.

use std::ops::Range;
use std::sync::Arc;

use ordlog_coordinator::Forget;
use ordlog_coordinator::transactions::Ending;
use ordlog_protocol::ErrorCode;
use ordlog_protocol::batch::{self, Batch, BatchBuilder, Producer, Records};
use ordlog_protocol::compression::Codec;
use ordlog_protocol::extension::{RebalanceReport, STALE_PLACEMENT};
use ordlog_storage::producers::{Admission, Producers};
use parking_lot::Mutex;

use super::{Applied, GateChange, Moment, OFFSETS_TOPIC, OpenTransactions, Outcome, Partition, Placement, Site};

/// A tail of this size is worth a write of its own.
const LONG_TAIL_BYTES: usize = 256 << 10;
const TOMBSTONES_IN_A_BATCH: usize = 256;

pub(super) struct Replica {
    pub partition: Arc<Partition>,
    pub topic_name: Arc<str>,
    pub producers: Producers,
    pub open: OpenTransactions,
}

impl Replica {
    pub fn new(partition: Arc<Partition>, topic_name: Arc<str>) -> Self {
        Self { partition, topic_name, producers: Producers::default(), open: OpenTransactions::default() }
    }

    /// `serial` is set for a batch of a transaction.
    pub fn append(
        &mut self,
        site: &Site,
        moment: Moment,
        bytes: &[u8],
        placement: Placement,
        serial: Option<u64>,
    ) -> Outcome {
        let batch = Batch::parse(bytes).map_err(|error| error.code())?;
        let (partition, header) = (&self.partition, &batch.header);
        let bounds = partition.log.bounds();
        let stored_at = |first| Ok(Applied { first, start_offset: bounds.start, ..Applied::default() });
        let mut gate = partition.gate_mut();
        if gate.as_ref().is_some_and(|gate| gate.is_stale(placement)) {
            return stored_at(self.producers.original_offset(header).ok_or(STALE_PLACEMENT)?);
        }
        if serial.is_some() || !self.open.by_producer.is_empty() {
            self.open.admit(header, serial, self.producers.standing(header.producer_id))?;
        }
        // The broker writes a transaction's offsets itself, without sequences.
        if partition.coordinator.is_none()
            && let Admission::Duplicate { base_offset } =
                self.producers.admit(header, bounds.end, moment.time_ms, moment.after_refusal)?
        {
            return stored_at(base_offset);
        }
        if serial.is_some() {
            partition.log.open_transaction();
        }
        self.write(site, moment, batch);
        self.open.note(header, serial, bounds.end, moment.time_ms);
        if let Some(mut gate) = gate.take() {
            gate.note_batch(placement, header.record_count.unsigned_abs(), partition.log.bounds().end);
            gate.discount(partition.log.bounds().end, &self.open);
        }
        if partition.coordinator.is_some() {
            let records = Records::new(batch.payload()).flatten();
            let records = records.map(|record| (record.key.unwrap_or_default(), record.value));
            self.replay_group_records(serial.map(|_| header.producer_id), records);
        }
        partition.wake_watchers();
        stored_at(bounds.end)
    }

    fn write(&self, site: &Site, moment: Moment, batch: Batch) {
        let unwritten = self.partition.log.append(batch.bytes(), &batch.header, moment.term, moment.time_ms);
        if (LONG_TAIL_BYTES..LONG_TAIL_BYTES + batch.header.size).contains(&unwritten) {
            site.awaiting_io.lock().push(self.partition.clone());
        }
    }

    /// Does nothing if the transaction has already ended here.
    pub fn end_transaction(
        &mut self,
        site: &Site,
        moment: Moment,
        ending: Ending,
        coordinator_epoch: i32,
    ) -> Result<(), ErrorCode> {
        let (Ending { producer, serial, .. }, partition) = (ending, &self.partition);
        let open_serial = self.open.by_producer.get(&producer.id).map(|open| open.serial);
        if self.producers.standing(producer.id).is_some_and(|(_, ended)| serial <= ended) || open_serial > Some(serial)
        {
            return Ok(());
        }
        // An older transaction that is still open is one that its coordinator has lost.
        let commits = ending.commits && open_serial.is_none_or(|open| open == serial);
        let bytes = batch::marker(producer.id, producer.epoch, commits, coordinator_epoch, moment.time_ms);
        let (bytes, offset) = (bytes.map_err(|error| error.code())?, partition.log.bounds().end);
        self.write(site, moment, Batch::parse(&bytes).map_err(|error| error.code())?);
        self.producers.end_transaction(producer.id, producer.epoch, serial, offset, moment.time_ms);
        let aborted = self.open.close(producer.id, commits).filter(|_| !commits);
        partition.log.close_transaction(aborted.map(|open| (producer.id, open.first_offset)), self.open.first_offset());
        partition.gate_mut().iter_mut().for_each(|gate| gate.note_marker(producer.id, commits));
        partition.coordinator.iter().for_each(|coordinator| coordinator.lock().replay_marker(producer.id, commits));
        partition.wake_watchers();
        Ok(())
    }

    pub fn grow(&self, change: GateChange) {
        self.partition.change_gate(change);
        self.partition
            .gate_mut()
            .iter_mut()
            .for_each(|gate| gate.discount(self.partition.log.bounds().end, &self.open));
    }

    /// With `producer_id`, they count only once its transaction commits.
    pub fn replay_group_records<'a>(
        &self,
        producer_id: Option<i64>,
        records: impl Iterator<Item = (&'a [u8], Option<&'a [u8]>)>,
    ) {
        let Some(mut coordinator) = self.partition.coordinator.as_deref().map(Mutex::lock) else { return };
        for (key, value) in records {
            let replayed = match producer_id {
                Some(producer_id) => coordinator.replay_pending(producer_id, key, value),
                None => coordinator.replay(key, value),
            };
            if let Err(error) = replayed {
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
            self.append(site, moment, &batch, Placement::Unkeyed, None)?;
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
        batches
            .iter()
            .flatten()
            .try_for_each(|batch| self.append(site, moment, batch, Placement::Unkeyed, None).map(drop))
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
