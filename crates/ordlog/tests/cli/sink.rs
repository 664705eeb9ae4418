use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::database::{Database, on_both_databases};
use crate::shell::Shell;

on_both_databases!(
    records_are_bound_as_they_are,
    mistakes_are_refused_at_the_start,
    sinks_share_a_group_only_with_their_like,
    a_parked_key_is_replayed_or_dropped
);

pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < Duration::from_secs(60), "it took too long");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

async fn records_are_bound_as_they_are(database: Database) {
    let shell = Shell::new();
    database.execute("CREATE TABLE t (k BYTEA, v TEXT, p INT, o BIGINT, at BIGINT, note TEXT)").await;
    shell.write(
        "in.jsonl",
        r#"{"timestamp":5,"key":{"base64":"/wA="},"value":"'); DROP TABLE t; -- :key $1"}
{"timestamp":1700000000000,"key":null,"value":null}"#,
    );
    shell.write("sql", "INSERT INTO t VALUES (:key, :value, :partition, :offset, :timestamp, ':key')");
    shell.out("ordlog topic create a -p 1 && ordlog produce a in.jsonl --format records");
    let mut sink = shell.start(&format!("exec ordlog sink a --to '{}' --sql \"$(cat sql)\"", database.address));
    eventually(async || database.numbers("SELECT count(*) FROM t").await == [2]).await;
    assert!(sink.stop(Signal::TERM).success(), "{}", sink.stderr());
    let first = "length(k) = 2 AND v = '''); DROP TABLE t; -- :key $1' AND p = 0 AND at = 5 AND note = ':key'";
    assert_eq!(database.numbers(&format!("SELECT o FROM t WHERE {first}")).await, [0]);
    assert_eq!(database.numbers("SELECT at FROM t WHERE k IS NULL AND v IS NULL").await, [1_700_000_000_000]);
}

async fn mistakes_are_refused_at_the_start(database: Database) {
    let (shell, to) = (Shell::new(), &database.address);
    shell.out("ordlog topic create a");
    shell.refuses(&format!("ordlog sink a --to '{to}' --sql 'INSERT INTO missing VALUES (:key)'"), "missing");
    shell.refuses(&format!("ordlog sink a --to '{to}' --sql 'SELECT :keys'"), ":keys is none of");
    shell.refuses(&format!("ordlog sink a --to '{to}' --sql 'SELECT 1; SELECT 2'"), "ultiple");
    shell.refuses(&format!("ordlog sink b --to '{to}' --sql 'SELECT 1'"), "does not exist");
    shell.refuses("ordlog sink a --to typo.db --sql 'SELECT 1'", "typo.db");
    shell.refuses("ordlog sink a --to mysql://u:secret@h/d --sql 'SELECT 1'", "not mysql://…");
}

async fn a_parked_key_is_replayed_or_dropped(database: Database) {
    let shell = Shell::new();
    database
        .execute("CREATE TABLE t (k TEXT, v INT PRIMARY KEY); INSERT INTO t VALUES ('taken', 1), ('taken', 4)")
        .await;
    shell.out("ordlog topic create a -p 1 && printf '%s\\n' x:1 x:2 y:3 z:4 z:5 | ordlog produce a -K :");
    let command = format!(
        "ordlog sink a -g g --to '{}' --sql 'INSERT INTO t VALUES (:key, :value)' --attempts 1",
        database.address
    );
    shell.refuses(&command, "a[0], offset 0: giving up");
    let mut sink = shell.start(&format!("exec {command} --dead-letter failed"));
    let listed = || shell.run("ordlog parked list failed --json").out;
    eventually(async || listed().matches(r#""records":2"#).count() == 2).await;
    assert!(listed().contains(r#""key":"z","records":2,"offset":3,"state":"parked","error":"#), "{}", listed());

    shell.refuses("ordlog parked drop failed -g g --all", "pass --yes");
    shell.refuses("ordlog parked replay failed -g g -k y --yes", "has not parked the key \"y\"");
    database.execute("DELETE FROM t WHERE k = 'taken'").await;
    shell.out("ordlog parked replay failed -g g -k x --yes && ordlog parked drop failed -g g -k z --yes");
    shell.out("printf '%s\\n' x:6 z:7 | ordlog produce a -K :");
    eventually(async || database.numbers("SELECT v FROM t ORDER BY v").await == [1, 2, 3, 6, 7]).await;
    assert!(sink.stop(Signal::TERM).success(), "{}", sink.stderr());
    assert_eq!(listed(), "[]\n");
}

async fn sinks_share_a_group_only_with_their_like(database: Database) {
    let (shell, other) = (Shell::new(), Database::sqlite().await);
    shell.out("ordlog topic create a -p 4 && seq 100 | sed 's/.*/&:&/' | ordlog produce a -K :");
    let command = |database: &Database, sql| format!("exec ordlog sink a --to '{}' --sql '{sql}'", database.address);
    let mut sinks = Vec::new();
    for database in [&database, &database, &other] {
        database.execute("CREATE TABLE IF NOT EXISTS t (v INT)").await;
        sinks.push(shell.start(&command(database, "INSERT INTO t VALUES (:value)")));
    }
    for database in [&database, &other] {
        eventually(async || database.numbers("SELECT v FROM t ORDER BY v").await.into_iter().eq(1..=100)).await;
    }
    shell.refuses(&command(&database, "DELETE FROM t"), "pass -g sink-a-");
}
