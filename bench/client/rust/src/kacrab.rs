use std::sync::Arc;
use std::time::Duration;

use kacrab::common::TopicPartition;
use kacrab::consumer::Consumer;
use kacrab::producer::{Producer, ProducerError, ProducerRecord};

use crate::{Load, Outcome, PARTITIONS, WINDOW, tally};

pub async fn produce(load: &Load) -> Outcome {
    let settings = load.producer_settings().map(|(name, value)| (name.to_owned(), value.to_owned()));
    let producer = settings
        .into_iter()
        .fold(Producer::builder(), |builder, (name, value)| builder.set(name, value))
        .build()
        .await?;
    let topic = Arc::<str>::from(&*load.topic);
    // Sending never waits, so the window also keeps it within buffer.memory.
    let window = WINDOW.min((16 << 20) / load.samples[0].1.len());
    load.produce_awaiting(window, async |key, value| {
        loop {
            match producer.send(ProducerRecord::unassigned(topic.clone()).key(key.clone()).value(value.clone())) {
                Err(ProducerError::Backpressure) => tokio::time::sleep(Duration::from_millis(1)).await,
                result => return Ok(result?),
            }
        }
    })
    .await
}

pub async fn consume(load: &Load) -> Outcome {
    let mut consumer =
        Consumer::from_map(load.consumer_settings().map(|(name, value)| (name.to_owned(), value.to_owned()))).await?;
    consumer.assign((0..PARTITIONS).map(|index| TopicPartition::new(&*load.topic, index)))?;
    load.consume(async || {
        let records = consumer.poll(Duration::from_secs(1)).await?;
        Ok(tally((&records).into_iter().map(|record| record.value.as_ref().map_or(0, |value| value.len()))))
    })
    .await
}
