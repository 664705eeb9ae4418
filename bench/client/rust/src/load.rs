//! `load CLIENT produce|consume BROKER TOPIC COUNT VALUES CODEC BATCH_BYTES` moves COUNT records to warm up and COUNT
//! more, and prints the CPU and clock seconds of the second half.

mod kacrab;
mod krafka;
mod librdkafka;
mod ordlog;

use std::collections::VecDeque;
use std::time::Instant;

use bytes::Bytes;
use rustix::time::{ClockId, clock_gettime};

type Failure = Box<dyn std::error::Error>;
type Outcome = Result<(), Failure>;

const PARTITIONS: i32 = 12;
/// How many results a producer's caller leaves unread at most.
const WINDOW: usize = 200_000;

struct Load {
    broker: String,
    topic: String,
    count: usize,
    /// Keys and values, which are static so that no client pays for counting references.
    samples: Vec<(Bytes, Bytes)>,
    codec: String,
    batch_bytes: String,
}

impl Load {
    fn records(&self) -> impl Iterator<Item = &(Bytes, Bytes)> {
        self.samples.iter().cycle().take(self.count)
    }

    /// The settings that have Java's names in every client that takes names.
    fn producer_settings(&self) -> [(&str, &str); 6] {
        [
            ("bootstrap.servers", &self.broker),
            ("acks", "all"),
            ("enable.idempotence", "true"),
            ("linger.ms", "5"),
            ("batch.size", &self.batch_bytes),
            ("compression.type", &self.codec),
        ]
    }

    fn consumer_settings(&self) -> [(&str, &str); 7] {
        [
            ("bootstrap.servers", &self.broker),
            ("enable.auto.commit", "false"),
            ("auto.offset.reset", "earliest"),
            ("isolation.level", "read_committed"),
            ("check.crcs", "true"),
            ("fetch.max.bytes", "8388608"),
            ("max.partition.fetch.bytes", "1048576"),
        ]
    }

    async fn produce(&self, mut half: impl AsyncFnMut() -> Outcome) -> Outcome {
        half().await?;
        let start = Clocks::now();
        half().await?;
        start.report(self.count);
        Ok(())
    }

    /// For clients that give a future for each record. At most `window` of those are left unread.
    async fn produce_awaiting<T, E: Into<Failure>, F: Future<Output = Result<T, E>>>(
        &self,
        window: usize,
        mut send: impl AsyncFnMut(&Bytes, &Bytes) -> Result<F, Failure>,
    ) -> Outcome {
        let mut pending = VecDeque::new();
        self.produce(async || {
            for (key, value) in self.records() {
                pending.push_back(send(key, value).await?);
                if pending.len() > window {
                    pending.pop_front().unwrap().await.map_err(Into::into)?;
                }
            }
            for result in pending.drain(..) {
                result.await.map_err(Into::into)?;
            }
            Ok(())
        })
        .await
    }

    /// `poll` gives the number of records that it read, and the bytes of their values.
    async fn consume(&self, mut poll: impl AsyncFnMut() -> Result<(usize, usize), Failure>) -> Outcome {
        let (mut records, mut bytes, mut start) = (0, 0, None);
        while records < 2 * self.count {
            let (more_records, more_bytes) = poll().await?;
            (records, bytes) = (records + more_records, bytes + more_bytes);
            if start.is_none() && records >= self.count {
                start = Some((Clocks::now(), records));
            }
        }
        assert_eq!(bytes, 2 * self.count * self.samples[0].1.len());
        start.inspect(|(start, before)| start.report(records - before));
        Ok(())
    }
}

struct Clocks(f64, Instant);

impl Clocks {
    fn now() -> Self {
        let cpu = clock_gettime(ClockId::ProcessCPUTime);
        Self(cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9, Instant::now())
    }

    fn report(&self, records: usize) {
        println!("{records} {} {}", Self::now().0 - self.0, self.1.elapsed().as_secs_f64());
    }
}

fn tally(lengths: impl Iterator<Item = usize>) -> (usize, usize) {
    lengths.fold((0, 0), |(records, bytes), length| (records + 1, bytes + length))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let arguments: [String; 8] =
        std::env::args().skip(1).collect::<Vec<_>>().try_into().map_err(|_| "expected 8 arguments")?;
    let [client, action, broker, topic, count, values, codec, batch_bytes] = arguments;
    let lines = std::fs::read_to_string(values)?.leak().lines().filter_map(|line| line.split_once('\t'));
    let samples = lines.map(|(key, value)| (key.into(), value.into())).collect();
    let load = Load { broker, topic, count: count.parse()?, samples, codec, batch_bytes };
    match (client.as_str(), action == "produce") {
        ("ordlog", true) => ordlog::produce(&load).await,
        ("ordlog", false) => ordlog::consume(&load).await,
        ("rust-rdkafka", true) => librdkafka::produce(&load).await,
        ("rust-rdkafka", false) => librdkafka::consume(&load).await,
        ("kacrab", true) => kacrab::produce(&load).await,
        ("kacrab", false) => kacrab::consume(&load).await,
        ("krafka", true) => krafka::produce(&load).await,
        ("krafka", false) => krafka::consume(&load).await,
        _ => Err("unknown client".into()),
    }
}
