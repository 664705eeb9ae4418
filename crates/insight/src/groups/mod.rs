//! How groups are getting on. Their recent past comes from `__consumer_offsets`, so nothing has to be waited for.

mod lag;
mod offsets_log;
pub mod rebalances;
mod targets;
mod unread;
mod verdict;

pub use lag::{Assessment, PartitionLag, WINDOW};
pub use verdict::Verdict;
