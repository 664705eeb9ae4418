//! The real file system.

use std::fs;
use std::io::{self, ErrorKind, IoSlice};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;

use super::{Disk, File, Listed, Open, Space};

pub struct OsDisk;

impl Disk for OsDisk {
    fn open(&self, path: &Path, how: Open) -> io::Result<Arc<dyn File>> {
        let file = fs::File::options().read(true).write(true).create(how == Open::OrCreate).mode(0o600).open(path)?;
        #[cfg(target_os = "linux")]
        if how == Open::Direct {
            // A file system that refuses is slower, and as safe.
            let _ = rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::DIRECT);
        }
        Ok(Arc::new(OsFile(file)))
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<Listed>> {
        let describe = |entry: io::Result<fs::DirEntry>| {
            let entry = entry?;
            Ok(Listed { name: entry.file_name().to_string_lossy().into_owned(), size: entry.metadata()?.len() })
        };
        match fs::read_dir(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            entries => entries?.map(describe).collect(),
        }
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        fs::File::open(path)?.sync_all()
    }

    fn lock(&self, folder: &Path) -> io::Result<Box<dyn Send + Sync>> {
        let handle = fs::File::open(folder)?;
        handle.try_lock()?;
        Ok(Box::new(handle))
    }

    fn space(&self, path: &Path) -> io::Result<Space> {
        let usage = rustix::fs::statvfs(path)?;
        let bytes = |blocks: u64| blocks.saturating_mul(usage.f_frsize);
        Ok(Space { total: bytes(usage.f_blocks), free: bytes(usage.f_bavail) })
    }
}

struct OsFile(fs::File);

impl File for OsFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn read_at(&self, position: u64, into: &mut [u8]) -> io::Result<()> {
        self.0.read_exact_at(into, position)
    }

    fn write_at(&self, mut position: u64, mut parts: &mut [IoSlice]) -> io::Result<()> {
        IoSlice::advance_slices(&mut parts, 0);
        while !parts.is_empty() {
            let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(&self.0, parts, position))?;
            if written == 0 {
                return Err(ErrorKind::WriteZero.into());
            }
            position += written as u64;
            IoSlice::advance_slices(&mut parts, written);
        }
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.0.set_len(size)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }

    #[cfg(target_os = "linux")]
    fn prefetch(&self, position: u64, length: usize) -> io::Result<()> {
        const STEP: usize = 256 << 10;
        let (end, mut probe) = (position + length as u64, [0]);
        let flags = rustix::io::ReadWriteFlags::NOWAIT;
        let middle = position + length as u64 / 2;
        if rustix::io::preadv2(&self.0, &mut [io::IoSliceMut::new(&mut probe)], middle, flags) == Ok(1) {
            return Ok(());
        }
        let mut scratch = vec![0; STEP];
        let read = |at: u64| self.read_at(at, &mut scratch[..STEP.min((end - at) as usize)]);
        (position..end).step_by(STEP).try_for_each(read)
    }

    #[cfg(target_os = "linux")]
    fn send(&self, socket: &dyn std::os::fd::AsFd, mut position: u64, length: usize) -> io::Result<usize> {
        Ok(rustix::fs::sendfile(socket, &self.0, Some(&mut position), length)?)
    }
}
