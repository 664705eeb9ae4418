use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::Barrier;
use tokio::time::sleep;

use super::*;

#[tokio::test]
async fn keys_run_in_parallel_and_each_in_order() {
    let (rig, keys, seen) = (Rig::new(1).await, many_keys(2000), Seen::default());
    rig.write_keys(&keys, 0..3).await;
    let together = Arc::new(Barrier::new(keys.len()));
    let member = seen.watch(rig.processor().concurrency(keys.len()), move |_| {
        let together = together.clone();
        async move {
            together.wait().await;
            sleep(millis(fastrand::u64(0..3))).await;
            Ok(())
        }
    });
    seen.reaches(6000).await;
    member.stop().await;
    assert!(keys.iter().all(|key| seen.of(key) == all(0..3)));
    assert_eq!(rig.committed(0).await, Some(6000));
}

#[tokio::test]
async fn order_and_concurrency_limit_what_runs_at_once() {
    for (order, expected) in [(Order::Partition, 1), (Order::Key, 3), (Order::None, 5)] {
        let (rig, seen, started) = (Rig::new(1).await, Seen::default(), Arc::new(AtomicUsize::new(0)));
        rig.write_keys(&["a", "b", "c"], 0..4).await;
        let counter = started.clone();
        let member = seen.watch(rig.processor().order(order).concurrency(5).drain_timeout(millis(0)), move |_| {
            counter.fetch_add(1, Ordering::SeqCst);
            std::future::pending()
        });
        eventually(async || started.load(Ordering::SeqCst) >= expected).await;
        sleep(QUIET).await;
        member.stop().await;
        assert_eq!((started.load(Ordering::SeqCst), rig.committed(0).await), (expected, Some(0)), "{order:?}");
    }
}

#[tokio::test]
async fn errors_panics_and_time_outs_are_retried_while_the_key_waits() {
    let (rig, seen) = (Rig::new(1).await, Seen::default());
    rig.write_keys(&["a", "b"], 0..3).await;
    let member = seen.watch(rig.processor().retry(quickly(4)).timeout(millis(200)), async |job| match job.attempt() {
        1 if is(&job, "a", 1) => Err("refused".into()),
        2 => panic!("broken"),
        3 => std::future::pending().await,
        _ => Ok(()),
    });
    seen.reaches(5).await;
    rig.committed_reaches(6).await;
    member.stop().await;
    assert_eq!((seen.of("a"), seen.of("b")), (all(0..3), all(0..3)));
}

#[tokio::test]
async fn running_out_of_attempts_stops_and_skips_nothing() {
    let (rig, seen) = (Rig::new(1).await, Seen::default());
    rig.write_keys(&["a", "b"], 0..3).await;
    let error = seen.watch(rig.processor().retry(quickly(3)), refusing("a", 1)).error().await;
    let partition = rig.topic.partition(0);
    assert_eq!(error, ProcessError::Exhausted { partition, offset: 2, attempts: 3, cause: "no 1".into() });
    assert_eq!((seen.of("a"), rig.committed(0).await), (all(0..1), Some(2)));

    let member = seen.accept_all(rig.processor());
    rig.committed_reaches(6).await;
    member.stop().await;
    assert_eq!((seen.of("a"), seen.of("b")), (all(0..3), all(0..3)));
}

#[tokio::test]
async fn a_stuck_key_fills_only_its_own_partitions_share_of_memory() {
    let (rig, seen) = (Rig::new(2).await, Seen::default());
    // These keys go to different partitions.
    let producer = rig.client.producer(&rig.topic).unwrap();
    for (key, partition, values) in [("a", 0, 0..5000), ("late", 0, 0..1), ("b", 1, 0..5000)] {
        let options = ordlog_client::Options { partition: Some(partition), ..Default::default() };
        for value in values {
            producer.enqueue_with(key, value, &options).await.unwrap();
        }
    }
    producer.close().await.unwrap();
    let member = seen.watch(rig.processor().max_buffered_bytes(400_000).drain_timeout(millis(0)), stuck_on_a0);
    seen.reaches(5000).await;
    sleep(QUIET).await;
    member.stop().await;
    assert_eq!((seen.of("b"), seen.of("late")), (all(0..5000), vec![]));
}

#[tokio::test]
async fn a_long_handler_keeps_its_membership() {
    let (rig, seen, calls) = (Rig::new(1).await, Seen::default(), Arc::new(AtomicUsize::new(0)));
    rig.write_keys(&["a"], 0..1).await;
    let (client, counter) = (rig.client.with(|config| config.max_poll_interval(millis(700))), calls.clone());
    let member = seen.watch(client.processor(&rig.topic, &rig.group), move |_| {
        counter.fetch_add(1, Ordering::SeqCst);
        async {
            sleep(millis(2000)).await;
            Ok(())
        }
    });
    seen.reaches(1).await;
    member.stop().await;
    assert_eq!((calls.load(Ordering::SeqCst), rig.committed(0).await), (1, Some(1)));
}

#[tokio::test]
async fn senseless_settings_are_refused() {
    let rig = Rig::new(1).await;
    let own = Exhausted::DeadLetter(rig.topic.name().into());
    for (processor, cause) in [
        (rig.processor().concurrency(0), "concurrency"),
        (rig.processor().retry(quickly(0)), "attempt"),
        (rig.processor().on_exhausted(own), "must not be the one"),
        (rig.parking_processor().order(Order::None), "needs order"),
    ] {
        assert!(Seen::default().accept_all(processor).error().await.to_string().contains(cause), "{cause}");
    }
}

#[tokio::test]
async fn every_start_is_committed_while_nothing_has_finished() {
    let rig = Rig::new(2).await;
    rig.write(0, 0..1).await;
    let member = Seen::default().watch(rig.processor().drain_timeout(millis(0)), |_| std::future::pending());
    eventually(async || (rig.committed(0).await, rig.committed(1).await) == (Some(0), Some(0))).await;
    member.stop().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn handlers_that_never_yield_run_on_several_threads() {
    let (rig, seen, started) = (Rig::new(1).await, Seen::default(), AtomicUsize::new(0));
    rig.write_keys(&["a", "b"], 0..1).await;
    let member = seen.watch(rig.processor().retry(quickly(1)), move |_| {
        started.fetch_add(1, Ordering::SeqCst);
        let met = (0..5000).any(|_| {
            std::thread::sleep(millis(1));
            started.load(Ordering::SeqCst) == 2
        });
        std::future::ready(if met { Ok(()) } else { Err("alone".into()) })
    });
    seen.reaches(2).await;
    member.stop().await;
}
