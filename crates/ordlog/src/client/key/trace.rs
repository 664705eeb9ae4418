//! `ordlog key trace`

use std::io::{BufWriter, Write};

use clap::Args;
use ordlog_insight::keys::{Event, trace};
use ordlog_insight::{size, words};
use serde_json::json;

use super::Spelling;
use crate::client::envelope::Data;
use crate::client::output::{Counter, counted, note, timestamp};
use crate::client::topic::extents;
use crate::client::{Common, Failure, Outcome};

/// Show one key's whole history in order, from whichever partitions have it
#[derive(Args)]
#[command(after_help = "Examples:\n  ordlog key trace orders acc-1\n  ordlog key trace orders 123 --as long --json")]
pub struct Trace {
    topic: String,
    #[arg(allow_negative_numbers = true)]
    key: String,
    #[command(flatten)]
    spelling: Spelling,
}

impl Trace {
    pub async fn run(self, common: &Common) -> Outcome {
        let (key, client) = (self.spelling.bytes(&self.key)?, common.connect().await?);
        let extents = extents(&client.admin(), &*client.admin().topic(&self.topic).await?).await?;
        let (mut progress, mut out) = (Counter::new(size(&extents)), BufWriter::new(std::io::stdout().lock()));
        let (bar, mut records, mut moves) = (progress.bar.clone(), 0, Moves::default());
        let show = |event: Event| {
            bar.finish_and_clear();
            if records == 0 && !common.json {
                writeln!(out, "{:24}  PARTITION  {:12}  VALUE", "TIME", "OFFSET").map_err(Failure::Output)?;
            }
            records += 1;
            moves.note(&event);
            writeln!(out, "{}", if common.json { as_json(&event) } else { as_text(&event) }).map_err(Failure::Output)
        };
        trace(&client, extents, &key, || progress.count(), show).await?;
        out.flush().map_err(Failure::Output)?;
        drop(progress);
        note(format_args!("{} with this key.{}", counted(records, "record"), moves.describe()));
        Ok(())
    }
}

/// How often the key has changed partition.
#[derive(Default)]
struct Moves {
    last: Option<(i32, u32)>,
    ordered: u64,
    unordered: u64,
}

impl Moves {
    fn note(&mut self, event: &Event) {
        if let Some((_, era)) = self.last.replace((event.partition, event.era)).filter(|last| last.0 != event.partition)
        {
            *if era < event.era { &mut self.ordered } else { &mut self.unordered } += 1;
        }
    }

    fn describe(&self) -> String {
        let ordered =
            format!(" It changed partition at {}, where groups keep its order.", counted(self.ordered, "growth"));
        let unordered = format!(
            " It changed partition {} where only timestamps tell the order, and a consumer may see another: run `ordlog doctor`.",
            counted(self.unordered, "time")
        );
        [(self.ordered, ordered), (self.unordered, unordered)]
            .into_iter()
            .filter(|it| it.0 > 0)
            .map(|it| it.1)
            .collect()
    }
}

fn as_text(event: &Event) -> String {
    let value = event.value.as_deref().map_or("NULL".into(), words::key);
    format!("{:24}  {:<9}  {:<12}  {value}", timestamp(event.timestamp), event.partition, event.offset)
}

fn as_json(Event { partition, offset, era, timestamp, producer_id, value }: &Event) -> String {
    let value = value.as_deref().map(Data::new);
    let event = json!({
        "partition": partition, "offset": offset, "era": era, "timestamp": timestamp, "producer_id": producer_id, "value": value,
    });
    event.to_string()
}
