use ordlog_client::{Bytes, Client, Config, Topic};

use crate::{Load, Outcome, PARTITIONS, WINDOW, tally};

async fn connect(settings: &[(&str, &str)]) -> ordlog_client::Result<Client> {
    Client::new(settings.iter().try_fold(Config::default(), |config, (name, value)| config.set(name, value))?).await
}

pub async fn produce(load: &Load) -> Outcome {
    let producer = connect(&load.producer_settings()).await?.producer(&Topic::<Bytes, Bytes>::new(&*load.topic))?;
    load.produce_awaiting(WINDOW, async |key, value| Ok(producer.enqueue(key, value).await?)).await
}

pub async fn consume(load: &Load) -> Outcome {
    let topic = Topic::<Bytes, Bytes>::new(&*load.topic);
    let mut consumer = connect(&load.consumer_settings())
        .await?
        .assign::<Bytes, Bytes>((0..PARTITIONS).map(|index| topic.partition(index)))?;
    load.consume(async || {
        Ok(tally(consumer.poll().await?.iter().map(|record| record.raw_value().map_or(0, <[u8]>::len))))
    })
    .await
}
