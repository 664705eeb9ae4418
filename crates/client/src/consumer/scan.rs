//! Looks at stored records without a group, and reads little more than is asked for.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use futures_util::future::join_all;
use ordlog_protocol::ErrorCode;
use ordlog_protocol::compression::Inflater;
use ordlog_protocol::extension::INSPECTOR_ID;
use ordlog_protocol::messages::fetch_response::PartitionData;
use tokio::time::{Instant, sleep};

use super::fetch::{Fetch, Wanted, fetched, visible_end};
use super::fetched::Collector;
use super::progress::{Cursor, Tenure};
use super::state::drain;
use super::{Record, Records};
use crate::error::check;
use crate::net::{Connection, backoff};
use crate::{Client, Error, Offset, Result, TopicPartition};

/// A partition's first fetch. Each further one is four times as large, up to `max.partition.fetch.bytes`.
const FIRST_BYTES: usize = 1 << 10;

/// The offsets to look at in each partition.
pub type Extents = BTreeMap<TopicPartition, Range<i64>>;

/// How a [scan](Client::scan) goes on after a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    Next,
    /// Leave out the rest of this partition.
    Skip,
    Stop,
}

struct Unread {
    id: TopicPartition,
    offsets: Range<i64>,
    bytes: usize,
}

struct Scan<F> {
    client: Client,
    visit: F,
    unread: VecDeque<Unread>,
    connections: HashMap<i32, Connection>,
    inflater: Inflater,
    is_stopped: bool,
    /// Those that retention may have overtaken.
    out_of_range: Vec<Unread>,
    /// One that may pass, and the first that will not.
    failure: Option<Error>,
    fatal: Option<Error>,
}

impl Client {
    /// Shows `visit` the records in these extents, in order within each partition. It joins no group, commits nothing,
    /// and passes over records that retention deletes meanwhile. A partition that cannot be read is an error once the
    /// others are done.
    pub async fn scan(&self, extents: Extents, visit: impl FnMut(&Record) -> Step) -> Result<()> {
        let client = self.with(|config| config.group_id(None).client_id(Some(INSPECTOR_ID.into())));
        let extents = extents.into_iter().filter(|(_, offsets)| !offsets.is_empty());
        let unread = extents.map(|(id, offsets)| Unread { id, offsets, bytes: FIRST_BYTES }).collect();
        let (connections, inflater, out_of_range) = Default::default();
        Scan {
            client,
            visit,
            unread,
            connections,
            inflater,
            is_stopped: false,
            out_of_range,
            failure: None,
            fatal: None,
        }
        .run()
        .await
    }
}

impl<F: FnMut(&Record) -> Step> Scan<F> {
    async fn run(mut self) -> Result<()> {
        let (mut failures, mut last_progress) = (0, Instant::now());
        while !self.unread.is_empty() && !self.is_stopped {
            if self.round().await {
                (failures, last_progress) = (0, Instant::now());
            }
            self.catch_up_with_retention().await?;
            let Some(failure) = self.failure.take() else { continue };
            let Client { cluster, config } = &self.client;
            if last_progress.elapsed() > config.api_timeout {
                return Err(failure.after(config.api_timeout));
            }
            sleep(backoff(config, failures) * u32::from(failures > 0)).await;
            failures += 1;
            let mut topics: Vec<_> = self.unread.iter().map(|unread| unread.id.topic.clone()).collect();
            topics.sort_unstable();
            topics.dedup();
            for (name, topic) in cluster.describe(Some(&topics), false).await.unwrap_or_default() {
                if topic.is_err_and(|error| error.code() == Some(ErrorCode::UnknownTopicOrPartition)) {
                    self.unread.retain(|unread| unread.id.topic != name);
                }
            }
        }
        self.fatal.map_or(Ok(()), Err)
    }

