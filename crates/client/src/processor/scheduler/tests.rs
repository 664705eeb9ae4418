use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use proptest::prelude::*;

use super::*;

#[derive(Debug, Clone, Copy)]
struct Entry {
    offset: i64,
    key: u64,
}

impl Weighed for Entry {
    fn offset(&self) -> Option<i64> {
        Some(self.offset)
    }

    fn bytes(&self) -> usize {
        1
    }
}

/// One partition with gaps in its offsets, and its owners one after another.
struct World {
    log: Vec<Entry>,
    end: i64,
    scheduler: Scheduler<Entry>,
    tenure: Tenure,
    /// The next offset to deliver.
    position: i64,
    /// Those of earlier tenures too, whose results must change nothing.
    running: Vec<LaneId>,
    finished: BTreeSet<i64>,
    /// The offset, the metadata, and what was finished then.
    commit: (i64, String, BTreeSet<i64>),
    now: Instant,
}

impl World {
    fn new(random: &mut fastrand::Rng, keys: u64, widest_gap: i64) -> Self {
        let mut end = 0;
        let mut entry = |_| {
            let offset = end + if random.bool() { random.i64(0..widest_gap) } else { 0 };
            end = offset + 1;
            Entry { offset, key: random.u64(0..keys) }
        };
        let (log, mut scheduler) = ((0..150).map(&mut entry).collect(), Scheduler::new());
        let (position, running, finished, commit) = Default::default();
        Self {
            log,
            end: end + 2,
            tenure: scheduler.open(),
            scheduler,
            position,
            running,
            finished,
            commit,
            now: Instant::now(),
        }
    }

    fn unfinished(&self) -> impl Iterator<Item = &Entry> {
        self.log.iter().filter(|entry| !self.finished.contains(&entry.offset))
    }

    fn deliver(&mut self, count: usize) {
        let (tenure, from) = (self.tenure, self.position);
        for entry in self.log.iter().filter(|entry| entry.offset >= from).take(count) {
            self.scheduler.push(LaneId { tenure, hash: entry.key }, *entry);
            self.position = entry.offset + 1;
        }
        if self.position == from {
            self.position = self.end;
        }
        self.scheduler.reach(tenure, self.position);
    }

    fn start(&mut self) {
        let Some(lane) = self.scheduler.take() else { return };
        assert!(lane.tenure == self.tenure && !self.running.contains(&lane), "a key runs twice at once");
        let expected = self.unfinished().find(|entry| entry.key == lane.hash).map(|entry| entry.offset);
        assert_eq!(self.scheduler.queue(lane).next().map(|entry| entry.offset), expected, "skipped or repeated");
        self.running.push(lane);
    }

    fn succeed(&mut self, lane: LaneId, count: usize) {
        let offsets: Vec<_> = self.scheduler.queue(lane).take(count).map(|entry| entry.offset).collect();
        let foreseen = self.scheduler.checkpoint(lane.tenure, &offsets);
        self.scheduler.finish(lane, offsets.len());
        self.finished.extend(offsets);
        foreseen.inspect(|checkpoint| self.check(checkpoint));
    }

    /// It must tell exactly what is finished, to ordlog and as far as its offset to any other client.
    fn check(&self, checkpoint: &Checkpoint) {
        for Entry { offset, .. } in &self.log {
            let claimed =
                *offset < checkpoint.offset || *offset < checkpoint.horizon && !checkpoint.unfinished.contains(offset);
            assert_eq!(claimed, self.finished.contains(offset), "{offset} in {checkpoint:?}");
        }
    }

    fn commit(&mut self) {
        if let Some(checkpoint) = self.scheduler.checkpoint(self.tenure, &[]) {
            self.check(&checkpoint);
            self.commit = (checkpoint.offset, checkpoint.metadata(), self.finished.clone());
        }
    }

    /// What was finished since the last commit is forgotten, as after a crash.
    fn hand_over(&mut self) {
        self.scheduler.close(self.tenure);
        self.tenure = self.scheduler.open();
        self.scheduler.resume(self.tenure, Checkpoint::parse(self.commit.0, &self.commit.1, "test").unwrap());
        (self.position, self.finished) = (self.commit.0, self.commit.2.clone());
    }

