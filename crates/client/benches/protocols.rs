//! Small transactions per second, and how long a moved partition has no owner, on any cluster:
//!
//!     cargo bench -p ordlog-client --bench protocols -- HOST:PORT [transactions|handover] [NAME=VALUE]...
//!
//! The pairs are client settings. It creates topics and groups of its own, and deletes the topics.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::try_join_all;
use ordlog_client::{
    Bytes, Client, Config, Consumer, Event, GroupProtocol, NewTopic, Options, Rebalance, Topic, TransactionProtocol,
    TransactionalProducer,
};
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

const PARTITIONS: i32 = 12;
/// Each on another partition.
const RECORDS_IN_A_TRANSACTION: i32 = 2;
const VALUE: [u8; 100] = [b'x'; 100];
const WARM_UP: Duration = Duration::from_secs(3);
const WINDOW: Duration = Duration::from_secs(5);
const HANDOVERS: usize = 5;
const PATIENCE: Duration = Duration::from_secs(60);

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Payloads = Topic<(), Bytes>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let mut arguments = std::env::args().skip(1).filter(|argument| argument != "--bench");
    let Some(address) = arguments.next() else {
        eprintln!("usage: protocols HOST:PORT [transactions|handover] [NAME=VALUE]...");
        return Ok(());
    };
    let (mut config, mut only) = (Config::new(address), None);
    for argument in arguments {
        match argument.split_once('=') {
            Some((name, value)) => config = config.set(name, value)?,
            None if matches!(&*argument, "transactions" | "handover") => only = Some(argument),
            None => return Err(format!("{argument} is neither a load nor a setting").into()),
        }
    }
    let client = Client::new(config).await?;
    if only.as_deref() != Some("handover") {
        for (name, protocol) in [("auto", TransactionProtocol::Auto), ("classic", TransactionProtocol::Classic)] {
            for producers in [1, 16] {
                let client = client.with(|config| config.transaction_protocol(protocol));
                let rate = with_topic(&client, async |topic| transactions(&client, topic, producers).await).await?;
                println!("transactions  transaction.protocol={name:<8} producers={producers:<3} {rate:.0}/s");
            }
        }
    }
    if only.as_deref() != Some("transactions") {
        for (name, protocol) in [("consumer", GroupProtocol::Consumer), ("classic", GroupProtocol::Classic)] {
            let client = client.with(|config| config.group_protocol(protocol));
            for (cause, mut gaps) in with_topic(&client, async |topic| handovers(&client, topic).await).await? {
                gaps.sort();
                let (median, longest) = gaps.get(gaps.len() / 2).zip(gaps.last()).ok_or("no partition moved")?;
                println!(
                    "no owner      group.protocol={name:<8} on {cause:<5}  median {median:.1?}, longest {longest:.1?}"
                );
            }
        }
    }
    Ok(())
}

async fn with_topic<T>(client: &Client, load: impl AsyncFnOnce(&Payloads) -> Outcome<T>) -> Outcome<T> {
    let topic = Topic::new(format!("bench-{:x}", fastrand::u64(..)));
    client.admin().create_topic(&NewTopic::new(topic.name()).partitions(PARTITIONS)).await?;
    let result = load(&topic).await;
    client.admin().delete_topic(topic.name()).await?;
    result
}

async fn transactions(client: &Client, topic: &Payloads, count: usize) -> Outcome<f64> {
    let ids: Vec<_> = (0..count).map(|number| format!("{}-{number}", topic.name())).collect();
    let mut producers = try_join_all(ids.iter().map(|id| client.transactional_producer(id))).await?;
    try_join_all(producers.iter_mut().map(|producer| commit_for(WARM_UP, producer, topic))).await?;
    let start = Instant::now();
    let commits = try_join_all(producers.iter_mut().map(|producer| commit_for(WINDOW, producer, topic))).await?;
    Ok(commits.into_iter().sum::<u64>() as f64 / start.elapsed().as_secs_f64())
}

async fn commit_for(time: Duration, producer: &mut TransactionalProducer, topic: &Payloads) -> Outcome<u64> {
    let (start, mut commits) = (Instant::now(), 0);
    while start.elapsed() < time {
        let (transaction, first) = (producer.begin().await?, fastrand::i32(0..PARTITIONS));
        for partition in first..first + RECORDS_IN_A_TRANSACTION {
            let options = Options { partition: Some(partition % PARTITIONS), ..Options::default() };
            transaction.enqueue_with(topic, (), &VALUE, &options).await?;
        }
        transaction.commit().await?;
        commits += 1;
    }
    Ok(commits)
}

/// A partition has no owner from when its member is told to stop until the next is told to start.
#[derive(Default)]
struct Owners {
    stopped: BTreeMap<i32, Instant>,
    gaps: Vec<Duration>,
    /// How many partitions each member has.
    shares: [usize; 2],
}

/// A second member joins and leaves, again and again. Gives the gaps after each.
async fn handovers(client: &Client, topic: &Payloads) -> Outcome<BTreeMap<&'static str, Vec<Duration>>> {
    let (owners, mut gaps) = (Arc::<Mutex<Owners>>::default(), BTreeMap::<_, Vec<_>>::new());
    let start = |number| -> Outcome<_> {
        let (consumer, stop) = (client.consumer(topic, topic.name())?, CancellationToken::new());
        Ok((tokio::spawn(take_part(consumer, number, owners.clone(), stop.clone())), stop))
    };
    let settle = async |shares| -> Outcome<_> {
        let settling = async {
            while owners.lock().shares != shares {
                sleep(Duration::from_millis(5)).await;
            }
        };
        timeout(PATIENCE, settling).await.map_err(|_| "the group did not settle")?;
        // The next change must not fall in step with the heartbeats.
        sleep(Duration::from_millis(fastrand::u64(1000..3000))).await;
        Ok(std::mem::take(&mut owners.lock().gaps))
    };
    let (all, (steady, stop_steady)) = (PARTITIONS as usize, start(0)?);
    settle([all, 0]).await?;
    for _ in 0..HANDOVERS {
        let (visitor, stop) = start(1)?;
        gaps.entry("join").or_default().extend(settle([all / 2; 2]).await?);
        stop.cancel();
        visitor.await??;
        gaps.entry("leave").or_default().extend(settle([all, 0]).await?);
    }
    stop_steady.cancel();
    steady.await??;
    Ok(gaps)
}

async fn take_part(
    mut consumer: Consumer<(), Bytes>,
    number: usize,
    owners: Arc<Mutex<Owners>>,
    stop: CancellationToken,
) -> Outcome {
    consumer.on_rebalance(move |rebalance| {
        let Owners { stopped, gaps, shares } = &mut *owners.lock();
        let gone = match rebalance {
            Rebalance::Assigned(partitions) => {
                shares[number] += partitions.len();
                return gaps.extend(partitions.iter().filter_map(|id| Some(stopped.remove(&id.partition)?.elapsed())));
            }
            Rebalance::Revoking(revocation) => &revocation.partitions,
            Rebalance::Lost(partitions) => partitions,
        };
        shares[number] -= gone.len();
        stopped.extend(gone.iter().map(|id| (id.partition, Instant::now())));
    });
    while let Some(event) = stop.run_until_cancelled(consumer.next_event()).await {
        if let Event::Records(records) = event? {
            records.finish();
        }
    }
    Ok(consumer.close().await?)
}
