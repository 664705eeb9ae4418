use ordlog_client::{Commit, Consumer, GroupProtocol};
use tokio::time::sleep;

use super::*;
use crate::protocols::under_each_group_protocol;

under_each_group_protocol!(
    members_that_come_and_go_neither_repeat_nor_reorder,
    a_revoked_handler_is_cancelled_and_gives_up_its_place
);

#[tokio::test]
async fn the_next_owner_repeats_nothing_and_another_client_skips_nothing() {
    let (rig, seen) = (Rig::new(1).await, Seen::default());
    rig.write_keys(&["b", "a", "c"], 0..100).await;
    let member = seen.watch(rig.processor().drain_timeout(millis(50)), stuck_on_a0);
    seen.reaches(200).await;
    member.stop().await;

    let mut plain = rig.consumer(|config| config.auto_commit(false));
    assert_eq!(soon(plain.poll()).await.unwrap().iter().next().unwrap().offset(), 1);
    plain.close().await.unwrap();

    let member = seen.accept_all(rig.processor());
    rig.committed_reaches(300).await;
    member.stop().await;
    assert!(["a", "b", "c"].iter().all(|key| seen.of(key) == all(0..100)));
}

async fn members_that_come_and_go_neither_repeat_nor_reorder(protocol: GroupProtocol) {
    let (rig, keys, seen) = (Rig::speaking(protocol, 6).await, many_keys(50), Seen::default());
    let start = || {
        seen.watch(rig.processor().concurrency(8).retry(quickly(100)), async |_| {
            sleep(millis(fastrand::u64(0..8))).await;
            if fastrand::u8(0..10) == 0 { Err("unlucky".into()) } else { Ok(()) }
        })
    };
    let mut member = start();
    for round in 0..4 {
        rig.write_keys(&keys, round * 20..round * 20 + 20).await;
        let before = std::mem::replace(&mut member, start());
        seen.reaches(round as usize * 1000 + 600).await;
        before.stop().await;
    }
    seen.reaches(4000).await;
    member.stop().await;
    keys.iter().for_each(|key| assert_eq!(seen.of(key), all(0..80), "{key}"));
}

#[tokio::test]
async fn a_shutdown_waits_for_running_handlers() {
    let (rig, seen, started) = (Rig::new(1).await, Seen::default(), CancellationToken::new());
    rig.write_keys(&["a"], 0..5).await;
    let signal = started.clone();
    let member = seen.watch(rig.processor(), move |_| {
        signal.cancel();
        async {
            sleep(QUIET).await;
            Ok(())
        }
    });
    soon(started.cancelled()).await;
    member.stop().await;
    assert_eq!((seen.of("a"), rig.committed(0).await), (all(0..1), Some(1)));
}

#[tokio::test]
async fn a_newer_commit_is_refused_and_left_alone() {
    let rig = Rig::new(1).await;
    rig.write_keys(&["a"], 0..5).await;
    let (id, mut commit) = (rig.topic.partition(0), Commit::from(1));
    commit.metadata = "ordlog:2:unknown".into();
    let outsider: Consumer = rig
        .client
        .with(|config| config.group_id(Some(rig.group.clone())).auto_commit(false))
        .assign([id.clone()])
        .unwrap();
    outsider.commit_offsets([(id.clone(), commit.clone())]).await.unwrap();
    outsider.close().await.unwrap();

    let seen = Seen::default();
    assert!(matches!(seen.accept_all(rig.processor()).error().await, ProcessError::NewerFormat { .. }));
    assert_eq!((seen.count(), &rig.client.admin().committed(&rig.group).await.unwrap()[&id]), (0, &commit));
}

async fn a_revoked_handler_is_cancelled_and_gives_up_its_place(protocol: GroupProtocol) {
    let (rig, seen, held) = (Rig::speaking(protocol, 2).await, Seen::default(), Arc::new(()));
    rig.write(0, 0..1).await;
    rig.write(1, 0..1).await;
    let (handed, calls) = (Arc::downgrade(&held), std::sync::atomic::AtomicUsize::new(0));
    let first = seen.watch(rig.processor().concurrency(2).drain_timeout(millis(0)), move |_| {
        let held = handed.upgrade().filter(|_| calls.fetch_add(1, std::sync::atomic::Ordering::SeqCst) < 2);
        async move { if held.is_some() { std::future::pending().await } else { Ok(()) } }
    });
    eventually(async || Arc::strong_count(&held) == 3).await;
    let second = seen.accept_all(rig.processor());
    eventually(async || seen.count() > 0 && Arc::strong_count(&held) < 3).await;
    second.stop().await;
    let before = seen.count();
    rig.write(0, 1..2).await;
    rig.write(1, 1..2).await;
    seen.reaches(before + 1).await;
    first.stop().await;
}
