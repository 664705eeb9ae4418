//! Reading records.

mod commit;
mod consumed;
pub(crate) mod embedded;
mod fetch;
mod fetched;
mod fetcher;
mod locate;
mod member;
mod progress;
mod records;
mod scan;
mod state;
mod steering;
mod subscription;

use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

pub use commit::PendingCommit;
use commit::{Committer, Scope};
pub(crate) use consumed::Consumed;
use fetched::Collector;
use fetcher::Fetcher;
use member::Member;
use ordlog_protocol::compression::Inflater;
use parking_lot::Mutex;
pub use records::{Iter, Record, Records};
pub use scan::{Extents, Step};
use state::{Shared, State};
pub use subscription::Subscription;
use tokio::sync::{Notify, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::config::require;
use crate::net::Identity;
use crate::topic::Formats;
use crate::{Client, Commit, Error, Offset, Raw, Result, TopicPartition};

/// How long a consumer that always has records may keep the runtime's other tasks waiting.
const TIME_SLICE: Duration = Duration::from_millis(1);

#[derive(Debug)]
#[non_exhaustive]
pub enum Event<K = Raw, V = Raw> {
    /// At least one record.
    Records(Records<K, V>),
    Rebalance(Rebalance),
    /// Everything that the partition held a moment ago has been handed out.
    AtEnd(TopicPartition),
}

#[derive(Debug)]
pub enum Rebalance {
    /// These partitions are new, and none of their records has been handed out. Now is the time to seek.
    Assigned(Vec<TopicPartition>),
    Revoking(Revocation),
    /// These partitions may have another owner already, and nothing more is committed for them.
    Lost(Vec<TopicPartition>),
}

/// Partitions that deliver no more records, and are about to go to another member. Dropping this commits what is
/// finished, under `enable.auto.commit`, and lets them go: keep it while work on them is still running.
#[derive(Debug)]
pub struct Revocation {
    pub partitions: Vec<TopicPartition>,
    _release: Option<oneshot::Sender<()>>,
}

type Listener = Box<dyn FnMut(&Rebalance) + Send>;

/// Reads records, and commits those that the application has [finished](Record::finish). A crash can thus repeat a
/// record, but never skip one.
///
/// Fetching, heartbeats and rebalances run in the background. Dropping a consumer returns at once, and it commits and
/// leaves while the runtime lives; only [`close`](Self::close) tells how that went.
///
/// ```
/// use ordlog_client::{Event, Offset, Rebalance, Topic};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let broker = ordlog_broker::Broker::temporary().await?;
/// # let client = ordlog_client::Client::connect(broker.bootstrap_servers()).await?;
/// let orders = Topic::<(), i32>::new("orders");
/// # for number in 0..3 { client.producer(&orders)?.send((), number).await?; }
/// let mut consumer = client.consumer(&orders, "billing")?;
/// let first = loop {
///     match consumer.next_event().await? {
///         // An application that keeps its offsets in a database would look them up here.
///         Event::Rebalance(Rebalance::Assigned(partitions)) => consumer.seek(&partitions[0], Offset::At(2))?,
///         Event::Records(records) => break records,
///         _ => {}
///     }
/// };
/// assert_eq!(first.iter().next().unwrap().value()?, 2);
/// first.finish();
/// consumer.commit().await?;
/// # Ok(())
/// # }
/// ```
pub struct Consumer<K = Raw, V = Raw> {
    shared: Arc<Shared>,
    /// In mutexes only to be `Sync`: they are reached through `&mut self`.
    inflater: Mutex<Inflater>,
    listener: Mutex<Option<Listener>>,
    busy_since: Option<Instant>,
    _fetcher: AbortOnDropHandle<()>,
    /// The group's task, which winds up when the sender is dropped.
    group: Option<(oneshot::Sender<()>, JoinHandle<Result<()>>)>,
    formats: Formats<K, V>,
}

impl<K, V> Consumer<K, V> {
    pub(crate) fn start(client: &Client, subscription: Option<Subscription>) -> Result<Self> {
        client.config.check_consumer()?;
        let group = client.config.group_id.clone();
        require(group.as_deref() != Some(""), "group.id is empty")?;
        // Brokers tell groups' fetches apart by their client id.
        let default_id = group.as_ref().map(|group| format!("ordlog-{group}"));
        let client =
            client.with(|config| crate::Config { client_id: config.client_id.clone().or(default_id), ..config });
        let shared = Arc::new(Shared {
            committer: group
                .as_ref()
                .map(|group| Committer::new(&client, group, subscription.is_none().then(Identity::outsider))),
            state: Mutex::new(State { subscription, away_since: Some(Instant::now()), ..State::default() }),
            client,
            ready: Notify::new(),
            wake_fetcher: Notify::new(),
            changed: Notify::new(),
        });
        let (stop, stopped) = oneshot::channel();
        Ok(Self {
            inflater: Mutex::default(),
            listener: Mutex::new(None),
            busy_since: None,
            _fetcher: AbortOnDropHandle::new(tokio::spawn(Fetcher::run(shared.clone()))),
            group: group.map(|_| (stop, tokio::spawn(take_part(shared.clone(), stopped)))),
            shared,
            formats: PhantomData,
        })
    }

    /// Waits for up to `max.poll.records` records. Cancelling it loses nothing.
    ///
    /// Partitions are revoked only during this call, so finish the last records before making it. After an error
    /// about one partition the others go on, and that one fails again each second until it is moved or paused.
    pub async fn poll(&mut self) -> Result<Records<K, V>> {
        loop {
            if let Event::Records(records) = self.next_event().await? {
                return Ok(records);
            }
        }
    }

    /// As [`poll`](Self::poll), but also tells of rebalances and of partitions' ends, which leaves room to seek, commit
    /// or await other work in between.
    pub async fn next_event(&mut self) -> Result<Event<K, V>> {
        let shared = &*self.shared;
        let _presence = Presence::enter(shared);
        if self.busy_since.take_if(|since| since.elapsed() > TIME_SLICE).is_some() {
            tokio::task::yield_now().await;
        }
        let event = loop {
            if let Some(event) = hand_out(shared, self.inflater.get_mut()) {
                break event;
            }
            self.busy_since = None;
            shared.ready.notified().await;
        };
        self.busy_since.get_or_insert_with(Instant::now);
        if let (Ok(Event::Rebalance(rebalance)), Some(listener)) = (&event, self.listener.get_mut()) {
            listener(rebalance);
        }
        event
    }

    /// Has `listener` called with each rebalance, from within `poll`, `next_event` and `close`.
    pub fn on_rebalance(&mut self, listener: impl FnMut(&Rebalance) + Send + 'static) {
        *self.listener.get_mut() = Some(Box::new(listener));
    }

    /// Changes the topics of a consumer that began with a subscription.
    pub fn subscribe(&mut self, subscription: Subscription) -> Result<()> {
        self.shared.update(|state| {
            require(state.subscription.is_some(), "a consumer that began with assign cannot subscribe")?;
            (state.subscription, state.topics, state.resubscribed) = (Some(subscription), None, true);
            Ok(())
        })
    }

    /// Gives up every partition and leaves the group, during the next `poll`.
    pub fn unsubscribe(&mut self) -> Result<()> {
        self.subscribe(Subscription::topics([""; 0]))
    }

    /// Changes the partitions of a consumer that began with [`Client::assign`]. Commit first: those that go are not.
    pub fn assign(&mut self, partitions: impl IntoIterator<Item = TopicPartition>) -> Result<()> {
        let wanted: BTreeSet<_> = partitions.into_iter().collect();
        self.shared.update(|state| {
            require(state.subscription.is_none(), "a consumer that began with a subscription cannot assign")?;
            state.remove(|id| !wanted.contains(id));
            state.add(wanted);
            Ok(())
        })
    }

    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.shared.state.lock().partitions.keys().cloned().collect()
    }

    /// Reads a partition from another place. The next commit moves the group there, past unfinished records too.
    pub fn seek(&mut self, partition: &TopicPartition, offset: Offset) -> Result<()> {
        require(!matches!(offset, Offset::At(..0)), "an offset cannot be negative")?;
        self.shared.update(|state| state.seek(partition, offset))
    }

    /// The next offset that `poll` will hand out, once that is known.
    pub async fn position(&self, partition: &TopicPartition) -> Result<i64> {
        let known = self
            .shared
            .until(|state| state.partition(partition).map(|held| held.tenure.progress.lock().position).transpose());
        let limit = self.shared.client.config.api_timeout;
        let unknown = |_| Err(Error::refused(partition, crate::ErrorCode::OffsetNotAvailable).after(limit));
        Ok(timeout(limit, known).await.unwrap_or_else(unknown)?.offset)
    }

    /// Stops handing out this partition's records, until [`resume`](Self::resume) or until it is revoked.
    pub fn pause(&mut self, partition: &TopicPartition) -> Result<()> {
        self.shared.update(|state| {
            state.discard(|id| id == partition);
            state.partition(partition).map(|partition| partition.paused = true)
        })
    }

    pub fn resume(&mut self, partition: &TopicPartition) -> Result<()> {
        self.shared.update(|state| {
            state.partition(partition).map(|partition| (partition.paused, partition.answered) = (false, false))
        })
    }

    /// Commits each partition up to its first unfinished record.
    pub async fn commit(&self) -> Result<()> {
        self.shared.commit(Scope::Finished).await
    }

    /// As [`commit`](Self::commit), without waiting. Calls that pile up share one request.
    pub fn commit_in_background(&self) -> Result<PendingCommit> {
        self.shared.commit_in_background()
    }

    /// Commits these next offsets as they are, which finishes the records before them.
    pub async fn commit_offsets(
        &self,
        offsets: impl IntoIterator<Item = (TopicPartition, impl Into<Commit>)>,
    ) -> Result<()> {
        let commits: BTreeMap<_, Commit> = offsets.into_iter().map(|(id, commit)| (id, commit.into())).collect();
        require(commits.values().all(|commit| commit.offset >= 0), "an offset cannot be negative")?;
        self.shared.commit(Scope::Given(&commits)).await
    }

    /// Commits what is finished, under `enable.auto.commit`, and leaves the group. It gives up after about
    /// `default.api.timeout.ms`.
    pub async fn close(mut self) -> Result<()> {
        let partitions = self.assignment();
        if let Some(listener) = self.listener.get_mut().as_mut().filter(|_| !partitions.is_empty()) {
            listener(&Rebalance::Revoking(Revocation { partitions, _release: None }));
        }
        let Some((stop, task)) = self.group.take() else { return Ok(()) };
        drop(stop);
        task.await.unwrap_or(Err(Error::Closed))
    }
}

