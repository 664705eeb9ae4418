use std::collections::BTreeSet;

use ordlog_protocol::ErrorCode::{self, InvalidProducerEpoch, OutOfOrderSequenceNumber};
use ordlog_protocol::batch::{BatchBuilder, Header, Producer};
use ordlog_protocol::compression::Codec;
use ordlog_storage::producers::{Admission, Producers};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

/// A partition that keeps only its end.
#[derive(Default)]
struct Partition {
    producers: Producers,
    end: i64,
    now_ms: i64,
    after_refusal: bool,
}

impl Partition {
    fn with_records() -> Self {
        Self { end: 100, ..Self::default() }
    }

    /// The offset that the producer is told.
    fn send(&mut self, id: i64, epoch: i16, base_sequence: i32, count: i32) -> Result<i64, ErrorCode> {
        let producer = Producer { id, epoch, base_sequence, transactional: false };
        let empty = BatchBuilder::with_capacity(0).finish(Codec::None, producer).unwrap();
        let header = Header { last_offset_delta: count - 1, record_count: count, ..Header::parse(&empty).unwrap() };
        match self.producers.admit(&header, self.end, self.now_ms, self.after_refusal)? {
            Admission::Duplicate { base_offset } => Ok(base_offset),
            Admission::New => {
                self.end += i64::from(count);
                Ok(self.end - i64::from(count))
            }
        }
    }

    fn last_batches(&self) -> BTreeSet<i64> {
        self.producers.last_batches().into_iter().collect()
    }

    fn reload(&mut self) {
        self.producers = postcard::from_bytes(&postcard::to_stdvec(&self.producers).unwrap()).unwrap();
    }
}

#[test]
fn a_batch_without_a_producer_is_always_new_and_never_remembered() {
    let mut partition = Partition { after_refusal: true, ..Partition::default() };
    assert_eq!([(); 2].map(|()| partition.send(-1, -1, -1, 1)), [Ok(0), Ok(1)]);
    assert_eq!(partition.last_batches(), BTreeSet::new());
}

#[test]
fn an_unknown_producer_must_start_at_0_in_a_new_partition_and_after_a_refusal() {
    for mut partition in [Partition::default(), Partition { after_refusal: true, ..Partition::with_records() }] {
        let end = partition.end;
        assert_eq!(partition.send(1, 0, 1, 1), Err(OutOfOrderSequenceNumber));
        assert_eq!([0, 1].map(|sequence| partition.send(1, 0, sequence, 1)), [Ok(end), Ok(end + 1)]);
    }
    assert_eq!(Partition::with_records().send(1, 0, 1, 1), Ok(100));
}

#[test]
fn a_new_epoch_starts_at_0_and_fences_the_old_ones_retries() {
    let mut partition = Partition::default();
    partition.send(1, 0, 0, 2).unwrap();
    assert_eq!(partition.send(1, 1, 2, 2), Err(OutOfOrderSequenceNumber));
    assert_eq!([0, 1, 0].map(|epoch| partition.send(1, epoch, 0, 2)), [Ok(0), Ok(2), Err(InvalidProducerEpoch)]);
}

#[test]
fn only_a_stored_batch_puts_off_its_producers_expiry() {
    let mut partition = Partition::default();
    assert_eq!([1, 2].map(|id| partition.send(id, 0, 0, 1)), [Ok(0), Ok(1)]);
    partition.now_ms = 10;
    assert_eq!([0, 5].map(|sequence| partition.send(1, 0, sequence, 1)), [Ok(0), Err(OutOfOrderSequenceNumber)]);
    partition.send(2, 0, 1, 1).unwrap();
    assert_eq!(partition.last_batches(), [0, 2].into());

    assert_eq!([-1, 0].map(|cutoff| partition.producers.any_idle_since(cutoff)), [false, true]);
    partition.producers.expire(9, |_| false);
    assert_eq!((partition.last_batches(), partition.producers.any_idle_since(9)), ([2].into(), false));
    assert_eq!([1, 2].map(|id| partition.send(id, 0, 5, 1)), [Ok(3), Err(OutOfOrderSequenceNumber)]);
}

#[derive(Debug, Clone)]
enum Step {
    Next {
        count: i32,
    },
    Retry {
        back: usize,
    },
    /// Starts this far from where it should, with a count that no earlier batch has.
    Misplace {
        by: i64,
    },
    BumpEpoch,
    UseOldEpoch,
    Reload,
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        8 => (1..5).prop_map(|count| Step::Next { count }),
        6 => (0..8_usize).prop_map(|back| Step::Retry { back }),
        2 => prop_oneof![-9..0_i64, 1..9_i64].prop_map(|by| Step::Misplace { by }),
        1 => Just(Step::BumpEpoch),
        1 => Just(Step::UseOldEpoch),
        1 => Just(Step::Reload),
    ]
}

/// A producer that counts its records without wrapping, and remembers its whole epoch.
struct Model {
    id: i64,
    epoch: i16,
    next: i64,
    /// The first record's number, the count and the offset.
    sent: Vec<(i64, i32, i64)>,
}

impl Model {
    fn send(&self, partition: &mut Partition, first: i64, count: i32) -> Result<i64, ErrorCode> {
        partition.send(self.id, self.epoch, first.rem_euclid(1 << 31) as i32, count)
    }

    fn take(&mut self, step: Step, partition: &mut Partition) {
        let end = partition.end;
        match step {
            Step::Next { count } => {
                assert_eq!(self.send(partition, self.next, count), Ok(end));
                self.sent.push((self.next, count, end));
                self.next += i64::from(count);
                return assert_eq!(partition.end, end + i64::from(count));
            }
            Step::BumpEpoch => {
                (self.epoch, self.next, self.sent) = (self.epoch + 1, 0, Vec::new());
                return self.take(Step::Next { count: 1 }, partition);
            }
            Step::Retry { back } => {
                let back = back.min(self.sent.len() - 1);
                let (first, count, offset) = self.sent[self.sent.len() - 1 - back];
                let expected = if back < 5 { Ok(offset) } else { Err(OutOfOrderSequenceNumber) };
                assert_eq!(self.send(partition, first, count), expected);
            }
            Step::Misplace { by } => assert_eq!(self.send(partition, self.next + by, 9), Err(OutOfOrderSequenceNumber)),
            Step::UseOldEpoch => assert_eq!(partition.send(self.id, self.epoch - 1, 0, 1), Err(InvalidProducerEpoch)),
            Step::Reload => partition.reload(),
        }
        assert_eq!(partition.end, end, "{step:?} stored something");
    }
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn each_producers_records_are_stored_once_and_in_order_across_the_wrap(
        before_wrap in 1..20_i64,
        steps in prop::collection::vec((0..3_usize, step()), 0..100),
    ) {
        let mut partition = Partition::with_records();
        let mut models = [0, 1, 2].map(|id| Model { id, epoch: 1, next: (1 << 31) - before_wrap * id, sent: Vec::new() });
        models.iter_mut().for_each(|model| model.take(Step::Next { count: 1 }, &mut partition));
        for (who, step) in steps {
            models[who].take(step, &mut partition);
            prop_assert_eq!(partition.last_batches(), models.iter().map(|model| model.sent.last().unwrap().2).collect());
        }
    }
}
