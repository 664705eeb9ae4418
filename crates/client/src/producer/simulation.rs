//! The dispatcher against a model of a broker's sequence checks, over a network that loses, delays and refuses.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use ordlog_protocol::ErrorCode;
use ordlog_protocol::batch::{self, Batch, Header, following_sequence};
use ordlog_protocol::compression::Codec;
use ordlog_protocol::extension::STALE_PLACEMENT;
use tokio::time::Instant;

use super::buffer::{Buffer, Outgoing, Refusal};
use super::dispatch::{Brokers, Dispatcher, Parcel};
use super::{Delivery, Options};
use crate::net::Pool;
use crate::{Config, Error, Outcome, PartitionInfo, Result, TopicInfo};

const KEYS: u8 = 8;
/// Its sender names the partition, which is always the first.
const PINNED_KEY: u8 = 0;
const MAX_BATCH_BYTES: usize = 160;

/// A batch, and the count under which it was placed.
type Tagged = (Bytes, i32);

#[derive(Default)]
struct Log {
    /// Each record's number, and when it was written.
    records: Vec<(usize, u64)>,
    /// Batches that were placed under a lower count are refused, as by ordlog. On Kafka it stays 0.
    least_count: i32,
    /// That count as each record was written.
    counts: Vec<i32>,
    stale_batches: usize,
    recent: VecDeque<(Header, i64)>,
}

impl Log {
    fn append(&mut self, (bytes, placed_under): &Tagged, tick: u64) -> Result<i64, ErrorCode> {
        let batch = Batch::parse(bytes).unwrap();
        let header = batch.header;
        let identity = |header: &Header| (header.producer_epoch, header.base_sequence, header.last_sequence());
        if bytes.len() > MAX_BATCH_BYTES {
            return Err(ErrorCode::MessageTooLarge);
        }
        let original = self.recent.iter().find(|(stored, _)| identity(stored) == identity(&header)).map(|it| it.1);
        if (1..self.least_count).contains(placed_under) {
            self.stale_batches += 1;
            return original
                .filter(|_| self.recent.back().unwrap().0.producer_epoch == header.producer_epoch)
                .ok_or(STALE_PLACEMENT);
        }
        if let Some((last, _)) = self.recent.back() {
            let expected = if header.producer_epoch > last.producer_epoch {
                0
            } else {
                following_sequence(last.last_sequence(), 1)
            };
            if header.producer_epoch < last.producer_epoch {
                return Err(ErrorCode::InvalidProducerEpoch);
            } else if let Some(offset) = original {
                return Ok(offset);
            } else if header.base_sequence != expected {
                return Err(ErrorCode::OutOfOrderSequenceNumber);
            }
        }
        let offset = self.records.len() as i64;
        self.recent.push_back((header, offset));
        self.recent.drain(..self.recent.len().saturating_sub(5));
        self.records.extend(
            batch::Records::new(batch.payload())
                .map(|record| ((header.timestamp(record.unwrap().timestamp_delta)) as usize, tick)),
        );
        self.counts.resize(self.records.len(), self.least_count);
        Ok(offset)
    }
}

#[derive(Default)]
struct Network(VecDeque<Vec<(Parcel, Tagged)>>);

impl Brokers for Network {
    fn has_room(&mut self, _: i32) -> bool {
        self.0.len() < 5
    }

    fn problem(&self, _: i32) -> Option<Error> {
        None
    }
}

struct World {
    config: Config,
    dice: fastrand::Rng,
    now: Instant,
    tick: u64,
    buffer: Buffer,
    dispatcher: Dispatcher,
    network: Network,
    /// Batches on connections that the producer has given up.
    stragglers: Vec<(Parcel, Tagged)>,
    logs: Vec<Log>,
    is_ordlog: bool,
    accepted: Vec<(u8, Delivery)>,
}

impl World {
    fn new(seed: u64) -> Self {
        let config =
            Config::default().batch_size(200).delivery_timeout(Duration::from_secs([2, 60][seed as usize % 2]));
        let (mut buffer, mut dispatcher) = (Buffer::default(), Dispatcher::new(&config));
        buffer.register(&"topic".into());
        dispatcher.identity =
            Ok(batch::Producer { id: 1, epoch: 0, base_sequence: i32::MAX - 20, transactional: false });
        let (dice, now, network) = (fastrand::Rng::with_seed(seed), Instant::now(), Network::default());
        Self {
            config,
            dice,
            now,
            tick: 0,
            buffer,
            dispatcher,
            network,
            stragglers: Vec::new(),
            logs: Vec::new(),
            is_ordlog: seed % 8 >= 2,
            accepted: Vec::new(),
        }
    }

    fn grow(&mut self) {
        self.logs.push(Log::default());
        let least_count = if self.is_ordlog { self.logs.len() as i32 } else { 0 };
        self.logs.iter_mut().for_each(|log| log.least_count = least_count);
    }

    fn refresh(&mut self) {
        let partition = PartitionInfo { leader: Some(1), leader_epoch: 0, replicas: Vec::new(), in_sync: Vec::new() };
        let info = TopicInfo {
            name: "topic".into(),
            id: uuid::Uuid::nil(),
            internal: false,
            partitions: vec![partition; self.logs.len()],
        };
        self.buffer.topics[0].update(&info);
    }

