use std::collections::BTreeSet;

use ordlog_client::*;
use ordlog_protocol::messages::ApiKey;
use tokio::time::timeout;

use crate::member::{Member, next_revocation, settle};
use crate::protocols::under_each_group_protocol;
use crate::proxy::Fault;
use crate::rig::*;

under_each_group_protocol!(
    members_come_and_go_without_loss_or_repeat,
    a_revocation_waits_for_its_holder_and_commits_what_was_finished_meanwhile,
    a_member_that_stops_polling_loses_its_partitions_and_comes_back,
    a_pattern_takes_in_a_new_topic_and_a_new_subscription_lets_go,
);

async fn members_come_and_go_without_loss_or_repeat(protocol: GroupProtocol) {
    come_and_go(&Rig::speaking(protocol, 4).await, false).await;
}

#[tokio::test]
async fn every_assignor_shares_partitions_and_hands_them_over_without_loss_or_repeat() {
    for assignor in Assignor::ALL {
        let rig = Rig::new(4).await.configured(|config| config.assignors(vec![assignor]));
        come_and_go(&rig, assignor != Assignor::CooperativeSticky).await;
    }
}

async fn come_and_go(rig: &Rig, is_eager: bool) {
    let (mut members, mut records) = (Vec::new(), Vec::new());
    for (round, expected) in [&[4][..], &[2, 2], &[1, 1, 2], &[1, 1, 1, 1], &[0, 1, 1, 1, 1]].into_iter().enumerate() {
        members.push(Member::start(rig.consumer(|config| config)));
        records.push(members[round].seen.clone());
        rig.write(round as i32 % 4, round as i64 * 10..round as i64 * 10 + 10).await;
        settle(&members.iter().collect::<Vec<_>>(), expected).await;
        if round == 1 && is_eager {
            assert_eq!(members[0].seen.lock().revoked[..4], [0, 1, 2, 3], "an eager rebalance stops every partition");
        }
    }
    for member in members.split_off(2) {
        member.close().await;
    }
    settle(&[&members[0], &members[1]], &[2, 2]).await;
    let values = || records.iter().flat_map(|seen| seen.lock().values.clone()).collect::<Vec<_>>();
    eventually(async || values().len() >= 50).await;
    assert!(values().len() == 50 && BTreeSet::from_iter(values()).into_iter().eq(0..50));
}

#[tokio::test]
async fn partitions_that_stay_never_pause_in_a_cooperative_rebalance() {
    let rig = Rig::speaking(GroupProtocol::Classic, 4).await;
    let steady = Member::start(rig.consumer(|config| config));
    settle(&[&steady], &[4]).await;
    let (client, proxy) = rig.proxied().await;
    let client = client.with(|config| config.group_protocol(GroupProtocol::Classic));
    let slow = Member::start(client.consumer(&rig.topic, &rig.group).unwrap());
    settle(&[&steady, &slow], &[2, 2]).await;
    steady.seen.lock().revoked.clear();

    // The slow member does not hear of the next rebalance, which stays open while the steady one is parked in its join.
    proxy.on_request(|api| (api == ApiKey::Heartbeat).then_some(Fault::Cut));
    let newcomers = [(); 2].map(|()| Member::start(rig.consumer(|config| config)));
    let state = async || rig.client.admin().group(&rig.group).await.unwrap().state;
    eventually(async || state().await == "PreparingRebalance").await;
    tokio::time::sleep(QUIET).await;
    let before = steady.owned();
    for (&partition, value) in before.iter().cycle().zip(0..6) {
        rig.write(partition, value..value + 1).await;
        eventually(async || {
            steady.seen.lock().values.contains(&value) && rig.committed(partition).await == Some(value / 2 + 1)
        })
        .await;
    }
    assert_eq!(state().await, "PreparingRebalance");

    proxy.heal();
    settle(&[&steady, &slow, &newcomers[0], &newcomers[1]], &[1, 1, 1, 1]).await;
    let (kept, seen) = (steady.owned()[0], steady.seen.lock());
    assert!(before.contains(&kept) && seen.revoked.len() == 1 && seen.revoked[0] != kept && seen.lost.is_empty());
}

async fn a_revocation_waits_for_its_holder_and_commits_what_was_finished_meanwhile(protocol: GroupProtocol) {
    let rig = Rig::speaking(protocol, 2).await;
    let (mut first, mut in_hand) = (rig.consumer(|config| config.max_poll_records(1)), Vec::new());
    for partition in 0..2 {
        rig.write(partition, 0..1).await;
        in_hand.push(soon(first.poll()).await.unwrap());
    }
    let second = Member::start(rig.consumer(|config| config));
    let revocation = next_revocation(&mut first).await;
    assert_quiet(&mut first).await;
    assert!(second.owned().is_empty());
    in_hand.iter().for_each(Records::finish);
    let moved = revocation.partitions[0].partition;
    drop(revocation);
    eventually(async || second.owned() == [moved]).await;
    assert_eq!(rig.committed(moved).await, Some(1));
}

#[tokio::test]
async fn an_eager_revocation_holds_up_the_whole_group() {
    let rig = Rig::new(1).await.configured(|config| config.assignors(vec![Assignor::Range]));
    rig.write(0, 0..1).await;
    let mut first = rig.consumer(|config| config);
    let in_hand = soon(first.poll()).await.unwrap();
    let second = Member::start(rig.consumer(|config| config));
    let revocation = next_revocation(&mut first).await;
    assert_quiet(&mut first).await;
    assert!(second.owned().is_empty());
    in_hand.finish();
    drop(revocation);
    eventually(async || rig.committed(0).await == Some(1)).await;
}

