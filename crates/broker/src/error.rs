use std::io;
use std::path::PathBuf;

use ordlog_protocol::{ErrorCode, StrBytes};
use ordlog_storage::{Damage, StorageError};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    #[error(transparent)]
    Setting(#[from] crate::settings::SettingError),
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: String, cause: io::Error },
    #[error(
        "{0} is beyond loopback and has no authentication, so anybody who reached it could read and delete everything"
    )]
    Exposed(String),
    #[error("cannot set up TLS on {port}: {cause}")]
    Tls { port: String, cause: ordlog_security::tls::TlsError },
    #[error("another broker is using {}", .0.display())]
    FolderInUse(PathBuf),
    #[error("{} holds {found} but no ordlog checkpoint: restore that file, or choose an empty folder", folder.display())]
    ForeignFolder { folder: PathBuf, found: String },
    #[error(
        "{0}. Restore the folder from a backup, or start once with -X journal.discard.damaged=true to give up \
         everything from there on"
    )]
    JournalDamaged(Damage),
    #[error(
        "{0}. Empty the folder and start the node again, and it will copy its data from the others. If they are lost \
         too, see `ordlog cluster recover`"
    )]
    ReplicaDamaged(Damage),
    #[error("the data folder belongs to node {0} of a cluster: start it with --node-id {0}, --peer-listen and --peers")]
    NodeOfCluster(i32),
    #[error("cannot enter the cluster: {0}")]
    Formation(String),
    #[error("cannot recover: {0}")]
    Recovery(String),
    #[error(transparent)]
    Storage(#[from] StorageError),
    #[error("cannot finish starting: {0}")]
    Setup(String),
}

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StopError {
    #[error("the last checkpoint failed, so the next start will replay the journal: {0}")]
    Checkpoint(String),
    #[error(
        "the cluster has removed this node, or replaced its data folder: to take part again, start it with an empty \
         folder, after `ordlog cluster add` if it was removed"
    )]
    Dismissed,
    #[error("replication has failed on this node: {0}")]
    Replication(String),
}

/// What a client is told when its request is turned down.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub(crate) struct Refusal {
    pub code: ErrorCode,
    pub message: String,
}

impl Refusal {
    pub fn new(code: ErrorCode, message: impl ToString) -> Self {
        Self { code, message: message.to_string() }
    }

    /// The message for a reply. It may quote the request, so it is cut to a length that every version can carry.
    pub fn text(&self) -> Option<StrBytes> {
        Some(self.message[..self.message.floor_char_boundary(2000)].to_owned().into())
    }
}

impl From<ErrorCode> for Refusal {
    fn from(code: ErrorCode) -> Self {
        Self::new(code, code)
    }
}

pub(crate) fn setup(cause: impl ToString) -> StartError {
    StartError::Setup(cause.to_string())
}
