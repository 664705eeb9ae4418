//! A disk in memory that loses power, fills up and fails as badly as a real one may.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Disk, File, Listed, Open, Space};

const SECTOR: usize = 512;

#[derive(Clone)]
pub struct SimulatedDisk(Arc<Mutex<State>>);

#[derive(Clone)]
struct State {
    random: fastrand::Rng,
    /// A folder has no inode.
    names: BTreeMap<PathBuf, Option<usize>>,
    durable_names: BTreeMap<PathBuf, Option<usize>>,
    inodes: Vec<Inode>,
    capacity: u64,
    changes: u64,
    power_ends_at: u64,
    failing_syncs: Option<String>,
    hangs: bool,
}

#[derive(Default, Clone)]
struct Inode {
    cached: Vec<u8>,
    durable: Vec<u8>,
    dirty_sectors: BTreeSet<usize>,
}

impl Inode {
    fn write_back(&mut self, size: usize, mut reaches_disk: impl FnMut() -> bool) {
        self.durable.resize(size, 0);
        for sector in std::mem::take(&mut self.dirty_sectors) {
            let range = sector * SECTOR..((sector + 1) * SECTOR).min(size).min(self.cached.len());
            if !range.is_empty() && reaches_disk() {
                self.durable[range.clone()].copy_from_slice(&self.cached[range]);
            }
        }
    }
}

impl SimulatedDisk {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            random: fastrand::Rng::with_seed(seed),
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
            inodes: Vec::new(),
            capacity: 1 << 40,
            changes: 0,
            power_ends_at: u64::MAX,
            failing_syncs: None,
            hangs: false,
        })))
    }

    /// How many calls have changed or synced something.
    pub fn changes(&self) -> u64 {
        self.0.lock().changes
    }

    /// Lets this many more changes through, and fails all later ones until [`Self::reboot`] or [`Self::resume`].
    pub fn stop_after(&self, changes: u64) {
        let mut state = self.0.lock();
        state.power_ends_at = state.changes.saturating_add(changes);
    }

    /// Goes on with the page cache intact, as after `kill -9`.
    pub fn resume(&self) {
        self.stop_after(u64::MAX);
    }

    /// Goes on after a power cut. Each unsynced sector, size and name has reached the disk or not, by chance.
    pub fn reboot(&self) {
        self.resume();
        let State { random, names, durable_names, inodes, .. } = &mut *self.0.lock();
        let luck = [0.0, 0.5, 0.95][random.usize(..3)];
        for inode in inodes {
            let size = if random.f32() < luck { inode.cached.len() } else { inode.durable.len() };
            inode.write_back(size, || random.f32() < luck);
            inode.cached.clone_from(&inode.durable);
        }
        settle_names(names, durable_names, |_| random.f32() < luck);
        *names = durable_names.clone();
        let has_folder = |path: &Path| durable_names.contains_key(path) || path.parent().is_none();
        names.retain(|path, _| path.ancestors().all(has_folder));
        durable_names.clone_from(names);
    }

    /// Cuts the power under threads that may still be running, and gives the disk as the next boot finds it.
    pub fn unplug(&self) -> Self {
        self.stop_after(0);
        let rebooted = Self(Arc::new(Mutex::new(self.0.lock().clone())));
        rebooted.reboot();
        rebooted
    }

    /// Leaves this many bytes free.
    pub fn set_free_space(&self, bytes: u64) {
        let mut state = self.0.lock();
        state.capacity = state.used() + bytes;
    }

    /// Fails the syncs of files whose path contains `part`. As on Linux, their pages then count as clean, so that
    /// a second sync succeeds without writing them.
    pub fn fail_syncs(&self, part: Option<&str>) {
        self.0.lock().failing_syncs = part.map(str::to_owned);
    }

    /// While it is set, no sync returns.
    pub fn hang_syncs(&self, hangs: bool) {
        self.0.lock().hangs = hangs;
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.0.lock().names.keys().cloned().collect()
    }
}

fn settle_names(
    names: &BTreeMap<PathBuf, Option<usize>>,
    durable: &mut BTreeMap<PathBuf, Option<usize>>,
    mut reaches_disk: impl FnMut(&Path) -> bool,
) {
    durable.retain(|path, _| names.contains_key(path) || !reaches_disk(path));
    durable.extend(names.iter().filter(|(path, _)| reaches_disk(path)).map(|(path, inode)| (path.clone(), *inode)));
}