    fn pass(&mut self, time: Duration) {
        self.now += time;
        self.scheduler.wake(self.now);
    }
}

proptest! {
    #![proptest_config(crate::seeded(100))]

    #[test]
    fn nothing_is_skipped_reordered_or_repeated_past_a_commit(seed: u64, keys in 1..30_u64, gaps in 0..40_u32) {
        let random = &mut fastrand::Rng::with_seed(seed);
        let mut world = World::new(random, keys, 1 << gaps);
        for _ in 0..600 {
            let step = random.u8(0..100);
            let ending = (step >= 60 && !world.running.is_empty())
                .then(|| world.running.swap_remove(random.usize(..world.running.len())));
            match (step, ending) {
                (0..10, _) => world.deliver(random.usize(1..20)),
                (10..45, _) => world.start(),
                (45..50, _) => world.pass(Duration::from_secs(1)),
                (50..54, _) => world.commit(),
                (54, _) => world.hand_over(),
                (55, _) => {
                    world.commit();
                    world.hand_over();
                }
                (56, _) if !world.log.is_empty() => {
                    // Compaction takes a record that has not been delivered.
                    let offset = world.log[random.usize(..world.log.len())].offset;
                    world.log.retain(|entry| entry.offset != offset || offset < world.position);
                }
                (60..70, Some(lane)) => world.scheduler.retry(lane, world.now + Duration::from_secs(random.u64(0..4))),
                (70..75, Some(lane)) => world.scheduler.put_back(lane, Vec::new()),
                (_, Some(lane)) => world.succeed(lane, random.usize(1..3)),
                _ => {}
            }
        }
        for _ in 0..world.log.len() + 2 {
            world.pass(Duration::from_secs(9));
            world.deliver(usize::MAX);
            world.start();
            std::mem::take(&mut world.running).into_iter().for_each(|lane| world.succeed(lane, 1));
        }
        world.commit();
        prop_assert_eq!((world.unfinished().count(), world.commit.0, &*world.commit.1), (0, world.end, ""));
        prop_assert_eq!(world.scheduler.bytes(world.tenure), 0);
    }
}

fn filled(keys: impl IntoIterator<Item = u64>) -> (Scheduler<Entry>, Tenure) {
    let mut scheduler = Scheduler::new();
    let tenure = scheduler.open();
    keys.into_iter()
        .zip(0..)
        .for_each(|(key, offset)| scheduler.push(LaneId { tenure, hash: key }, Entry { offset, key }));
    (scheduler, tenure)
}

#[test]
fn a_hot_key_takes_turns_with_the_others() {
    let (mut scheduler, _) = filled([0, 0, 0, 0, 1, 2, 1]);
    let turns = std::iter::from_fn(|| scheduler.take().inspect(|lane| scheduler.finish(*lane, 1)));
    assert_eq!(turns.map(|lane| lane.hash).collect::<Vec<_>>(), [0, 1, 2, 0, 1, 0, 0]);
}

#[test]
fn running_ahead_of_a_stuck_key_stops_before_the_metadata_is_too_large() {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut scheduler, tenure) = filled((0..100_000).map(|_| random.u64(0..4)));
    let (mut counts, mut stuck) = (BTreeMap::<_, usize>::new(), None);
    for _ in 0..2 {
        while let Some(lane) = scheduler.take() {
            if stuck.is_none() {
                stuck = Some(lane);
                continue;
            }
            *counts.entry(lane.hash).or_default() += 1;
            scheduler.finish(lane, 1);
        }
        if let Some(lane) = stuck.filter(|lane| !counts.contains_key(&lane.hash)) {
            let length = scheduler.checkpoint(tenure, &[]).unwrap().metadata().len();
            assert!((3500..=4096).contains(&length), "{length}");
            assert!((18_000..30_000).contains(&counts.values().sum::<usize>()), "{counts:?}");
            scheduler.put_back(lane, Vec::new());
        }
    }
    assert_eq!(scheduler.checkpoint(tenure, &[]), Some(Checkpoint::at(100_000)));
}
