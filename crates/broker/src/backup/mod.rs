//! Backups: a copy of a running cluster at one moment, as the data folder of a single broker.
//!
//! Every shard first stops taking commands, and each is then captured by its leader (`cut`). Whatever a captured
//! command follows from was applied before that, so it is captured too. The records come afterwards, while retention,
//! compaction and DeleteRecords wait. `source` is the broker's side, and `target` the side that writes the folder.

mod cut;
mod source;
mod target;

use std::ops::Range;

use serde::{Deserialize, Serialize};

pub(crate) use cut::{Errand, Standstill};
pub(crate) use source::Source;
pub use target::{BackupError, Progress, take};

use crate::shard::{PartitionKey, ShardId};

/// Of the steps and of all that they carry. It is their first byte.
const VERSION: u8 = 1;

#[derive(Serialize, Deserialize)]
enum Step {
    /// Gives an [`Outline`].
    Begin,
    /// Gives the next bytes of a shard's state.
    State {
        shard: ShardId,
        from: usize,
    },
    Records {
        shard: ShardId,
        of: PartitionKey,
        offsets: Range<i64>,
    },
    /// Fails if compaction may have gone on meanwhile.
    Finish,
}

#[derive(Serialize, Deserialize)]
struct Outline {
    state_bytes: Vec<usize>,
    newest_epoch: i32,
}