impl State {
    fn change(&mut self) -> io::Result<&mut Self> {
        if self.changes >= self.power_ends_at {
            return Err(io::Error::other("the disk has stopped"));
        }
        self.changes += 1;
        Ok(self)
    }

    fn used(&self) -> u64 {
        self.names.values().flatten().map(|&inode| self.inodes[inode].cached.len() as u64).sum()
    }
}

impl Disk for SimulatedDisk {
    fn open(&self, path: &Path, how: Open) -> io::Result<Arc<dyn File>> {
        let mut state = self.0.lock();
        let inode = match state.names.get(path) {
            Some(&Some(inode)) => inode,
            None if how == Open::OrCreate && path.parent().is_some_and(|folder| state.names.contains_key(folder)) => {
                let inode = state.change()?.inodes.len();
                state.inodes.push(Inode::default());
                state.names.insert(path.to_owned(), Some(inode));
                inode
            }
            _ => return Err(ErrorKind::NotFound.into()),
        };
        Ok(Arc::new(SimulatedFile { disk: self.clone(), inode, path: path.to_string_lossy().into_owned() }))
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.0.lock().change()?.names.extend(path.ancestors().map(|folder| (folder.to_owned(), None)));
        Ok(())
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<Listed>> {
        let state = self.0.lock();
        let describe = |(path, inode): (&PathBuf, &Option<usize>)| Listed {
            name: path.file_name().unwrap_or_default().to_string_lossy().into_owned(),
            size: inode.map_or(0, |inode| state.inodes[inode].cached.len() as u64),
        };
        Ok(state.names.iter().filter(|(path, _)| path.parent() == Some(folder)).map(describe).collect())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.0.lock();
        let inode = state.change()?.names.remove(from).ok_or(ErrorKind::NotFound)?;
        state.names.insert(to.to_owned(), inode);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.0.lock().change()?.names.retain(|name, _| !name.starts_with(path));
        Ok(())
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        let mut state = self.0.lock();
        let State { names, durable_names, .. } = state.change()?;
        settle_names(names, durable_names, |path| path.parent() == Some(folder));
        Ok(())
    }

    fn space(&self, _: &Path) -> io::Result<Space> {
        let state = self.0.lock();
        Ok(Space { total: state.capacity, free: state.capacity.saturating_sub(state.used()) })
    }
}

struct SimulatedFile {
    disk: SimulatedDisk,
    inode: usize,
    path: String,
}

impl File for SimulatedFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.disk.0.lock().inodes[self.inode].cached.len() as u64)
    }

    fn read_at(&self, position: u64, into: &mut [u8]) -> io::Result<()> {
        let state = self.disk.0.lock();
        let range = position as usize..position as usize + into.len();
        into.copy_from_slice(state.inodes[self.inode].cached.get(range).ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, position: u64, parts: &mut [IoSlice]) -> io::Result<()> {
        let mut state = self.disk.0.lock();
        let mut start = position as usize;
        state.change()?;
        for part in parts {
            let end = start + part.len();
            let growth = end.saturating_sub(state.inodes[self.inode].cached.len());
            if growth > 0 && state.used() + growth as u64 > state.capacity {
                return Err(ErrorKind::StorageFull.into());
            }
            let inode = &mut state.inodes[self.inode];
            inode.cached.resize(inode.cached.len() + growth, 0);
            inode.cached[start..end].copy_from_slice(part);
            inode.dirty_sectors.extend(start / SECTOR..end.div_ceil(SECTOR));
            start = end;
        }
        Ok(())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.disk.0.lock().change()?.inodes[self.inode].cached.resize(size as usize, 0);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        while self.disk.0.lock().hangs {
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        let mut state = self.disk.0.lock();
        let State { inodes, failing_syncs, random, .. } = state.change()?;
        let fails = failing_syncs.as_ref().is_some_and(|part| self.path.contains(part));
        let inode = &mut inodes[self.inode];
        inode.write_back(inode.cached.len(), || !fails || random.bool());
        if fails { Err(io::Error::other("the sync failed")) } else { Ok(()) }
    }
}
