//! `ordlog key skew`

use clap::Args;
use ordlog_insight::keys::{self, Spread};
use ordlog_insight::words::list;
use serde_json::json;

use super::count;
use super::source::{Source, require_keys};
use crate::client::input::KeyTemplate;
use crate::client::output::{columns, counted, printable, report};
use crate::client::{Common, Outcome, refuse};

const BAR_WIDTH: u64 = 24;
const MOST_CANDIDATES: usize = 16;

const EXAMPLES: &str = "\
Examples:
  ordlog key skew keys.txt --partitions 12
  ordlog key skew orders.csv --partitions 12 --key '{tenant}' --key '{tenant}:{order}'
  ordlog key skew --topic orders";

/// Compare how evenly candidate keys would load the partitions
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Skew {
    /// The number of partitions [default: the topic's]
    #[arg(short, long, value_name = "N", value_parser = count)]
    partitions: Option<i32>,
    /// A candidate from the fields of JSON or CSV, as in '{tenant}:{order}'; it may be repeated [default: each line is a key]
    #[arg(short, long, value_name = "TEMPLATE")]
    key: Vec<KeyTemplate>,
    /// How many of the heaviest keys to show
    #[arg(long, value_name = "N", default_value_t = 5)]
    top: usize,
    #[command(flatten)]
    source: Source,
}

impl Skew {
    pub async fn run(self, common: &Common) -> Outcome {
        if self.key.len() > MOST_CANDIDATES {
            return refuse(format!("at most {MOST_CANDIDATES} keys can be compared at once"));
        }
        let keys = self.source.open(common).await?;
        let count = keys.partitions(self.partitions, "--partitions")?;
        let names: Vec<_> =
            self.key.iter().map(|key| key.text.as_str()).chain(self.key.is_empty().then_some("key")).collect();
        let mut skews: Vec<_> = names.iter().map(|_| keys::Skew::new(self.source.partitioner, count)).collect();
        keys.read(&self.key, |place, key| skews[place].add(key)).await?;
        let spreads: Vec<_> = skews.into_iter().map(|skew| skew.finish(self.top)).collect();
        require_keys(spreads[0].records, spreads[0].null_keys)?;

        let candidates = names.iter().zip(&spreads);
        let advice = candidates.clone().map(|(name, spread)| format!("\n\n{}", printable(&salting(name, spread))));
        let text = side_by_side(&names, &spreads) + &advice.collect::<String>();
        let values = candidates.map(|(name, spread)| {
            let mut value = json!(spread);
            value["key"] = json!(name);
            value
        });
        report(common.json, text, &values.collect::<Vec<_>>())
    }
}

fn side_by_side(names: &[&str], spreads: &[Spread]) -> String {
    let row = |label: &str, cell: &dyn Fn(&Spread) -> String| {
        [label.into()].into_iter().chain(spreads.iter().map(cell)).collect()
    };
    let fullest = spreads.iter().map(|spread| spread.fullest).max().unwrap_or(1);
    let digits = fullest.to_string().len();
    let mut rows: Vec<Vec<String>> = vec![["PARTITION"].iter().chain(names).map(|&name| name.into()).collect()];
    rows.extend((0..spreads[0].loads.len()).map(|index| {
        row(&index.to_string(), &|spread| {
            format!("{:digits$} {}", spread.loads[index], bar(spread.loads[index], fullest))
        })
    }));
    rows.extend([
        Vec::new(),
        row("records", &|spread| spread.records.to_string()),
        row("keys", &|spread| format!("{}{}", if spread.are_keys_exact { "" } else { "about " }, spread.keys)),
        row("fullest", &|spread| format!("{}, which is {} times the mean", spread.fullest, spread.skew)),
        row("empty", &|spread| counted(spread.empty_partitions, "partition")),
    ]);
    rows.extend((spreads[0].null_keys > 0).then(|| row("no key", &|spread| counted(spread.null_keys, "record"))));
    rows.extend((0..spreads.iter().map(|spread| spread.heaviest.len()).max().unwrap_or(0)).map(|rank| {
        row(if rank == 0 { "heaviest" } else { "" }, &|spread| {
            spread.heaviest.get(rank).map_or(String::new(), |heavy| {
                format!(
                    "{}: {}{} ({}%)",
                    heavy.key,
                    heavy.records,
                    if heavy.is_exact { "" } else { "+" },
                    heavy.percent
                )
            })
        })
    }));
    columns(&rows)
}

fn bar(load: u64, fullest: u64) -> String {
    let eighths = (u128::from(load) * u128::from(8 * BAR_WIDTH)).div_ceil(fullest.max(1).into()) as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}

fn salting(name: &str, spread: &Spread) -> String {
    match &spread.salting {
        None => format!("{name}: no key has more than a partition's share, so salting would gain little."),
        Some(salting) => format!(
            "{name}: salting {} over all partitions would put {} on the fullest, {} times the mean, and cost the order \
             of {} ({}%).",
            list(&salting.keys),
            salting.fullest,
            salting.skew,
            counted(salting.unordered_records, "record"),
            salting.unordered_percent
        ),
    }
}