async fn a_pattern_takes_in_a_new_topic_and_a_new_subscription_lets_go(protocol: GroupProtocol) {
    let rig = Rig::speaking(protocol, 1).await;
    let client = rig.client.with(|config| config.group_id(Some(rig.group.clone())).metadata_max_age(millis(100)));
    let pattern = Subscription::pattern(&format!("{}.*", rig.topic.name())).unwrap();
    let mut consumer: NumberConsumer = client.subscribe(pattern).unwrap();
    rig.write(0, 0..1).await;
    assert_eq!(take(&mut consumer, 1).await, [0]);
    let later = Numbers::new(format!("{}-later", rig.topic.name()));
    client.admin().create_topic(&NewTopic::new(later.name()).partitions(1)).await.unwrap();
    client.producer(&later).unwrap().send("key", 1).await.unwrap();
    assert_eq!(take(&mut consumer, 1).await, [1]);

    let members = async || client.admin().group(&rig.group).await.unwrap().members;
    consumer.subscribe(Subscription::topics([later.name()])).unwrap();
    eventually(async || {
        timeout(millis(10), consumer.poll()).await.ok();
        members().await.iter().any(|member| member.partitions == [later.partition(0)].into())
    })
    .await;
    assert_eq!(rig.committed(0).await, Some(1));
    consumer.unsubscribe().unwrap();
    eventually(async || timeout(millis(10), consumer.poll()).await.is_err() && members().await.is_empty()).await;
}

async fn a_member_that_stops_polling_loses_its_partitions_and_comes_back(protocol: GroupProtocol) {
    let rig = Rig::speaking(protocol, 1).await;
    rig.write(0, 0..3).await;
    let mut stuck = rig.consumer(|config| config.max_poll_interval(millis(1500)).max_poll_records(1));
    take(&mut stuck, 1).await;
    let in_hand = soon(stuck.poll()).await.unwrap();
    let other = Member::start(rig.consumer(|config| config));
    eventually(async || other.seen.lock().values == [1, 2]).await;
    in_hand.finish();
    assert_eq!(stuck.commit().await, Err(Error::PartitionsLost));
    assert!(matches!(stuck.next_event().await, Ok(Event::Rebalance(Rebalance::Lost(_)))));
    other.close().await;
    rig.write(0, 3..4).await;
    assert_eq!(take(&mut stuck, 1).await, [3]);
}

#[tokio::test]
async fn a_member_cut_off_from_its_coordinator_stops_reading_and_only_its_partitions_move() {
    let rig = Rig::speaking(GroupProtocol::Classic, 4).await;
    let (client, proxy) = rig.proxied().await;
    let survivor = Member::start(rig.consumer(|config| config));
    let cut_off = Member::start(
        client.with(|config| config.session_timeout(millis(6000))).consumer(&rig.topic, &rig.group).unwrap(),
    );
    settle(&[&survivor, &cut_off], &[2, 2]).await;
    survivor.seen.lock().revoked.clear();
    let share = cut_off.owned();
    proxy.on_request(|api| matches!(api, ApiKey::Heartbeat | ApiKey::JoinGroup).then_some(Fault::Cut));
    settle(&[&survivor, &cut_off], &[0, 4]).await;
    assert!(cut_off.seen.lock().lost == share && survivor.seen.lock().revoked.is_empty());
    proxy.heal();
    settle(&[&survivor, &cut_off], &[2, 2]).await;
}

#[tokio::test]
async fn a_static_member_restarts_without_a_rebalance_and_fences_its_double() {
    let rig = Rig::new(4).await;
    let named =
        |name: &str| rig.consumer(|config| config.instance_id(Some(name.into())).assignors(vec![Assignor::Range]));
    let (one, two) = (Member::start(named("one")), Member::start(named("two")));
    settle(&[&one, &two], &[2, 2]).await;
    one.seen.lock().revoked.clear();
    two.close().await;
    let two = Member::start(named("two"));
    eventually(async || two.owned() == [2, 3]).await;
    let double = Member::start(named("two"));
    assert_eq!(soon(two.task).await.unwrap().unwrap_err().code(), Some(ErrorCode::FencedInstanceId));
    eventually(async || double.owned() == [2, 3]).await;
    assert!(one.seen.lock().revoked.is_empty());
}

#[tokio::test]
async fn a_group_with_other_assignors_is_a_clear_error() {
    let rig = Rig::speaking(GroupProtocol::Classic, 1).await;
    let eager = Member::start(rig.consumer(|config| config.assignors(vec![Assignor::Range])));
    settle(&[&eager], &[1]).await;
    let error = soon(rig.consumer(|config| config).poll()).await.unwrap_err();
    assert!(error.to_string().contains("partition.assignment.strategy"), "{error}");
    let mut either = rig.consumer(|config| config.assignors(vec![Assignor::CooperativeSticky, Assignor::Range]));
    assert!(timeout(QUIET, either.poll()).await.is_err());
    eventually(async || rig.client.admin().group(&rig.group).await.unwrap().members.len() == 2).await;
}
