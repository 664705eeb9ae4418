//! `ordlog backup`

use std::path::PathBuf;

use clap::Args;
use ordlog_broker::backup::{self, Progress};
use serde_json::json;

use super::output::{counted, progress, report};
use super::{Common, Outcome, interruption, refuse};

const EXAMPLES: &str = "\
Examples:
  ordlog backup /backups/monday

To restore it, copy what the folder holds into an empty data folder, and start a broker on that with its usual settings.";

/// Copy a running ordlog cluster, as it is at one moment, to a folder that a broker can start from
#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Backup {
    /// A new or empty folder
    folder: PathBuf,
    #[command(flatten)]
    common: Common,
}

impl Backup {
    pub async fn run(self) -> Outcome {
        let Some(line) = self.common.connect().await?.admin().backup_line().await? else {
            return refuse("this cluster is not ordlog: move its topics with `ordlog topic copy`");
        };
        let (bar, stop) = (progress(None, "MiB"), interruption()?);
        // As an error, so that what has been written is removed.
        let ask =
            async |step| stop.run_until_cancelled(line.ask(step)).await.map_or(refuse("interrupted"), |it| Ok(it?));
        let taken = backup::take(&self.folder, ask, |so_far| bar.set_position(so_far.bytes >> 20)).await;
        bar.finish_and_clear();
        let Progress { partitions, bytes } = taken.or_else(|cause| refuse(format!("{cause}; nothing is kept")))?;
        let text = format!(
            "{} holds {}, with {}.",
            self.folder.display(),
            counted(partitions, "partition"),
            counted(bytes, "byte")
        );
        report(self.common.json, text, &json!({ "partitions": partitions, "bytes": bytes }))
    }
}
