use ordlog_client::{NewTopic, Options, Topic};

use super::*;

/// Key `a` has had 0 handled and 1 to 3 parked, and key `b` has had 0 to 3 handled. The processor has stopped.
async fn with_a_parked() -> (Rig, Seen, DeadLetters, ParkedKey) {
    let (rig, seen) = (Rig::new(1).await, Seen::default());
    rig.write_keys(&["a", "b"], 0..4).await;
    let member = seen.watch(rig.parking_processor(), refusing("a", 1));
    rig.committed_reaches(8).await;
    member.stop().await;
    let (letters, key) = rig.parked(3).await;
    assert_eq!((key.key.as_deref(), key.offset, &*key.error), (Some(&b"a"[..]), 2, "no 1"));
    (rig, seen, letters, key)
}

#[tokio::test]
async fn a_key_stays_parked_across_a_restart_and_is_in_order_after_its_replay() {
    let (rig, seen, letters, _) = with_a_parked().await;
    rig.write_keys(&["a", "b"], 4..300).await;
    let member = seen.accept_all(rig.parking_processor());
    let (_, key) = rig.parked(299).await;
    assert_eq!(seen.of("a"), [0]);

    letters.replay(&key).await.unwrap();
    for value in 300..320 {
        rig.write_keys(&["a", "b"], value..value + 1).await;
    }
    seen.reaches(640).await;
    member.stop().await;
    assert_eq!((seen.of("a"), seen.of("b"), letters.list().await.unwrap()), (all(0..320), all(0..320), vec![]));
}

#[tokio::test]
async fn a_replay_that_fails_leaves_the_rest_parked() {
    let (rig, seen, letters, key) = with_a_parked().await;
    letters.replay(&key).await.unwrap();
    rig.write_keys(&["a"], 4..5).await;
    let member = seen.watch(rig.parking_processor(), refusing("a", 3));
    let (_, key) = rig.parked(2).await;
    member.stop().await;
    assert_eq!((seen.of("a"), key.offset, &*key.error), (all(0..3), 6, "no 3"));
}

#[tokio::test]
async fn a_dropped_key_goes_on_with_its_new_records() {
    let (rig, seen, letters, key) = with_a_parked().await;
    letters.discard(&key).await.unwrap();
    rig.write_keys(&["a"], 4..6).await;
    let member = seen.accept_all(rig.parking_processor());
    rig.committed_reaches(10).await;
    member.stop().await;
    assert_eq!((seen.of("a"), letters.list().await.unwrap()), (vec![0, 4, 5], vec![]));
}

#[tokio::test]
async fn a_commit_that_was_lost_neither_parks_nor_handles_a_parked_record_again() {
    let (rig, seen, ..) = with_a_parked().await;
    rig.client.admin().commit(&rig.group, [(rig.topic.partition(0), 1)]).await.unwrap();
    let member = seen.accept_all(rig.parking_processor());
    rig.committed_reaches(8).await;
    member.stop().await;
    assert_eq!((seen.of("a"), rig.parked(3).await.1.offset), (vec![0], 2));
}

#[tokio::test]
async fn a_rewind_handles_all_that_is_neither_parked_nor_dropped() {
    for (replays, expected) in [(true, vec![0, 1, 2, 3, 4]), (false, vec![0, 4])] {
        let (rig, seen, letters, key) = with_a_parked().await;
        if replays { letters.replay(&key).await } else { letters.discard(&key).await }.unwrap();
        let member = seen.accept_all(rig.parking_processor());
        eventually(async || letters.list().await.unwrap().is_empty()).await;
        member.stop().await;

        rig.client.admin().commit(&rig.group, [(rig.topic.partition(0), 0)]).await.unwrap();
        rig.write_keys(&["a"], 4..5).await;
        let again = Seen::default();
        let member = again.accept_all(rig.parking_processor());
        rig.committed_reaches(9).await;
        member.stop().await;
        assert_eq!(again.of("a"), expected);
    }
}

