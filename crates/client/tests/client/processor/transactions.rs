use ordlog_client::processor::sql::Postgres;
use ordlog_client::processor::sql::rusqlite::Connection;

use super::database::{Database, on_both_databases};
use super::*;

on_both_databases!(
    a_failed_handler_loses_only_its_own_effects,
    a_failure_at_commit_is_blamed_on_its_record,
    a_slow_statement_fails_its_attempt,
    the_database_decides_where_to_resume,
    a_replaced_owner_applies_nothing_twice,
    a_replay_that_is_repeated_applies_nothing_twice,
    a_group_that_the_database_does_not_know_is_refused,
    a_newer_row_is_refused_and_left_alone,
    a_handler_may_not_end_the_transaction,
    records_finished_beyond_offset_0_are_not_skipped_for_a_new_database,
    a_database_that_lost_every_transaction_starts_over,
    a_rewind_applies_a_replayed_record_only_if_the_database_lost_it,
    a_batch_that_turns_slow_is_cut_and_blames_no_record,
    the_start_is_committed_while_nothing_has_finished,
);

const INSERT: &str = "INSERT INTO effects SELECT $1, $2, (SELECT count(*) FROM effects)";

/// What a handler does once it has inserted its record.
type Then = fn(&NumberJob) -> Result<&'static str, HandlerError>;

const NOTHING: Then = |_| Ok("");

impl Database {
    async fn prepare(&self) -> Rig {
        self.execute("CREATE TABLE effects (name TEXT, value BIGINT, turn BIGINT)").await;
        Rig::new(1).await
    }

    async fn values(&self, key: &str) -> Vec<i64> {
        self.numbers(&format!("SELECT value FROM effects WHERE name = '{key}' ORDER BY turn")).await
    }

    fn fill(&self, processor: NumberProcessor, then: Then) -> Member {
        let address = self.address.clone();
        Member::start(processor, async move |processor| {
            if address.starts_with("postgres://") {
                let database = Postgres::connect(&address).await?;
                let running = processor.run_postgres(database, move |transaction, job| async move {
                    transaction.execute(INSERT, &[&job.key()?, &job.value()?]).await?;
                    transaction.execute(then(&job)?, &[]).await.map(drop)
                });
                return running.await;
            }
            let running = processor.run_sqlite(Connection::open(address).unwrap(), move |transaction, job| {
                transaction.execute(INSERT, (job.key()?, job.value()?))?;
                Ok(transaction.execute_batch(then(&job)?)?)
            });
            running.await
        })
    }

    async fn fill_up_to(&self, rig: &Rig, offset: i64, processor: NumberProcessor, then: Then) {
        let member = self.fill(processor, then);
        rig.committed_reaches(offset).await;
        member.stop().await;
    }
}

async fn a_failed_handler_loses_only_its_own_effects(database: Database) {
    let rig = database.prepare().await;
    rig.write_keys(&["a", "b", "c"], 0..200).await;
    let unreliable: Then = |job| match (job.attempt(), job.offset() % 97) {
        (1, 10) => Err("refused".into()),
        (1, 50) => panic!("broken"),
        (1, 90) => Ok("SELECT * FROM missing"),
        _ => Ok(""),
    };
    database.fill_up_to(&rig, 600, rig.processor().retry(quickly(2)), unreliable).await;
    for key in ["a", "b", "c"] {
        assert_eq!(database.values(key).await, all(0..200));
    }
    assert_eq!(database.numbers("SELECT next_offset FROM ordlog_offsets").await, [600]);
}

async fn a_failure_at_commit_is_blamed_on_its_record(database: Database) {
    let rig = database.prepare().await;
    database
        .execute("CREATE TABLE tree (id INT PRIMARY KEY, up INT REFERENCES tree DEFERRABLE INITIALLY DEFERRED)")
        .await;
    rig.write_keys(&["a"], 0..100).await;
    let orphan: Then = |job| Ok(if job.offset() == 77 { "INSERT INTO tree VALUES (1, 2)" } else { "" });
    let error = database.fill(rig.processor().retry(quickly(2)), orphan).error().await;
    assert!(matches!(error, ProcessError::Exhausted { offset: 77, attempts: 2, .. }), "{error}");
    assert_eq!(database.values("a").await, all(0..77));
}

async fn a_slow_statement_fails_its_attempt(database: Database) {
    let rig = database.prepare().await;
    rig.write_keys(&["a"], 0..1).await;
    let endless: Then = |_| Ok("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n");
    let error = database.fill(rig.processor().retry(quickly(1)).timeout(millis(200)), endless).error().await;
    assert!(matches!(error, ProcessError::Exhausted { offset: 0, .. }), "{error}");
    assert_eq!(database.values("a").await, [0; 0]);
}

