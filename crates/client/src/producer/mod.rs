//! Writing records.

mod batch;
mod buffer;
mod delivery;
mod dispatch;
mod growth;
mod pipeline;
mod placement;
mod request;
mod runaway;
mod sender;
#[cfg(test)]
mod simulation;
mod transaction;
mod turns;

use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use buffer::{Buffer, Outgoing, Refusal};
pub use delivery::{Delivery, Position};
use ordlog_protocol::extension::SALTED_HEADER;
use parking_lot::Mutex;
use sender::Sender;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};
pub use transaction::{Transaction, TransactionError, TransactionalProducer};
use turns::Place;

use crate::net::later;
use crate::topic::Formats;
use crate::{Client, Error, ErrorCode, Format, Raw, Result, SendError, Topic};

/// What a record may have besides its key and value.
#[derive(Debug, Clone, Copy, Default)]
pub struct Options<'a> {
    /// Overrides the partitioner.
    pub partition: Option<i32>,
    /// Milliseconds since 1970. By default, now.
    pub timestamp: Option<i64>,
    /// Names may repeat, and the order is kept.
    pub headers: &'a [(&'a str, Option<&'a [u8]>)],
}

/// Writes records to a topic: once each, and each key's in the order in which their sends were first polled.
///
/// When a record fails for good, its key is stopped: the key's later records fail with [`Error::KeyStopped`] until
/// [`resume`](Self::resume), so that none takes effect without the one before it.
///
/// Clones share one buffer. Dropping the last one returns at once, and what is buffered is still sent while the
/// runtime lives; only [`close`](Self::close) tells how that went.
///
/// ```
/// use ordlog_client::{Error, Outcome, Topic};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let broker = ordlog_broker::Broker::temporary().await?;
/// # let client = ordlog_client::Client::connect(broker.bootstrap_servers()).await?;
/// let producer = client.producer(&Topic::<String, String>::new("orders"))?;
/// let error = producer.send("order-1", &"x".repeat(2 << 20)).await.unwrap_err();
/// assert_eq!(error.outcome(), Outcome::NotWritten);
/// assert_eq!(producer.send("order-1", "paid").await.unwrap_err().cause(), &Error::KeyStopped);
///
/// producer.resume("order-1");
/// let placed = producer.enqueue("order-1", "placed").await?;
/// let paid = producer.enqueue("order-1", "paid").await?;
/// assert_eq!(placed.await?.offset + 1, paid.await?.offset);
/// # Ok(())
/// # }
/// ```
pub struct Producer<K = Raw, V = Raw> {
    handle: Arc<Handle>,
    topic: usize,
    formats: Formats<K, V>,
}

struct Shared {
    client: Client,
    buffer: Mutex<Buffer>,
    /// Wakes the background task.
    wake: Notify,
    /// Tells of results and of metadata.
    progress: Notify,
    /// Tells that batches wait for their partitions to be added to the transaction.
    enrol: Notify,
}

struct Handle(Arc<Shared>);

