//! Tables, JSON, confirmations and progress bars.

use std::io::{self, IsTerminal, Write};

use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
pub use ordlog_insight::words::counted;
use serde::Serialize;
use serde::ser::SerializeMap;
use serde_json::Value;

use super::{Failure, Outcome, refuse};

pub fn print(bytes: &[u8]) -> Outcome {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush()).map_err(Failure::Output)
}

/// Tells the person something beside the result. With standard error closed there is nobody to tell.
pub fn note(text: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

pub fn print_json(value: &impl Serialize) -> Outcome {
    let text = serde_json::to_string(value).map_err(|cause| Failure::Output(cause.into()))?;
    print(format!("{text}\n").as_bytes())
}

/// Prints `text`, or `value` under `--json`.
pub fn report(json: bool, text: impl std::fmt::Display, value: &impl Serialize) -> Outcome {
    if json { print_json(value) } else { print(format!("{text}\n").as_bytes()) }
}

/// Shows as aligned columns, and in JSON as a list of objects.
pub struct Table<const N: usize> {
    pub columns: [&'static str; N],
    pub rows: Vec<[Value; N]>,
}

impl<const N: usize> Table<N> {
    pub fn new(columns: [&'static str; N], rows: impl IntoIterator<Item = [Value; N]>) -> Self {
        Self { columns, rows: rows.into_iter().collect() }
    }

    /// The fields of these names.
    pub fn of(columns: [&'static str; N], items: impl IntoIterator<Item: Serialize>) -> Self {
        let items = items.into_iter().map(|item| serde_json::json!(item));
        Self::new(columns, items.map(|item| columns.map(|name| item[name].clone())))
    }

    /// For adding to other text: a blank line and the table, or nothing if it has no rows.
    pub fn section(&self) -> String {
        if self.rows.is_empty() { String::new() } else { format!("\n\n{self}") }
    }
}

/// Other clients choose names, which must not be able to drive the terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{fffd}")
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => "-".into(),
        Value::String(text) => printable(text),
        Value::Array(items) if items.is_empty() => "-".into(),
        Value::Array(items) => items.iter().map(cell).collect::<Vec<_>>().join(","),
        other => other.to_string(),
    }
}

impl<const N: usize> std::fmt::Display for Table<N> {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let heading = self.columns.map(|name| name.to_uppercase().replace('_', "-"));
        let rows = [heading].into_iter().chain(self.rows.iter().map(|row| row.each_ref().map(cell)));
        out.write_str(&columns(&rows.collect::<Vec<_>>()))
    }
}

/// Lines of aligned cells.
pub fn columns(rows: &[impl AsRef<[String]>]) -> String {
    let width =
        |column| rows.iter().filter_map(|row| row.as_ref().get(column)).map(|text: &String| text.chars().count()).max();
    let widths: Vec<_> = (0..).map_while(width).map(|width| width.min(200)).collect();
    let line =
        |row: &[String]| row.iter().zip(&widths).map(|(text, &width)| format!("{text:width$}  ")).collect::<String>();
    rows.iter().map(|row| line(row.as_ref()).trim_end().to_owned()).collect::<Vec<_>>().join("\n")
}

impl<const N: usize> Serialize for Table<N> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        struct Row<'a>(&'a [&'static str], &'a [Value]);
        impl Serialize for Row<'_> {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                let mut map = serializer.serialize_map(Some(self.0.len()))?;
                self.0.iter().zip(self.1).try_for_each(|(name, value)| map.serialize_entry(name, value))?;
                map.end()
            }
        }
        serializer.collect_seq(self.rows.iter().map(|row| Row(&self.columns, row)))
    }
}

#[derive(Args)]
pub struct Consent {
    /// Act without asking
    #[arg(short, long)]
    yes: bool,
    /// Show what would change, and change nothing
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
}

impl Consent {
    /// Shows `plan`, and carries out `action` once the user has agreed. `done` is what to say then.
    pub async fn act<const N: usize>(
        &self,
        json: bool,
        plan: &Table<N>,
        question: &str,
        done: &str,
        action: impl Future<Output = Outcome>,
    ) -> Outcome {
        let asks = !self.yes && !self.dry_run && io::stdin().is_terminal();
        if !json {
            // A closed pipe would otherwise end the command with success and nothing done.
            print(format!("{plan}\n").as_bytes()).or_else(|cause| refuse(format!("nothing was changed: {cause}")))?;
        } else if asks {
            note(plan);
        }
        let agreed = self.yes || asks && ask(question);
        if agreed {
            action.await?;
        }
        let printed = match json {
            true => print_json(&serde_json::json!({ "applied": agreed, "plan": plan })),
            false if agreed => print(format!("{done}\n").as_bytes()),
            false => Ok(()),
        };
        if agreed || self.dry_run { printed } else { refuse("nothing was changed: pass --yes to go ahead") }
    }
}

fn ask(question: &str) -> bool {
    let _ = write!(io::stderr(), "{question} [y/N] ");
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).is_ok() && matches!(answer.trim().to_lowercase().as_str(), "y" | "yes")
}

/// A bar on standard error, if that is a terminal. `unit` is `bytes` or `human_pos`.
pub fn progress(total: Option<u64>, unit: &str) -> ProgressBar {
    let template = match total {
        Some(_) => format!("{{wide_bar}} {{percent:>3}}%  {{{unit}}}  {{eta}} left"),
        None => format!("{{spinner}} {{{unit}}}  {{elapsed}}"),
    };
    let style = ProgressStyle::with_template(&template).unwrap_or_else(|_| ProgressStyle::default_bar());
    total.map_or_else(ProgressBar::no_length, ProgressBar::new).with_style(style)
}

/// In UTC, from milliseconds since 1970.
pub fn timestamp(unix_ms: i64) -> String {
    jiff::Timestamp::from_millisecond(unix_ms)
        .ok()
        .filter(|_| unix_ms >= 0)
        .map_or("-".into(), |time| format!("{time:.3}"))
}

/// A bar for records that come too fast to be shown one by one. It goes when this is dropped.
pub struct Counter {
    pub bar: ProgressBar,
    count: u64,
}

impl Counter {
    pub fn new(total: i64) -> Self {
        Self { bar: progress(total.try_into().ok(), "human_pos").with_finish(ProgressFinish::AndClear), count: 0 }
    }

    #[inline]
    pub fn count(&mut self) {
        self.count += 1;
        if self.count.is_multiple_of(4096) {
            self.bar.set_position(self.count);
        }
    }
}