async fn the_database_decides_where_to_resume(database: Database) {
    let rig = database.prepare().await;
    rig.write_keys(&["a", "b"], 0..50).await;
    let patient = Backoff::exponential().attempts(1000);
    let member =
        database.fill(rig.processor().retry(patient), |job| if is(job, "a", 5) { Err("no".into()) } else { Ok("") });
    eventually(async || database.values("b").await.len() == 50).await;
    member.stop().await;
    assert_eq!((database.values("a").await, rig.committed(0).await), (all(0..5), Some(10)));

    rig.client.admin().commit(&rig.group, [(rig.topic.partition(0), 90)]).await.unwrap();
    database.fill_up_to(&rig, 100, rig.processor(), NOTHING).await;
    assert_eq!((database.values("a").await, database.values("b").await), (all(0..50), all(0..50)));
}

async fn a_replaced_owner_applies_nothing_twice(database: Database) {
    let rig = database.prepare().await;
    rig.write_keys(&["a"], 0..5).await;
    let member = database.fill(rig.processor(), NOTHING);
    rig.committed_reaches(5).await;
    // What another owner leaves behind, when it has handled two records that this one has yet to see.
    database.execute("UPDATE ordlog_offsets SET owner = owner + 1, next_offset = 7").await;
    database.execute("INSERT INTO effects VALUES ('a', 5, 5), ('a', 6, 6)").await;
    rig.write_keys(&["a"], 5..10).await;
    rig.committed_reaches(10).await;
    member.stop().await;
    assert_eq!(database.values("a").await, all(0..10));
}

async fn a_replay_that_is_repeated_applies_nothing_twice(database: Database) {
    let rig = database.prepare().await;
    rig.write_keys(&["a", "b"], 0..20).await;
    database
        .fill_up_to(&rig, 40, rig.parking_processor(), |job| if is(job, "a", 9) { Err("no".into()) } else { Ok("") })
        .await;
    // What a member leaves behind, when it has replayed one record and crashed before telling the dead-letter topic.
    database.execute("INSERT INTO ordlog_replayed SELECT group_id, topic, 0, 18 FROM ordlog_offsets").await;
    database.execute("INSERT INTO effects SELECT 'a', 9, count(*) FROM effects").await;
    let (letters, key) = rig.parked(11).await;
    letters.replay(&key).await.unwrap();
    rig.write_keys(&["a"], 20..25).await;
    let member = database.fill(rig.parking_processor(), NOTHING);
    eventually(async || database.values("a").await.last() == Some(&24)).await;
    member.stop().await;
    assert_eq!((database.values("a").await, database.values("b").await), (all(0..25), all(0..20)));
}

async fn a_group_that_the_database_does_not_know_is_refused(database: Database) {
    let rig = database.prepare().await;
    rig.write_keys(&["a"], 0..5).await;
    rig.client.admin().commit(&rig.group, [(rig.topic.partition(0), 3)]).await.unwrap();
    for _ in 0..2 {
        let error = database.fill(rig.processor(), NOTHING).error().await;
        assert!(matches!(error, ProcessError::UnknownToDatabase { offset: 3, .. }), "{error}");
    }
    database.fill_up_to(&rig, 5, rig.processor().adopt_group_offsets(true), NOTHING).await;
    assert_eq!(database.values("a").await, [3, 4]);
}

async fn a_newer_row_is_refused_and_left_alone(database: Database) {
    let rig = database.prepare().await;
    rig.write_keys(&["a"], 0..1).await;
    database.fill_up_to(&rig, 1, rig.processor(), NOTHING).await;
    database.execute("UPDATE ordlog_offsets SET format = 2, owner = 7").await;
    assert!(matches!(database.fill(rig.processor(), NOTHING).error().await, ProcessError::NewerFormat { .. }));
    database.execute("UPDATE ordlog_offsets SET format = 1, topic_id = 'another'").await;
    assert!(matches!(database.fill(rig.processor(), NOTHING).error().await, ProcessError::Recreated(_)));
    assert_eq!(database.numbers("SELECT owner FROM ordlog_offsets").await, [7]);
}

async fn a_handler_may_not_end_the_transaction(database: Database) {
    let rig = database.prepare().await;
    rig.write_keys(&["a"], 0..5).await;
    let error = database.fill(rig.processor(), |_| Ok("ROLLBACK")).error().await;
    assert!(error.to_string().contains("only ordlog may"), "{error}");
    assert_eq!(rig.committed(0).await, Some(0));
}

async fn records_finished_beyond_offset_0_are_not_skipped_for_a_new_database(database: Database) {
    let (rig, seen) = (database.prepare().await, Seen::default());
    rig.write_keys(&["a", "b"], 0..3).await;
    let member = seen.watch(rig.processor().drain_timeout(millis(50)), stuck_on_a0);
    seen.reaches(3).await;
    member.stop().await;
    let error = database.fill(rig.processor(), NOTHING).error().await;
    assert!(matches!(error, ProcessError::UnknownToDatabase { offset: 0, .. }), "{error}");
}

async fn a_database_that_lost_every_transaction_starts_over(database: Database) {
    let rig = database.prepare().await;
    rig.write_keys(&["a"], 0..5).await;
    database.fill_up_to(&rig, 5, rig.processor(), NOTHING).await;
    database.execute("DELETE FROM effects; UPDATE ordlog_offsets SET next_offset = NULL").await;
    rig.write_keys(&["a"], 5..6).await;
    database.fill_up_to(&rig, 6, rig.processor(), NOTHING).await;
    assert_eq!(database.values("a").await, all(0..6));
}

