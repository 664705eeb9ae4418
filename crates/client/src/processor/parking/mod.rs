//! Dead letters. The first partition of a dead-letter topic is a log of parked records and of decisions about them.
//! Nobody acts on a letter before reading it back, so members and operators see one order of events.

mod claim;
mod letter;
mod shelf;

use std::sync::Arc;
use std::time::Duration;

pub(super) use claim::{Claim, Standing};
use letter::{Kind, Letter, NAMES};
use parking_lot::Mutex;
pub(super) use shelf::Key;
use shelf::Shelves;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::ProcessError;
use super::job::Stored;
use crate::{
    Acks, Client, Config, Consumer, Error, ErrorCode, Event, NewTopic, Offset, Options, Producer, Resource, Topic,
    TopicPartition,
};

/// A broker that deleted or compacted letters would lose parked records, and free their keys.
const KEEP_ALL: [(&str, &str); 3] = [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];
/// A letter is larger than its record, which may also have been compressed.
const MAX_LETTER_BYTES: usize = 32 << 20;
/// A replay picks one key's letters from among those of all others, so it fetches little at a time.
const REPLAY_FETCH_BYTES: usize = 16 << 10;

/// A key whose records wait in a dead-letter topic.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ParkedKey {
    pub group: String,
    pub source: TopicPartition,
    pub key: Option<Vec<u8>>,
    pub records: usize,
    /// Where the first of them was in `source`.
    pub offset: i64,
    /// Why that one failed.
    pub error: String,
    /// A replay has been asked for, and is not over.
    pub replaying: bool,
}

/// A dead-letter topic, from which parked keys are listed, replayed and dropped. It is cheap to clone.
#[derive(Clone)]
pub struct DeadLetters {
    client: Client,
    log: TopicPartition,
    producer: Producer,
    shelves: Arc<Mutex<Shelves>>,
    /// The offset up to which the shelves have taken in the log.
    read: watch::Receiver<Result<i64, ProcessError>>,
    _reader: Arc<AbortOnDropHandle<()>>,
}

impl DeadLetters {
    pub async fn open(client: &Client, topic: &str) -> Result<Self, ProcessError> {
        client.admin().topic(topic).await?;
        Self::follow(client, topic)
    }

    /// Creates the topic, or checks that it keeps everything.
    pub(super) async fn prepare(client: &Client, topic: &str) -> Result<Self, ProcessError> {
        let new = NewTopic::new(topic).partitions(1).setting("max.message.bytes", &MAX_LETTER_BYTES.to_string());
        let new = KEEP_ALL.iter().fold(new, |new, (name, value)| new.setting(name, value));
        if let Err(error) = client.admin().create_topic(&new).await {
            let settings = match client.admin().settings(Resource::Topic(topic)).await {
                Ok(settings) => settings,
                Err(cause) if error.code() == Some(ErrorCode::TopicAlreadyExists) => return Err(cause.into()),
                Err(_) => return Err(error.into()),
            };
            for (name, value) in KEEP_ALL {
                let is_set =
                    settings.iter().any(|setting| setting.name == name && setting.value.as_deref() == Some(value));
                crate::config::require(
                    is_set,
                    &format!("{topic} could lose parked records: set its {name} to {value}"),
                )?;
            }
        }
        Self::follow(client, topic)
    }

    fn follow(client: &Client, topic: &str) -> Result<Self, ProcessError> {
        let client = client.with(|config| Config {
            acks: Acks::All,
            idempotence: true,
            linger: Duration::ZERO,
            max_request_size: MAX_LETTER_BYTES,
            buffer_memory: config.buffer_memory.max(MAX_LETTER_BYTES),
            auto_create_topics: false,
            group_id: None,
            fetch_min_bytes: 1,
            skip_lost_records: false,
            ..config
        });
        let (log, shelves) = (TopicPartition::new(topic, 0), Arc::<Mutex<Shelves>>::default());
        let (mut reader, filled) = (client.assign([log.clone()])?, shelves.clone());
        reader.seek(&log, Offset::Start)?;
        let (progress, read) = watch::channel(Ok(0));
        let task = tokio::spawn(async move {
            let Err(error) = take_in(reader, &filled, &progress).await;
            progress.send_modify(|read| *read = Err(error));
        });
        let producer = client.producer(&Topic::new(topic))?;
        Ok(Self { client, log, producer, shelves, read, _reader: Arc::new(AbortOnDropHandle::new(task)) })
    }

