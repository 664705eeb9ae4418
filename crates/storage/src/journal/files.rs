//! The journal's numbered files. Overwriting an old file syncs twice as fast as growing a new one, and needs no free
//! space, so files that a checkpoint has passed are renamed and used again.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::Position;
use crate::disk::{DIRECT_ALIGNMENT, Disk, File, Open};
use crate::{Damage, IoContext, StorageError};

/// Retired files beyond this many are removed.
const MOST_RETIRED: usize = 16;

pub struct JournalFiles {
    pub(super) disk: Arc<dyn Disk>,
    pub(super) id: u64,
    folder: PathBuf,
    file_bytes: u64,
    state: Mutex<State>,
    preparing: Mutex<()>,
}

struct State {
    numbers: BTreeSet<u64>,
    /// Files below this one are retired.
    checkpointed: u64,
    /// The newest file, if its name is durable and nothing has been written to it.
    spare: Option<u64>,
}

impl JournalFiles {
    pub fn open(
        disk: Arc<dyn Disk>,
        folder: PathBuf,
        id: u64,
        file_bytes: u64,
        checkpoint: Position,
    ) -> Result<Arc<Self>, StorageError> {
        let listed = disk.list(&folder).during("list", &folder)?;
        let numbers = listed.iter().filter_map(|file| file.name.strip_suffix(".journal")?.parse().ok()).collect();
        let state = Mutex::new(State { numbers, checkpointed: checkpoint.file, spare: None });
        Ok(Arc::new(Self { disk, id, folder, file_bytes, state, preparing: Mutex::default() }))
    }

    pub(super) fn path(&self, number: u64) -> PathBuf {
        self.folder.join(format!("{number:020}.journal"))
    }

    pub(super) fn numbers_from(&self, first: u64) -> Vec<u64> {
        self.state.lock().numbers.range(first..).copied().collect()
    }

    pub(super) fn open_file(&self, number: u64, how: Open) -> Result<Arc<dyn File>, StorageError> {
        let path = self.path(number);
        self.disk.open(&path, how).during("open", &path)
    }

    pub fn has_spare(&self) -> bool {
        self.state.lock().spare.is_some()
    }

    /// Gets the next file ready. It may take a while, so it belongs in the background.
    pub fn prepare_spare(&self) -> Result<(), StorageError> {
        self.prepare(self.file_bytes)
    }

    pub(super) fn take_spare(&self) -> Option<u64> {
        self.state.lock().spare.take()
    }

    /// A file that cannot wait to be filled with zeros.
    pub(super) fn take_any(&self) -> Result<u64, StorageError> {
        loop {
            self.prepare(0)?;
            if let Some(number) = self.take_spare() {
                return Ok(number);
            }
        }
    }

    fn prepare(&self, zeros: u64) -> Result<(), StorageError> {
        let _alone = self.preparing.lock();
        let (retired, number) = {
            let state = self.state.lock();
            if state.spare.is_some() {
                return Ok(());
            }
            let newest = state.numbers.last().copied().unwrap_or_default().max(state.checkpointed);
            let last = || Damage::new(&self.path(newest), 0, "no number is left for a file after this one");
            (state.numbers.range(..state.checkpointed).next().copied(), newest.checked_add(1).ok_or_else(last)?)
        };
        let path = self.path(number);
        if let Some(retired) = retired {
            self.disk.rename(&self.path(retired), &path).during("rename a retired file to", &path)?;
            self.state.lock().numbers.remove(&retired);
        } else {
            self.disk.create_folder(&self.folder).during("create", &self.folder)?;
            self.disk.open(&path, Open::OrCreate).during("create", &path)?;
        }
        let ready = self.fill(&path, zeros).and_then(|()| self.sync_names());
        if ready.is_ok() {
            let mut state = self.state.lock();
            state.numbers.insert(number);
            state.spare = Some(number);
        } else {
            self.disk.remove(&path).during("remove", &path)?;
        }
        ready
    }

    fn fill(&self, path: &Path, size: u64) -> Result<(), StorageError> {
        const STEP: usize = 256 << 10;
        let file = self.disk.open(path, Open::Direct).during("open", path)?;
        let filled = file.size().during("measure", path)?.next_multiple_of(DIRECT_ALIGNMENT as u64);
        if filled >= size {
            return Ok(());
        }
        let memory = vec![0; STEP + DIRECT_ALIGNMENT];
        let zeros = &memory[memory.as_ptr().align_offset(DIRECT_ALIGNMENT)..];
        let write = |at: u64| file.write(at, &zeros[..STEP.min((size - at) as usize)]);
        (filled..size).step_by(STEP).try_for_each(write).during("write", path)?;
        file.sync().during("sync", path)
    }

    pub(super) fn sync_names(&self) -> Result<(), StorageError> {
        self.folder.ancestors().take(2).try_for_each(|folder| self.disk.sync_folder(folder).during("sync", folder))
    }

    /// Frees the files before a durable checkpoint.
    pub fn retire_before(&self, checkpoint: Position) -> Result<(), StorageError> {
        let _alone = self.preparing.lock();
        let surplus: Vec<u64> = {
            let mut state = self.state.lock();
            state.checkpointed = checkpoint.file;
            state.numbers.range(..checkpoint.file).rev().skip(MOST_RETIRED).copied().collect()
        };
        surplus.into_iter().try_for_each(|number| self.remove(number))
    }

    pub(super) fn remove(&self, number: u64) -> Result<(), StorageError> {
        let path = self.path(number);
        self.disk.remove(&path).during("remove", &path)?;
        self.state.lock().numbers.remove(&number);
        Ok(())
    }
}
