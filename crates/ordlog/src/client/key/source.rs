//! The keys of a topic, a file or standard input.

use clap::Args;
use ordlog_client::{Client, Extents, KeyHash, Step};
use ordlog_insight::size;

use crate::client::input::{Input, KeyTemplate, Need, Reading, json_keys};
use crate::client::output::{self, note};
use crate::client::topic::extents;
use crate::client::{Common, Outcome, refuse};

#[derive(Args)]
pub struct Source {
    #[command(flatten)]
    input: Input,
    /// Read this topic's stored records instead of a file
    #[arg(short, long, conflicts_with_all = ["file", "format", "key_delimiter", "delimiter", "header_line", "encoding", "from_line"])]
    topic: Option<String>,
    /// murmur2, crc32 or fnv1a
    #[arg(long, value_name = "HASH", default_value = "murmur2", value_parser = hash)]
    pub partitioner: KeyHash,
}

fn hash(name: &str) -> Result<KeyHash, &'static str> {
    KeyHash::ALL
        .into_iter()
        .find(|hash| hash.name().eq_ignore_ascii_case(name))
        .ok_or("expected murmur2, crc32 or fnv1a")
}

pub struct Keys<'a> {
    input: &'a Input,
    topic: Option<(Client, Extents)>,
}

impl Source {
    pub async fn open(&self, common: &Common) -> Outcome<Keys<'_>> {
        let Some(name) = &self.topic else { return Ok(Keys { input: &self.input, topic: None }) };
        let client = common.connect().await?;
        let extents = extents(&client.admin(), &*client.admin().topic(name).await?).await?;
        Ok(Keys { input: &self.input, topic: Some((client, extents)) })
    }
}

impl Keys<'_> {
    /// What the user has given with `flag`, or else the topic's.
    pub fn partitions(&self, given: Option<i32>, flag: &str) -> Outcome<i32> {
        let count = given.or(self.topic.as_ref().map(|(_, extents)| extents.len() as i32));
        count.map_or_else(|| refuse(format!("give the number of partitions with {flag}")), Ok)
    }

    /// Gives `each` every record's key under each template, with the template's place, or else its own key.
    pub async fn read(self, templates: &[KeyTemplate], mut each: impl FnMut(usize, Option<&[u8]>)) -> Outcome {
        match self.topic {
            Some((client, extents)) => read_topic(&client, extents, templates, self.input.skip_bad_rows, each).await,
            None => {
                let Reading { mut chunks, end, progress } = self.input.read(self.input.open(templates, Need::Keys)?)?;
                while let Some(chunk) = chunks.recv().await {
                    chunk.skipped.iter().for_each(|row| progress.suspend(|| note(format_args!("skipped {row}"))));
                    for (row, place) in chunk.rows.iter().zip((0..templates.len().max(1)).cycle()) {
                        each(place, row.key.clone().map(|key| &chunk.bytes[key]));
                    }
                }
                progress.finish_and_clear();
                end.await.map_or_else(
                    |_| refuse("the input could not be read"),
                    |end| end.or_else(|row| refuse(row.to_string())),
                )
            }
        }
    }
}

async fn read_topic(
    client: &Client,
    extents: Extents,
    templates: &[KeyTemplate],
    skips_bad_rows: bool,
    mut each: impl FnMut(usize, Option<&[u8]>),
) -> Outcome {
    let (mut progress, mut failure) = (output::Counter::new(size(&extents)), None);
    let scanning = client.scan(extents, |record| {
        progress.count();
        // A tombstone has no fields to make a key of.
        match record.raw_value().filter(|_| !templates.is_empty()).map(|value| json_keys(value, templates)) {
            None if templates.is_empty() => each(0, record.raw_key()),
            None => {}
            Some(Ok(keys)) => keys.iter().enumerate().for_each(|(place, key)| each(place, Some(key.as_bytes()))),
            Some(Err(cause)) if skips_bad_rows => note(format_args!("skipped {record:?}: {cause}")),
            Some(Err(cause)) => failure = Some(format!("{record:?}: {cause}")),
        }
        if failure.is_some() { Step::Stop } else { Step::Next }
    });
    scanning.await?;
    failure.map_or(Ok(()), refuse)
}

pub fn require_keys(keyed: u64, null_keys: u64) -> Outcome {
    match (keyed, null_keys) {
        (0, 0) => refuse("there are no records"),
        (0, _) => refuse("no record has a key: name its fields, as in --key '{tenant}:{order}'"),
        _ => Ok(()),
    }
}
