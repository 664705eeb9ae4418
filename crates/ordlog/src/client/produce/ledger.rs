//! What became of each line.

use std::collections::VecDeque;
use std::process::ExitCode;

use ordlog_client::{Delivery, Error, Outcome, Position, SendError};
use serde::Serialize;

use crate::client::output::counted;

/// Results that wait behind an older record's are bounded, like the records themselves.
const MAX_PENDING: usize = 400_000;

#[derive(Default, Serialize)]
pub struct Ledger {
    #[serde(skip)]
    pending: VecDeque<(u64, Delivery)>,
    /// Records that were acknowledged, or in a dry run that could be read.
    pub written: u64,
    pub skipped: u64,
    /// First and last lines. Every other record before `stopped_at` was written.
    not_written: Vec<[u64; 2]>,
    unknown: Vec<[u64; 2]>,
    /// Nothing from this line on was sent.
    pub stopped_at: Option<u64>,
    pub error: Option<String>,
    #[serde(skip)]
    last_outcome: Option<Outcome>,
}

impl Ledger {
    #[inline]
    pub fn sent(&mut self, line: u64, delivery: Delivery) {
        self.pending.push_back((line, delivery));
    }

    /// Enters the results that are in, and waits for more while too many are outstanding.
    pub async fn catch_up(&mut self) {
        while let Some(result) = self.pending.front().and_then(|(_, delivery)| delivery.result()) {
            self.enter(result);
        }
        self.wait_until(MAX_PENDING).await;
    }

    /// Cancelling this loses nothing.
    pub async fn wait_until(&mut self, outstanding: usize) {
        while self.pending.len() > outstanding
            && let Some((_, delivery)) = self.pending.front_mut()
        {
            let result = delivery.await;
            self.enter(result);
        }
    }

    /// Returns when a record has failed, which may be long before the next line is typed.
    pub async fn failure(&mut self) {
        while self.error.is_none() {
            match self.pending.len().checked_sub(1) {
                Some(fewer) => self.wait_until(fewer).await,
                None => std::future::pending().await,
            }
        }
    }

    #[inline]
    fn enter(&mut self, result: Result<Position, SendError>) {
        let Some((line, _)) = self.pending.pop_front() else { return };
        let outcome = result.as_ref().err().map(SendError::outcome);
        match result {
            Ok(_) => self.written += 1,
            Err(error) => {
                let ranges =
                    if error.outcome() == Outcome::Unknown { &mut self.unknown } else { &mut self.not_written };
                match ranges.last_mut().filter(|_| self.last_outcome == outcome) {
                    Some([_, last]) => *last = line,
                    None => ranges.push([line, line]),
                }
                if *error.cause() != Error::KeyStopped {
                    self.error.get_or_insert_with(|| format!("line {line}: {error}"));
                }
            }
        }
        self.last_outcome = outcome;
    }

    pub fn summary(&self, topic: &str, dry_run: bool) -> String {
        let records = counted(self.written, "record");
        let mut lines = vec![if dry_run {
            format!("Read {records}, and wrote nothing.")
        } else {
            format!("Wrote {records} to {topic}.")
        }];
        lines.extend((self.skipped > 0).then(|| format!("Skipped {}.", counted(self.skipped, "bad row"))));
        for (label, ranges) in [("Not written", &self.not_written), ("Possibly written", &self.unknown)] {
            let shown: Vec<_> = ranges
                .iter()
                .map(|[first, last]| if first == last { first.to_string() } else { format!("{first}-{last}") })
                .collect();
            lines.extend((!shown.is_empty()).then(|| format!("{label}: lines {}.", shown.join(", "))));
        }
        if let Some(line) = self.stopped_at.filter(|_| !dry_run && (self.written > 0 || lines.len() > 1)) {
            let resumable = self.not_written.is_empty() && self.unknown.is_empty();
            let advice = if resumable { format!(": go on with --from-line {line}") } else { String::new() };
            lines.push(format!("Nothing from line {line} on was sent{advice}."));
        }
        lines.join("\n")
    }

    pub fn status(&self, dry_run: bool) -> ExitCode {
        ExitCode::from(match self {
            Self { error: None, skipped: 0, .. } => 0,
            Self { unknown, .. } if !unknown.is_empty() => 4,
            Self { written: 1.., .. } if !dry_run => 3,
            _ => 1,
        })
    }
}
