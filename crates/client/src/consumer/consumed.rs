//! The records that a transaction has consumed, whose offsets commit or abort with it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use ordlog_protocol::messages::TxnOffsetCommitRequest;
use ordlog_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use parking_lot::Mutex;

use super::progress::{Cursor, Tenure};
use super::state::{Shared, State};
use super::{Consumer, Records};
use crate::net::{Coordinator, by_topic, retrying};
use crate::{Error, Offset, Result};

/// One consumer's part in a transaction. Dropping it has the consumer read the records again.
pub(crate) struct Consumed {
    shared: Arc<Shared>,
    /// By the address of the tenure, since a partition may have gone and come back.
    stretches: BTreeMap<usize, Stretch>,
}

struct Stretch {
    tenure: Arc<Tenure>,
    offsets: Range<i64>,
    /// The offset that was last sent to the coordinator.
    sent: Mutex<Option<i64>>,
}

impl Stretch {
    fn is_current(&self, state: &State) -> bool {
        state.partitions.get(&self.tenure.id).is_some_and(|partition| Arc::ptr_eq(&partition.tenure, &self.tenure))
    }

    /// Where the group goes on if the transaction commits. That is past any markers which follow the records.
    fn next(&self, state: &State) -> Result<Cursor> {
        if !self.is_current(state) {
            return Err(Error::PartitionsLost);
        }
        let point = self.tenure.progress.lock().safe_point().filter(|point| point.offset >= self.offsets.end);
        let point = point.ok_or_else(|| {
            let id = &self.tenure.id;
            Error::Config(format!("{id}: a transaction cannot consume records while earlier ones are unfinished"))
        })?;
        *self.sent.lock() = Some(point.offset);
        Ok(point)
    }
}

impl Consumed {
    /// Adds `records` to the part of their consumer.
    pub fn add<K, V>(parts: &mut Vec<Self>, consumer: &Consumer<K, V>, records: &Records<K, V>) -> Result<()> {
        consumer.shared.committer()?;
        let position = parts.iter().position(|part| Arc::ptr_eq(&part.shared, &consumer.shared));
        let part = match position {
            Some(position) => &mut parts[position],
            None => parts.push_mut(Self { shared: consumer.shared.clone(), stretches: BTreeMap::new() }),
        };
        for chunk in &records.index.chunks {
            let mut progress = chunk.tenure.progress.lock();
            progress.is_in_transaction = true;
            progress.finish(chunk.offsets.clone());
            let new =
                || Stretch { tenure: chunk.tenure.clone(), offsets: chunk.offsets.clone(), sent: Mutex::new(None) };
            let offsets = &mut part.stretches.entry(Arc::as_ptr(&chunk.tenure).addr()).or_insert_with(new).offsets;
            *offsets = offsets.start.min(chunk.offsets.start)..offsets.end.max(chunk.offsets.end);
        }
        Ok(())
    }

    pub fn coordinator(&self) -> Result<&Coordinator> {
        Ok(&self.shared.committer()?.coordinator)
    }

    /// Has the group keep the offsets pending. `request` names the transaction.
    pub async fn send(&self, request: &TxnOffsetCommitRequest, newest_version: i16) -> Result<()> {
        let committer = self.shared.committer()?;
        // An ordinary commit that is on its way must not land on these.
        committer.settled().await;
        retrying(&self.shared.client.config, || async {
            // The identity is read first: offsets from before a loss must not go out under a later membership.
            let identity = committer.identity.lock().clone();
            let topics = self.topics()?;
            let (identity, coordinator) = (identity.ok_or_else(|| committer.rebalancing())?, &committer.coordinator);
            let request = request
                .clone()
                .with_group_id(coordinator.group.clone())
                .with_generation_id_or_member_epoch(identity.generation)
                .with_member_id(identity.member_id.clone())
                .with_group_instance_id(identity.instance_id.clone())
                .with_topics(topics);
            let (connection, mut confirmed) = (coordinator.connection().await?, 0);
            for topic in connection.call_up_to(&request, newest_version).await?.topics {
                for partition in &topic.partitions {
                    let subject = format_args!("{coordinator}, {}[{}]", topic.name.0, partition.partition_index);
                    let checked = coordinator.check_about(partition.error_code, subject);
                    checked.map_err(
                        |error| if identity.is_outdated_by(&error) { committer.rebalancing() } else { error },
                    )?;
                    confirmed += 1;
                }
            }
            if confirmed < self.stretches.len() { Err(connection.incomplete()) } else { Ok(()) }
        })
        .await
    }

    fn topics(&self) -> Result<Vec<TxnOffsetCommitRequestTopic>> {
        let state = self.shared.state.lock();
        let partitions = self.stretches.values().map(|stretch| {
            let (id, next) = (&stretch.tenure.id, stretch.next(&state)?);
            let partition = TxnOffsetCommitRequestPartition::default()
                .with_partition_index(id.partition)
                .with_committed_offset(next.offset)
                .with_committed_leader_epoch(next.epoch);
            Ok((id, partition))
        });
        Ok(by_topic(partitions.collect::<Result<Vec<_>>>()?, |name, partitions| {
            TxnOffsetCommitRequestTopic::default().with_name(name).with_partitions(partitions)
        }))
    }

    pub fn committed(mut self) {
        for stretch in std::mem::take(&mut self.stretches).into_values() {
            let mut progress = stretch.tenure.progress.lock();
            (progress.committed, progress.is_in_transaction) = (stretch.sent.into_inner(), false);
        }
    }

    /// Nobody will learn the outcome. Going on could skip the records and going back could repeat them, so the
    /// consumer stops.
    pub fn abandon(mut self) {
        self.stretches.clear();
        self.shared.update(|state| state.fatal = Some(Error::ConsumedInDoubt));
    }
}

impl Drop for Consumed {
    fn drop(&mut self) {
        for stretch in self.stretches.values() {
            self.shared.update(|state| {
                if stretch.is_current(state) {
                    let unfinished = stretch.tenure.progress.lock().safe_point().map_or(i64::MAX, |it| it.offset);
                    state.seek(&stretch.tenure.id, Offset::At(stretch.offsets.start.min(unfinished))).ok();
                }
            });
        }
    }
}
