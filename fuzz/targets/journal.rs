//! Recovery of a damaged journal. The input is a byte each for the number of blocks, their sizes, which of them are
//! synced, the checkpoint, and forgery, and then the damage.

#![no_main]

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ordlog_fuzz::{damage, memory, plant};
use ordlog_storage::StorageError;
use ordlog_storage::disk::{DIRECT_ALIGNMENT as PAGE, Disk, SimulatedDisk};
use ordlog_storage::journal::{self, Block, Chain, JournalFiles, JournalWriter, Position};

const HEADER_BYTES: usize = 56;

type Entry = (u8, String);

libfuzzer_sys::fuzz_target!(
    init: plant("journal", damage::seeds(&[&[3, 0, 255, 0, 0], &[7, 18, 170, 4, 0], &[5, 2, 255, 1, 1]])),
    |input: &[u8]| memory::within(4 << 20, || check(input))
);

fn check(input: &[u8]) {
    let &[count, large, synced, checkpoint, forgery, ref script @ ..] = input else { return };
    let disk = SimulatedDisk::new(0);
    let (files, chain, _) = recover(&disk, Position::default()).unwrap();
    let mut writer = JournalWriter::resume(files.clone(), &chain, false).unwrap();
    let (mut start, mut written) = (Position::default(), Vec::new());
    for number in 0..=count % 8 {
        if number == checkpoint % 8 && number > 0 {
            (start, written) = (writer.position(), Vec::new());
            files.retire_before(start).unwrap();
        }
        let entry = (number, "x".repeat(if large >> number & 1 == 1 { PAGE } else { 9 }));
        files.prepare_spare().unwrap();
        append(&mut writer, &entry, synced >> number & 1 == 1);
        written.push(entry);
    }
    let last_block = blocks(&disk).into_iter().find(|(_, _, block)| block[32] == count % 8).unwrap();

    damage::inflict(&disk, script, |_, bytes| (0..bytes.len()).step_by(PAGE).collect());
    let is_forged = forgery % 2 == 1;
    if is_forged {
        forge(&disk, forgery / 2);
    }
    let Ok((files, chain, recovered)) = recover(&disk, start) else { return };
    if !is_forged {
        assert!(written.starts_with(&recovered), "entries come back that were not written");
        // The last block tells that all before it had been synced.
        if synced == u8::MAX && blocks(&disk).contains(&last_block) {
            assert!(recovered == written || chain.damage.is_some(), "synced entries are lost without a word");
        }
    }

    let entry = (u8::MAX, "after recovery".to_owned());
    let mut writer = JournalWriter::resume(files, &chain, true).unwrap();
    if writer.append(&mut block(&entry), true).is_ok() && !is_forged && chain.damage.is_none() {
        let (_, chain, again) = recover(&disk, start).unwrap();
        assert_eq!((again, chain.damage), ([recovered, vec![entry]].concat(), None));
    }
}

fn recover(disk: &SimulatedDisk, start: Position) -> Result<(Arc<JournalFiles>, Chain, Vec<Entry>), StorageError> {
    let files = JournalFiles::open(Arc::new(disk.clone()), "/data/journal".into(), 7, 3 * PAGE as u64, start)?;
    let (chain, mut entries) = (journal::scan(&files, start)?, Vec::new());
    chain.replay(&files, |entry| entries.push(entry))?;
    Ok((files, chain, entries))
}

fn block(entry: &Entry) -> Block {
    let mut block = Block::default();
    block.push(entry);
    block
}

fn append(writer: &mut JournalWriter, entry: &Entry, sync: bool) {
    writer.append(&mut block(entry), sync).unwrap();
}

/// Whatever looks like a block, with its file and position.
fn blocks(disk: &SimulatedDisk) -> Vec<(PathBuf, usize, Vec<u8>)> {
    let mut blocks = Vec::new();
    for path in damage::files(disk) {
        let bytes = damage::read(disk, &path);
        blocks.extend((0..bytes.len()).step_by(PAGE).filter_map(|at| {
            let payload = bytes[at..].get(..HEADER_BYTES)?.strip_prefix(b"OLJ")?.last_chunk()?;
            let block = bytes[at..].get(..HEADER_BYTES + u32::from_le_bytes(*payload) as usize)?;
            Some((path.clone(), at, block.to_vec()))
        }));
    }
    blocks
}

/// Gives each block the checksum of what it now holds. Unless `shift` is 0, the newest file gets a far higher number.
fn forge(disk: &SimulatedDisk, shift: u8) {
    let (blocks, number) = (blocks(disk), u64::MAX >> (shift.saturating_sub(1) % 56));
    let moved = blocks.last().map(|(path, ..)| path.clone()).filter(|_| shift > 0);
    for (path, at, mut block) in blocks {
        if Some(&path) == moved.as_ref() {
            block[16..24].copy_from_slice(&number.to_le_bytes());
        }
        let (crc, mut bytes) = (crc_fast::crc32_iscsi(&block[8..]), damage::read(disk, &path));
        block[4..8].copy_from_slice(&crc.to_le_bytes());
        bytes[at..at + block.len()].copy_from_slice(&block);
        damage::replace(disk, &path, &bytes);
    }
    if let Some(path) = moved {
        disk.rename(&path, &Path::new("/data/journal").join(format!("{number:020}.journal"))).unwrap();
    }
}
