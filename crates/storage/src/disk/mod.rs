//! The little that ordlog asks of a file system. Nothing is durable until it is synced, a file's name included.

mod os;
#[cfg(feature = "simulation")]
mod simulated;

use std::io::{self, IoSlice};
use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;

pub use os::OsDisk;
#[cfg(feature = "simulation")]
pub use simulated::SimulatedDisk;

/// What the memory, position and length of a direct write are multiples of.
pub const DIRECT_ALIGNMENT: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Open {
    Existing,
    OrCreate,
    /// An existing file, written past the page cache where the file system allows that.
    Direct,
}

#[derive(Debug, Clone, Copy)]
pub struct Space {
    pub total: u64,
    pub free: u64,
}

#[derive(Debug)]
pub struct Listed {
    pub name: String,
    pub size: u64,
}

pub trait Disk: Send + Sync {
    fn open(&self, path: &Path, how: Open) -> io::Result<Arc<dyn File>>;
    /// Succeeds if the folder is there already.
    fn create_folder(&self, path: &Path) -> io::Result<()>;
    /// A missing folder is empty.
    fn list(&self, folder: &Path) -> io::Result<Vec<Listed>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file, or a folder with its files. Succeeds if it is gone already.
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn sync_folder(&self, path: &Path) -> io::Result<()>;
    fn space(&self, path: &Path) -> io::Result<Space>;

    /// Claims a folder until the result is dropped, or fails with `WouldBlock`.
    fn lock(&self, _folder: &Path) -> io::Result<Box<dyn Send + Sync>> {
        Ok(Box::new(()))
    }
}

pub trait File: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn read_at(&self, position: u64, into: &mut [u8]) -> io::Result<()>;
    fn write_at(&self, position: u64, parts: &mut [IoSlice]) -> io::Result<()>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;

    /// Brings a range into the page cache, so that sending it will not wait for the disk.
    fn prefetch(&self, _position: u64, _length: usize) -> io::Result<()> {
        Ok(())
    }

    /// Sends the start of a range to a socket, and returns how much that was.
    fn send(&self, socket: &dyn AsFd, position: u64, length: usize) -> io::Result<usize> {
        Ok(rustix::io::write(socket, &self.read(position, length.min(256 << 10))?)?)
    }

    fn write(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_at(position, &mut [IoSlice::new(bytes)])
    }

    fn read(&self, position: u64, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        self.read_at(position, &mut bytes)?;
        Ok(bytes)
    }
}