    fn enqueue(&mut self) {
        let (key, value) = (self.dice.u8(..KEYS), vec![0; if self.dice.u8(..100) == 0 { MAX_BATCH_BYTES } else { 10 }]);
        let record = Outgoing {
            key: Some(&[key]),
            value: Some(&value),
            timestamp: self.accepted.len() as i64,
            options: &Options { partition: (key == PINNED_KEY).then_some(0), ..Options::default() },
            is_salted: false,
        };
        match self.buffer.append(&self.config, &Pool::default(), 0, &record, || self.now) {
            Ok(delivery) => self.accepted.push((key, delivery)),
            Err(refusal) => assert!(matches!(refusal, Refusal::Yield | Refusal::Fail(_))),
        }
    }

    fn dispatch(&mut self) {
        for (_, parcels) in self.dispatcher.plan(&self.config, &mut self.buffer, &mut self.network, self.now).requests {
            let sealed = parcels.into_iter().map(|parcel| {
                let attempt = self.dispatcher.pipeline(parcel.lane).attempt(parcel.ticket).unwrap();
                let bytes = attempt.batch.seal(Codec::None, attempt.producer, &Pool::default()).now_or_never();
                (parcel, (bytes.unwrap().unwrap(), attempt.batch.placed_under))
            });
            self.network.0.push_back(sealed.collect());
        }
    }

    fn answer(&mut self, faulty: bool) {
        for (parcel, bytes) in self.network.0.pop_front().unwrap_or_default() {
            let mut append = || self.logs[parcel.lane.1].append(&bytes, self.tick);
            let answer = match if faulty { self.dice.u8(..20) } else { u8::MAX } {
                0 => Err(ErrorCode::NotEnoughReplicas),
                1 => append().and(Err(ErrorCode::NotLeaderOrFollower)),
                _ => append(),
            };
            self.dispatcher.answered(
                &self.config,
                &mut self.buffer,
                parcel,
                answer.map_err(|code| Error::refused("model", code)),
                self.now,
            );
        }
    }

    fn cut(&mut self) {
        for (parcel, bytes) in self.network.0.drain(..).flatten() {
            self.dispatcher.answered(
                &self.config,
                &mut self.buffer,
                parcel,
                Err(Error::Unreachable { tried: Vec::new() }),
                self.now,
            );
            self.stragglers.extend(self.dice.bool().then_some((parcel, bytes)));
        }
    }

    fn step(&mut self) {
        self.tick += 1;
        match self.dice.u8(..100) {
            0 if self.logs.len() < 6 => self.grow(),
            1 | 2 => self.cut(),
            3 | 4 if !self.stragglers.is_empty() => {
                let (parcel, bytes) = self.stragglers.swap_remove(self.dice.usize(..self.stragglers.len()));
                self.logs[parcel.lane.1].append(&bytes, self.tick).ok();
            }
            5 | 6 => self.refresh(),
            7..15 => self.now += Duration::from_millis(self.dice.u64(..200)),
            15..30 => self.answer(true),
            30..60 => self.dispatch(),
            _ => self.enqueue(),
        }
    }

    /// Gives how many records were acknowledged, not written and unknown.
    fn check(&self) -> [usize; 3] {
        let mut written = BTreeMap::new();
        for (partition, log) in self.logs.iter().enumerate() {
            for (offset, &(number, tick)) in log.records.iter().enumerate() {
                assert!(
                    written.insert(number, (tick, partition as i32, offset as i64)).is_none(),
                    "{number} was written twice"
                );
                let home = match self.accepted[number].0 {
                    PINNED_KEY => 0,
                    key => self.config.partitioner.partition(&[key], log.counts[offset]),
                };
                assert!(!self.is_ordlog || home == partition as i32, "{number} is in the wrong partition");
            }
        }
        let (mut counts, mut latest, mut missing) = ([0; 3], [None; KEYS as usize], [false; KEYS as usize]);
        for (number, (key, delivery)) in self.accepted.iter().enumerate() {
            let (key, place) = (usize::from(*key), written.get(&number).copied());
            assert!(place.is_none() || !missing[key] && latest[key] < place, "{number} overtook a record of its key");
            (latest[key], missing[key]) = (place, place.is_none());
            match delivery.result().unwrap() {
                Ok(position) => {
                    assert_eq!(
                        place.map(|(_, partition, offset)| (partition, offset)),
                        Some((position.partition, position.offset))
                    );
                    counts[0] += 1;
                }
                Err(error) => {
                    assert!(
                        error.outcome() == Outcome::Unknown || place.is_none(),
                        "{number} was written, but: {error}"
                    );
                    assert_ne!(
                        error.cause(),
                        &Error::refused("model", STALE_PLACEMENT),
                        "{number} was not placed anew"
                    );
                    counts[1 + error.outcome() as usize] += 1;
                }
            }
        }
        assert_eq!(self.buffer.bytes, 0);
        counts
    }
}

#[test]
fn every_result_is_true_and_no_record_overtakes_its_key() {
    let (mut totals, mut stale_batches) = ([0; 3], 0);
    for seed in 0..800 {
        let mut world = World::new(seed);
        world.grow();
        world.refresh();
        (0..600).for_each(|_| world.step());
        for _ in 0..5000 {
            if world.buffer.is_settled_below(u64::MAX) {
                break;
            }
            (world.now, world.tick) = (world.now + Duration::from_millis(20), world.tick + 1);
            world.refresh();
            world.dispatch();
            world.answer(false);
        }
        println!("seed {seed}");
        totals.iter_mut().zip(world.check()).for_each(|(total, count)| *total += count);
        stale_batches += world.logs.iter().map(|log| log.stale_batches).sum::<usize>();
    }
    assert!(stale_batches > 500, "only {stale_batches} batches met a growth");
    assert!(totals.iter().all(|&total| total > 500), "the faults must reach every outcome: {totals:?}");
}
