use std::collections::BTreeMap;

use ordlog_coordinator::transactions::*;
use ordlog_protocol::ErrorCode::{self, *};
use proptest::prelude::*;

#[derive(Default)]
struct Rig {
    state: Transactions<u8>,
    spare_ids: i64,
}

impl Rig {
    fn apply(&mut self, action: Action<u8>) -> Result<Producer, ErrorCode> {
        self.state.apply(Step { id: "payments".into(), action }, 0).map(|answer| answer.producer)
    }

    fn init(&mut self, claimed: Option<Producer>) -> Result<Producer, ErrorCode> {
        self.spare_ids += 1;
        self.apply(Action::Init { timeout_ms: 1000, claimed, spare_id: self.spare_ids })
    }

    fn add(&mut self, producer: Producer) -> Result<Producer, ErrorCode> {
        self.apply(Action::Add { producer, partitions: vec![1] })
    }

    fn end(&mut self, producer: Producer, commits: bool, renews_epoch: bool) -> Result<Producer, ErrorCode> {
        self.spare_ids += 1;
        self.apply(Action::End { producer, commits, renews_epoch, spare_id: self.spare_ids })
    }

    fn current(&self) -> &Transaction<u8> {
        self.state.get("payments").unwrap()
    }

    fn write_markers(&mut self) -> Option<Ending> {
        let Phase::Ending(ending) = self.current().phase else { return None };
        self.apply(Action::Ended { serial: ending.serial }).unwrap();
        Some(ending)
    }
}

#[test]
fn a_new_instance_aborts_the_open_transaction_and_fences_the_old_for_good() {
    let mut rig = Rig::default();
    let old = rig.init(None).unwrap();
    rig.add(old).unwrap();
    assert_eq!((rig.init(None), rig.init(None)), (Err(ConcurrentTransactions), Err(ConcurrentTransactions)));
    assert!(rig.write_markers().is_some_and(|marker| !marker.commits && marker.producer.epoch == old.epoch + 1));
    assert_eq!(rig.init(None), Ok(Producer { epoch: old.epoch + 2, ..old }));
    assert_eq!(
        [rig.add(old), rig.end(old, true, false), rig.end(old, false, true), rig.init(Some(old))],
        [Err(ProducerFenced); 4]
    );
}

#[test]
fn a_producer_whose_transaction_timed_out_cannot_commit_but_can_go_on() {
    let mut rig = Rig::default();
    let producer = rig.init(None).unwrap();
    rig.add(producer).unwrap();
    assert!(!rig.current().is_overdue(1000) && rig.current().is_overdue(1001));
    rig.apply(Action::TimeOut { serial: rig.current().serial }).unwrap();
    rig.write_markers().unwrap();
    assert_eq!(
        (rig.end(producer, true, false), rig.end(producer, true, true)),
        (Err(ProducerFenced), Err(ProducerFenced))
    );
    let next = rig.init(Some(producer)).unwrap();
    assert_eq!((rig.init(Some(producer)), rig.add(next)), (Ok(next), Ok(next)));
}

#[test]
fn a_repeated_end_gets_the_same_answer_and_the_opposite_is_refused() {
    for renews_epoch in [false, true] {
        let mut rig = Rig::default();
        let producer = rig.init(None).unwrap();
        assert_eq!(rig.end(producer, true, renews_epoch), Err(InvalidTxnState));
        rig.add(producer).unwrap();
        let next = rig.end(producer, true, renews_epoch).unwrap();
        assert_eq!(next.epoch, producer.epoch + i16::from(renews_epoch));
        assert_eq!([rig.end(producer, true, renews_epoch), rig.add(next)], [Err(ConcurrentTransactions); 2]);
        rig.write_markers().unwrap();
        assert_eq!(
            [rig.end(producer, true, renews_epoch), rig.end(producer, false, renews_epoch)],
            [Ok(next), Err(InvalidTxnState)]
        );
        // Only under KIP-890 can a late request not end the next transaction.
        rig.add(next).unwrap();
        assert_eq!(rig.end(producer, true, renews_epoch).is_err(), renews_epoch);
    }
}

#[test]
fn epochs_run_out_into_a_new_producer_id_even_for_a_retry() {
    let mut rig = Rig::default();
    let mut producer = rig.init(None).unwrap();
    while !is_last_epoch(producer.epoch) {
        producer = rig.init(Some(producer)).unwrap();
    }
    rig.add(producer).unwrap();
    let next = rig.end(producer, true, true).unwrap();
    assert!(next.id != producer.id && next.epoch == 0);
    assert_eq!(rig.write_markers().unwrap().producer, Producer { epoch: i16::MAX, ..producer });
    assert_eq!(rig.end(producer, true, true), Ok(next));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(9), ..Default::default() })]

    /// Any of the identities that were ever handed out may send anything at any time.
    #[test]
    fn a_transaction_is_decided_once_and_only_as_its_producer_asked(
        steps in prop::collection::vec((0..8u8, 0..3usize, any::<bool>()), 0..80),
    ) {
        let mut rig = Rig::default();
        let (mut identities, mut decisions) = (vec![rig.init(None).unwrap()], BTreeMap::new());
        for (kind, age, flag) in steps {
            let (producer, before) = (identities[identities.len().saturating_sub(1 + age)], rig.current().clone());
            let outcome = match kind {
                0 => rig.init(flag.then_some(producer)),
                1 | 2 => rig.add(producer),
                3 | 4 => rig.end(producer, flag, kind == 4),
                5 => rig.apply(Action::TimeOut { serial: before.serial.saturating_sub(age as u64) }).and(Err(UnknownServerError)),
                _ => rig.apply(Action::Ended { serial: before.serial.saturating_sub(age as u64) }).and(Err(UnknownServerError)),
            };
            identities.extend(outcome.ok().filter(|given| !identities.contains(given)));
            let after = rig.current();
            if let Phase::Ending(ending) = after.phase {
                prop_assert_eq!(*decisions.entry(ending.serial).or_insert(ending), ending);
                let is_asked = matches!(kind, 3 | 4) && flag && producer == before.producer && before.phase == Phase::Ongoing;
                prop_assert!(!ending.commits || before.phase == after.phase || is_asked);
            }
            if matches!(kind, 3 | 4) && outcome.is_ok() {
                prop_assert_eq!(decisions[&after.serial].commits, flag);
            }
            prop_assert!(!before.phase.is_unfinished() || (after.serial == before.serial && after.phase != Phase::Empty));
            prop_assert_eq!(rig.state.unfinished().count(), usize::from(after.phase.is_unfinished()));
        }
    }
}

#[test]
fn after_a_recovery_an_open_transaction_is_aborted_and_the_next_producer_gets_a_new_id() {
    let mut rig = Rig::default();
    let old = rig.init(None).unwrap();
    rig.add(old).unwrap();
    rig.state.retire_producers();
    assert_eq!((rig.end(old, true, true), rig.init(None)), (Err(ProducerFenced), Err(ConcurrentTransactions)));
    assert!(rig.write_markers().is_some_and(|marker| !marker.commits && marker.producer.epoch == i16::MAX));
    assert!(rig.init(None).is_ok_and(|new| new.id != old.id && new.epoch == 0));
}
