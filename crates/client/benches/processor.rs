//! One load of `bench/processor/run`, on one thread: `processor LOAD`, with `KAFKA_BROKERS` and `POSTGRES_URL` set.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use ordlog_client::processor::sql::{Postgres, Transaction, tokio_postgres};
use ordlog_client::processor::{HandlerError, Job, ProcessError};
use ordlog_client::{Bytes, Client, NewTopic, Topic};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

const RECORDS: u64 = 8_000_000;
const KEYS: i64 = 10_000;
const HANDLERS: usize = 1000;
const WARM_UP: Duration = Duration::from_millis(500);
const WINDOW: Duration = Duration::from_secs(3);
const WORK: Duration = Duration::from_millis(5);
/// Tokio's timer is a millisecond late on average, so asking it for this makes a handler that takes about `WORK`.
const SHORTENED_WORK: Duration = Duration::from_millis(4);

type Outcome<T = ()> = Result<T, HandlerError>;

static HANDLED: AtomicU64 = AtomicU64::new(0);
static SLEPT_NANOS: AtomicU64 = AtomicU64::new(0);

fn count() -> Outcome {
    HANDLED.fetch_add(1, Ordering::Relaxed);
    Ok(())
}

async fn work(time: Duration) -> Outcome {
    let start = Instant::now();
    sleep(time).await;
    SLEPT_NANOS.fetch_add(start.elapsed().as_nanos() as u64, Ordering::Relaxed);
    count()
}

async fn deposit(transaction: Transaction, job: Job<i64, Bytes>) -> Outcome {
    transaction.execute("UPDATE accounts SET balance = balance + 1 WHERE id = $1", &[&job.key()?]).await?;
    count()
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let load = std::env::args().nth(1).filter(|load| load != "--bench");
    let Some(load) = load else {
        println!("run bench/processor/run");
        return Ok(());
    };
    let client = Client::connect(std::env::var("KAFKA_BROKERS")?).await?;
    let (topic, stop) = (Topic::<i64, Bytes>::new("processor-bench"), CancellationToken::new());
    let processor = client.processor(&topic, &format!("bench-{}", fastrand::u64(..)));
    let processor = processor.concurrency(HANDLERS).shutdown_on(stop.clone().cancelled_owned());
    let rate = match load.as_str() {
        "fill" => return fill(&client, &topic).await,
        "empty" => measure(&stop, processor.run(async |_| count())).await?,
        "5ms" => measure(&stop, processor.run(|_| work(WORK))).await?,
        "5ms-mean" => measure(&stop, processor.run(|_| work(SHORTENED_WORK))).await?,
        "5ms-timer-alone" => measure(&stop, timer_alone(&stop)).await?,
        "postgres-single" => measure(&stop, processor.max_batch(1).run_postgres(accounts().await?, deposit)).await?,
        "postgres" => measure(&stop, processor.run_postgres(accounts().await?, deposit)).await?,
        "postgres-interleaved" => {
            measure(&stop, processor.run_postgres(accounts().await?.interleaved(), deposit)).await?
        }
        other => return Err(format!("{other} is not a load").into()),
    };
    let slept = SLEPT_NANOS.load(Ordering::Relaxed) as f64 / 1e6 / HANDLED.load(Ordering::Relaxed) as f64;
    let note = if slept > 0.0 { format!(", and a handler took {slept:.2} ms") } else { String::new() };
    println!("{load:24}{rate:>10.0} records/s{note}");
    Ok(())
}

async fn fill(client: &Client, topic: &Topic<i64, Bytes>) -> Outcome {
    client.admin().create_topic(&NewTopic::new(topic.name()).partitions(4)).await?;
    let (producer, mut random) = (client.producer(topic)?, fastrand::Rng::with_seed(1));
    for _ in 0..RECORDS {
        producer.enqueue(random.i64(0..KEYS), &[7; 100]).await?;
    }
    Ok(producer.close().await?)
}

async fn accounts() -> Outcome<Postgres> {
    let url = std::env::var("POSTGRES_URL")?;
    let (client, socket) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await?;
    tokio::spawn(socket);
    let create = format!(
        "DROP TABLE IF EXISTS accounts; CREATE TABLE accounts (id BIGINT PRIMARY KEY, balance BIGINT);
         INSERT INTO accounts SELECT generate_series(0, {KEYS} - 1), 0; ANALYZE accounts"
    );
    client.batch_execute(&create).await?;
    Ok(Postgres::connect(&url).await?)
}

/// The same handlers without records, which shows how much the timer's rounding costs.
async fn timer_alone(stop: &CancellationToken) -> Result<(), ProcessError> {
    let stop = Arc::new(stop.clone());
    for stop in std::iter::repeat_n(stop.clone(), HANDLERS) {
        tokio::spawn(async move { while !stop.is_cancelled() && work(WORK).await.is_ok() {} });
    }
    stop.cancelled().await;
    Ok(())
}

/// The window ends early once most of the records are used up.
async fn measure(stop: &CancellationToken, running: impl Future<Output = Result<(), ProcessError>>) -> Outcome<f64> {
    let (handled, tick) = (|| HANDLED.load(Ordering::Relaxed), || sleep(Duration::from_millis(20)));
    let watch = async {
        while handled() == 0 {
            tick().await;
        }
        sleep(WARM_UP).await;
        let (start, before) = (Instant::now(), handled());
        while start.elapsed() < WINDOW && handled() < RECORDS / 10 * 9 {
            tick().await;
        }
        stop.cancel();
        Ok((handled() - before) as f64 / start.elapsed().as_secs_f64())
    };
    Ok(tokio::try_join!(watch, running)?.0)
}