    /// Fetches for as many partitions as `fetch.max.bytes` covers, and tells whether any was answered.
    async fn round(&mut self) -> bool {
        let client = self.client.clone();
        let (mut fetches, mut bytes) = (BTreeMap::<i32, (Fetch, Vec<Unread>)>::new(), 0);
        for _ in 0..self.unread.len() {
            let Some(unread) = self.unread.pop_front_if(|_| bytes < client.config.fetch_max_bytes.max(1)) else {
                break;
            };
            match self.locate(&unread) {
                Ok((node, wanted)) => {
                    let new = || (Fetch { node, number: 0, wanted: Vec::new() }, Vec::new());
                    let (fetch, asked) = fetches.entry(node).or_insert_with(new);
                    bytes += unread.bytes;
                    fetch.wanted.push(wanted);
                    asked.push(unread);
                }
                Err(error) => self.retry(unread, error),
            }
        }
        let sending = fetches.values_mut().map(|(fetch, _)| {
            let connection = self.connections.remove(&fetch.node);
            fetch.send(&client, connection)
        });
        let responses = join_all(sending.collect::<Vec<_>>()).await;
        let mut is_answered = false;
        for ((fetch, asked), response) in fetches.into_values().zip(responses) {
            let response = response.map(|(connection, response)| {
                self.connections.insert(fetch.node, connection);
                response
            });
            for ((wanted, answer), unread) in fetch.answers(&response).zip(asked) {
                match answer.and_then(|answer| check(answer.error_code, &unread.id).map(|()| answer)) {
                    Ok(answer) => {
                        is_answered = true;
                        let failure = self.read(unread, &wanted.tenure, answer).err();
                        self.fatal = self.fatal.take().or(failure);
                    }
                    Err(error) if error.code() == Some(ErrorCode::OffsetOutOfRange) => self.out_of_range.push(unread),
                    Err(error) => self.retry(unread, error),
                }
            }
        }
        is_answered
    }

    fn locate(&self, Unread { id, offsets, bytes }: &Unread) -> Result<(i32, Wanted)> {
        let leaderless = || Error::refused(id, ErrorCode::LeaderNotAvailable);
        let topic = self.client.cluster.cached(&id.topic).ok_or_else(leaderless)?;
        let partition = topic.partition(id)?;
        let (cursor, tenure) =
            (Cursor { offset: offsets.start, epoch: -1 }, Tenure { id: id.clone(), progress: Default::default() });
        tenure.progress.lock().position = Some(cursor);
        let wanted = Wanted {
            tenure: Arc::new(tenure),
            cursor,
            topic_id: topic.id,
            leader_epoch: partition.leader_epoch,
            max_bytes: *bytes,
            served: 0,
            answered: false,
        };
        Ok((partition.leader.ok_or_else(leaderless)?, wanted))
    }

    fn retry(&mut self, unread: Unread, error: Error) {
        if error.is_retriable() {
            self.unread.push_back(unread);
            self.failure = Some(error);
        } else {
            self.fatal.get_or_insert(error);
        }
    }

    fn read(&mut self, mut unread: Unread, tenure: &Arc<Tenure>, answer: &PartitionData) -> Result<()> {
        let Client { cluster, config } = &self.client;
        if let Some((mut batches, after)) = fetched(config, &unread.id, unread.offsets.start, answer)? {
            while !batches.is_drained() && !self.is_stopped {
                let (pool, inflater, index) = (&cluster.pool, &mut self.inflater, Default::default());
                let mut out = Collector { config, pool, inflater, index, inflated_bytes: 0 };
                drain(&mut batches, tenure, &mut out)?;
                for record in &Records::new(out.index) {
                    let step = if record.offset() < unread.offsets.end { (self.visit)(&record) } else { Step::Skip };
                    if step != Step::Next {
                        self.is_stopped = step == Step::Stop;
                        return Ok(());
                    }
                }
            }
            unread.offsets.start = after.offset;
        }
        unread.offsets.end = unread.offsets.end.min(visible_end(config, answer));
        unread.bytes = (4 * unread.bytes).min(config.partition_fetch_bytes);
        self.unread.extend((!unread.offsets.is_empty()).then_some(unread));
        Ok(())
    }

    async fn catch_up_with_retention(&mut self) -> Result<()> {
        let ids: Vec<_> = self.out_of_range.iter().map(|unread| unread.id.clone()).collect();
        let starts = self.client.admin().offsets(ids, Offset::Start).await?;
        for mut unread in self.out_of_range.drain(..) {
            if let Some(&start) = starts.get(&unread.id).filter(|&&start| start > unread.offsets.start) {
                unread.offsets.start = start;
                self.unread.extend((!unread.offsets.is_empty()).then_some(unread));
            }
        }
        Ok(())
    }
}
