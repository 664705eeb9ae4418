//! The classic group protocol, reply by reply.

use ordlog_protocol::ErrorCode::*;
use ordlog_protocol::messages::*;

use crate::group::{Group, JOIN, Member, SYNC};
use crate::server::Server;
use crate::topic::Topic;
use crate::versions::versions;
use crate::wire::{Wire, eventually, outcome, text};

/// Parks a newcomer's join, on a connection of its own.
fn start_rebalance(server: &Server, group: &Group, protocols: &[&str]) -> Wire {
    let mut wire = server.connect();
    let newcomer = group.newcomer(&mut wire);
    wire.send(JOIN, &group.join_request(&newcomer, protocols));
    let observer = &mut server.connect();
    let has_arrived = |members: &[describe_groups_response::DescribedGroupMember]| {
        members.iter().any(|member| member.member_id == newcomer.id)
    };
    eventually("the newcomer has arrived", || has_arrived(&group.describe(observer, 5).members));
    wire
}

#[test]
fn every_version_takes_a_member_through_its_life() {
    let server = Server::any();
    let wire = &mut server.connect();
    let [sync, heartbeat, leave, describe, list, delete] = [
        versions::<SyncGroupRequest>(wire),
        versions::<HeartbeatRequest>(wire),
        versions::<LeaveGroupRequest>(wire),
        versions::<DescribeGroupsRequest>(wire),
        versions::<ListGroupsRequest>(wire),
        versions::<DeleteGroupsRequest>(wire),
    ];
    // JoinGroup has the most versions, so the others run through all of theirs too.
    for version in versions::<JoinGroupRequest>(wire) {
        let at = |range: &std::ops::RangeInclusive<i16>| version.clamp(*range.start(), *range.end());
        let group = Group::reading(wire, &Topic::missing());
        let mut joined = wire.call(version, &group.join_request(&Member::outsider(), &["range"]));
        if version >= 4 {
            assert_eq!((outcome(joined.error_code), joined.generation_id), (Err(MemberIdRequired), -1));
            assert_eq!(joined.protocol_name, (version < 7).then(|| text("")));
            joined = wire.call(version, &group.join_request(&Member::of(&joined), &["range"]));
        }
        let member = Member::of(&joined);
        assert_eq!((joined.error_code, joined.generation_id, &joined.leader), (0, 1, &member.id), "{version}");
        assert_eq!(joined.protocol_name, Some(text("range")));
        assert_eq!(joined.protocol_type, (version >= 7).then(|| text("consumer")));
        assert!(joined.members.iter().map(|it| (&it.member_id, &it.metadata)).eq([(&member.id, &group.subscription)]));

        let synced = wire.call(at(&sync), &group.sync_request(&member, &[(&member, "all")]));
        assert_eq!((synced.error_code, &synced.assignment[..]), (0, &b"all"[..]));
        assert_eq!(synced.protocol_name, (version >= 5).then(|| text("range")));
        assert_eq!(wire.call(at(&heartbeat), &group.heartbeat_request(&member)).error_code, 0);

        let described = group.describe(wire, at(&describe));
        let summary = [&described.group_state, &described.protocol_type, &described.protocol_data];
        assert_eq!(summary.map(|each| each.as_str()), ["Stable", "consumer", "range"]);
        let [only] = &described.members[..] else { panic!("{described:?}") };
        assert_eq!((&only.member_id, &*only.client_id, &*only.client_host), (&member.id, "test", "/127.0.0.1"));
        assert_eq!((&only.member_metadata, &only.member_assignment), (&group.subscription, &synced.assignment));

        let all = wire.call(at(&list), &ListGroupsRequest::default()).groups;
        let listed = all.iter().find(|listed| listed.group_id == group.id).unwrap();
        assert_eq!(listed.protocol_type.as_str(), "consumer");
        assert_eq!(listed.group_state.as_str(), if version >= 4 { "Stable" } else { "" });
        assert_eq!(listed.group_type.as_str(), if version >= 5 { "classic" } else { "" });

        assert_eq!(group.delete(wire, at(&delete)), Err(NonEmptyGroup));
        for expected in [Ok(()), Err(UnknownMemberId)] {
            let left = wire.call(at(&leave), &group.leave_request(at(&leave), &member));
            assert_eq!(outcome(left.members.first().map_or(left.error_code, |each| each.error_code)), expected);
        }
        assert_eq!(group.state(wire), "Empty");
        assert_eq!([group.delete(wire, at(&delete)), group.delete(wire, at(&delete))], [Ok(()), Err(GroupIdNotFound)]);
        let gone = group.describe(wire, at(&describe));
        assert_eq!(gone.group_state.as_str(), "Dead");
        assert_eq!(outcome(gone.error_code), if version >= 6 { Err(GroupIdNotFound) } else { Ok(()) });
    }
}