impl Handle {
    fn start(client: &Client, buffer: Buffer) -> Self {
        let shared = Arc::new(Shared {
            client: client.clone(),
            buffer: Mutex::new(buffer),
            wake: Notify::new(),
            progress: Notify::new(),
            enrol: Notify::new(),
        });
        tokio::spawn(Sender::new(shared.clone()).run());
        Self(shared)
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl<K: Format, V: Format> Producer<K, V> {
    pub(crate) fn start(client: &Client, topic: &Topic<K, V>) -> Result<Self> {
        client.config.check_producer()?;
        let mut buffer = Buffer::default();
        // The background task's first request for metadata must already name the topic.
        buffer.register(&topic.name);
        Ok(Self::attach(Arc::new(Handle::start(client, buffer)), topic))
    }

    fn attach(handle: Arc<Handle>, topic: &Topic<K, V>) -> Self {
        let topic = handle.0.buffer.lock().register(&topic.name);
        handle.0.wake.notify_one();
        Self { handle, topic, formats: PhantomData }
    }

    /// A producer for another topic, which shares this one's buffer, connections and requests.
    pub fn for_topic<L: Format, W: Format>(&self, topic: &Topic<L, W>) -> Producer<L, W> {
        Producer::attach(self.handle.clone(), topic)
    }

    /// Writes one record and waits for its acknowledgement. If this is cancelled, the record may still be written.
    pub async fn send<'a>(&'a self, key: K::Input<'a>, value: V::Input<'a>) -> Result<Position, SendError> {
        self.enqueue(key, value).await?.await
    }

    /// Waits for room in the buffer now, and leaves the acknowledgement to the [`Delivery`]. If this is cancelled,
    /// the record was not accepted.
    #[inline]
    pub fn enqueue<'a>(
        &'a self,
        key: K::Input<'a>,
        value: V::Input<'a>,
    ) -> impl Future<Output = Result<Delivery, SendError>> + Send + 'a {
        self.enqueue_with(key, value, &Options { partition: None, timestamp: None, headers: &[] })
    }

    /// As [`enqueue`](Self::enqueue), with a partition, a timestamp or headers.
    #[inline]
    pub fn enqueue_with<'a>(
        &'a self,
        key: K::Input<'a>,
        value: V::Input<'a>,
        options: &'a Options<'a>,
    ) -> impl Future<Output = Result<Delivery, SendError>> + Send + 'a {
        self.handle.0.enqueue::<K, V>(self.topic, key, value, options)
    }

    /// From now on, an accepted record that fails stops all of this topic's later ones, with any key or none, until
    /// [`resume_all`](Self::resume_all). Each partition then holds its records up to some point, without a hole.
    pub fn stop_all_on_failure(&self) {
        self.handle.0.buffer.lock().topics[self.topic].stops_whole = true;
    }

    /// Accepts this key's records again after one of them failed.
    pub fn resume(&self, key: K::Input<'_>) {
        if let Ok(Some(key)) = K::encode(key) {
            self.handle.0.buffer.lock().topics[self.topic].resume(Some(key.as_ref()));
        }
    }

    /// Accepts every key of this topic again.
    pub fn resume_all(&self) {
        self.handle.0.buffer.lock().topics[self.topic].resume(None);
    }

    /// Sends what is buffered and waits for its results. The error is that of the first accepted record that has
    /// failed since the last flush.
    pub async fn flush(&self) -> Result<(), SendError> {
        self.handle.0.flush().await
    }

    /// Refuses further records, from clones too, and flushes. It takes at most about `delivery.timeout.ms`.
    pub async fn close(self) -> Result<(), SendError> {
        self.handle.0.close();
        self.flush().await
    }
}

impl<K, V> Clone for Producer<K, V> {
    fn clone(&self) -> Self {
        Self { handle: self.handle.clone(), ..*self }
    }
}

