//! The wallet story: a balance goes negative when a withdrawal is processed ahead of its deposit.
//!
//!     cargo run --example wallet                      # on a broker inside this process
//!     cargo run --example wallet -- localhost:9092    # on ordlog or Apache Kafka
//!
//! It makes that happen in two ways that give no error, and then shows the defaults keeping every balance right
//! through a crash of the consumer.

use std::collections::HashMap;

use ordlog_client::{Client, Consumer, Json, Keyless, NewTopic, Partitioner, Producer, Topic};
use serde::{Deserialize, Serialize};

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;
type Events = Topic<Option<String>, Json<Event>>;

const ACCOUNTS: usize = 100;
/// What happens to each account, in cents.
const STORY: [i64; 5] = [10_000, -7_000, 5_000, -7_500, 100];

#[derive(Serialize, Deserialize)]
struct Event {
    account: String,
    /// Rises with each of the account's events.
    version: usize,
    /// Positive for a deposit, and negative for a withdrawal.
    cents: i64,
}

/// Stands for the consumer's database.
#[derive(Default)]
struct Balances {
    /// Each account's cents, and the versions that they include.
    accounts: HashMap<String, (i64, Vec<usize>)>,
    applied: usize,
    repeats: usize,
    overdrafts: usize,
}

impl Balances {
    fn apply(&mut self, event: Event) {
        let (cents, versions) = self.accounts.entry(event.account).or_default();
        // A crash repeats what was done since the last commit, so an event must be harmless the second time.
        if versions.contains(&event.version) {
            self.repeats += 1;
            return;
        }
        versions.push(event.version);
        *cents += event.cents;
        self.applied += 1;
        self.overdrafts += usize::from(*cents < 0);
    }

    async fn consume(&mut self, consumer: &mut Consumer<Option<String>, Json<Event>>, until: usize) -> Outcome {
        while self.applied < until {
            for record in &consumer.poll().await? {
                self.apply(record.value()?);
                record.finish();
            }
        }
        Ok(())
    }

    async fn read(client: &Client, topic: &Events) -> Outcome<Self> {
        let mut balances = Self::default();
        balances.consume(&mut client.reader(topic)?, ACCOUNTS * STORY.len()).await?;
        Ok(balances)
    }
}

/// Deposits go through the first producer and withdrawals through the second, each once the one before is stored.
async fn publish(producers: [&Producer<Option<String>, Json<Event>>; 2], keyed: bool) -> Outcome {
    for (version, cents) in STORY.into_iter().enumerate() {
        let producer = producers[usize::from(cents < 0)];
        for account in (0..ACCOUNTS).map(|number| format!("acc-{number}")) {
            producer.enqueue(keyed.then_some(&account), &Event { account: account.clone(), version, cents }).await?;
        }
        producer.flush().await?;
    }
    Ok(())
}

async fn new_topic(client: &Client) -> Outcome<Events> {
    let topic = Events::new(format!("account-events-{:x}", fastrand::u32(..)));
    client.admin().create_topic(&NewTopic::new(topic.name()).partitions(12)).await?;
    Ok(topic)
}

async fn tell(client: &Client) -> Outcome {
    let topics = [new_topic(client).await?, new_topic(client).await?, new_topic(client).await?];
    let [keyless, mixed, sound] = &topics;

    let producer = client.with(|config| config.keyless(Keyless::RoundRobin)).producer(keyless)?;
    publish([&producer, &producer], false).await?;
    let overdrafts = Balances::read(client, keyless).await?.overdrafts;
    println!("Without a key, an account's events spread over partitions: {overdrafts} negative balances.");
    assert!(overdrafts > 0);

    let like_librdkafka = client.with(|config| config.partitioner(Partitioner::Crc32)).producer(mixed)?;
    publish([&client.producer(mixed)?, &like_librdkafka], true).await?;
    let overdrafts = Balances::read(client, mixed).await?.overdrafts;
    println!("With producers that hash keys differently, they do too: {overdrafts} negative balances.");
    assert!(overdrafts > 0);

    let producer = client.producer(sound)?;
    publish([&producer, &producer], true).await?;
    let mut balances = Balances::default();
    // This consumer goes away in mid-stream without a commit, as in a crash.
    let doomed = client.with(|config| config.auto_commit(false).max_poll_records(10));
    balances.consume(&mut doomed.consumer(sound, sound.name())?, 200).await?;
    let mut successor = client.consumer(sound, sound.name())?;
    balances.consume(&mut successor, ACCOUNTS * STORY.len()).await?;
    successor.close().await?;
    let Balances { accounts, repeats, overdrafts, .. } = balances;
    println!("Keyed by account, through a crash: {overdrafts} negative balances, and {repeats} repeats ignored.");
    assert!(overdrafts == 0 && accounts.values().all(|(cents, _)| *cents == STORY.iter().sum::<i64>()));

    for topic in &topics {
        client.admin().delete_topic(topic.name()).await?;
    }
    Ok(client.admin().delete_group(sound.name()).await?)
}

async fn run(address: Option<String>) -> Outcome {
    if let Some(address) = address {
        return tell(&Client::connect(address).await?).await;
    }
    let broker = ordlog_broker::Broker::temporary().await?;
    tell(&Client::connect(broker.bootstrap_servers()).await?).await?;
    Ok(broker.stop().await?)
}

#[tokio::main]
async fn main() -> Outcome {
    run(std::env::args().nth(1)).await
}

#[tokio::test]
async fn the_story_holds() -> Outcome {
    run(None).await
}