fn hand_out<K, V>(shared: &Shared, inflater: &mut Inflater) -> Option<Result<Event<K, V>>> {
    let Client { config, cluster } = &shared.client;
    let mut state = shared.state.lock();
    let was_full = state.buffered_bytes > config.fetch_max_bytes;
    let collector = Collector { config, pool: &cluster.pool, inflater, index: Default::default(), inflated_bytes: 0 };
    let event = state.hand_out(collector, Instant::now());
    if was_full && state.buffered_bytes <= config.fetch_max_bytes || matches!(event, Some(Err(_))) {
        shared.wake_fetcher.notify_one();
    }
    event
}

/// Marks the time that the application spends waiting for records, which does not count as being away.
struct Presence<'a>(&'a Shared);

impl<'a> Presence<'a> {
    fn enter(shared: &'a Shared) -> Self {
        let mut state = shared.state.lock();
        state.away_since = None;
        if state.lease.is_none() {
            // A member that left for being away joins again.
            shared.changed.notify_waiters();
        }
        Self(shared)
    }
}

impl Drop for Presence<'_> {
    fn drop(&mut self) {
        self.0.state.lock().away_since = Some(Instant::now());
    }
}

/// Everything that a consumer does with its group, until `stopped`.
async fn take_part(shared: Arc<Shared>, stopped: oneshot::Receiver<()>) -> Result<()> {
    let (committer, config) = (shared.committer()?, &shared.client.config);
    let member = Member::new(&shared, committer);
    let work = async {
        tokio::join!(member.run(), shared.commit_periodically());
        std::future::pending().await
    };
    // The member goes on meanwhile, since the last commit may have to wait for a rebalance to end.
    let last_commit = async {
        stopped.await.ok();
        let commit = async {
            committer.settled().await;
            if config.auto_commit { shared.commit(Scope::Finished).await } else { Ok(()) }
        };
        let late = |_| {
            Err(Error::refused(&committer.coordinator, crate::ErrorCode::CoordinatorNotAvailable)
                .after(config.api_timeout))
        };
        timeout(config.api_timeout, commit).await.unwrap_or_else(late)
    };
    let result = tokio::select! {
        never = work => never,
        result = last_commit => result,
    };
    member.leave().await;
    result
}
