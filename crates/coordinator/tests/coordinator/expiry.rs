use ordlog_coordinator::Limits;

use crate::harness::*;

const RETENTION_MS: i64 = 20_000;

fn broker() -> Broker {
    Broker::with(Limits { offsets_retention_ms: RETENTION_MS, ..Limits::default() })
}

#[test]
fn the_default_and_a_clients_own_retention_both_outlive_a_restart() {
    let mut broker = broker();
    broker.commit(committing("", -1, "default", 1).with_retention_time_ms(-1)).unwrap();
    broker.commit(committing("", -1, "brief", 1).with_retention_time_ms(1000)).unwrap();
    broker.restart();
    broker.advance(RETENTION_MS - 1);
    broker.expire();
    assert_eq!((broker.offset("default"), broker.offset("brief")), (Some(1), None));
    broker.advance(1);
    broker.expire();
    assert_eq!(broker.state(), "Dead");
}

#[test]
fn subscribed_topics_last_until_the_group_has_been_empty_long_enough() {
    let mut broker = broker();
    let [member] = broker.settle([joining("")]);
    broker.commit_as(&member, "t", 1).unwrap();
    broker.commit_as(&member, "dropped", 1).unwrap();
    broker.advance_with(RETENTION_MS, &[&member]);
    broker.expire();
    assert_eq!((broker.offset("t"), broker.offset("dropped")), (Some(1), None));

    broker.leave(&member.member_id).unwrap();
    broker.advance(RETENTION_MS - 1);
    broker.restart();
    broker.expire();
    assert_eq!(broker.offset("t"), Some(1));
    broker.advance(1);
    broker.expire();
    assert_eq!((broker.state().as_str(), broker.snapshot().len()), ("Dead", 0));
}

#[test]
fn nothing_expires_during_a_rebalance_or_under_an_unreadable_subscription() {
    let mut broker = broker();
    broker.commit(committing("", -1, "old", 1)).unwrap();
    broker.advance(RETENTION_MS);
    let mut unreadable = joining("");
    unreadable.protocols[0].metadata = vec![0, 0, 0x7f, 0xff, 0xff, 0xff].into();
    let [member] = broker.gather([unreadable]);
    broker.expire();
    broker.sync(&member, &[]);
    broker.expire();
    assert_eq!((broker.state().as_str(), broker.offset("old")), ("Stable", Some(1)));
}

#[test]
fn expiry_spares_a_commit_in_flight() {
    let mut broker = broker();
    let [member] = broker.settle([joining("")]);
    broker.commit_as(&member, "t", 1).unwrap();
    broker.leave(&member.member_id).unwrap();
    broker.advance(RETENTION_MS);
    broker.slow_disk = true;
    broker.commit(committing("", -1, "t", 2)).unwrap();
    broker.expire();
    assert_eq!(broker.journal.len(), 2);
    broker.flush();
    assert_eq!(broker.offset("t"), Some(2));
}

#[test]
fn a_group_whose_emptying_was_not_stored_still_goes() {
    let mut broker = broker();
    let [member] = broker.settle([joining("")]);
    broker.slow_disk = true;
    broker.leave(&member.member_id).unwrap();
    broker.apply_next(false);
    broker.slow_disk = false;
    broker.expire();
    broker.expire();
    assert_eq!((broker.state().as_str(), broker.snapshot().len()), ("Dead", 0));
}
