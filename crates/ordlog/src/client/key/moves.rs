//! `ordlog key moves`

use clap::Args;
use ordlog_insight::keys::{self, Moved};
use ordlog_insight::words::percent;

use super::count;
use super::source::{Source, require_keys};
use crate::client::input::KeyTemplate;
use crate::client::output::{counted, report};
use crate::client::{Common, Outcome};

const EXAMPLES: &str = "\
Examples:
  seq -f 'acc-%.0f' 0 99999 | ordlog key moves --from 12 --to 16
  ordlog key moves orders.csv --key '{tenant}:{order}' --from 12 --to 24
  ordlog key moves --topic orders --to 24";

/// Count the keys that another number of partitions would move
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Moves {
    /// The present number of partitions [default: the topic's]
    #[arg(long, value_name = "N", value_parser = count)]
    from: Option<i32>,
    /// The new number
    #[arg(long, value_name = "N", value_parser = count)]
    to: i32,
    /// Build each key from the fields of JSON or CSV, as in '{tenant}:{order}' [default: each line is a key]
    #[arg(short, long, value_name = "TEMPLATE")]
    key: Option<KeyTemplate>,
    #[command(flatten)]
    source: Source,
}

impl Moves {
    pub async fn run(self, common: &Common) -> Outcome {
        let keys = self.source.open(common).await?;
        let (from, to) = (keys.partitions(self.from, "--from")?, self.to);
        let mut moves = keys::Moves::new(self.source.partitioner, from, to);
        keys.read(self.key.as_slice(), |_, key| moves.add(key)).await?;
        let moved @ Moved { keys, keys_moved, records, records_moved, null_keys, .. } = moves.finish();
        require_keys(records, null_keys)?;
        let mut text = format!(
            "{}{keys_moved} of {} ({}%) move from {from} to {to} partitions.",
            if moved.are_keys_exact { "" } else { "About " },
            counted(keys, "key"),
            percent(keys_moved as f64, keys as f64),
        );
        if records > keys {
            let share = percent(records_moved as f64, records as f64);
            text += &format!("\nThey have {records_moved} of the {records} records ({share}%).");
        }
        text.extend((null_keys > 0).then(|| format!("\n{} had no key.", counted(null_keys, "record"))));
        text.extend((to > from && to % from != 0).then(|| {
            format!(
                "\nUnder {}, a multiple of {from}, no key moves between the old partitions.",
                (to / from + 1) * from
            )
        }));
        report(common.json, text, &moved)
    }
}