    fn replay_reader(&self) -> crate::Result<Consumer> {
        let (fetch_max_bytes, partition_fetch_bytes) = (REPLAY_FETCH_BYTES, REPLAY_FETCH_BYTES);
        self.client
            .with(|config| Config { fetch_max_bytes, partition_fetch_bytes, ..config })
            .assign([self.log.clone()])
    }

    /// The keys that are parked now, of all groups.
    pub async fn list(&self) -> Result<Vec<ParkedKey>, ProcessError> {
        self.catch_up().await?;
        let mut keys = Vec::new();
        for ((group, source), shelf) in &self.shelves.lock().0 {
            let shelf = shelf.lock();
            keys.extend(shelf.piles.iter().filter_map(|(key, pile)| {
                Some(ParkedKey {
                    offset: pile.records.front()?.offset,
                    group: group.clone(),
                    source: source.clone(),
                    key: key.clone(),
                    records: pile.records.len(),
                    error: pile.error.clone(),
                    replaying: shelf.replays.contains(key),
                })
            }));
        }
        Ok(keys)
    }

    /// Asks the group's processor, now or when it next runs, to handle the key's parked records in order and then its
    /// new ones. If one runs out of attempts again, the key stays parked from that record on.
    pub async fn replay(&self, key: &ParkedKey) -> Result<(), ProcessError> {
        self.decide(Kind::Replay, key).await
    }

    /// Gives up all of the key's parked records, those since the listing too. Its new records are handled again.
    pub async fn discard(&self, key: &ParkedKey) -> Result<(), ProcessError> {
        self.decide(Kind::Drop, key).await
    }

    async fn decide(&self, kind: Kind, key: &ParkedKey) -> Result<(), ProcessError> {
        self.append(&Letter::new(kind, &key.group, &key.source), key.key.as_deref(), None).await.map(drop)
    }

    /// Gives the letter's offset, once it has been read back.
    async fn append(&self, letter: &Letter, key: Option<&[u8]>, content: Option<&Stored>) -> Result<i64, ProcessError> {
        let (values, own) = (letter.values(), content.map_or(&[][..], |record| &record.headers));
        let names: Vec<_> = own.iter().map(|(name, _)| String::from_utf8_lossy(name)).collect();
        let ours = NAMES.into_iter().zip(&values).map(|(name, value)| (name, Some(value.as_bytes())));
        let headers: Vec<_> =
            ours.chain(names.iter().zip(own).map(|(name, (_, value))| (&**name, value.as_deref()))).collect();
        let options = Options { partition: Some(self.log.partition), timestamp: None, headers: &headers };
        let delivery = self.producer.enqueue_with(key, content.and_then(Stored::value), &options).await;
        let offset = delivery.map_err(Error::from)?.await.map_err(Error::from)?.offset;
        self.read_up_to(offset + 1).await.map(|()| offset)
    }

    async fn catch_up(&self) -> Result<(), ProcessError> {
        let ends = self.client.admin().offsets([self.log.clone()], Offset::End).await?;
        self.read_up_to(ends.into_values().next().unwrap_or(0)).await
    }

    async fn read_up_to(&self, end: i64) -> Result<(), ProcessError> {
        let (mut read, limit) = (self.read.clone(), self.client.config.delivery_timeout);
        let stalled = |_| Error::refused(&self.log, ErrorCode::OffsetNotAvailable).after(limit);
        while read.borrow_and_update().clone()? < end {
            tokio::time::timeout(limit, read.changed()).await.map_err(stalled)?.map_err(|_| Error::Closed)?;
        }
        Ok(())
    }

    /// Waits for more letters.
    pub(super) async fn changed(&mut self) -> Result<(), ProcessError> {
        self.read.changed().await.map_err(|_| Error::Closed)?;
        self.read.borrow().clone().map(drop)
    }
}

async fn take_in(
    mut reader: Consumer,
    shelves: &Mutex<Shelves>,
    progress: &watch::Sender<Result<i64, ProcessError>>,
) -> Result<std::convert::Infallible, ProcessError> {
    loop {
        if let Event::Records(records) = reader.next_event().await? {
            for record in &records {
                let Some(letter) = Letter::read(&record)? else { continue };
                shelves.lock().apply(&letter, record.raw_key().map(Vec::from), record.offset());
            }
        }
        if let Some(position) = reader.assignment().first().and_then(|log| reader.known_position(log)) {
            progress.send_modify(|read| *read = Ok(position));
        }
    }
}
