//! Harms the files of a disk as the input says.

use std::path::{Path, PathBuf};

use ordlog_storage::disk::{Disk, Open, SimulatedDisk};

const MOST_STEPS: usize = 8;

pub fn files(disk: &SimulatedDisk) -> Vec<PathBuf> {
    disk.paths().into_iter().filter(|path| disk.open(path, Open::Existing).is_ok()).collect()
}

pub fn read(disk: &SimulatedDisk, path: &Path) -> Vec<u8> {
    disk.open(path, Open::Existing).and_then(|file| file.read(0, file.size()? as usize)).unwrap_or_default()
}

pub fn replace(disk: &SimulatedDisk, path: &Path, bytes: &[u8]) {
    let file = disk.open(path, Open::OrCreate).unwrap();
    file.truncate(0).and_then(|()| file.write(0, bytes)).unwrap();
}

/// Returns the number of steps. Each is six bytes and then its data: what to do, the file, which of its `landmarks`, two
/// for the distance from that, and the data's length.
pub fn inflict(disk: &SimulatedDisk, mut script: &[u8], landmarks: impl Fn(&Path, &[u8]) -> Vec<usize>) -> usize {
    let (paths, mut steps) = (files(disk), 0);
    while let [action, file, landmark, low, high, length, rest @ ..] = script
        && steps < MOST_STEPS
    {
        let data;
        (data, script) = rest.split_at(rest.len().min((*length).into()));
        steps += 1;
        let pick = |number: u8| &paths[usize::from(number) % paths.len()];
        let (path, mut bytes) = (pick(*file), read(disk, pick(*file)));
        let starts = landmarks(path, &bytes);
        let start = starts.get(usize::from(*landmark) % starts.len().max(1)).unwrap_or(&0);
        let at = (start + usize::from(u16::from_le_bytes([*low, *high]))) % (bytes.len() + 1);
        match action % 8 {
            0 => bytes[at..].iter_mut().zip(data).for_each(|(byte, flips)| *byte ^= flips),
            1 => bytes[at..].iter_mut().zip(data).for_each(|(byte, new)| *byte = *new),
            2 => bytes[at..].iter_mut().take(512).for_each(|byte| *byte = 0),
            3 => bytes.truncate(at),
            4 => drop(bytes.splice(at..at, data.iter().copied())),
            5 => drop(bytes.splice(at.., data.iter().copied())),
            // A write that was meant for another place.
            6 => {
                let [other, landmark] = *data.first_chunk().unwrap_or(&[0; 2]);
                let source = read(disk, pick(other));
                let from = landmarks(pick(other), &source).get(usize::from(landmark)).copied().unwrap_or(0);
                bytes[at..].iter_mut().zip(&source[from..]).take(4096).for_each(|(byte, new)| *byte = *new);
            }
            _ => {
                disk.remove(path).unwrap();
                continue;
            }
        }
        replace(disk, path, &bytes);
    }
    steps
}

/// One step of each kind on each of the first files, after each of the `prefixes`.
pub fn seeds(prefixes: &[&[u8]]) -> Vec<Vec<u8>> {
    let steps = (0..8).flat_map(|action| (0..4).map(move |file| [action, file, 1, 7, 0, 2, 1, 0]));
    steps.flat_map(|step| prefixes.iter().map(move |prefix| [*prefix, &step].concat())).collect()
}
