//! What only groups under KIP-848 do.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use ordlog_client::*;
use ordlog_protocol::messages::{ApiKey, ApiVersionsResponse, ConsumerGroupHeartbeatResponse, OffsetCommitResponse};

use crate::member::{Member, settle};
use crate::proxy::Fault;
use crate::rig::*;

const HEARTBEAT: ApiKey = ApiKey::ConsumerGroupHeartbeat;

async fn group(rig: &Rig) -> GroupInfo {
    rig.client.admin().group(&rig.group).await.unwrap()
}

#[tokio::test]
async fn the_broker_assigns_unless_a_setting_needs_the_classic_protocol() {
    for (name, value, assignor) in [
        ("client.id", "plain", "uniform"),
        ("group.remote.assignor", "range", "range"),
        ("group.protocol", "classic", "cooperative-sticky"),
        ("partition.assignment.strategy", "roundrobin", "roundrobin"),
        ("session.timeout.ms", "10000", "cooperative-sticky"),
    ] {
        let rig = Rig::new(1).await;
        let member = Member::start(rig.consumer(|config| config.set(name, value).unwrap()));
        settle(&[&member], &[1]).await;
        let group = group(&rig).await;
        assert_eq!((&*group.assignor, group.is_server_assigned), (assignor, matches!(assignor, "uniform" | "range")));
    }
}

#[tokio::test]
async fn an_older_broker_gets_the_classic_protocol_or_a_clear_error() {
    let rig = Rig::new(1).await;
    let (client, proxy) = rig.proxied().await;
    proxy.on_reply(ApiKey::ApiVersions, |reply: &mut ApiVersionsResponse| {
        reply.api_keys.retain(|range| range.api_key != HEARTBEAT as i16);
    });
    let insisting = client.with(|config| config.group_protocol(GroupProtocol::Consumer));
    let error = soon(insisting.consumer(&rig.topic, &rig.group).unwrap().poll()).await.unwrap_err();
    assert!(error.to_string().contains("does not offer group.protocol=consumer"), "{error}");
    let member = Member::start(client.consumer(&rig.topic, &rig.group).unwrap());
    settle(&[&member], &[1]).await;
    assert!(!group(&rig).await.is_server_assigned);
}

#[tokio::test]
async fn an_assignor_that_the_broker_lacks_is_an_error() {
    let rig = Rig::new(1).await;
    let error = soon(rig.consumer(|config| config.remote_assignor(Some("none".into()))).poll()).await.unwrap_err();
    assert_eq!(error.code(), Some(ErrorCode::UnsupportedAssignor));
}

#[tokio::test]
async fn a_classic_group_converts_member_by_member() {
    let rig = Rig::new(4).await;
    let old = Member::start(rig.consumer(|config| config.group_protocol(GroupProtocol::Classic)));
    settle(&[&old], &[4]).await;
    let new = Member::start(rig.consumer(|config| config));
    settle(&[&old, &new], &[2, 2]).await;
    assert!(group(&rig).await.is_server_assigned && old.seen.lock().lost.is_empty());
    old.close().await;
    settle(&[&new], &[4]).await;
}

#[tokio::test]
async fn heartbeats_keep_the_pace_of_each_reply() {
    let rig = Rig::new(1).await;
    let (_, proxy) = rig.proxied().await;
    // With these settings the client's own limit is an hour.
    let config = Config::new(proxy.front(rig.address.split(',').next().unwrap())).session_timeout(millis(10_800_000));
    let client = Client::new(config.group_protocol(GroupProtocol::Consumer)).await.unwrap();
    let replies = Arc::new(AtomicUsize::new(0));
    let counted = replies.clone();
    proxy.on_reply(HEARTBEAT, move |reply: &mut ConsumerGroupHeartbeatResponse| {
        reply.heartbeat_interval_ms = if counted.fetch_add(1, Relaxed) < 49 { 40 } else { i32::MAX };
    });
    let member = Member::start(client.consumer(&rig.topic, &rig.group).unwrap());
    settle(&[&member], &[1]).await;
    eventually(async || replies.load(Relaxed) >= 50).await;
    tokio::time::sleep(QUIET).await;
    let settled = replies.load(Relaxed);
    tokio::time::sleep(QUIET).await;
    assert_eq!(replies.load(Relaxed), settled);
}

