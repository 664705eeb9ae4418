use ordlog_coordinator::{Caller, Effect, Limits};
use ordlog_protocol::ErrorCode::*;
use ordlog_protocol::messages::{GroupId, JoinGroupRequest};

use crate::harness::*;

fn pair() -> [JoinGroupRequest; 2] {
    [joining(""), joining("")]
}

#[test]
fn the_first_member_is_given_an_id_and_starts_at_once() {
    let mut broker = Broker::new();
    let offer = broker.join_now(4, joining(""));
    assert_eq!(outcome(offer.error_code), Err(MemberIdRequired));
    let first = broker.join_now(4, joining(&offer.member_id));
    assert_eq!((first.error_code, first.generation_id, &first.leader), (0, 1, &offer.member_id));
    assert_eq!(first.members[0].metadata, subscription("t"));
}

#[test]
fn an_id_that_is_never_used_holds_a_rebalance_briefly_and_expires() {
    let mut broker = Broker::new();
    let [leader] = broker.settle([joining("")]);
    let vanished = broker.join_now(9, joining(""));
    let waiter = broker.join(9, joining(&leader.member_id));
    assert!(broker.is_parked(waiter));
    broker.advance(1000);
    let leader = broker.joined(waiter);
    assert_eq!(leader.members.len(), 1);
    broker.advance_with(SESSION_MS, &[&leader]);
    assert_eq!(outcome(broker.join_now(9, joining(&vanished.member_id)).error_code), Err(UnknownMemberId));
}

#[test]
fn pending_ids_are_bounded() {
    let mut broker = Broker::new();
    let oldest = broker.join_now(9, joining(""));
    broker.advance(1);
    let newest = (0..10_000).map(|_| broker.join_now(9, joining(""))).last().unwrap();
    assert_eq!(outcome(broker.join_now(9, joining(&oldest.member_id)).error_code), Err(UnknownMemberId));
    assert_eq!(broker.join_now(9, joining(&newest.member_id)).error_code, 0);
}

#[test]
fn a_crowd_settles_in_a_few_generations() {
    let mut broker = Broker::new();
    let mut waiters = Vec::new();
    for _ in 0..100 {
        let id = broker.join_now(9, joining("")).member_id;
        waiters.push(broker.join(9, joining(&id)));
        // The worst case: members hear of each rebalance at once.
        for waiter in &mut waiters {
            if !broker.is_parked(*waiter) && broker.heartbeat(&broker.joined(*waiter)).is_err() {
                *waiter = broker.join(9, joining(&broker.joined(*waiter).member_id));
            }
        }
        broker.advance(20);
    }
    broker.advance(200);
    assert!(waiters.iter().all(|waiter| broker.joined(*waiter).generation_id == 2));
}

#[test]
fn endless_newcomers_cannot_hold_the_barrier() {
    let mut broker = Broker::new();
    let [leader] = broker.settle([joining("")]);
    broker.join(3, joining(""));
    let waiter = broker.join(3, joining(&leader.member_id));
    for _ in 0..30 {
        broker.join(3, joining(""));
        broker.advance(100);
    }
    assert_eq!(broker.joined(waiter).members.len(), 32);
}

#[test]
fn an_initial_delay_is_repeated_while_the_group_grows() {
    let mut broker = Broker::with(Limits { initial_rebalance_delay_ms: 3000, ..Limits::default() });
    let first = broker.join(3, joining(""));
    broker.advance(2000);
    broker.join(3, joining(""));
    broker.advance(3999);
    assert!(broker.is_parked(first));
    broker.advance(1);
    assert_eq!((broker.joined(first).generation_id, broker.size()), (1, 2));
}

#[test]
fn joins_wait_for_the_longest_rebalance_timeout_without_losing_their_session() {
    let mut broker = Broker::new();
    let [leader, laggard] = broker.settle(pair());
    let waiter = broker.join(5, joining(&leader.member_id).with_rebalance_timeout_ms(1000));
    assert_eq!(broker.heartbeat(&laggard), Err(RebalanceInProgress));
    broker.advance_with(REBALANCE_MS - 1000, &[&laggard]);
    assert!(broker.is_parked(waiter));
    broker.advance(1000);
    assert_eq!(broker.joined(waiter).members.len(), 1);
    assert_eq!(broker.heartbeat(&laggard), Err(UnknownMemberId));
}

#[test]
fn syncs_wait_until_the_assignment_is_stored() {
    let mut broker = Broker::new();
    let [leader, left_out, late] = broker.gather([joining(""), joining(""), joining("")]);
    assert!(left_out.members.is_empty());
    broker.slow_disk = true;
    let follower = broker.sync(&left_out, &[]);
    assert_eq!(broker.heartbeat(&leader), Ok(()));
    broker.advance_with(2 * SESSION_MS, &[&leader, &late]);
    let superseded = broker.sync(&leader, &[(&leader.member_id, "a"), (&late.member_id, "c")]);
    let repeated = broker.sync(&leader, &[(&leader.member_id, "second thoughts")]);
    assert_eq!(broker.synced(superseded), Err(RebalanceInProgress));
    assert!(broker.is_parked(follower) && broker.is_parked(repeated));
    broker.flush();
    let late = broker.sync(&late, &[]);
    assert_eq!([repeated, follower, late].map(|waiter| broker.synced(waiter)), [Ok("a"), Ok(""), Ok("c")]);
}

