//! Three sinks keep the balances of a wallet service, while they are killed, frozen and restarted at random.
//!
//! `WALLET_EVENTS` and `WALLET_SEED` change the run, and `KAFKA_BROKERS` moves it to another cluster.

use std::process::Command;
use std::time::{Duration, Instant};

use ordlog_client::{Client, NewTopic, Producer, Topic};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::time::sleep;

use crate::database::{Database, on_both_databases};
use crate::process::Process;

on_both_databases!(balances_are_exact_and_never_negative);

const SESSION_MS: u64 = 1000;

/// No constraint refuses a wrong step, since a retry could hide it. Each leaves a trace instead.
const STATEMENT: &str = "
UPDATE accounts SET
    balance = balance + CAST(:value AS BIGINT),
    overdrawn = overdrawn + CASE WHEN balance + CAST(:value AS BIGINT) < 0 THEN 1 ELSE 0 END,
    disordered = disordered + CASE WHEN :offset <= last_offset THEN 1 ELSE 0 END,
    last_offset = :offset,
    events = events + 1
WHERE id = :key";

fn variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

struct Bank {
    producer: Producer<String, String>,
    balances: Vec<i64>,
    events: i64,
    random: fastrand::Rng,
}

impl Bank {
    /// Withdrawals often empty an account, so that one which overtakes its deposit goes below zero.
    async fn publish(&mut self, count: u64) {
        for _ in 0..count {
            let account = self.random.usize(..self.balances.len());
            let amount = match (self.balances[account], self.random.u8(0..4)) {
                (balance @ 1.., 0) => -balance,
                (balance @ 1.., 1) => -self.random.i64(1..=balance),
                _ => self.random.i64(1..1000),
            };
            self.balances[account] += amount;
            self.producer.enqueue(&account.to_string(), &amount.to_string()).await.unwrap();
        }
        self.producer.flush().await.unwrap();
        self.events += count as i64;
    }
}

/// Waits until this many events have been applied, and tells how many have.
async fn applied(database: &Database, wanted: i64, members: &[Process]) -> i64 {
    let (mut most, mut moved) = (0, Instant::now());
    loop {
        let count = database.numbers("SELECT sum(events) FROM accounts").await[0];
        if count >= wanted {
            return count;
        } else if count > most {
            (most, moved) = (count, Instant::now());
        }
        let logs = || members.iter().map(Process::stderr).collect::<String>();
        assert!(moved.elapsed() < Duration::from_secs(60), "stuck at {count} of {wanted}: {}", logs());
        sleep(Duration::from_millis(if wanted - count > 10_000 { 100 } else { 10 })).await;
    }
}

fn signal(member: &Process, signal: Signal) {
    kill_process(Pid::from_raw(member.id() as i32).unwrap(), signal).unwrap();
}

async fn balances_are_exact_and_never_negative(database: Database) {
    let (events, seed) = (variable("WALLET_EVENTS", 30_000), variable("WALLET_SEED", 1));
    let (accounts, rounds) = (events / 100, (events / 40_000).max(6));
    let (folder, mut broker) = (TempDir::new().unwrap(), None);
    let address = std::env::var("KAFKA_BROKERS").unwrap_or_else(|_| {
        let serve = "serve --listen 127.0.0.1:0 --http off -X group.min.session.timeout.ms=500";
        broker.insert(Process::start(folder.path(), serve, &[])).ready()
    });
    let (client, name) = (Client::connect(&address).await.unwrap(), format!("wallet-{:x}", fastrand::u64(..)));
    client.admin().create_topic(&NewTopic::new(&name).partitions(12)).await.unwrap();
    let counters =
        ["balance", "overdrawn", "disordered", "events"].map(|name| format!("{name} BIGINT DEFAULT 0")).join(",");
    let rows = (0..accounts).map(|id| format!("('{id}')")).collect::<Vec<_>>().join(",");
    database.execute(&format!("CREATE TABLE accounts (id TEXT PRIMARY KEY, last_offset BIGINT, {counters})")).await;
    database.execute(&format!("INSERT INTO accounts (id) VALUES {rows}")).await;

    let start = || {
        let settings = format!("-b {address} -X session.timeout.ms={SESSION_MS} -X heartbeat.interval.ms=100");
        let mut sink = Command::new(env!("CARGO_BIN_EXE_ordlog"));
        sink.args(["sink", &name, "--to", &database.address, "--sql", STATEMENT]).args(settings.split(' '));
        Process::spawn(&mut sink)
    };
    let producer = client.producer(&Topic::new(name.as_str())).unwrap();
    let mut bank =
        Bank { producer, balances: vec![0; accounts as usize], events: 0, random: fastrand::Rng::with_seed(seed) };
    let (mut members, mut random) = ([start(), start(), start()], bank.random.fork());
    for round in 0..rounds {
        // The fault strikes while the round's first half is being applied, and the second half arrives during it.
        let (before, half) = (bank.events, events / rounds / 2);
        bank.publish(half).await;
        let count = applied(&database, before + 1, &members).await;
        let victim = random.usize(..members.len());
        let pause =
            Duration::from_millis(if round % 3 == 1 { 2 * SESSION_MS } else { 0 } + random.u64(..SESSION_MS / 2));
        let fault = if round % 3 == 1 || round % 3 == 2 && random.bool() { Signal::STOP } else { Signal::KILL };
        println!("{fault:?} to member {victim} for {pause:?}, at {count} of {} events", bank.events);
        assert!(
            !members[victim].stderr().lines().any(|line| line.starts_with("error: ")),
            "{}",
            members[victim].stderr()
        );
        signal(&members[victim], fault);
        bank.publish(half).await;
        sleep(pause).await;
        if fault == Signal::STOP { signal(&members[victim], Signal::CONT) } else { members[victim] = start() }
    }
    bank.publish(events - bank.events as u64).await;
    applied(&database, bank.events, &members).await;
    // Whatever would be applied twice has its chance before the lag is gone.
    let mut groups = client.admin().groups().await.unwrap().into_iter().map(|group| group.name);
    let (group, waiting) = (groups.find(|group| group.contains(&name)).unwrap(), Instant::now());
    while client.admin().lag(&group).await.unwrap().values().any(|lag| lag.behind() > 0) {
        assert!(waiting.elapsed() < Duration::from_secs(60), "the offsets are not mirrored");
        sleep(Duration::from_millis(100)).await;
    }
    for member in &mut members {
        member.await_signal_handlers();
        assert!(member.stop(Signal::TERM).success(), "{}", member.stderr());
    }

    for (column, expected) in [("overdrawn", 0), ("disordered", 0), ("events", events as i64)] {
        assert_eq!(database.numbers(&format!("SELECT sum({column}) FROM accounts")).await, [expected], "{column}");
    }
    assert!(database.numbers("SELECT balance FROM accounts ORDER BY CAST(id AS BIGINT)").await == bank.balances);
}