#[test]
fn a_rebalance_answers_each_request_as_its_stage_requires() {
    let server = Server::any();
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[]);
    let group = Group::reading(wire, &topic);
    let old = group.found(wire);

    let second = &mut start_rebalance(&server, &group, &["range"]);
    assert_eq!(group.state(wire), "PreparingRebalance");
    assert_eq!(group.heartbeat(wire, &old), Err(RebalanceInProgress));
    assert_eq!(group.sync(wire, &old, &[]), Err(RebalanceInProgress));
    assert_eq!(group.commit(wire, &old, &topic, 1), Ok(()));
    assert!(second.is_quiet());

    let led = wire.call(JOIN, &group.join_request(&old, &["range"]));
    let followed = second.receive::<JoinGroupRequest>(JOIN);
    assert_eq!((led.generation_id, &led.leader, led.members.len()), (2, &old.id, 2));
    assert_eq!((followed.generation_id, &followed.leader, followed.members.len()), (2, &old.id, 0));
    let (leader, follower) = (Member::of(&led), Member::of(&followed));

    second.send(SYNC, &group.sync_request(&follower, &[]));
    assert_eq!(group.state(wire), "CompletingRebalance");
    assert_eq!([group.heartbeat(wire, &leader), group.heartbeat(wire, &old)], [Ok(()), Err(IllegalGeneration)]);
    assert_eq!(group.commit(wire, &leader, &topic, 2), Err(RebalanceInProgress));
    assert_eq!(group.join(wire, &leader).generation, 2, "a lost reply is given again");
    assert!(second.is_quiet());

    assert_eq!(group.sync(wire, &leader, &[(&follower, "all")]).unwrap(), "");
    assert_eq!(second.receive::<SyncGroupRequest>(SYNC).assignment, "all");
    assert_eq!(group.sync(second, &follower, &[]).unwrap(), "all");
    assert_eq!(group.join(second, &follower).generation, 2, "an unchanged follower starts no rebalance");
    assert_eq!((group.state(wire), group.committed(wire, &topic)), ("Stable".into(), 1));

    group.leave(wire, &leader).unwrap();
    assert_eq!(group.heartbeat(second, &follower), Err(RebalanceInProgress));
    let alone = second.call(JOIN, &group.join_request(&follower, &["range"]));
    assert_eq!((alone.generation_id, alone.leader), (3, follower.id));
}

#[test]
fn strangers_and_other_generations_are_turned_away() {
    let server = Server::any();
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[]);
    let (group, unknown) = (Group::reading(wire, &topic), Group::reading(wire, &topic));
    let member = group.found(wire);
    let stranger = Member { id: text("stranger"), generation: 7, instance: None };
    for (who, error) in [
        (stranger.clone(), UnknownMemberId),
        (Member::outsider(), UnknownMemberId),
        (member.clone().with_instance("never-seen"), UnknownMemberId),
        (Member { generation: 7, ..member.clone() }, IllegalGeneration),
        (Member { generation: -1, ..member.clone() }, IllegalGeneration),
    ] {
        let synced = group.sync(wire, &who, &[]).map(drop);
        assert_eq!(
            [synced, group.heartbeat(wire, &who), group.commit(wire, &who, &topic, 1)],
            [Err(error); 3],
            "{who:?}"
        );
    }
    for group in [&group, &unknown] {
        assert_eq!(
            outcome(wire.call(JOIN, &group.join_request(&stranger, &["range"])).error_code),
            Err(UnknownMemberId)
        );
        let synced = group.sync(wire, &stranger, &[]).map(drop);
        assert_eq!([synced, group.heartbeat(wire, &stranger), group.leave(wire, &stranger)], [Err(UnknownMemberId); 3]);
    }
    assert_eq!(unknown.state(wire), "Dead");
    let other_protocol = group.sync_request(&member, &[]).with_protocol_name(Some(text("sticky")));
    assert_eq!(outcome(wire.call(SYNC, &other_protocol).error_code), Err(InconsistentGroupProtocol));
    assert_eq!(group.heartbeat(wire, &member), Ok(()));
}

#[test]
fn a_join_that_does_not_fit_is_refused_and_disturbs_nobody() {
    let server = Server::any();
    let wire = &mut server.connect();
    let group = Group::reading(wire, &Topic::missing());
    let member = group.found(wire);
    let request = |protocols| group.join_request(&Member::outsider(), protocols);
    for (request, error) in [
        (request(&["sticky"]), InconsistentGroupProtocol),
        (request(&[]), InconsistentGroupProtocol),
        (request(&["range"]).with_protocol_type(text("connect")), InconsistentGroupProtocol),
        (request(&["range"]).with_session_timeout_ms(1), InvalidSessionTimeout),
        (request(&["range"]).with_session_timeout_ms(i32::MAX), InvalidSessionTimeout),
        (request(&["range"]).with_group_id(text("")), InvalidGroupId),
    ] {
        assert_eq!(outcome(wire.call(JOIN, &request).error_code), Err(error), "{request:?}");
    }
    assert_eq!(group.heartbeat(wire, &member), Ok(()));
}

