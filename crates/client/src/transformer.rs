//! Consuming, transforming and producing, with each result written exactly once.

use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Fuse};
use tokio::time::sleep;

use crate::net::backoff;
use crate::processor::{HandlerError, describe};
use crate::{
    Client, Consumer, Error, Format, Record, Records, Topic, TopicPartition, Transaction, TransactionError,
    TransactionalProducer,
};

/// So many aborts in a row, with neither a rebalance nor an outage to explain them, will not pass by themselves.
const MAX_ABORTS: usize = 10;

/// Why a transformer stopped. Each record's results are committed together with its offset, or not at all.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TransformError {
    #[error(transparent)]
    Client(#[from] Error),
    #[error(transparent)]
    Transaction(#[from] TransactionError),
    #[error("{partition}, offset {offset}: {cause}; nothing was skipped, so mend the cause and start again")]
    Handler { partition: TopicPartition, offset: i64, cause: String },
}

/// A member of a group that turns records into other records. Each poll's records make one transaction.
///
/// ```no_run
/// use ordlog_client::{Client, Topic};
///
/// # async fn double(client: Client) -> Result<(), Box<dyn std::error::Error>> {
/// let (bets, prizes) = (Topic::<String, i64>::new("bets"), Topic::<String, i64>::new("prizes"));
/// client
///     .transformer(&bets, "payouts", "payouts-1")
///     .shutdown_on(tokio::signal::ctrl_c())
///     .run(async |bet, transaction| {
///         transaction.enqueue(&prizes, bet.key()?, 2 * bet.value()?).await?;
///         Ok(())
///     })
///     .await?;
/// # Ok(())
/// # }
/// ```
#[must_use = "a transformer does nothing until it runs"]
pub struct Transformer<K, V> {
    client: Client,
    topic: Topic<K, V>,
    group: String,
    transactional_id: String,
    shutdown: Fuse<BoxFuture<'static, ()>>,
}

impl Client {
    /// Each running member needs a `transactional_id` of its own. One that restarts under the same id aborts what it
    /// had left open, which otherwise holds up readers for `transaction.timeout.ms`.
    pub fn transformer<K, V>(&self, topic: &Topic<K, V>, group: &str, transactional_id: &str) -> Transformer<K, V> {
        Transformer {
            // Transactions commit the records. Automatic commits only pass markers and aborted records after them.
            client: self.with(|config| config.auto_commit(true)),
            topic: topic.clone(),
            group: group.to_owned(),
            transactional_id: transactional_id.to_owned(),
            shutdown: std::future::pending().boxed().fuse(),
        }
    }
}

impl<K: Format, V: Format> Transformer<K, V> {
    /// Once `signal` completes, the transformer ends its transaction, leaves the group and returns.
    pub fn shutdown_on(mut self, signal: impl Future + Send + 'static) -> Self {
        self.shutdown = signal.map(drop).boxed().fuse();
        self
    }

    /// Gives `handler` each record in turn, until the shutdown or an error. After an abort it gets the same records
    /// again, so it must have no effects outside the transaction. Dropping the future is as safe as a crash.
    pub async fn run<H>(mut self, mut handler: H) -> Result<(), TransformError>
    where
        H: AsyncFnMut(Record<'_, K, V>, &Transaction<'_>) -> Result<(), HandlerError>,
    {
        let mut producer = self.client.transactional_producer(&self.transactional_id).await?;
        let mut consumer = self.client.consumer(&self.topic, &self.group)?;
        let result = self.transform(&mut producer, &mut consumer, &mut handler).await;
        let (aborted, left) = (producer.close().await, consumer.close().await);
        result?;
        aborted?;
        // What a member has lost, its successor reads from the last transaction on.
        Ok(left.or_else(|error| if error == Error::PartitionsLost { Ok(()) } else { Err(error) })?)
    }

    async fn transform<H>(
        &mut self,
        producer: &mut TransactionalProducer,
        consumer: &mut Consumer<K, V>,
        handler: &mut H,
    ) -> Result<(), TransformError>
    where
        H: AsyncFnMut(Record<'_, K, V>, &Transaction<'_>) -> Result<(), HandlerError>,
    {
        let (mut aborts, mut pause) = (0, Duration::ZERO);
        loop {
            // Partitions are released only within `poll`, and so between transactions.
            let next = async {
                if !pause.is_zero() {
                    sleep(pause).await;
                }
                // The transaction comes first: records that none has consumed would not be handed out again.
                Ok::<_, TransformError>((producer.begin().await?, consumer.poll().await?))
            };
            let mut outcome = tokio::select! {
                biased;
                () = &mut self.shutdown => return Ok(()),
                next = next => match next {
                    Ok((transaction, records)) => transact(transaction, consumer, &records, handler).await,
                    Err(error) => Err(error),
                },
            };
            while let Err(TransformError::Transaction(TransactionError::InDoubt(Error::TimedOut { .. }))) = outcome {
                tracing::warn!("a commit of {} is not confirmed, and is still being tried", self.transactional_id);
                outcome = tokio::select! {
                    () = &mut self.shutdown => return outcome,
                    resolved = producer.resolve() => resolved.map_err(Into::into),
                };
            }
            match &outcome {
                Ok(()) => (aborts, pause) = (0, Duration::ZERO),
                Err(TransformError::Transaction(TransactionError::Aborted(cause))) if aborts < MAX_ABORTS => {
                    tracing::warn!("a transaction was aborted, and its records are read again: {cause}");
                    aborts += usize::from(!will_pass(cause));
                    pause = backoff(&self.client.config, aborts);
                }
                Err(_) => return outcome,
            }
        }
    }
}

async fn transact<K, V, H>(
    transaction: Transaction<'_>,
    consumer: &Consumer<K, V>,
    records: &Records<K, V>,
    handler: &mut H,
) -> Result<(), TransformError>
where
    H: AsyncFnMut(Record<'_, K, V>, &Transaction<'_>) -> Result<(), HandlerError>,
{
    transaction.consume(consumer, records)?;
    for record in records {
        let (source, offset) = (record.source(), record.offset());
        match handler(record, &transaction).await.map_err(|cause| describe(&*cause)) {
            Ok(()) => {}
            // The handler has only passed on the failure of a record, which the commit reports.
            Err(_) if transaction.is_doomed() => break,
            Err(cause) => return Err(TransformError::Handler { partition: source.clone(), offset, cause }),
        }
    }
    Ok(transaction.commit().await?)
}

/// Whether a rebalance or an outage is the cause.
fn will_pass(cause: &Error) -> bool {
    match cause {
        Error::Send(failure) => will_pass(failure.cause()),
        _ => matches!(cause, Error::PartitionsLost | Error::TimedOut { .. }),
    }
}
