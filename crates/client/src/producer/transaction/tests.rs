//! A transaction's batches through a growth, which Apache Kafka cannot stage.

use std::time::Duration;

use ordlog_protocol::batch::Producer;
use ordlog_protocol::extension::STALE_PLACEMENT;
use tokio::time::Instant;

use super::open::{Dialect, Open};
use crate::net::Pool;
use crate::producer::buffer::{Buffer, Outgoing};
use crate::producer::dispatch::{Brokers, Dispatcher, Parcel};
use crate::{Config, Delivery, Error, ErrorCode, Options, PartitionInfo, Result, TopicInfo};

const IDENTITY: Producer = Producer { id: 7, epoch: 3, base_sequence: 0, transactional: true };
/// Its partition of 12.
const MOVING_KEY: (&[u8], usize) = (b"acc-3", 11);

struct Reachable;

impl Brokers for Reachable {
    fn has_room(&mut self, _: i32) -> bool {
        true
    }

    fn problem(&self, _: i32) -> Option<Error> {
        None
    }
}

struct Stage {
    config: Config,
    buffer: Buffer,
    dispatcher: Dispatcher,
    now: Instant,
}

impl Stage {
    /// The transaction has written one record to the topic's only partition.
    fn new() -> Self {
        let (config, mut buffer) = (Config::default(), Buffer::default());
        buffer.register(&"topic".into());
        buffer.transaction = Some(Open::new("teller".into(), Dialect::CLASSIC, IDENTITY));
        let mut stage = Self { dispatcher: Dispatcher::new(&config), config, buffer, now: Instant::now() };
        stage.grow(1);
        stage.enqueue(None);
        assert!(stage.send().is_empty());
        stage.enrol();
        let first = stage.send()[0];
        stage.answer(first, Ok(0));
        stage
    }

    fn grow(&mut self, count: usize) {
        let partition = PartitionInfo { leader: Some(1), leader_epoch: 0, replicas: vec![1], in_sync: vec![1] };
        let partitions = vec![partition; count];
        self.buffer.topics[0].update(&TopicInfo {
            name: "topic".into(),
            id: uuid::Uuid::nil(),
            internal: false,
            partitions,
        });
    }

    fn enqueue(&mut self, partition: Option<i32>) -> Delivery {
        let options = &Options { partition, ..Options::default() };
        let record = Outgoing { key: Some(MOVING_KEY.0), value: None, timestamp: 0, options, is_salted: false };
        self.buffer.append(&self.config, &Pool::default(), 0, &record, || self.now).ok().unwrap()
    }

    fn enrol(&mut self) {
        let open = self.buffer.transaction.as_mut().unwrap();
        open.enrolled.append(&mut open.wanted);
    }

    fn send(&mut self) -> Vec<Parcel> {
        self.now += Duration::from_secs(2);
        let plan = self.dispatcher.plan(&self.config, &mut self.buffer, &mut Reachable, self.now);
        plan.requests.into_iter().flat_map(|(_, parcels)| parcels).collect()
    }

    fn answer(&mut self, parcel: Parcel, answer: Result<i64>) {
        self.dispatcher.answered(&self.config, &mut self.buffer, parcel, answer, self.now);
    }

    /// The partition and the producer of the one batch that leaves.
    fn send_one(&mut self) -> (usize, Producer) {
        let parcels = self.send();
        assert_eq!(parcels.len(), 1);
        (parcels[0].lane.1, self.dispatcher.pipeline(parcels[0].lane).attempt(parcels[0].ticket).unwrap().producer)
    }

    /// A batch is refused as stale, and the one behind it fails like this.
    fn refuse_ahead_of(&mut self, second_error: Error) -> [Delivery; 2] {
        let (placed, first) = (self.enqueue(None), self.send()[0]);
        let (pinned, second) = (self.enqueue(Some(0)), self.send()[0]);
        self.answer(first, Err(Error::refused("topic", STALE_PLACEMENT)));
        self.answer(second, Err(second_error));
        self.grow(12);
        [placed, pinned]
    }
}

#[test]
fn a_refused_batch_gives_back_its_sequences_and_waits_for_its_new_partition_to_be_added() {
    let mut stage = Stage::new();
    stage.refuse_ahead_of(Error::refused("topic", ErrorCode::OutOfOrderSequenceNumber));
    assert_eq!(stage.send_one(), (0, Producer { base_sequence: 1, ..IDENTITY }));
    stage.enrol();
    assert_eq!(stage.send_one(), (MOVING_KEY.1, IDENTITY));
}

#[test]
fn sequences_that_may_still_be_on_their_way_are_never_used_again() {
    let mut stage = Stage::new();
    let deliveries = stage.refuse_ahead_of(Error::Connection { address: "broker".into(), cause: "it broke".into() });
    assert!(stage.send().is_empty() && stage.buffer.transaction.as_ref().unwrap().doom.is_some());
    assert!(deliveries.iter().all(|delivery| matches!(delivery.result(), Some(Err(_)))));
}

#[test]
fn outside_a_transaction_a_batch_that_the_next_leader_lacks_starts_a_new_epoch() {
    let (mut stage, identity) = (Stage::new(), Producer { transactional: false, ..IDENTITY });
    (stage.buffer.transaction, stage.dispatcher) = (None, Dispatcher::new(&stage.config));
    stage.dispatcher.identity = Ok(identity);
    stage.enqueue(None);
    for code in [ErrorCode::NotLeaderOrFollower, ErrorCode::OutOfOrderSequenceNumber] {
        let parcel = stage.send()[0];
        stage.answer(parcel, Err(Error::refused("topic", code)));
        stage.grow(1);
    }
    assert_eq!(stage.send_one(), (0, Producer { epoch: identity.epoch + 1, ..identity }));
}
