#[cfg(all(feature = "postgres", feature = "sqlite"))]
mod database;
mod growth;
mod handover;
mod parking;
mod running;
#[cfg(all(feature = "postgres", feature = "sqlite"))]
mod transactions;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use ordlog_client::processor::*;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::rig::*;

type NumberJob = Job<String, i64>;
type NumberProcessor = Processor<String, i64>;

fn quickly(attempts: u32) -> Backoff {
    Backoff::exponential().pauses(millis(1), millis(5)).attempts(attempts)
}

impl Rig {
    fn processor(&self) -> NumberProcessor {
        self.client.with(|config| config.auto_commit_interval(millis(50))).processor(&self.topic, &self.group)
    }

    /// Each of these values for each of these keys, the keys taking turns.
    async fn write_keys(&self, keys: &[impl AsRef<str>], values: Range<i64>) {
        let producer = self.client.producer(&self.topic).unwrap();
        for value in values {
            for key in keys {
                producer.enqueue(key.as_ref(), value).await.unwrap();
            }
        }
        producer.close().await.unwrap();
    }

    async fn committed_reaches(&self, offset: i64) {
        eventually(async || self.committed(0).await == Some(offset)).await;
    }

    fn dead_letter_topic(&self) -> String {
        format!("{}.failed", self.topic.name())
    }

    fn parking_processor(&self) -> NumberProcessor {
        self.processor().retry(quickly(2)).on_exhausted(Exhausted::DeadLetter(self.dead_letter_topic()))
    }

    /// Waits until just one key is parked, with this many records and no replay under way.
    async fn parked(&self, records: usize) -> (DeadLetters, ParkedKey) {
        // On several brokers, one may know of the new topic before another does.
        let letters = soon(async {
            loop {
                match DeadLetters::open(&self.client, &self.dead_letter_topic()).await {
                    Ok(letters) => break letters,
                    Err(_) => tokio::time::sleep(millis(10)).await,
                }
            }
        })
        .await;
        let is_settled = |key: &ParkedKey| key.records == records && !key.replaying;
        eventually(async || matches!(&*letters.list().await.unwrap(), [key] if is_settled(key))).await;
        let key = letters.list().await.unwrap().remove(0);
        (letters, key)
    }
}

fn many_keys(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("key-{number}")).collect()
}

/// The values that handlers have finished, by key.
#[derive(Clone, Default)]
struct Seen(Arc<Mutex<BTreeMap<String, Vec<i64>>>>);

impl Seen {
    fn of(&self, key: &str) -> Vec<i64> {
        self.0.lock().get(key).cloned().unwrap_or_default()
    }

    fn count(&self) -> usize {
        self.0.lock().values().map(Vec::len).sum()
    }

    async fn reaches(&self, count: usize) {
        eventually(async || self.count() >= count).await;
    }

    /// Runs the processor, and notes each record that `handler` accepts.
    fn watch<F>(&self, processor: NumberProcessor, handler: impl Fn(NumberJob) -> F + Send + Sync + 'static) -> Member
    where
        F: Future<Output = Result<(), HandlerError>> + Send + 'static,
    {
        let seen = self.clone();
        Member::start(processor, |processor| {
            processor.run(move |job| {
                let (seen, handled) = (seen.clone(), handler(job.clone()));
                async move {
                    handled.await?;
                    seen.0.lock().entry(job.key()?.to_owned()).or_default().push(job.value()?);
                    Ok(())
                }
            })
        })
    }

    fn accept_all(&self, processor: NumberProcessor) -> Member {
        self.watch(processor, async |_| Ok(()))
    }
}

struct Member {
    shutdown: CancellationToken,
    task: JoinHandle<Result<(), ProcessError>>,
}

impl Member {
    fn start<F>(processor: NumberProcessor, run: impl FnOnce(NumberProcessor) -> F) -> Self
    where
        F: Future<Output = Result<(), ProcessError>> + Send + 'static,
    {
        let shutdown = CancellationToken::new();
        Self { task: tokio::spawn(run(processor.shutdown_on(shutdown.clone().cancelled_owned()))), shutdown }
    }

    async fn stop(self) {
        self.shutdown.cancel();
        soon(self.task).await.unwrap().unwrap();
    }

    async fn error(self) -> ProcessError {
        soon(self.task).await.unwrap().unwrap_err()
    }
}

fn is(job: &NumberJob, key: &str, value: i64) -> bool {
    (job.key().unwrap(), job.value().unwrap()) == (key, value)
}

/// A handler that fails for one record.
fn refusing(key: &'static str, value: i64) -> impl Fn(NumberJob) -> std::future::Ready<Result<(), HandlerError>> {
    move |job| std::future::ready(if is(&job, key, value) { Err(format!("no {value}").into()) } else { Ok(()) })
}

/// A handler that never ends for one record.
async fn stuck_on_a0(job: NumberJob) -> Result<(), HandlerError> {
    if is(&job, "a", 0) { std::future::pending().await } else { Ok(()) }
}
