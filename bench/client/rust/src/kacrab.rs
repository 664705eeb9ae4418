use std::collections::VecDeque;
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
    let (topic, mut pending) = (Arc::<str>::from(&*load.topic), VecDeque::new());
    // Sending never waits, so the window also keeps it within buffer.memory.
    let window = WINDOW.min((16 << 20) / load.samples[0].1.len());
    load.produce(async || {
        for (key, value) in load.records() {
            loop {
                match producer.send(ProducerRecord::unassigned(topic.clone()).key(key.clone()).value(value.clone())) {
                    Err(ProducerError::Backpressure) => tokio::time::sleep(Duration::from_millis(1)).await,
                    result => break pending.push_back(result?),
                }
            }
            if pending.len() > window {
                pending.pop_front().unwrap().await?;
            }
        }
        for delivery in pending.drain(..) {
            delivery.await?;
        }
        Ok(())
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
