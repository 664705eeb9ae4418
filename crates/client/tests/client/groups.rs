use std::collections::BTreeSet;
use std::sync::Arc;

use ordlog_client::*;
use ordlog_protocol::messages::ApiKey;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::timeout;

use crate::proxy::Fault;
use crate::rig::*;

/// A consumer that polls in a task, finishes everything, and notes what it sees.
struct Member {
    seen: Arc<Mutex<Seen>>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<Result<()>>,
}

#[derive(Default)]
struct Seen {
    owned: BTreeSet<i32>,
    revoked: Vec<i32>,
    lost: Vec<i32>,
    values: Vec<i64>,
}

impl Member {
    fn start(mut consumer: NumberConsumer) -> Self {
        let (seen, (stop, mut stopped)) = (Arc::<Mutex<Seen>>::default(), oneshot::channel());
        let (in_listener, in_task) = (seen.clone(), seen.clone());
        consumer.on_rebalance(move |rebalance| {
            let Seen { owned, revoked, lost, .. } = &mut *in_listener.lock();
            let (gone, partitions) = match rebalance {
                Rebalance::Assigned(partitions) => return owned.extend(partitions.iter().map(|id| id.partition)),
                Rebalance::Revoking(revocation) => (revoked, &revocation.partitions),
                Rebalance::Lost(partitions) => (lost, partitions),
            };
            gone.extend(partitions.iter().map(|id| owned.take(&id.partition).unwrap()));
        });
        let task = tokio::spawn(async move {
            loop {
                let records = tokio::select! {
                    records = consumer.poll() => records?,
                    _ = &mut stopped => return consumer.close().await,
                };
                in_task.lock().values.extend(records.iter().map(|record| record.value().unwrap()));
                records.finish();
                consumer.commit().await?;
            }
        });
        Self { seen, stop, task }
    }

    fn owned(&self) -> Vec<i32> {
        self.seen.lock().owned.iter().copied().collect()
    }

    async fn close(self) {
        drop(self.stop);
        soon(self.task).await.unwrap().unwrap();
    }
}

/// Waits until the members own this many partitions, in some order, and checks all along that none has two owners.
async fn settle(members: &[&Member], expected: &[usize]) {
    eventually(async || {
        let shares: Vec<_> = members.iter().map(|member| member.owned()).collect();
        assert_eq!(BTreeSet::from_iter(shares.concat()).len(), shares.concat().len(), "{shares:?}");
        let mut sizes: Vec<_> = shares.iter().map(Vec::len).collect();
        sizes.sort();
        sizes == expected
    })
    .await;
}

#[tokio::test]
async fn every_assignor_shares_partitions_and_hands_them_over_without_loss_or_repeat() {
    for assignor in Assignor::ALL {
        let rig = Rig::new(4).await;
        let (mut members, mut records) = (Vec::new(), Vec::new());
        for (round, expected) in
            [&[4][..], &[2, 2], &[1, 1, 2], &[1, 1, 1, 1], &[0, 1, 1, 1, 1]].into_iter().enumerate()
        {
            members.push(Member::start(rig.consumer(|config| config.assignors(vec![assignor]))));
            records.push(members[round].seen.clone());
            rig.write(round as i32 % 4, round as i64 * 10..round as i64 * 10 + 10).await;
            settle(&members.iter().collect::<Vec<_>>(), expected).await;
            if round == 1 && assignor != Assignor::CooperativeSticky {
                assert_eq!(
                    members[0].seen.lock().revoked[..4],
                    [0, 1, 2, 3],
                    "an eager rebalance stops every partition"
                );
            }
        }
        for member in members.split_off(2) {
            member.close().await;
        }
        settle(&[&members[0], &members[1]], &[2, 2]).await;
        let values = || records.iter().flat_map(|seen| seen.lock().values.clone()).collect::<Vec<_>>();
        eventually(async || values().len() >= 50).await;
        assert!(values().len() == 50 && BTreeSet::from_iter(values()).into_iter().eq(0..50), "{assignor:?}");
    }
}

#[tokio::test]
async fn partitions_that_stay_never_pause_in_a_cooperative_rebalance() {
    let rig = Rig::new(4).await;
    let steady = Member::start(rig.consumer(|config| config));
    settle(&[&steady], &[4]).await;
    let (client, proxy) = rig.proxied().await;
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

#[tokio::test]
async fn a_revocation_waits_for_its_holder_and_commits_what_was_finished_meanwhile() {
    let rig = Rig::new(1).await;
    rig.write(0, 0..1).await;
    let eager = |config: Config| config.assignors(vec![Assignor::Range]);
    let mut first = rig.consumer(eager);
    let in_hand = soon(first.poll()).await.unwrap();
    let second = Member::start(rig.consumer(eager));
    let revocation = loop {
        if let Event::Rebalance(Rebalance::Revoking(revocation)) = soon(first.next_event()).await.unwrap() {
            break revocation;
        }
    };
    assert_quiet(&mut first).await;
    assert!(second.owned().is_empty());
    in_hand.finish();
    drop(revocation);
    eventually(async || rig.committed(0).await == Some(1)).await;
}

#[tokio::test]
async fn a_member_that_stops_polling_loses_its_partitions_and_comes_back() {
    let rig = Rig::new(1).await;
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
    let rig = Rig::new(4).await;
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
    let rig = Rig::new(1).await;
    let eager = Member::start(rig.consumer(|config| config.assignors(vec![Assignor::Range])));
    settle(&[&eager], &[1]).await;
    let error = soon(rig.consumer(|config| config).poll()).await.unwrap_err();
    assert!(error.to_string().contains("partition.assignment.strategy"), "{error}");
    let mut either = rig.consumer(|config| config.assignors(vec![Assignor::CooperativeSticky, Assignor::Range]));
    assert!(timeout(QUIET, either.poll()).await.is_err());
    eventually(async || rig.client.admin().group(&rig.group).await.unwrap().members.len() == 2).await;
}
