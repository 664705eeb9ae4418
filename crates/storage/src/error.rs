use std::io;
use std::path::{Path, PathBuf};

#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error("cannot {action} {}: {cause}", path.display())]
    Io { action: &'static str, path: PathBuf, cause: io::Error },
    #[error(transparent)]
    Damaged(#[from] Damage),
    #[error("{} has format version {found}, and this release reads up to {known}: run a newer ordlog", path.display())]
    NewerFormat { path: PathBuf, found: u8, known: u8 },
    #[error("a sync failed and the disk may have dropped writes: restart the broker to replay its journal")]
    SyncLost,
}

/// Acknowledged data that is not as it was written.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{} is damaged at byte {position}: {cause}", path.display())]
pub struct Damage {
    pub path: PathBuf,
    pub position: u64,
    pub cause: String,
}

impl Damage {
    pub fn new(path: &Path, position: u64, cause: impl ToString) -> Self {
        Self { path: path.to_owned(), position, cause: cause.to_string() }
    }
}

impl StorageError {
    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}

/// Names the action and the file in an I/O error.
pub trait IoContext<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T, StorageError>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T, StorageError> {
        self.map_err(|cause| StorageError::Io { action, path: path.to_owned(), cause })
    }
}