async fn a_rewind_applies_a_replayed_record_only_if_the_database_lost_it(database: Database) {
    let rig = database.prepare().await;
    rig.write_keys(&["a"], 0..5).await;
    let refuse: Then = |job| if is(job, "a", 2) { Err("no".into()) } else { Ok("") };
    database.fill_up_to(&rig, 5, rig.parking_processor(), refuse).await;
    let (letters, key) = rig.parked(3).await;
    letters.replay(&key).await.unwrap();
    let member = database.fill(rig.parking_processor(), NOTHING);
    eventually(async || letters.list().await.unwrap().is_empty()).await;
    member.stop().await;

    let crashed = "DELETE FROM effects WHERE value > 4; UPDATE ordlog_offsets SET next_offset = 2";
    let restored = "DELETE FROM effects; DELETE FROM ordlog_replayed; UPDATE ordlog_offsets SET next_offset = 0";
    for (rewind, end) in [(crashed, 6), (restored, 7)] {
        database.execute(rewind).await;
        rig.write_keys(&["a"], end - 1..end).await;
        database.fill_up_to(&rig, end, rig.parking_processor(), NOTHING).await;
        assert_eq!(database.values("a").await, all(0..end), "{rewind}");
    }
}

async fn a_batch_that_turns_slow_is_cut_and_blames_no_record(database: Database) {
    let rig = database.prepare().await;
    rig.write_keys(&["a"], 0..1000).await;
    let member = database.fill(rig.processor().retry(quickly(1)), |job| {
        std::thread::sleep(millis(if job.offset() < 600 { 0 } else { 100 }));
        Ok("")
    });
    eventually(async || database.values("a").await.len() >= 600).await;
    member.stop().await;
    let values = database.values("a").await;
    assert!(values.len() < 700 && values == all(0..values.len() as i64), "{values:?}");
}

async fn the_start_is_committed_while_nothing_has_finished(database: Database) {
    let rig = database.prepare().await;
    rig.write_keys(&["a"], 0..1).await;
    let patient = Backoff::exponential().attempts(1000);
    database.fill_up_to(&rig, 0, rig.processor().retry(patient), |_| Err("no".into())).await;
}

impl Database {
    async fn end_other_sessions(&self) {
        let others = "application_name = current_setting('application_name') AND pid <> pg_backend_pid()";
        self.execute(&format!("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {others}")).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/processor-suite"]
async fn commits_that_were_lost_with_a_session_are_applied_again() {
    let database = Database::postgres().await;
    let rig = database.prepare().await;
    let member = database.fill(rig.processor(), NOTHING);
    rig.write_keys(&["a"], 0..5).await;
    rig.committed_reaches(5).await;
    database.execute("DELETE FROM effects WHERE value >= 3; UPDATE ordlog_offsets SET next_offset = 3").await;
    database.end_other_sessions().await;
    eventually(async || database.values("a").await == all(0..5)).await;
    member.stop().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/processor-suite"]
async fn a_cut_does_not_wait_for_interleaved_statements() {
    let database = Database::postgres().await;
    let rig = database.prepare().await;
    rig.write_keys(&many_keys(1000), 0..1).await;
    let postgres = Postgres::connect(&database.address).await.unwrap().interleaved();
    let member = Member::start(rig.processor().retry(quickly(1)), |processor| {
        processor.run_postgres(postgres, async |transaction, job| {
            let seconds = if job.offset() < 600 { 0.0 } else { 0.3 };
            transaction.execute("INSERT INTO effects SELECT 'a', 0, 0 FROM pg_sleep($1)", &[&seconds]).await.map(drop)
        })
    });
    eventually(async || database.values("a").await.len() >= 600).await;
    member.stop().await;
    assert!(database.values("a").await.len() < 700);
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/processor-suite"]
async fn broken_connections_lose_and_repeat_nothing() {
    let database = Database::postgres().await;
    let rig = database.prepare().await;
    let member = database.fill(rig.processor(), NOTHING);
    for round in 0..6 {
        rig.write_keys(&["a"], round * 300..round * 300 + 300).await;
        eventually(async || database.values("a").await.len() as i64 > round * 300).await;
        database.end_other_sessions().await;
    }
    rig.committed_reaches(1800).await;
    member.stop().await;
    assert_eq!(database.values("a").await, all(0..1800));
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/processor-suite"]
async fn an_error_that_a_handler_ignores_is_not_taken_for_success() {
    let (database, rig) = (Database::postgres().await, Rig::new(1).await);
    rig.write_keys(&["a"], 0..1).await;
    let postgres = Postgres::connect(&database.address).await.unwrap();
    let running = rig.processor().retry(quickly(1)).run_postgres(postgres, async |transaction, _| {
        transaction.execute("SELECT 1 / 0", &[]).await.ok();
        Ok(())
    });
    assert!(matches!(soon(running).await, Err(ProcessError::Exhausted { offset: 0, .. })));
}
