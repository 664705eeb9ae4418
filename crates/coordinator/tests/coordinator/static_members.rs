use ordlog_protocol::ErrorCode::*;

use crate::harness::*;

#[test]
fn a_returning_member_fences_its_old_id_once_the_new_one_is_stored() {
    let mut broker = Broker::new();
    let [leader, old] = broker.settle([instance("a", ""), instance("b", "")]);
    broker.slow_disk = true;
    let waiter = broker.join(5, instance("b", "").with_session_timeout_ms(3 * SESSION_MS as i32));
    assert!(broker.is_parked(waiter));
    broker.flush();
    let new = broker.joined(waiter);
    assert_eq!(new.generation_id, old.generation_id);

    broker.restart();
    broker.advance_with(2 * SESSION_MS, &[&leader]);
    assert_eq!(broker.heartbeat_as(&old.member_id, Some("b"), old.generation_id), Err(FencedInstanceId));
    assert_eq!(outcome(broker.join_now(5, instance("b", &old.member_id)).error_code), Err(FencedInstanceId));
    let waiter = broker.sync(&new, &[]);
    assert_eq!(broker.synced(waiter), Ok(&*old.member_id));
}

#[test]
fn a_returning_leader_is_kept_from_assigning() {
    let mut broker = Broker::new();
    broker.settle([instance("a", ""), instance("b", "")]);
    let recent = broker.join_now(9, instance("a", ""));
    assert!(recent.skip_assignment && recent.leader == recent.member_id && recent.members.len() == 2);
    let older = broker.join_now(8, instance("a", ""));
    assert!(older.error_code == 0 && older.leader != older.member_id && older.members.is_empty());
    assert_eq!(broker.state(), "Stable");
}

#[test]
fn a_return_that_changes_the_protocol_rebalances() {
    let mut broker = Broker::new();
    let [old] = broker.settle([instance("a", "")]);
    let new = broker.join_now(9, offering(&["sticky", "range"], "").with_group_instance_id(Some(text("a"))));
    assert_eq!((new.generation_id, new.protocol_name), (old.generation_id + 1, Some(text("sticky"))));
}

#[test]
fn a_return_while_syncing_starts_the_round_again() {
    let mut broker = Broker::new();
    let [_, old] = broker.gather([instance("a", ""), instance("b", "")]);
    let waiter = broker.sync(&old, &[]);
    broker.join(5, instance("b", ""));
    assert_eq!(broker.synced(waiter), Err(FencedInstanceId));
    assert_eq!(broker.state(), "PreparingRebalance");
}

#[test]
fn a_return_that_cannot_be_stored_is_retried_without_a_rebalance() {
    let mut broker = Broker::new();
    let [old] = broker.settle([instance("a", "")]);
    broker.slow_disk = true;
    let waiter = broker.join(9, instance("a", ""));
    broker.apply_next(false);
    let refusal = broker.joined(waiter);
    assert_eq!(outcome(refusal.error_code), Err(CoordinatorNotAvailable));
    broker.slow_disk = false;
    assert_eq!(broker.join_now(9, instance("a", &refusal.member_id)).generation_id, old.generation_id);
}

#[test]
fn a_static_member_that_misses_a_rebalance_keeps_its_place_but_not_the_lead() {
    let mut broker = Broker::new();
    let [absent] = broker.settle([instance("a", "")]);
    let waiter = broker.join(3, joining(""));
    broker.advance_with(REBALANCE_MS, &[&absent]);
    let newcomer = broker.joined(waiter);
    assert_eq!((&newcomer.leader, newcomer.members.len()), (&newcomer.member_id, 2));
}

#[test]
fn a_batch_leaves_by_member_or_instance_id() {
    let mut broker = Broker::new();
    let [_, b, _] = broker.settle([instance("a", ""), joining(""), instance("c", "")]);
    let outcomes = broker.leave_batch(&[("", Some("a")), (&b.member_id, None), ("stale", Some("c")), ("", Some("d"))]);
    assert_eq!(outcomes, [Ok(()), Ok(()), Err(FencedInstanceId), Err(UnknownMemberId)]);
    assert_eq!((broker.size(), broker.state().as_str()), (1, "PreparingRebalance"));
}
