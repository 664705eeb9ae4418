//! rust-rdkafka through its base types, which cost less than its futures.

use std::time::Duration;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::types::RDKafkaErrorCode;
use rdkafka::{ClientConfig, ClientContext, Offset, TopicPartitionList};

use crate::{Load, Outcome, PARTITIONS, WINDOW};

struct Checked;

impl ClientContext for Checked {}

impl ProducerContext for Checked {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult, (): ()) {
        assert!(result.is_ok());
    }
}

fn config(settings: &[(&str, &str)]) -> ClientConfig {
    settings.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect()
}

pub async fn produce(load: &Load) -> Outcome {
    let producer: BaseProducer<_> = config(&load.producer_settings())
        .set("partitioner", "murmur2_random")
        .set("queue.buffering.max.kbytes", "32768")
        .set("queue.buffering.max.messages", WINDOW.to_string())
        .set("delivery.report.only.error", "true")
        .create_with_context(Checked)?;
    load.produce(async || {
        for (key, value) in load.records() {
            while let Err((error, _)) = producer.send(BaseRecord::to(&load.topic).key(&key[..]).payload(&value[..])) {
                assert_eq!(error, KafkaError::MessageProduction(RDKafkaErrorCode::QueueFull));
                std::thread::sleep(Duration::from_millis(2));
                producer.poll(Duration::ZERO);
            }
        }
        // Its own flush polls without sleeping.
        while producer.in_flight_count() > 0 {
            std::thread::sleep(Duration::from_millis(1));
            producer.poll(Duration::ZERO);
        }
        Ok(())
    })
    .await
}

pub async fn consume(load: &Load) -> Outcome {
    let consumer: BaseConsumer =
        config(&load.consumer_settings()).set("group.id", "load").set("fetch.queue.backoff.ms", "10").create()?;
    let mut partitions = TopicPartitionList::new();
    (0..PARTITIONS).try_for_each(|index| partitions.add_partition_offset(&load.topic, index, Offset::Beginning))?;
    consumer.assign(&partitions)?;
    load.consume(async || {
        Ok(consumer.poll(Duration::from_secs(1)).transpose()?.map_or((0, 0), |record| (1, record.payload_len())))
    })
    .await
}
