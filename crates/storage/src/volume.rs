//! What all logs of one broker share: the disk, a bounded set of open files, and the count of unwritten bytes.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use lru::LruCache;
use parking_lot::Mutex;

use crate::disk::{Disk, File, Open};
use crate::{IoContext, StorageError};

pub struct Volume {
    disk: Arc<dyn Disk>,
    open_files: Mutex<LruCache<Arc<Path>, Arc<dyn File>, foldhash::fast::RandomState>>,
    leases_left: Arc<AtomicUsize>,
    unsynced_folders: Mutex<BTreeSet<PathBuf>>,
    sync_lost: AtomicBool,
    has_news_of_damage: AtomicBool,
    pub(crate) unwritten_bytes: AtomicUsize,
}

impl Volume {
    /// Keeps about `max_files` open: two thirds for reuse, and a third for replies that are being sent.
    pub fn new(disk: Arc<dyn Disk>, max_files: usize) -> Arc<Self> {
        let cached = NonZeroUsize::new(max_files * 2 / 3).unwrap_or(NonZeroUsize::MIN);
        Arc::new(Self {
            disk,
            open_files: Mutex::new(LruCache::with_hasher(cached, Default::default())),
            leases_left: Arc::new(AtomicUsize::new(max_files / 3)),
            unsynced_folders: Mutex::default(),
            sync_lost: AtomicBool::new(false),
            has_news_of_damage: AtomicBool::new(false),
            unwritten_bytes: AtomicUsize::new(0),
        })
    }

    pub fn disk(&self) -> &dyn Disk {
        &*self.disk
    }

    /// The records that are only in memory and in the journal.
    pub fn unwritten_bytes(&self) -> usize {
        self.unwritten_bytes.load(Relaxed)
    }

    pub fn note_damage(&self) {
        self.has_news_of_damage.store(true, Relaxed);
    }

    /// Whether any log has found damage since the last call.
    pub fn take_news_of_damage(&self) -> bool {
        self.has_news_of_damage.swap(false, Relaxed)
    }

    pub(crate) fn open(&self, path: &Arc<Path>) -> Result<Arc<dyn File>, StorageError> {
        if let Some(file) = self.open_files.lock().get(path) {
            return Ok(file.clone());
        }
        let file = self.disk.open(path, Open::Existing).during("open", path)?;
        let _closed_outside_the_lock = self.open_files.lock().push(path.clone(), file.clone());
        Ok(file)
    }

    /// Creates the file and its folder if need be. Their names are durable after [`Self::sync_folders`].
    pub(crate) fn create(&self, path: &Arc<Path>) -> Result<Arc<dyn File>, StorageError> {
        let folder = path.parent().unwrap_or(path);
        self.disk.create_folder(folder).during("create", folder)?;
        let file = self.disk.open(path, Open::OrCreate).during("create", path)?;
        // The topic's folder and the one for all topics may be new too.
        self.unsynced_folders.lock().extend(folder.ancestors().take(3).map(Path::to_owned));
        let _closed_outside_the_lock = self.open_files.lock().push(path.clone(), file.clone());
        Ok(file)
    }

    pub(crate) fn remove(&self, path: &Path) -> Result<(), StorageError> {
        let removed = self.disk.remove(path).during("remove", path);
        let _closed_outside_the_lock = self.open_files.lock().pop(path);
        removed
    }

    /// Makes the names of new files durable.
    pub fn sync_folders(&self) -> Result<(), StorageError> {
        if self.sync_lost.load(Relaxed) {
            return Err(StorageError::SyncLost);
        }
        let folders = std::mem::take(&mut *self.unsynced_folders.lock());
        for folder in folders {
            match self.disk.sync_folder(&folder).during("sync", &folder) {
                Err(error) if !error.is_not_found() => return Err(self.lose_sync(error)),
                _ => {}
            }
        }
        Ok(())
    }

    /// Rules out further checkpoints: only the journal still has what the failed sync may have dropped.
    pub(crate) fn lose_sync(&self, cause: StorageError) -> StorageError {
        self.sync_lost.store(true, Relaxed);
        cause
    }

    pub(crate) fn lease(&self, file: &Arc<dyn File>) -> Option<Lease> {
        self.leases_left.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).ok()?;
        Some(Lease { file: file.clone(), leases_left: self.leases_left.clone() })
    }
}

/// Keeps a file open while a reply is sent from it.
pub struct Lease {
    file: Arc<dyn File>,
    leases_left: Arc<AtomicUsize>,
}

impl Lease {
    pub fn file(&self) -> &dyn File {
        &*self.file
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.leases_left.fetch_add(1, Relaxed);
    }
}
