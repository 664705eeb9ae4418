use std::time::Duration;

use krafka::consumer::{AutoOffsetReset, IsolationLevel};
use krafka::producer::Acks;
use krafka::{Compression, Kafka, Record};

use crate::{Load, Outcome, PARTITIONS, WINDOW, tally};

pub async fn produce(load: &Load) -> Outcome {
    let producer = (Kafka::builder(load.broker.clone()).connect().await?.producer())
        .acks(Acks::All)
        .idempotent(true)
        .linger(Duration::from_millis(5))
        .batch_size(load.batch_bytes.parse()?)
        .buffer_memory(32 << 20)
        .compression(if load.codec == "lz4" { Compression::Lz4 } else { Compression::None })
        .build()
        .await?;
    load.produce_awaiting(WINDOW, async |key, value| {
        Ok(producer.enqueue(Record::new(&*load.topic, value.clone()).key(key.clone())).await?)
    })
    .await
}

pub async fn consume(load: &Load) -> Outcome {
    let consumer = (Kafka::builder(load.broker.clone()).connect().await?.consumer_without_group())
        .auto_offset_reset(AutoOffsetReset::Earliest)
        .isolation_level(IsolationLevel::ReadCommitted)
        .fetch_max_bytes(8 << 20)
        .max_partition_fetch_bytes(1 << 20)
        .build()
        .await?;
    consumer.assign(&load.topic, (0..PARTITIONS).collect()).await?;
    load.consume(async || {
        let records = consumer.poll(Duration::from_secs(1)).await?;
        Ok(tally(records.iter().map(|record| record.value.as_ref().map_or(0, |value| value.len()))))
    })
    .await
}