#[test]
fn a_store_overtaken_by_a_rebalance_settles_nothing() {
    let mut broker = Broker::new();
    let [leader] = broker.gather([joining("")]);
    broker.slow_disk = true;
    let waiter = broker.sync(&leader, &[]);
    broker.join(3, joining(""));
    assert_eq!(broker.synced(waiter), Err(RebalanceInProgress));
    broker.join(3, joining(&leader.member_id));
    broker.advance(200);
    broker.flush();
    assert_eq!(broker.state(), "CompletingRebalance");
}

#[test]
fn a_failed_store_fails_the_syncs_and_rebalances() {
    let mut broker = Broker::new();
    let [leader, follower] = broker.gather(pair());
    broker.slow_disk = true;
    let waiters = [broker.sync(&follower, &[]), broker.sync(&leader, &[])];
    broker.apply_next(false);
    assert_eq!(waiters.map(|waiter| broker.synced(waiter)), [Err(CoordinatorNotAvailable); 2]);
    assert_eq!(broker.state(), "PreparingRebalance");
}

#[test]
fn a_member_that_never_syncs_is_evicted() {
    let mut broker = Broker::new();
    let [leader, silent] = broker.gather(pair());
    broker.sync(&leader, &[]);
    broker.advance_with(REBALANCE_MS, &[&leader, &silent]);
    assert_eq!(broker.heartbeat(&silent), Err(UnknownMemberId));
    assert_eq!(broker.heartbeat(&leader), Err(RebalanceInProgress));
}

#[test]
fn a_silent_leader_is_replaced() {
    let mut broker = Broker::new();
    let [_, follower] = broker.settle(pair());
    broker.advance_with(SESSION_MS - 1000, &[&follower]);
    assert_eq!(broker.state(), "Stable");
    broker.advance(1000);
    assert_eq!(broker.join_now(5, joining(&follower.member_id)).leader, follower.member_id);
}

#[test]
fn a_follower_rebalances_the_group_only_with_new_metadata() {
    let mut broker = Broker::new();
    let [_, follower] = broker.settle(pair());
    assert_eq!(broker.join_now(5, joining(&follower.member_id)), follower);
    assert_eq!(broker.state(), "Stable");
    // This is also how a cooperative member starts the second round, having given partitions up.
    let mut changed = joining(&follower.member_id);
    changed.protocols[0].metadata = subscription("u");
    broker.join(5, changed);
    assert_eq!(broker.state(), "PreparingRebalance");
}

#[test]
fn the_protocol_is_a_vote_among_those_that_all_offer() {
    let mut broker = Broker::new();
    let offers = [&["a", "b", "a"][..], &["mine", "b", "a"], &["b", "a"]];
    let members = broker.settle(offers.map(|names| offering(names, "")));
    assert!(members.iter().all(|member| member.protocol_name == Some(text("b"))));
    for misfit in [offering(&["mine"], ""), offering(&[], ""), offering(&["b"], "").with_protocol_type(text("other"))] {
        assert_eq!(outcome(broker.join_now(3, misfit).error_code), Err(InconsistentGroupProtocol));
    }
    assert_eq!(broker.state(), "Stable");
}

#[test]
fn a_full_group_refuses_newcomers_and_shrinks_to_a_lowered_limit() {
    let mut broker = Broker::with(Limits { max_group_size: 2, ..Limits::default() });
    let [a, b] = broker.settle(pair());
    assert_eq!(outcome(broker.join_now(9, joining("")).error_code), Err(GroupMaxSizeReached));
    broker.limits.max_group_size = 1;
    broker.restart();
    let waiter = broker.join(9, joining(&b.member_id));
    assert_eq!(outcome(broker.join_now(9, joining(&a.member_id)).error_code), Err(GroupMaxSizeReached));
    assert_eq!(broker.joined(waiter).members.len(), 1);
}

#[test]
fn a_stable_group_outlives_a_restart() {
    let mut broker = Broker::new();
    let [a, b] = broker.settle(pair());
    let before = broker.coordinator.describe(GROUP);
    broker.advance(SESSION_MS - 1);
    broker.restart();
    broker.advance(SESSION_MS - 1);
    assert_eq!((broker.heartbeat(&a), broker.heartbeat(&b)), (Ok(()), Ok(())));
    assert_eq!(broker.coordinator.describe(GROUP), before);
}

#[test]
fn joins_that_could_not_be_stored_are_refused_and_leave_no_group() {
    let mut broker = Broker::new();
    let long = "x".repeat(32_768);
    for (request, error) in [
        (joining("").with_group_id(GroupId(text(""))), InvalidGroupId),
        (joining("").with_group_id(GroupId(text(&long))), InvalidGroupId),
        (joining("").with_session_timeout_ms(1), InvalidSessionTimeout),
        (joining("").with_protocol_type(text("")), InconsistentGroupProtocol),
        (joining("").with_protocol_type(text(&long)), InvalidRequest),
        (offering(&[&long], ""), InvalidRequest),
        (instance(&long, ""), InvalidRequest),
        (joining(&long), UnknownMemberId),
    ] {
        assert_eq!(outcome(broker.join_now(9, request).error_code), Err(error));
    }
    broker.coordinator.join(broker.now(), &Caller { client_id: &long, ..caller(9) }, joining(""), 0, &broker.catalog);
    let effects = broker.coordinator.take_effects();
    assert!(matches!(&effects[..], [Effect::Joined(0, reply)] if outcome(reply.error_code) == Err(InvalidRequest)));
    assert_eq!(broker.coordinator.list().count(), 0);

    let [longest] = broker.settle([instance(&long[1..], "")]);
    broker.restart();
    assert_eq!(broker.heartbeat(&longest), Ok(()));
}
