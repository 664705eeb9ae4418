//! The requests to a transaction's coordinator. Each is retried for up to `default.api.timeout.ms`.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ordlog_protocol::ErrorCode;
use ordlog_protocol::batch::Producer;
use ordlog_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use ordlog_protocol::messages::{
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest, ProducerId,
    TransactionalId, TxnOffsetCommitRequest,
};

use super::open::Dialect;
use crate::consumer::Consumed;
use crate::net::{Connection, Coordinator, by_topic, millis, retrying, text};
use crate::{Client, Config, Result, TopicPartition, TransactionProtocol};

const NOBODY: Producer = Producer { id: -1, epoch: -1, base_sequence: 0, transactional: true };

pub(super) struct Requests {
    coordinator: Coordinator,
    config: Arc<Config>,
    pub id: TransactionalId,
    pub dialect: Dialect,
    pub identity: Producer,
}

impl Requests {
    /// Fences earlier producers of this id, and waits until their last transaction has ended.
    pub async fn start(client: &Client, id: &str) -> Result<Self> {
        let mut requests = Self {
            coordinator: Coordinator::for_transactions(client, id),
            config: client.config.clone(),
            id: TransactionalId(text(id)),
            dialect: Dialect::CLASSIC,
            identity: NOBODY,
        };
        let level = requests.raise_epoch().await?;
        if level >= 2 && client.config.transaction_protocol == TransactionProtocol::Auto {
            requests.dialect = Dialect::EPOCHS;
        }
        Ok(requests)
    }

    /// Gives the cluster's `transaction.version`.
    pub async fn raise_epoch(&mut self) -> Result<i16> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(self.id.clone()))
            .with_transaction_timeout_ms(millis(self.config.transaction_timeout))
            .with_producer_id(ProducerId(self.identity.id))
            .with_producer_epoch(self.identity.epoch);
        let attempt = || async {
            let connection = self.coordinator.connection().await?;
            let response = connection.call(&request).await?;
            self.coordinator.check(response.error_code)?;
            let identity = identity(&connection, response.producer_id, response.producer_epoch)?;
            Ok((identity, connection.feature("transaction.version")))
        };
        let (identity, level) = retrying(&self.config, attempt).await?;
        self.identity = identity;
        Ok(level)
    }

    pub async fn add_partitions(&self, partitions: &[TopicPartition]) -> Result<()> {
        let topic = |name, indexes| AddPartitionsToTxnTopic::default().with_name(name).with_partitions(indexes);
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(self.id.clone())
            .with_v3_and_below_producer_id(ProducerId(self.identity.id))
            .with_v3_and_below_producer_epoch(self.identity.epoch)
            .with_v3_and_below_topics(by_topic(partitions.iter().map(|id| (id, id.partition)), topic));
        retrying(&self.config, || async {
            let (connection, mut added) = (self.coordinator.connection().await?, 0);
            for topic in connection.call(&request).await?.results_by_topic_v3_and_below {
                // When one partition is refused the others are not attempted, and only its code tells why.
                let not_attempted = ErrorCode::OperationNotAttempted.code();
                for result in topic.results_by_partition.iter().filter(|it| it.partition_error_code != not_attempted) {
                    let subject = format_args!("{}, {}[{}]", self.coordinator, topic.name.0, result.partition_index);
                    self.coordinator.check_about(result.partition_error_code, subject)?;
                    added += 1;
                }
            }
            if added < partitions.len() { Err(connection.incomplete()) } else { Ok(()) }
        })
        .await
    }

    pub async fn send_offsets(&self, consumed: &Consumed) -> Result<()> {
        let (producer_id, epoch) = (ProducerId(self.identity.id), self.identity.epoch);
        if self.dialect == Dialect::CLASSIC {
            let request = AddOffsetsToTxnRequest::default()
                .with_transactional_id(self.id.clone())
                .with_producer_id(producer_id)
                .with_producer_epoch(epoch)
                .with_group_id(consumed.coordinator()?.group.clone());
            retrying(&self.config, || async {
                self.coordinator.check(self.coordinator.connection().await?.call(&request).await?.error_code)
            })
            .await?;
        }
        let request = TxnOffsetCommitRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(producer_id)
            .with_producer_epoch(epoch);
        consumed.send(&request, self.dialect.offset_commit).await
    }

    /// Counts the requests that it sends in `attempts`.
    pub async fn end(&mut self, commit: bool, attempts: &AtomicUsize) -> Result<()> {
        let request = EndTxnRequest::default()
            .with_transactional_id(self.id.clone())
            .with_producer_id(ProducerId(self.identity.id))
            .with_producer_epoch(self.identity.epoch)
            .with_committed(commit);
        let attempt = || async {
            let connection = self.coordinator.connection().await?;
            attempts.fetch_add(1, Relaxed);
            let response = connection.call_up_to(&request, self.dialect.end).await?;
            self.coordinator.check(response.error_code)?;
            match self.dialect {
                Dialect::EPOCHS => identity(&connection, response.producer_id, response.producer_epoch),
                _ => Ok(self.identity),
            }
        };
        self.identity = retrying(&self.config, attempt).await?;
        Ok(())
    }
}

/// The last epoch is for the coordinator's own markers.
fn identity(connection: &Connection, id: ProducerId, epoch: i16) -> Result<Producer> {
    let is_valid = id.0 >= 0 && (0..i16::MAX).contains(&epoch);
    if is_valid { Ok(Producer { id: id.0, epoch, ..NOBODY }) } else { Err(connection.incomplete()) }
}
