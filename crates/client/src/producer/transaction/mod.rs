//! Writing to several partitions, and committing offsets, all or not at all.

mod clerk;
mod open;
mod requests;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use clerk::{Clerk, Task, Verdict};
pub(super) use open::Open;
use parking_lot::Mutex;
use requests::Requests;
use tokio::sync::{mpsc, oneshot};

use super::buffer::Buffer;
use super::{Delivery, Handle, Options};
use crate::config::require;
use crate::consumer::Consumed;
use crate::{Client, Consumer, Error, Format, Records, Result, SendError, Topic};

/// Callers wait for each task, apart from the abort of a dropped transaction.
const MAX_TASKS: usize = 2;

/// Why a transaction did not begin or commit, by what may be done next.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum TransactionError {
    /// Nothing of it takes effect. Another transaction may begin.
    #[error("the transaction was aborted: {0}")]
    Aborted(Error),
    /// It may still take effect, so it must not be sent again. Only [`TransactionalProducer::resolve`] can tell.
    #[error("the transaction may or may not have committed: {0}")]
    InDoubt(Error),
    /// This producer is finished. `may_have_committed` is set if an earlier request to commit went unconfirmed.
    #[error("this producer is fenced: a newer one has the transactional id {id}, or transaction.timeout.ms ran out")]
    Fenced { id: String, may_have_committed: bool },
    /// Nothing of it takes effect, and this producer is finished.
    #[error("the transactional producer has stopped: {0}")]
    Failed(Error),
}

/// Runs one [`Transaction`] after another. Each key's records keep their order, as with a [`Producer`](super::Producer).
///
/// ```no_run
/// use ordlog_client::{Client, Topic};
///
/// # async fn transfer(client: Client) -> Result<(), Box<dyn std::error::Error>> {
/// let (debits, credits) = (Topic::<String, i64>::new("debits"), Topic::<String, i64>::new("credits"));
/// let mut producer = client.transactional_producer("teller-1").await?;
///
/// let transaction = producer.begin().await?;
/// transaction.enqueue(&debits, "acc-1", 100).await?;
/// transaction.enqueue(&credits, "acc-2", 100).await?;
/// transaction.commit().await?;
/// # Ok(())
/// # }
/// ```
pub struct TransactionalProducer {
    handle: Arc<Handle>,
    tasks: mpsc::Sender<(Task, oneshot::Sender<Verdict>)>,
    /// Why the caller does not know how the last commit ended.
    doubt: Option<Error>,
}

/// Records and offsets that take effect together. Dropping it aborts it in the background.
#[must_use = "a transaction that is dropped is aborted"]
pub struct Transaction<'a> {
    producer: &'a mut TransactionalProducer,
    consumed: Mutex<Vec<Consumed>>,
    is_ended: bool,
}

impl Client {
    /// The one producer of this transactional id. It fences any earlier one, and aborts what that left open.
    pub async fn transactional_producer(&self, id: &str) -> Result<TransactionalProducer> {
        self.config.check_producer()?;
        require(self.config.idempotence, "transactions need enable.idempotence=true")?;
        require((1..=i16::MAX as usize).contains(&id.len()), "a transactional id has 1 to 32,767 bytes")?;
        let (requests, mut buffer) = (Requests::start(self, id).await?, Buffer::default());
        buffer.transaction = Some(Open::new(requests.id.0.clone(), requests.dialect, requests.identity));
        let (handle, (tasks, queue)) = (Arc::new(Handle::start(self, buffer)), mpsc::channel(MAX_TASKS));
        tokio::spawn(Clerk::new(handle.clone(), requests).run(queue));
        Ok(TransactionalProducer { handle, tasks, doubt: None })
    }
}

fn closed<E>(_: E) -> TransactionError {
    TransactionError::Failed(Error::Closed)
}

