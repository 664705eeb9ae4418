//! What ordlog keeps on disk: the [`journal`] that makes writes durable, the partition [`log`]s that serve reads, and
//! the [`checkpoint`] that ties them together. It knows nothing of groups, the network or threads: every step is a
//! blocking call on a [`disk::Disk`], so that tests can cut the power between any two.

pub mod checkpoint;
pub mod disk;
mod encoding;
mod error;
pub mod journal;
pub mod log;
pub mod producers;
mod volume;

pub use encoding::encode_into;
pub use error::{Damage, IoContext, StorageError};
pub use volume::{Lease, Volume};
