use super::*;

/// Among 2, 3 and 5 partitions, it is in the first, in another, and in the first again.
fn wandering_key() -> &'static str {
    let places =
        |key: &String| [2, 3, 5].map(|count| ordlog_client::Partitioner::Murmur2.partition(key.as_bytes(), count));
    many_keys(1000).into_iter().find(|key| places(key) == [0, 2, 0]).unwrap().leak()
}

#[tokio::test]
async fn a_parked_key_stays_parked_as_it_moves_and_is_replayed_in_order_with_rising_versions() {
    let (rig, seen, key) = (Rig::new(2).await, Seen::default(), wandering_key());
    if !rig.is_ordlog().await {
        return;
    }
    rig.write_keys(&[key], 0..4).await;
    let member = seen.watch(rig.parking_processor(), refusing(key, 1));
    let (letters, _) = rig.parked(3).await;
    for (count, values) in [(3, 4..7), (5, 7..10)] {
        rig.grow(count).await;
        rig.write_keys(&[key], values).await;
    }
    let piles =
        async || letters.list().await.unwrap().iter().map(|it| (it.source.partition, it.records)).collect::<Vec<_>>();
    eventually(async || piles().await == [(0, 6), (2, 3)]).await;
    member.stop().await;
    assert_eq!(seen.of(key), [0]);

    let guard = Arc::new(Mutex::new(Versioned::<Vec<i64>>::default()));
    let applied = guard.clone();
    let member = seen.watch(rig.parking_processor(), move |job| {
        applied.lock().apply(job.version(), |values| values.push(job.value().unwrap()));
        std::future::ready(Ok(()))
    });
    let parked = letters.list().await.unwrap();
    letters.replay(&parked[1]).await.unwrap();
    tokio::time::sleep(QUIET).await;
    assert_eq!(seen.of(key), [0], "the later records wait for the earlier ones");
    letters.replay(&parked[0]).await.unwrap();
    eventually(async || piles().await.is_empty()).await;
    rig.write_keys(&[key], 10..12).await;
    seen.reaches(12).await;
    member.stop().await;
    assert_eq!((seen.of(key), guard.lock().state.clone()), (all(0..12), all(1..12)));
}

#[tokio::test]
async fn a_version_guard_drops_nothing_of_a_key_that_moves() {
    let (rig, seen, key) = (Rig::new(2).await, Seen::default(), wandering_key());
    if !rig.is_ordlog().await {
        return;
    }
    rig.write_keys(&[key], 0..50).await;
    for (count, values) in [(3, 50..60), (5, 60..70)] {
        rig.grow(count).await;
        rig.write_keys(&[key], values).await;
    }
    let guard = Arc::new(Mutex::new(Versioned::<Vec<i64>>::default()));
    let applied = guard.clone();
    let member = seen.watch(rig.processor(), move |job| {
        applied.lock().apply(job.version(), |values| values.push(job.value().unwrap()));
        std::future::ready(Ok(()))
    });
    seen.reaches(70).await;
    member.stop().await;
    assert_eq!(guard.lock().state, all(0..70));
}

#[tokio::test]
async fn a_replay_goes_on_where_its_key_has_moved_to() {
    let (rig, seen, key) = (Rig::new(2).await, Seen::default(), wandering_key());
    if !rig.is_ordlog().await {
        return;
    }
    rig.write_keys(&[key], 0..4).await;
    let member = seen.watch(rig.parking_processor(), refusing(key, 1));
    let (letters, listed) = rig.parked(3).await;
    rig.grow(3).await;
    rig.write_keys(&[key], 4..7).await;
    eventually(async || letters.list().await.unwrap().len() == 2).await;
    member.stop().await;

    letters.replay(&listed).await.unwrap();
    let member = seen.accept_all(rig.parking_processor());
    seen.reaches(7).await;
    member.stop().await;
    assert_eq!(seen.of(key), all(0..7));
}