impl TransactionalProducer {
    /// Sends nothing, unless the last transaction has yet to be aborted.
    pub async fn begin(&mut self) -> Result<Transaction<'_>, TransactionError> {
        self.clear().await?;
        Ok(Transaction { producer: self, consumed: Mutex::default(), is_ended: false })
    }

    /// Tells how the last commit ended, and asks the coordinator again if that is not known. After a commit that was
    /// cancelled or [in doubt](TransactionError::InDoubt), no transaction begins until this has told.
    pub async fn resolve(&mut self) -> Result<(), TransactionError> {
        let verdict = self.ask(Task::Resolve).await;
        self.note(verdict)
    }

    /// Waits until a dropped transaction is aborted, for about `default.api.timeout.ms` at most. A commit that is in
    /// doubt stays so.
    pub async fn close(self) -> Result<(), TransactionError> {
        self.clear().await
    }

    async fn clear(&self) -> Verdict {
        match &self.doubt {
            Some(cause) => Err(TransactionError::InDoubt(cause.clone())),
            None => self.ask(Task::Clear).await,
        }
    }

    async fn ask(&self, task: Task) -> Verdict {
        let (reply, verdict) = oneshot::channel();
        self.tasks.send((task, reply)).await.map_err(closed)?;
        verdict.await.map_err(closed)?
    }

    fn note(&mut self, verdict: Verdict) -> Verdict {
        self.doubt = if let Err(TransactionError::InDoubt(cause)) = &verdict { Some(cause.clone()) } else { None };
        verdict
    }
}

impl Transaction<'_> {
    /// Waits only for room in the buffer. The [`Delivery`] may be dropped: if any record fails, so does the commit.
    pub fn enqueue<'a, K: Format, V: Format>(
        &'a self,
        topic: &Topic<K, V>,
        key: K::Input<'a>,
        value: V::Input<'a>,
    ) -> impl Future<Output = Result<Delivery, SendError>> + Send + 'a {
        self.enqueue_with(topic, key, value, &Options { partition: None, timestamp: None, headers: &[] })
    }

    /// As [`enqueue`](Self::enqueue), with a partition, a timestamp or headers.
    pub fn enqueue_with<'a, K: Format, V: Format>(
        &'a self,
        topic: &Topic<K, V>,
        key: K::Input<'a>,
        value: V::Input<'a>,
        options: &'a Options<'a>,
    ) -> impl Future<Output = Result<Delivery, SendError>> + Send + 'a {
        let shared = &self.producer.handle.0;
        let topic = shared.buffer.lock().register(&topic.name);
        shared.enqueue::<K, V>(topic, key, value, options)
    }

    /// Makes these records' offsets part of the transaction, in place of finishing them. If it aborts, the consumer
    /// hands them out again. It can commit only while the consumer still has their partitions.
    pub fn consume<K, V>(&self, consumer: &Consumer<K, V>, records: &Records<K, V>) -> Result<()> {
        let added = Consumed::add(&mut self.consumed.lock(), consumer, records);
        added.inspect_err(|cause| self.producer.handle.0.buffer.lock().doom(cause.clone()))
    }

    /// Whether a record has failed, so that a commit would abort.
    pub fn is_doomed(&self) -> bool {
        self.producer.handle.0.buffer.lock().transaction.as_ref().is_some_and(|open| open.doom.is_some())
    }

    /// Sends what is buffered, and commits if all of it was written. If this is cancelled the commit goes on, and
    /// [`TransactionalProducer::resolve`] tells how it ended.
    pub async fn commit(mut self) -> Result<(), TransactionError> {
        let (reply, verdict) = oneshot::channel();
        let place = self.producer.tasks.reserve().await.map_err(closed)?;
        place.send((Task::Commit(std::mem::take(self.consumed.get_mut())), reply));
        (self.is_ended, self.producer.doubt) = (true, Some(Error::CommitCancelled));
        let verdict = verdict.await.unwrap_or(Err(TransactionError::InDoubt(Error::Closed)));
        self.producer.note(verdict)
    }

    /// Nothing takes effect whatever this returns. An error means that the coordinator has not confirmed it.
    pub async fn abort(mut self) -> Result<(), TransactionError> {
        self.consumed.get_mut().clear();
        let verdict = self.producer.clear().await;
        self.is_ended = true;
        verdict
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if !self.is_ended {
            self.producer.handle.0.buffer.lock().doom(Error::Aborted);
            // If the queue is full, the next `begin` or `close` aborts it.
            self.producer.tasks.try_send((Task::Clear, oneshot::channel().0)).ok();
        }
    }
}
