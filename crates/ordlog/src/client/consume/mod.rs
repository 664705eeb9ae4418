//! `ordlog consume`

mod eras;
mod layout;
mod post;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;

use clap::Args;
use eras::Eras;
use indicatif::ProgressBar;
use layout::Layout;
use ordlog_client::{
    Client, Config, Consumer, Event, Offset, OffsetReset, Rebalance, Record, Records, Subscription, TopicPartition,
};
use tokio_util::sync::CancellationToken;

use super::envelope::Envelope;
use super::escapes::Delimiter;
use super::place::{Place, parse_time};
use super::{Common, Failure, Outcome, interruption, output, refuse, topic};

/// Each poll is one write, so this many make writes of a good size.
const RECORDS_PER_WRITE: usize = 2000;

type Offsets = BTreeMap<TopicPartition, i64>;

const EXAMPLES: &str = r"Format:
  %s value   %S its length, or -1 for null   %R that length as 4 big-endian bytes
  %k key     %K its length, or -1 for null   %h headers
  %t topic   %p partition   %o offset        %T timestamp in milliseconds
  %% \n \r \t \\ \xHH

Examples:
  ordlog consume orders -e
  ordlog consume orders -o -10 -f '%p@%o %k: %s\n'
  ordlog consume orders -o s@2026-03-01T09:00:00Z -o e@2026-03-01T10:00:00Z
  ordlog consume orders -g billing -c 100
  ordlog consume orders -g billing --post http://localhost:8080/orders
  ordlog consume orders -e --json | ordlog produce orders-copy";

/// Print records
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Consume {
    #[arg(required = true, value_name = "TOPIC")]
    topics: Vec<String>,
    /// Join this group, resume from its offsets, and commit what has been printed
    #[arg(short, long, short_alias = 'G')]
    group: Option<String>,
    /// Where to start: beginning (the default), end, an offset, -N for N before the end, or s@TIME. e@TIME stops before
    /// that time
    #[arg(short, long = "offset", value_name = "PLACE", allow_hyphen_values = true, value_parser = bound)]
    offsets: Vec<Bound>,
    /// Only these partitions
    #[arg(short, long = "partition", value_name = "N", value_delimiter = ',', conflicts_with = "group")]
    partitions: Vec<i32>,
    /// Stop once every partition has reached its end
    #[arg(short, long)]
    exit: bool,
    /// Stop after this many records
    #[arg(short, long, value_name = "N")]
    count: Option<usize>,
    /// How to print each record [default: '%s\n']
    #[arg(short, long, conflicts_with = "json", allow_hyphen_values = true)]
    format: Option<Layout>,
    /// Print each key, then this, then the value
    #[arg(short = 'K', long, value_name = "DELIMITER", conflicts_with_all = ["json", "format"])]
    key_delimiter: Option<Delimiter>,
    /// Print NULL for a null key or value, instead of nothing
    #[arg(short = 'Z', long, conflicts_with = "json")]
    show_null: bool,
    #[command(flatten)]
    post: post::Post,
    #[command(flatten)]
    common: Common,
}

#[derive(Clone, Copy)]
enum Bound {
    From(Place),
    Until(i64),
    /// The group's commits, which is where a group starts anyway.
    Stored,
}

impl Bound {
    fn is_until(&self) -> bool {
        matches!(self, Self::Until(_))
    }
}

fn bound(text: &str) -> Result<Bound, String> {
    match text.strip_prefix("e@") {
        Some(time) => parse_time(time).map(Bound::Until),
        None if text == "stored" => Ok(Bound::Stored),
        None => text.parse().map(Bound::From),
    }
}