impl Shared {
    #[inline]
    fn enqueue<'a, K: Format, V: Format>(
        &'a self,
        topic: usize,
        key: K::Input<'a>,
        value: V::Input<'a>,
        options: &'a Options<'a>,
    ) -> impl Future<Output = Result<Delivery, SendError>> + Send + 'a {
        let (key, value) = (K::encode(key), V::encode(value));
        async move {
            let unencodable = |key, cause: &crate::FormatError| {
                self.buffer.lock().reject(topic, key, Error::Encode(cause.to_string()))
            };
            let key = key.as_ref().map_err(|cause| unencodable(None, cause))?.as_ref().map(AsRef::as_ref);
            let value = value.as_ref().map_err(|cause| unencodable(key, cause))?.as_ref().map(AsRef::as_ref);
            let is_salted = options.partition.is_none()
                && key.is_some_and(|key| self.client.config.salted_keys.iter().any(|salted| salted == key));
            let record = Outgoing { key, value, timestamp: options.timestamp.unwrap_or_else(now), options, is_salted };
            if is_salted {
                return Box::pin(self.append_salted(topic, &record)).await;
            }
            match self.append(topic, &record, false) {
                Ok(delivery) => Ok(delivery),
                Err(refusal) => Box::pin(self.append_later(topic, &record, refusal)).await,
            }
        }
    }

    async fn flush(&self) -> Result<(), SendError> {
        let end = self.buffer.lock().flush();
        self.wake.notify_one();
        loop {
            let progress = self.progress.notified();
            if let Some(mut buffer) = Some(self.buffer.lock()).filter(|buffer| buffer.is_settled_below(end)) {
                return buffer.failure.take().map_or(Ok(()), Err);
            }
            progress.await;
        }
    }

    fn append(&self, topic: usize, record: &Outgoing, has_turn: bool) -> Result<Delivery, Refusal> {
        let mut buffer = self.buffer.lock();
        if !has_turn && buffer.turns.is_taken(topic, record.key) {
            return Err(Refusal::Yield);
        }
        let result = buffer.append(&self.client.config, &self.client.cluster.pool, topic, record, Instant::now);
        if std::mem::take(&mut buffer.changed) {
            drop(buffer);
            self.wake.notify_one();
        }
        result
    }

    /// The header tells the broker and the doctor that the key is spread on purpose.
    async fn append_salted(&self, topic: usize, record: &Outgoing<'_>) -> Result<Delivery, SendError> {
        let headers = [record.options.headers, &[(SALTED_HEADER, None)]].concat();
        let record = Outgoing { options: &Options { headers: &headers, ..*record.options }, ..*record };
        match self.append(topic, &record, false) {
            Ok(delivery) => Ok(delivery),
            Err(refusal) => self.append_later(topic, &record, refusal).await,
        }
    }

    async fn append_later(&self, topic: usize, record: &Outgoing<'_>, first: Refusal) -> Result<Delivery, SendError> {
        let (config, start, place) = (&self.client.config, Instant::now(), Place::take(self, topic, record.key));
        // Those ahead began earlier and have the same limit, so this wait ends within it.
        let _turn = place.turn().await;
        if let Refusal::Yield = first {
            tokio::task::yield_now().await;
        }
        // A refresh that is already under way may be stale too.
        let fresh = self.buffer.lock().refreshes + 2;
        let cause = loop {
            let progress = pin!(self.progress.notified());
            let obstacle = match self.append(topic, record, true) {
                Ok(delivery) => return Ok(delivery),
                Err(Refusal::Yield) => continue,
                Err(Refusal::Throttle(until)) if until > later(start, config.max_block) => break Error::KeyRateLimit,
                Err(Refusal::Throttle(until)) => {
                    tokio::time::sleep_until(until).await;
                    continue;
                }
                Err(Refusal::Stale(cause)) if self.buffer.lock().refreshes < fresh => *cause,
                Err(Refusal::Fail(cause) | Refusal::Stale(cause)) => break *cause,
                Err(Refusal::Wait(cause)) => *cause,
            };
            if obstacle != Error::BufferFull {
                self.buffer.lock().wants_metadata = true;
                self.wake.notify_one();
            }
            let is_missing = obstacle.code() == Some(ErrorCode::UnknownTopicOrPartition);
            let limit = if is_missing { config.max_block.min(config.topic_wait) } else { config.max_block };
            if timeout_at(later(start, limit), progress).await.is_err() {
                break obstacle.after(limit);
            }
        };
        Err(self.buffer.lock().reject(topic, record.key, cause))
    }

    fn close(&self) {
        let mut buffer = self.buffer.lock();
        buffer.closed = true;
        buffer.flush();
        self.wake.notify_one();
        self.progress.notify_waiters();
    }
}

#[inline]
fn now() -> i64 {
    SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_secs() as i64 * 1000 + i64::from(since.subsec_millis()))
}