#[tokio::test]
async fn a_record_that_fails_after_a_rewind_is_parked_and_replayed_first() {
    let (rig, _, letters, _) = with_a_parked().await;
    rig.client.admin().commit(&rig.group, [(rig.topic.partition(0), 0)]).await.unwrap();
    let seen = Seen::default();
    let member = seen.watch(rig.parking_processor(), refusing("a", 0));
    let (_, key) = rig.parked(4).await;
    rig.committed_reaches(8).await;
    member.stop().await;
    letters.replay(&key).await.unwrap();
    let member = seen.accept_all(rig.parking_processor());
    seen.reaches(8).await;
    member.stop().await;
    assert_eq!((&*key.error, seen.of("a")), ("no 0", all(0..4)));
}

#[tokio::test]
async fn a_replay_waits_for_the_earlier_records_that_a_rewind_brings_back() {
    let (rig, _, letters, key) = with_a_parked().await;
    rig.client.admin().commit(&rig.group, [(rig.topic.partition(0), 0)]).await.unwrap();
    letters.replay(&key).await.unwrap();
    let seen = Seen::default();
    let member = seen.accept_all(rig.parking_processor());
    seen.reaches(8).await;
    member.stop().await;
    assert_eq!(seen.of("a")[..4], all(0..4));
}

#[tokio::test]
async fn many_keys_whose_letters_are_mixed_are_each_replayed_in_order() {
    let (rig, keys, seen) = (Rig::new(1).await, many_keys(200), Seen::default());
    rig.write_keys(&keys, 0..5).await;
    let member = seen.watch(rig.parking_processor(), async |_| Err("no".into()));
    rig.committed_reaches(1000).await;
    member.stop().await;
    let letters = DeadLetters::open(&rig.client, &rig.dead_letter_topic()).await.unwrap();
    let member = seen.accept_all(rig.parking_processor());
    let parked = letters.list().await.unwrap();
    futures_util::future::try_join_all(parked.iter().map(|key| letters.replay(key))).await.unwrap();
    seen.reaches(1000).await;
    member.stop().await;
    assert!(keys.iter().all(|key| seen.of(key) == all(0..5)));
}

#[tokio::test]
async fn a_replayed_record_is_the_same_as_at_first() {
    // Retention would take a record this old before it is read.
    let rig = Rig::with_topic(|topic| topic.partitions(1).setting("retention.ms", "-1")).await;
    let attempts = Arc::new(Mutex::new(Vec::new()));
    let headers = [("ordlog.kind", Some(&b"drop"[..])), ("h", None), ("h", Some(&b"\xff"[..]))];
    let options = Options { headers: &headers, timestamp: Some(1_700_000_000_000), ..Options::default() };
    let raw = rig.client.producer(&<Topic>::new(rig.topic.name())).unwrap();
    raw.enqueue_with(None, None, &options).await.unwrap().await.unwrap();
    let log = attempts.clone();
    let member = Member::start(rig.parking_processor(), |processor| {
        processor.run(move |job| {
            let headers: Vec<_> = job.headers().collect();
            log.lock().push(format!("{:?}", (&job, job.timestamp(), job.raw_key(), job.raw_value(), headers)));
            std::future::ready(if log.lock().len() < 3 { Err("not yet".into()) } else { Ok(()) })
        })
    });
    let (letters, key) = rig.parked(1).await;
    letters.replay(&key).await.unwrap();
    eventually(async || letters.list().await.unwrap().is_empty()).await;
    member.stop().await;
    let attempts = attempts.lock();
    assert_eq!((attempts.len(), &attempts[2]), (3, &attempts[0]));
}

#[tokio::test]
async fn a_topic_that_could_lose_letters_is_refused() {
    let rig = Rig::new(1).await;
    rig.client.admin().create_topic(&NewTopic::new(&rig.dead_letter_topic())).await.unwrap();
    let error = Seen::default().accept_all(rig.parking_processor()).error().await;
    assert!(error.to_string().ends_with("set its retention.ms to -1"), "{error}");
}

#[tokio::test]
async fn a_newer_letter_is_refused() {
    let (rig, _, letters, _) = with_a_parked().await;
    let options = Options { headers: &[("ordlog.format", Some(b"2"))], ..Options::default() };
    let raw = rig.client.producer(&<Topic>::new(rig.dead_letter_topic())).unwrap();
    raw.enqueue_with(None, None, &options).await.unwrap().await.unwrap();
    assert!(matches!(letters.list().await, Err(ProcessError::NewerFormat { .. })));
    let error = Seen::default().accept_all(rig.parking_processor()).error().await;
    assert!(matches!(error, ProcessError::NewerFormat { .. }), "{error}");
}