impl Consume {
    pub async fn run(self) -> Outcome {
        if let (Some(url), Some(group)) = (&self.post.url, &self.group) {
            return self.post.run(url, &self.topics, group, &self.common).await;
        }
        let client = self.common.connect_with(Config::default().max_poll_records(RECORDS_PER_WRITE)).await?;
        // Only -g joins a group, so that a look at a topic with an application's settings cannot move its offsets.
        let client = client.with(|config| config.group_id(self.group.clone()));
        let (mut from, mut until) = (None, None);
        for bound in &self.offsets {
            match *bound {
                Bound::From(place) => from = Some(place),
                Bound::Until(time) => until = Some(time),
                Bound::Stored if self.group.is_none() => return refuse("-o stored needs a group: add -g GROUP"),
                Bound::Stored => {}
            }
        }
        let (admin, mut partitions) = (client.admin(), Vec::new());
        for name in &self.topics {
            partitions.extend(topic::select(&*admin.topic(name).await?, &self.partitions)?);
        }
        let stops = match until {
            Some(_) if self.group.is_some() => return refuse("-o e@TIME cannot be combined with -g"),
            Some(time) => admin.offsets(partitions.clone(), Offset::Time(time)).await?,
            None => BTreeMap::new(),
        };
        let (mut consumer, starts) = self.open(&client, from, &partitions).await?;
        let mut printer = Printer {
            out: io::stdout().as_fd().try_clone_to_owned().map_err(Failure::Output)?.into(),
            buffer: Vec::new(),
            layout: (!self.common.json).then(|| {
                self.format.clone().unwrap_or_else(|| Layout::lines(self.key_delimiter.as_ref().map(|it| &*it.0)))
            }),
            null: if self.show_null { b"NULL" } else { b"" },
            left: self.count.unwrap_or(usize::MAX),
            progress: self.progress(&client, from, &partitions).await?,
            exits: self.exit || until.is_some(),
            starts,
            stops,
            eras: self.group.is_none().then(|| Eras::new(admin, self.follows_topics())),
        };
        let printed = printer.print_all(&mut consumer, &interruption()?).await;
        printer.progress.finish_and_clear();
        consumer.close().await?;
        printed
    }

    fn follows_topics(&self) -> bool {
        self.group.is_some() || self.partitions.is_empty() && !self.exit && !self.offsets.iter().any(Bound::is_until)
    }

    /// Also gives the offsets at which partitions start, where `auto.offset.reset` cannot say it.
    async fn open(
        &self,
        client: &Client,
        from: Option<Place>,
        partitions: &[TopicPartition],
    ) -> Outcome<(Consumer, Offsets)> {
        let mut starts = Offsets::new();
        let reset = match from {
            None => None,
            Some(Place::Absolute(Offset::Start)) => Some(OffsetReset::Earliest),
            Some(Place::Absolute(Offset::End)) => Some(OffsetReset::Latest),
            Some(_) if self.group.is_some() => {
                return refuse("a group resumes from its commits: move them with `ordlog group seek`");
            }
            Some(place) => {
                starts = place.find(&client.admin(), partitions).await?;
                // All of a partition that is added later comes after that place.
                Some(OffsetReset::Earliest)
            }
        };
        let client = client.with(|config| reset.into_iter().fold(config, Config::offset_reset));
        let whole_topics = Subscription::topics(self.topics.iter().map(String::as_str));
        let consumer =
            if self.follows_topics() { client.subscribe(whole_topics)? } else { client.assign(partitions.to_vec())? };
        Ok((consumer, starts))
    }

    async fn progress(
        &self,
        client: &Client,
        from: Option<Place>,
        partitions: &[TopicPartition],
    ) -> Outcome<ProgressBar> {
        // A pipe may end on the same terminal, where the bar would be drawn over the records.
        let to_file = io::stdout()
            .as_fd()
            .try_clone_to_owned()
            .and_then(|out| File::from(out).metadata())
            .is_ok_and(|out| out.is_file());
        if !to_file || !io::stderr().is_terminal() {
            return Ok(ProgressBar::hidden());
        }
        let mut total = self.count.map(|count| count as u64);
        if self.exit && self.group.is_none() {
            let sum = async |place: Place| {
                place.find(&client.admin(), partitions).await.map(|offsets| offsets.into_values().sum::<i64>())
            };
            let stored =
                sum(Place::Absolute(Offset::End)).await? - sum(from.unwrap_or(Place::Absolute(Offset::Start))).await?;
            total = Some(total.unwrap_or(u64::MAX).min(stored.max(0) as u64));
        }
        Ok(output::progress(total, "human_pos"))
    }
}

