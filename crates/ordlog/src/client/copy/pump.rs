//! Moves the records. Fetching, sending and acknowledgements overlap, within the consumer's and the producer's buffers.

use std::collections::VecDeque;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish};
use ordlog_client::{
    Consumer, Delivery, Error, ErrorCode, Isolation, Offset, Options, Producer, Record, Records, SendError, Topic,
};
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::destination::{Destination, foreign};
use super::resume::Lane;
use super::source::{Source, at_source};
use super::stamp::{HEADER, Stamp};
use crate::client::output::progress;
use crate::client::{Failure, Outcome, refuse};

/// Markers and aborted records move the consumer without waking it, so it is looked at this often.
const GLANCE: Duration = Duration::from_millis(100);
/// How soon a change to the source's topic is noticed.
const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// Reading waits for the oldest acknowledgement beyond this.
const MAX_UNCONFIRMED: usize = 1 << 16;

#[derive(Clone, Copy)]
pub enum Until {
    /// The source's present ends, or its first open transactions.
    Ends,
    Time(Instant),
}

pub struct Pump<'a> {
    source: &'a Source,
    destination: &'a Destination,
    consumer: Consumer,
    producer: Producer,
    stop: CancellationToken,
    /// The last record of each stretch that was sent, and the offset that it must get.
    unconfirmed: VecDeque<(Delivery, i64)>,
    stamp: Vec<u8>,
    /// By partition number.
    pub lanes: Vec<Lane>,
    pub copied: u64,
    pub bar: ProgressBar,
}

impl<'a> Pump<'a> {
    pub fn start(
        source: &'a Source,
        destination: &'a Destination,
        lanes: Vec<Lane>,
        stop: CancellationToken,
    ) -> Outcome<Self> {
        let mut consumer = source.client.assign(source.topic.partition_ids())?;
        for (id, lane) in source.topic.partition_ids().zip(&lanes) {
            consumer.seek(&id, if lane.end == 0 { Offset::Start } else { Offset::At(lane.next) })?;
        }
        let producer = destination.client.producer(&Topic::new(destination.topic.name.clone()))?;
        // The next run goes on after the last record, and so would never fill a hole before it.
        producer.stop_all_on_failure();
        let bar = progress(None, "human_pos").with_finish(ProgressFinish::AndClear);
        let (unconfirmed, stamp) = Default::default();
        Ok(Self { source, destination, consumer, producer, stop, unconfirmed, stamp, lanes, copied: 0, bar })
    }

    /// Ends early at Ctrl-C. Afterwards the destination holds just what the lanes say.
    pub async fn run(&mut self, until: Until) -> Outcome {
        let pumped = self.pump(until).await;
        // The first record that failed tells why. Later ones were merely stopped.
        self.producer.flush().await.map_err(unwritten)?;
        pumped?;
        self.confirm(0).await?;
        self.source.check_unchanged().await?;
        let ends = self.destination.offsets(Offset::End).await?;
        for (number, ((id, lane), end)) in self.source.topic.partition_ids().zip(&mut self.lanes).zip(ends).enumerate()
        {
            if end > lane.end {
                return Err(foreign(&self.destination.partition(number)));
            }
            lane.read = self.consumer.position(&id).await.map_err(at_source)?;
        }
        Ok(())
    }

    /// The source's offsets that are yet to be read, those of open transactions too.
    pub async fn remaining(&self) -> Outcome<i64> {
        let admin = self.source.client.with(|config| config.isolation(Isolation::ReadUncommitted)).admin();
        let ends = admin.offsets(self.source.topic.partition_ids(), Offset::End).await.map_err(at_source)?;
        Ok(ends.values().zip(&self.lanes).map(|(end, lane)| (end - lane.read).max(0)).sum())
    }