#[tokio::test]
async fn lost_replies_cost_no_partition() {
    let rig = Rig::speaking(GroupProtocol::Consumer, 4).await;
    let (client, proxy) = rig.proxied().await;
    let mut dice = fastrand::Rng::with_seed(1);
    proxy.on_request(move |api| (api == HEARTBEAT && dice.bool()).then_some(Fault::DropReply));
    let client = client.with(|config| config.retry_backoff(millis(2)));
    let unlucky = Member::start(client.consumer(&rig.topic, &rig.group).unwrap());
    for _ in 0..3 {
        settle(&[&unlucky], &[4]).await;
        let other = Member::start(rig.consumer(|config| config));
        settle(&[&unlucky, &other], &[2, 2]).await;
        other.close().await;
    }
    assert!(unlucky.seen.lock().lost.is_empty() && group(&rig).await.is_server_assigned);
}

#[tokio::test]
async fn a_member_that_is_fenced_or_cut_off_loses_its_partitions_and_joins_again() {
    let rig = Rig::new(2).await;
    let (client, proxy) = rig.proxied().await;
    let client = client.with(|config| config.group_protocol(GroupProtocol::Consumer).session_timeout(millis(3000)));
    let member = Member::start(client.consumer(&rig.topic, &rig.group).unwrap());
    settle(&[&member], &[2]).await;
    member.seen.lock().lost.clear();
    let mut refusal = Some(ErrorCode::FencedMemberEpoch.code());
    proxy.on_reply(HEARTBEAT, move |reply: &mut ConsumerGroupHeartbeatResponse| {
        reply.error_code = refusal.take().unwrap_or(reply.error_code);
    });
    eventually(async || member.seen.lock().lost == [0, 1]).await;
    settle(&[&member], &[2]).await;

    proxy.on_request(|api| (api == HEARTBEAT).then_some(Fault::Cut));
    eventually(async || member.seen.lock().lost == [0, 1, 0, 1]).await;
    proxy.heal();
    settle(&[&member], &[2]).await;
    assert_eq!(group(&rig).await.members.len(), 1);
}

#[tokio::test]
async fn a_commit_with_a_stale_epoch_is_repeated() {
    let rig = Rig::new(1).await;
    rig.write(0, 0..3).await;
    let (client, proxy) = rig.proxied().await;
    let mut refusal = Some(ErrorCode::StaleMemberEpoch.code());
    proxy.on_reply(ApiKey::OffsetCommit, move |reply: &mut OffsetCommitResponse| {
        let code = &mut reply.topics[0].partitions[0].error_code;
        *code = refusal.take().unwrap_or(*code);
    });
    let client = client.with(|config| config.group_protocol(GroupProtocol::Consumer));
    let mut consumer = client.consumer(&rig.topic, &rig.group).unwrap();
    take(&mut consumer, 3).await;
    consumer.commit().await.unwrap();
    assert_eq!((rig.committed(0).await, consumer.assignment().len()), (Some(3), 1));
}

#[tokio::test]
async fn a_static_member_restarts_without_a_rebalance_and_its_double_is_refused() {
    let rig = Rig::speaking(GroupProtocol::Consumer, 4).await;
    let named = |name: &str| rig.consumer(|config| config.instance_id(Some(name.into())));
    let (one, two) = (Member::start(named("one")), Member::start(named("two")));
    settle(&[&one, &two], &[2, 2]).await;
    one.seen.lock().revoked.clear();
    let share = two.owned();
    two.close().await;
    tokio::time::sleep(QUIET).await;
    let two = Member::start(named("two"));
    eventually(async || two.owned() == share).await;
    let mut double = rig.consumer(|config| config.instance_id(Some("two".into())).session_timeout(millis(1000)));
    assert_eq!(soon(double.poll()).await.unwrap_err().code(), Some(ErrorCode::UnreleasedInstanceId));
    double.close().await.unwrap();
    tokio::time::sleep(QUIET).await;
    assert!(one.seen.lock().revoked.is_empty() && one.owned().len() == 2 && two.owned() == share);
}

#[tokio::test]
async fn a_topic_that_is_created_again_gets_no_commit_of_the_old_one() {
    let rig = Rig::speaking(GroupProtocol::Consumer, 1).await;
    rig.write(0, 0..5).await;
    let (admin, mut consumer) = (rig.client.admin(), rig.consumer(|config| config));
    take(&mut consumer, 5).await;
    admin.delete_topic(rig.topic.name()).await.unwrap();
    eventually(async || admin.create_topic(&NewTopic::new(rig.topic.name()).partitions(1)).await.is_ok()).await;
    rig.write(0, 10..20).await;
    assert_eq!(take(&mut consumer, 10).await, all(10..20));
}
