//! The write-ahead journal that all shards of a node share: a chain of blocks, one for each sync, in reused files.

mod block;
mod files;
mod reader;
mod writer;

use serde::{Deserialize, Serialize};

pub use block::Block;
pub use files::JournalFiles;
pub use reader::{Chain, scan};
pub use writer::JournalWriter;

/// Where the next block goes, and how it links to the one before.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    file: u64,
    offset: u64,
    number: u64,
    previous_crc: u32,
}

impl Position {
    fn at_start_of(self, file: u64) -> Self {
        Self { file, offset: 0, ..self }
    }
}