    async fn pump(&mut self, until: Until) -> Outcome {
        let Source { client, topic } = self.source;
        let mut awaited = client.admin().offsets(topic.partition_ids(), Offset::End).await.map_err(at_source)?;
        let mut checked = Instant::now();
        while !self.stop.is_cancelled() {
            if let Ok(records) = timeout(GLANCE, self.consumer.poll()).await {
                self.send(&records.map_err(unread)?).await?;
            }
            self.confirm(MAX_UNCONFIRMED).await?;
            if checked.elapsed() >= CHECK_INTERVAL {
                self.source.check_unchanged().await?;
                checked = Instant::now();
            }
            while let Some(first) = awaited.first_entry()
                && self.consumer.position(first.key()).await.map_err(at_source)? >= *first.get()
            {
                first.remove();
            }
            match until {
                Until::Ends if awaited.is_empty() => break,
                Until::Time(time) if Instant::now() >= time => break,
                _ => {}
            }
        }
        Ok(())
    }

    async fn send(&mut self, records: &Records) -> Outcome {
        let mut rest = records.iter().peekable();
        while let Some(record) = rest.next() {
            let sent = self.enqueue(&record).await?;
            // Another writer displaces all later records, so the last of a stretch answers for the others.
            if rest.peek().is_none_or(|next| next.partition() != record.partition()) {
                self.unconfirmed.push_back(sent);
            }
        }
        self.copied += records.len() as u64;
        self.bar.set_position(self.copied);
        Ok(())
    }

    async fn enqueue(&mut self, record: &Record<'_>) -> Outcome<(Delivery, i64)> {
        let Some(lane) = self.lanes.get_mut(record.partition() as usize).filter(|lane| record.offset() >= lane.next)
        else {
            return Err(at_source(format_args!(
                "{} has started over: delete the copy and start again",
                record.source()
            )));
        };
        let stamp = Stamp { from: record.offset(), to: lane.end };
        self.destination.stamper.write(stamp, &mut self.stamp);
        let own = record.headers();
        let mut headers = Vec::with_capacity(own.len() + 1);
        for (name, value) in own {
            let Ok(name) = str::from_utf8(name) else {
                return refuse(format!("{record:?} cannot be copied: the name of a header is not UTF-8"));
            };
            headers.push((name, value));
        }
        headers.push((HEADER, Some(self.stamp.as_slice())));
        let options =
            Options { partition: Some(record.partition()), timestamp: Some(record.timestamp()), headers: &headers };
        let delivery = self.producer.enqueue_with(record.raw_key(), record.raw_value(), &options).await;
        (lane.next, lane.end) = (stamp.from + 1, stamp.to + 1);
        Ok((delivery.map_err(unwritten)?, stamp.to))
    }

    /// Checks the acknowledgements that have come, and waits until at most `allowed` are outstanding.
    async fn confirm(&mut self, allowed: usize) -> Outcome {
        loop {
            let must_wait = self.unconfirmed.len() > allowed;
            let due = self.unconfirmed.pop_front_if(|(delivery, _)| must_wait || delivery.result().is_some());
            let Some((delivery, expected)) = due else { return Ok(()) };
            let position = delivery.await.map_err(unwritten)?;
            // A broker may not tell the offset of a batch that it already had.
            if position.offset >= 0 && position.offset != expected {
                return Err(foreign(&self.destination.partition(position.partition as usize)));
            }
        }
    }
}

fn unread(error: Error) -> Failure {
    match error {
        Error::RecordsLost { partition, offset, first_kept } => at_source(format_args!(
            "{partition}: offsets {offset} to {} were deleted before they were copied; --skip-lost accepts that",
            first_kept - 1
        )),
        Error::PastEnd { partition, .. } | Error::Truncated { partition, .. } => at_source(format_args!(
            "{partition} has lost records that were already copied: delete the copy and start again"
        )),
        error => at_source(error),
    }
}

fn unwritten(error: SendError) -> Failure {
    let cure = match (error.cause(), error.cause().code()) {
        (Error::RecordTooLarge { .. }, _) => "raise it with -X, and ",
        (_, Some(ErrorCode::MessageTooLarge | ErrorCode::RecordListTooLarge)) => "raise max.message.bytes, and ",
        (_, Some(ErrorCode::InvalidTimestamp)) => "raise message.timestamp.before.max.ms or after.max.ms, and ",
        (_, Some(ErrorCode::InvalidRecord)) => "check the topic's key.partitioner and cleanup.policy, and ",
        _ => "",
    };
    Failure::Refused(format!("{error}; {cure}run the same command to resume"))
}