#[test]
fn members_vote_among_the_protocols_that_all_offer() {
    let server = Server::any();
    let wire = &mut server.connect();
    let group = Group::reading(wire, &Topic::missing());
    let leader = group.newcomer(wire);
    let leading = group.join_request(&leader, &["range", "Custom"]);
    assert_eq!(wire.call(JOIN, &leading).protocol_name, Some(text("range")));
    let _followers = [(); 2].map(|()| start_rebalance(&server, &group, &["sticky", "Custom", "range"]));
    assert_eq!(wire.call(JOIN, &leading).protocol_name, Some(text("Custom")));
}

#[test]
fn a_member_that_does_not_rejoin_in_time_is_left_behind() {
    let server = Server::any();
    let wire = &mut server.connect();
    let group = Group::reading(wire, &Topic::missing());
    let join = |wire: &mut Wire| {
        let request = group.join_request(&group.newcomer(wire), &["range"]).with_rebalance_timeout_ms(100);
        wire.call(JOIN, &request)
    };
    let (absent, present) = (join(wire), join(wire));
    assert_eq!((present.error_code, present.members.len(), &present.leader), (0, 1, &present.member_id));
    assert_eq!(group.heartbeat(wire, &Member::of(&absent)), Err(UnknownMemberId));
    eventually("one that never syncs is evicted too", || group.state(wire) == "Empty");
}

#[test]
fn a_silent_member_is_evicted() {
    let Some(server) = Server::ordlog(&[("group.min.session.timeout.ms", "1")]) else { return };
    let wire = &mut server.connect();
    let group = Group::reading(wire, &Topic::missing());
    let joined = wire.call(3, &group.join_request(&Member::outsider(), &["range"]).with_session_timeout_ms(50));
    assert_eq!(joined.generation_id, 1);
    eventually("its session has expired", || group.state(wire) == "Empty");
}

#[test]
fn a_static_member_returns_without_a_rebalance_and_fences_its_old_self() {
    let server = Server::any();
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[]);
    let (group, restarted) = (Group::reading(wire, &topic), Member::outsider().with_instance("pod"));
    let mut old = group.join(wire, &restarted);
    group.sync(wire, &old, &[(&old, "all")]).unwrap();

    for version in [5, 9] {
        let joined = wire.call(version, &group.join_request(&restarted, &["range"]));
        let new = Member::of(&joined).with_instance("pod");
        assert_eq!((joined.error_code, new.generation), (0, 1));
        // Either way, the leader is kept from assigning anew.
        assert_eq!((joined.leader == new.id, joined.skip_assignment), (version == 9, version == 9));
        assert_eq!(joined.members.len(), usize::from(version == 9));
        assert_eq!(group.sync(wire, &new, &[]).unwrap(), "all");

        let rejoined = outcome(wire.call(JOIN, &group.join_request(&old, &["range"])).error_code);
        let others = [group.heartbeat(wire, &old), group.commit(wire, &old, &topic, 1), group.leave(wire, &old)];
        assert_eq!((rejoined, others), (Err(FencedInstanceId), [Err(FencedInstanceId); 3]));
        old = new;
    }
    assert_eq!(group.leave(wire, &restarted), Ok(()), "tools remove it by its instance id alone");
    assert_eq!(group.state(wire), "Empty");
}

#[test]
fn groups_are_listed_by_state_and_type() {
    let server = Server::any();
    let wire = &mut server.connect();
    let group = Group::reading(wire, &Topic::missing());
    group.found(wire);
    for (state, kind, is_listed) in
        [("stable", "Classic", true), ("Empty", "classic", false), ("Stable", "consumer", false)]
    {
        let request =
            ListGroupsRequest::default().with_states_filter(vec![text(state)]).with_types_filter(vec![text(kind)]);
        assert_eq!(wire.call(5, &request).groups.iter().any(|listed| listed.group_id == group.id), is_listed);
    }
}

#[test]
fn a_stable_group_goes_on_after_a_restart_without_a_rebalance() {
    let Some(mut server) = Server::ordlog(&[]) else { return };
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 1, &[]);
    let group = Group::reading(wire, &topic);
    let leader = group.found(wire);
    let mut second = start_rebalance(&server, &group, &["range"]);
    let (leader, follower) = (group.join(wire, &leader), Member::of(&second.receive::<JoinGroupRequest>(JOIN)));
    group.sync(wire, &leader, &[(&leader, "left"), (&follower, "right")]).unwrap();
    group.commit(wire, &leader, &topic, 5).unwrap();
    let before = group.describe(wire, 5);

    let wire = &mut server.restart();
    assert_eq!((group.describe(wire, 5), group.committed(wire, &topic)), (before, 5));
    assert_eq!([group.heartbeat(wire, &leader), group.commit(wire, &follower, &topic, 6)], [Ok(()); 2]);
    assert_eq!(group.sync(wire, &follower, &[]).unwrap(), "right");
    group.leave(wire, &follower).unwrap();
    assert_eq!(group.join(wire, &leader).generation, 3);
}
