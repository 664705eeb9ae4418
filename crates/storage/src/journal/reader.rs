//! Finds the journal's blocks after a restart, and tells a torn last write from damage.

use std::path::PathBuf;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::block::{self, HEADER_BYTES, Header, VERSION};
use super::{JournalFiles, Position};
use crate::disk::{DIRECT_ALIGNMENT, File, Open};
use crate::{Damage, IoContext, StorageError};

/// The blocks that follow a checkpoint without a gap.
pub struct Chain {
    pub(super) start: Position,
    pub(super) end: Position,
    pub(super) blocks: Vec<Header>,
    /// Set if a block that had been synced is unreadable.
    pub damage: Option<Damage>,
    /// Set if the chain ends in a block that was begun but is not whole.
    pub torn: Option<Damage>,
}

/// Verifies the journal from a checkpoint on, and changes nothing.
pub fn scan(files: &JournalFiles, start: Position) -> Result<Chain, StorageError> {
    let mut chain = Chain { start, end: start, blocks: Vec::new(), damage: None, torn: None };
    let numbers = files.numbers_from(start.file);
    let mut openers = Vec::new();
    for &number in &numbers {
        openers.extend(Reader::open(files, number)?.block(0)?);
    }
    let mut reader = numbers.contains(&start.file).then(|| Reader::open(files, start.file)).transpose()?;
    loop {
        // A block whose write failed may be whole all the same. The one that took its number in a later file wins.
        let end = chain.end;
        let successor =
            openers.iter().rfind(|first| first.at.file > end.file && first.at == end.at_start_of(first.at.file));
        let next = match (successor, &mut reader) {
            (Some(first), _) => {
                reader = Some(Reader::open(files, first.at.file)?);
                Some(*first)
            }
            (None, Some(reader)) => reader.block(end.offset)?.filter(|block| block.at == end),
            (None, None) => None,
        };
        let Some(next) = next else { break };
        chain.blocks.push(next);
        chain.end = next.next();
    }

    let end = chain.end;
    let broken = |at: Position, cause| Some(Damage::new(&files.path(at.file), at.offset, cause));
    for number in files.numbers_from(end.file) {
        let mut reader = Reader::open(files, number)?;
        for header in reader.headers_from(if number == end.file { end.offset } else { 0 })? {
            if header.at.number == end.number {
                chain.torn = broken(header.at, "the last block is incomplete");
            } else if header.synced_below > end.number && reader.block(header.at.offset)?.is_some() {
                let cause = "a block that was acknowledged is missing or fails its checksum";
                let torn = chain.torn.take().map(|torn| Damage { cause: cause.to_owned(), ..torn });
                chain.damage = torn.or(broken(end, cause));
                return Ok(chain);
            }
        }
    }
    if reader.is_none() && start != Position::default() {
        chain.damage = broken(start, "the file is missing");
    }
    Ok(chain)
}

impl Chain {
    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    /// Hands over every entry, in the order in which they were written.
    pub fn replay<T: DeserializeOwned>(
        &self,
        files: &JournalFiles,
        mut apply: impl FnMut(T),
    ) -> Result<(), StorageError> {
        for blocks in self.blocks.chunk_by(|one, next| one.at.file == next.at.file) {
            let mut reader = Reader::open(files, blocks[0].at.file)?;
            for header in blocks {
                let damaged = |cause: String| Damage::new(&files.path(header.at.file), header.at.offset, cause);
                reader.block(header.at.offset)?.ok_or_else(|| damaged("the block changed during recovery".into()))?;
                let mut payload = &reader.memory[HEADER_BYTES..];
                while !payload.is_empty() {
                    let (entry, rest) =
                        postcard::take_from_bytes(payload).map_err(|cause| damaged(cause.to_string()))?;
                    apply(entry);
                    payload = rest;
                }
            }
        }
        Ok(())
    }
}

struct Reader {
    journal_id: u64,
    number: u64,
    path: PathBuf,
    file: Arc<dyn File>,
    size: u64,
    memory: Vec<u8>,
}

impl Reader {
    fn open(files: &JournalFiles, number: u64) -> Result<Self, StorageError> {
        let (path, file) = (files.path(number), files.open_file(number, Open::Existing)?);
        let size = file.size().during("measure", &path)?;
        Ok(Self { journal_id: files.id, number, path, file, size, memory: Vec::new() })
    }

    /// False if the file ends first.
    fn load(&mut self, offset: u64, length: usize) -> Result<bool, StorageError> {
        if offset + length as u64 > self.size {
            return Ok(false);
        }
        self.memory.resize(length, 0);
        self.file.read_at(offset, &mut self.memory).during("read", &self.path).map(|()| true)
    }

    /// A header counts only at the place that it names, which rules out what a reused file held before.
    fn header(&self, bytes: &[u8], offset: u64) -> Option<Header> {
        Header::parse(bytes, self.journal_id)
            .filter(|header| (header.at.file, header.at.offset) == (self.number, offset))
    }

    /// Loads the block at `offset`, if a whole one is there.
    fn block(&mut self, offset: u64) -> Result<Option<Header>, StorageError> {
        let Some(header) = self.load(offset, HEADER_BYTES)?.then(|| self.header(&self.memory, offset)).flatten() else {
            return Ok(None);
        };
        if header.version > VERSION {
            return Err(StorageError::NewerFormat { path: self.path.clone(), found: header.version, known: VERSION });
        }
        Ok((self.load(offset, header.size())? && block::checksum(&self.memory) == header.crc).then_some(header))
    }

    fn headers_from(&mut self, first: u64) -> Result<Vec<Header>, StorageError> {
        const STEP: usize = 1 << 20;
        let mut headers = Vec::new();
        for start in (first..self.size).step_by(STEP) {
            self.load(start, STEP.min((self.size - start) as usize))?;
            let pages = self.memory.chunks(DIRECT_ALIGNMENT).zip((start..).step_by(DIRECT_ALIGNMENT));
            headers.extend(pages.filter_map(|(page, offset)| self.header(page, offset)));
        }
        Ok(headers)
    }
}