struct Printer {
    /// Standard output without its line buffering.
    out: File,
    buffer: Vec<u8>,
    /// `None` prints JSON.
    layout: Option<Layout>,
    null: &'static [u8],
    left: usize,
    exits: bool,
    /// Where partitions start that have not been assigned yet.
    starts: Offsets,
    /// The offsets before which partitions end early.
    stops: Offsets,
    eras: Option<Eras>,
    progress: ProgressBar,
}

impl Printer {
    async fn print_all(&mut self, consumer: &mut Consumer, interruption: &CancellationToken) -> Outcome {
        let mut ended = BTreeSet::new();
        self.place(consumer.assignment(), consumer)?;
        while self.left > 0 {
            if let Some(eras) = &mut self.eras {
                interruption.run_until_cancelled(eras.steer(consumer, &ended)).await.transpose()?;
            }
            let Some(event) = interruption.run_until_cancelled(consumer.next_event()).await else { break };
            let newly_ended = match event? {
                Event::Records(records) => self.print(&records)?,
                Event::AtEnd(partition) if self.exits => BTreeSet::from([partition]),
                // What goes to another member is not waited for. When everything goes, a new share follows.
                Event::Rebalance(Rebalance::Revoking(revocation))
                    if self.exits && revocation.partitions.len() < consumer.assignment().len() =>
                {
                    revocation.partitions.iter().cloned().collect()
                }
                Event::Rebalance(Rebalance::Assigned(partitions)) => {
                    ended.retain(|partition| !partitions.contains(partition));
                    self.place(partitions, consumer)?;
                    continue;
                }
                _ => continue,
            };
            if !newly_ended.is_empty() {
                // A partition may have been revoked since, and then needs no pause.
                newly_ended.iter().for_each(|partition| drop(consumer.pause(partition)));
                ended.extend(newly_ended);
                if consumer.assignment().iter().all(|partition| ended.contains(partition)) {
                    break;
                }
            }
        }
        Ok(())
    }

    fn place(&mut self, partitions: Vec<TopicPartition>, consumer: &mut Consumer) -> Outcome {
        for (partition, offset) in partitions.iter().filter_map(|partition| self.starts.remove_entry(partition)) {
            consumer.seek(&partition, Offset::At(offset))?;
        }
        Ok(())
    }

    /// Records are finished only once they are written. Gives the partitions that have passed their stop.
    fn print(&mut self, records: &Records) -> Outcome<BTreeSet<TopicPartition>> {
        let (mut stopped, mut printed) = (BTreeSet::new(), 0);
        self.buffer.clear();
        for record in records {
            if printed == self.left {
                break;
            } else if self.eras.as_mut().is_some_and(|eras| eras.holds_back(&record)) {
                continue;
            } else if self.stops.get(record.source()).is_some_and(|&stop| record.offset() >= stop) {
                stopped.insert(record.source().clone());
            } else {
                self.render(&record)?;
                printed += 1;
            }
        }
        self.out.write_all(&self.buffer).map_err(Failure::Output)?;
        if printed == records.len() {
            records.finish();
        } else {
            records.iter().take(printed).for_each(|record| record.finish());
        }
        self.left -= printed;
        self.progress.inc(printed as u64);
        Ok(stopped)
    }

    #[inline]
    fn render(&mut self, record: &Record) -> Outcome {
        match &self.layout {
            Some(layout) => layout.write(record, self.null, &mut self.buffer),
            None => {
                serde_json::to_writer(&mut self.buffer, &Envelope::of(record))
                    .map_err(|cause| Failure::Output(cause.into()))?;
                self.buffer.push(b'\n');
            }
        }
        Ok(())
    }
}
