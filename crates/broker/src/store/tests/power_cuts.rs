//! A seeded workload is cut short at each of its disk operations in turn, and must recover with all that it
//! acknowledged. It then goes on, is cut again, also while recovering, and is checked once more.

use ordlog_storage::disk::SimulatedDisk;

use super::rig::{self, Rig};
use crate::Settings;
use crate::shard::{Command, PartitionKey};

const STEPS: usize = 70;

/// What a client knows of a partition.
#[derive(Debug)]
struct Known {
    key: PartitionKey,
    compacted: bool,
    created: bool,
    maybe_deleted: bool,
    /// What was acknowledged, and what was at most asked for.
    start: (i64, i64),
    end: (i64, i64),
}

impl Known {
    fn new(key: PartitionKey) -> Self {
        Self { key, compacted: key.index == 2, created: false, maybe_deleted: false, start: (0, 0), end: (0, 0) }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Synced,
    SyncsFail,
    /// `--fsync off`: a power cut may lose records, but must leave the rest whole.
    Unsynced,
}

struct Run {
    disk: SimulatedDisk,
    random: fastrand::Rng,
    mode: Mode,
    settings: Settings,
    known: [Known; 3],
    clock: i64,
    compactions: usize,
}

impl Run {
    fn new(seed: u64, mode: Mode) -> Self {
        let mut settings = rig::settings();
        settings.fsync = mode != Mode::Unsynced;
        let known = [rig::key(1, 0), rig::key(2, 1), rig::key(1, 2)].map(Known::new);
        let (disk, random) = (SimulatedDisk::new(seed), fastrand::Rng::with_seed(seed));
        Self { disk, random, mode, settings, known, clock: 0, compactions: 0 }
    }

    /// Starts the store and works until the disk has taken `changes` more.
    fn work(&mut self, changes: u64) {
        let cut = self.disk.changes().saturating_add(changes);
        self.disk.stop_after(changes);
        let Ok(mut rig) = Rig::open(&self.disk, &self.settings) else { return assert_eq!(self.disk.changes(), cut) };
        for _ in 0..STEPS {
            if self.disk.changes() == cut {
                break;
            }
            let failing = (self.mode == Mode::SyncsFail && self.random.u8(..6) == 0).then_some("/data");
            self.disk.fail_syncs(failing);
            self.step(&mut rig);
        }
        self.disk.fail_syncs(None);
    }

    fn step(&mut self, rig: &mut Rig) {
        self.clock += 1;
        let known = &mut self.known[self.random.usize(..3)];
        let key = known.key;
        match self.random.u8(..20) {
            _ if !known.created => known.created = rig.commit(key, rig::create(key)).is_some(),
            choice if known.maybe_deleted || (choice == 0 && key.index == 1) => {
                known.maybe_deleted = true;
                if rig.commit(key, super::rig::settle(key, None)).is_some() {
                    *known = Known::new(rig::key(key.topic.as_u128() + 1, key.index));
                }
            }
            0 | 1 if !known.compacted => {
                let offset = self.random.i64(known.start.1..=known.end.0);
                known.start.1 = offset;
                if let Some(outcome) = rig.commit(key, Command::AdvanceStart { of: key, offset }) {
                    known.start.0 = outcome.unwrap().start_offset;
                }
            }
            2 | 3 => drop(rig.store.checkpoint()),
            4 | 5 => drop(rig.store.journal_files.prepare_spare()),
            6 => drop(rig.store.write_behind()),
            7 => drop(rig.partition(key).unwrap().log.write_behind()),
            8..=10 => self.compactions += usize::from(rig.compact(self.known[2].key, self.clock, 1 << 20)),
            _ => {
                if known.end.0 == known.end.1 {
                    known.end.1 += self.random.i64(1..25);
                }
                if let Some(outcome) = rig.commit(key, rig::append(key, known.end.0..known.end.1)) {
                    assert_eq!(outcome.unwrap().first, known.end.0, "a retry keeps its offset");
                    known.end.0 = known.end.1;
                }
            }
        }
    }

    fn check(&mut self, power_was_cut: bool) {
        let rig = Rig::open(&self.disk, &self.settings).unwrap();
        for known in self.known.iter_mut().filter(|known| known.created) {
            let Some(partition) = rig.partition(known.key) else {
                assert!(known.maybe_deleted, "{known:?} is gone");
                continue;
            };
            let bounds = partition.log.bounds();
            if self.mode == Mode::Unsynced && power_was_cut && bounds.end < known.end.0 {
                known.end = (bounds.end, bounds.end);
                known.start.1 = known.start.1.min(bounds.end);
            }
            assert!([known.end.0, known.end.1].contains(&bounds.end), "{bounds:?} but {known:?}");
            assert!((known.start.0..=known.start.1).contains(&bounds.start), "{bounds:?} but {known:?}");
            rig.assert_whole(known.key, known.compacted, self.random.usize(1..5000));
        }
    }
}

fn cut_everywhere(mode: Mode) {
    let seeds = std::env::var("POWER_CUT_SEEDS").map_or(2, |seeds| seeds.parse().unwrap());
    let mut compactions = 0;
    for seed in 0..seeds {
        let mut whole = Run::new(seed, mode);
        whole.work(u64::MAX);
        compactions += whole.compactions;
        for cut in 0..=whole.disk.changes() {
            println!("seed {seed}, cut after {cut} changes");
            let (mut run, mut chance) = (Run::new(seed, mode), fastrand::Rng::with_seed(cut));
            run.work(cut);
            run.disk.reboot();
            run.check(true);
            // Killed while the power stays on, then without power during or after the recovery from that.
            run.work(chance.u64(..60));
            run.disk.resume();
            if chance.bool() {
                run.check(false);
            }
            run.work(chance.u64(..40));
            run.disk.reboot();
            run.check(true);
        }
    }
    assert!(compactions > 0, "the workload must reach compaction");
}

#[test]
fn no_power_cut_loses_what_was_acknowledged() {
    cut_everywhere(Mode::Synced);
}

#[test]
fn no_failed_sync_is_retried_into_success() {
    cut_everywhere(Mode::SyncsFail);
}

#[test]
fn without_fsync_a_kill_loses_nothing_and_a_power_cut_only_the_newest() {
    cut_everywhere(Mode::Unsynced);
}
