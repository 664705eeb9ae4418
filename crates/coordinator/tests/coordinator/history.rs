use bytes::BufMut;
use ordlog_protocol::extension::{Cause, RebalanceReport};
use ordlog_protocol::messages::JoinGroupResponse;

use crate::harness::*;

/// An assignment of these partitions of topic `t`.
fn share(partitions: &[i32]) -> String {
    let mut bytes = vec![0, 0, 0, 0, 0, 1, 0, 1, b't'];
    bytes.put_i32(partitions.len() as i32);
    partitions.iter().for_each(|&partition| bytes.put_i32(partition));
    bytes.put_i32(0);
    String::from_utf8(bytes).unwrap()
}

/// The first leads. Gives the rebalance that this ends.
fn assign(broker: &mut Broker, members: &[(&JoinGroupResponse, &[i32])]) -> RebalanceReport {
    let shares: Vec<_> =
        members.iter().map(|(member, partitions)| (member.member_id.as_str(), share(partitions))).collect();
    let shares: Vec<_> = shares.iter().map(|(id, share)| (*id, share.as_str())).collect();
    members.iter().for_each(|(member, _)| _ = broker.sync(member, &shares));
    history(broker).pop().unwrap()
}

fn history(broker: &Broker) -> Vec<RebalanceReport> {
    broker.coordinator.history(GROUP).unwrap().since(0)
}

fn causes(report: &RebalanceReport) -> Vec<(Cause, &str)> {
    report.triggers.iter().map(|it| (it.cause, it.member.as_ref().unwrap().member_id.as_str())).collect()
}

fn moves(report: &RebalanceReport) -> Vec<(&[i32], Option<&str>, Option<&str>)> {
    report.moves.iter().map(|it| (&it.partitions[..], it.from.as_deref(), it.to.as_deref())).collect()
}

/// One member that owns everything, and a newcomer for which the first has rejoined after a second.
fn pair(broker: &mut Broker, assignor: &str) -> [JoinGroupResponse; 2] {
    let first = broker.join_now(3, offering(&[assignor], ""));
    let report = assign(broker, &[(&first, &[0, 1, 2])]);
    assert_eq!((moves(&report), report.unowned_ms), (vec![(&[0, 1, 2][..], None, Some(&*first.member_id))], None));
    let newcomer = broker.join(3, offering(&[assignor], ""));
    broker.advance(1000);
    [broker.join_now(3, offering(&[assignor], &first.member_id)), broker.joined(newcomer)]
}

#[test]
fn an_eager_rebalance_stops_what_stays_and_a_dead_members_partitions_count_from_its_last_heartbeat() {
    let mut broker = Broker::new();
    let [first, second] = pair(&mut broker, "range");
    let (one, two) = (&*first.member_id, &*second.member_id);
    broker.advance(30);
    let report = assign(&mut broker, &[(&first, &[0, 1]), (&second, &[2])]);
    assert_eq!((causes(&report), moves(&report)), (vec![(Cause::Joined, two)], vec![(&[2][..], Some(one), Some(two))]));
    assert_eq!((report.paused, report.unowned_ms, report.ended_ms - report.started_ms), (2, Some(30), 1030));

    broker.advance_with(SESSION_MS, &[&first]);
    let first = broker.join_now(3, joining(one));
    let report = assign(&mut broker, &[(&first, &[0, 1, 2])]);
    assert_eq!((causes(&report), report.unowned_ms), (vec![(Cause::SessionExpired, two)], Some(SESSION_MS)));

    broker.leave(one).unwrap();
    let report = history(&broker).pop().unwrap();
    assert_eq!((causes(&report), report.members, report.moved), (vec![(Cause::Left, one)], 0, 3));
}

#[test]
fn a_cooperative_handover_names_both_owners_and_the_gap_between_them() {
    let mut broker = Broker::new();
    let [first, second] = pair(&mut broker, "cooperative-sticky");
    let (one, two) = (&*first.member_id, &*second.member_id);
    let report = assign(&mut broker, &[(&first, &[0, 1]), (&second, &[])]);
    assert_eq!((moves(&report), report.paused, report.unowned_ms), (vec![(&[2][..], Some(one), None)], 0, None));

    let rejoining = broker.join(3, offering(&["cooperative-sticky"], one));
    broker.advance(40);
    let second = broker.join_now(3, offering(&["cooperative-sticky"], two));
    let first = broker.joined(rejoining);
    let report = assign(&mut broker, &[(&first, &[0, 1]), (&second, &[2])]);
    assert_eq!(
        (causes(&report), moves(&report)),
        (vec![(Cause::Handover, one)], vec![(&[2][..], Some(one), Some(two))])
    );
    assert_eq!((report.paused, report.unowned_ms), (0, Some(40)));
}

#[test]
fn history_is_bounded_and_goes_with_its_group() {
    let mut broker = Broker::new();
    for _ in 0..80 {
        let member = broker.join_now(3, joining(""));
        assign(&mut broker, &[(&member, &Vec::from_iter(0..100))]);
        broker.leave(&member.member_id).unwrap();
    }
    let kept = history(&broker);
    assert_eq!(
        (kept.len(), kept[99].generation, kept[99].moved, kept[99].moves[0].partitions.len()),
        (100, 160, 100, 32)
    );
    broker.delete_group().unwrap();
    assert!(broker.coordinator.history(GROUP).is_none());
}
