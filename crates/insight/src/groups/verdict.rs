//! Judges one group on one partition.
//!
//! Lag is compared at the moments of commits. At any other moment it includes what has been processed and not yet
//! committed, which rises and falls with the commit interval.

use serde::Serialize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    CatchingUp,
    /// Neither gaining nor losing, as far as can be told.
    Behind,
    /// It has members, and has committed nothing here.
    NoCommit,
    /// Nobody is reading.
    Stopped,
    /// It waits at a growth.
    Held,
    Growing,
    Stuck,
    /// Retention has deleted records that it had not read.
    Overtaken,
}

impl Verdict {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::CatchingUp => "catching up",
            Self::Behind => "behind",
            Self::NoCommit => "no commit",
            Self::Stopped => "stopped",
            Self::Held => "held",
            Self::Growing => "growing",
            Self::Stuck => "stuck",
            Self::Overtaken => "overtaken",
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Point {
    pub at_ms: i64,
    pub committed: i64,
    pub end: i64,
}

/// A partition's commits in the window, thinned, after the last one before it. Each is a time and an offset.
#[derive(Default)]
pub struct Trail(Vec<(i64, i64)>);

impl Trail {
    pub fn push(&mut self, at_ms: i64, offset: i64, from_ms: i64, window_ms: i64) {
        match self.0[..] {
            _ if at_ms <= from_ms => self.0.clear(),
            // What came before a seek says nothing of what follows it.
            [.., (_, last)] if offset < last => self.0.clear(),
            [.., (before_ms, _), (last_ms, _)] if last_ms.saturating_sub(before_ms) < window_ms / 16 => {
                _ = self.0.pop()
            }
            _ => {}
        }
        self.0.push((at_ms, offset));
    }

    /// The first, middle and last moment at which to compare. `covered_ms` is since when commits would have been seen.
    pub fn moments(&self, committed: i64, covered_ms: i64, now_ms: i64, window_ms: i64) -> Vec<(i64, i64)> {
        let from_ms = now_ms - window_ms;
        let mut moments = if self.0.is_empty() { vec![(covered_ms, committed)] } else { self.0.clone() };
        if moments[0].0 < from_ms - window_ms / 2 {
            moments[0].0 = from_ms;
        }
        if let Some(&(last_ms, offset)) = moments.last().filter(|last| now_ms.saturating_sub(last.0) > window_ms / 2) {
            moments.extend([(last_ms.midpoint(now_ms), offset), (now_ms, committed)]);
        }
        let middle_ms = moments[0].0.midpoint(moments[moments.len() - 1].0);
        let middle = moments.iter().copied().min_by_key(|moment| moment.0.abs_diff(middle_ms));
        let mut chosen: Vec<_> =
            [moments.first().copied(), middle, moments.last().copied()].into_iter().flatten().collect();
        chosen.dedup_by_key(|moment| moment.0);
        chosen
    }
}

pub struct Evidence<'a> {
    pub points: &'a [Point],
    pub committed: i64,
    pub seconds_behind: Option<f64>,
    pub has_members: bool,
    /// Its members came within the window, so they may not have had time to commit.
    pub is_starting: bool,
    pub is_held: bool,
    pub now_ms: i64,
    pub window_ms: i64,
}

fn slope(from: &Point, to: &Point) -> f64 {
    let lag = |point: &Point| point.end.saturating_sub(point.committed).max(0) as f64;
    (lag(to) - lag(from)) * 1000.0 / to.at_ms.saturating_sub(from.at_ms).max(1) as f64
}

impl Evidence<'_> {
    /// The records by which the lag has lately changed each second.
    pub fn trend(&self) -> Option<f64> {
        self.points.last_chunk().map(|[from, to]| slope(from, to))
    }

    pub fn verdict(&self) -> Verdict {
        let window = self.window_ms as f64 / 1000.0;
        let is_still = self.points.iter().all(|point| point.committed == self.committed);
        let spans_window = self.points.first().is_some_and(|first| first.at_ms <= self.now_ms - self.window_ms);
        let is_older_than = |seconds| self.seconds_behind.is_some_and(|behind| behind >= seconds);
        let is_growing = self.points.first().zip(self.points.last()).is_some_and(|(first, last)| {
            let written = slope(first, &Point { committed: first.committed, ..*last });
            self.points.array_windows().all(|[from, to]| slope(from, to) > 0.0) && slope(first, last) > written / 20.0
        });
        if is_still && self.is_held {
            Verdict::Held
        } else if is_still && !self.has_members {
            Verdict::Stopped
        } else if self.seconds_behind.is_some() && !is_older_than(window / 6.0) {
            Verdict::Ok
        } else if is_still && spans_window && is_older_than(window) && !self.is_starting {
            Verdict::Stuck
        } else if is_growing && is_older_than(window / 6.0) && !(is_still && self.is_starting) {
            Verdict::Growing
        } else if self.trend().is_some_and(|trend| trend < 0.0) {
            Verdict::CatchingUp
        } else {
            Verdict::Behind
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOW_MS: i64 = 60_000;

    /// Runs a producer and a consumer that commits every few seconds for two windows, and judges the end.
    fn judged(seed: u64, backlog: i64, written: impl Fn(i64) -> i64, read: impl Fn(i64) -> i64) -> Verdict {
        let mut dice = fastrand::Rng::with_seed(seed);
        let (interval_ms, now_ms) = (dice.i64(1..=50) * 100, 2 * WINDOW_MS + dice.i64(0..50) * 100);
        let (mut ends, mut position, mut committed, mut trail) = (vec![backlog], 0, 0, Trail::default());
        for at_ms in (100..=now_ms).step_by(100) {
            let end = ends[ends.len() - 1] + written(at_ms) + dice.i64(0..=written(at_ms) / 5);
            ends.push(end);
            position = end.min(position + read(at_ms));
            // Some clients commit only what has changed.
            if at_ms % interval_ms == 0 && (seed.is_multiple_of(2) || position != committed) {
                committed = position;
                trail.push(at_ms, committed, now_ms - WINDOW_MS, WINDOW_MS);
            }
        }
        assert!(trail.0.len() <= 20);
        let point = |(at_ms, committed): (i64, i64)| Point { at_ms, committed, end: ends[at_ms as usize / 100] };
        let points: Vec<_> = trail.moments(committed, 0, now_ms, WINDOW_MS).into_iter().map(point).collect();
        let unread_ms = 100 * ends.partition_point(|&end| end <= committed) as i64;
        let seconds_behind = Some((now_ms - unread_ms) as f64 / 1000.0);
        let (has_members, is_starting, is_held, window_ms) = (true, false, false, WINDOW_MS);
        Evidence { points: &points, committed, seconds_behind, has_members, is_starting, is_held, now_ms, window_ms }
            .verdict()
    }

    #[test]
    fn the_verdict_does_not_depend_on_when_commits_fall() {
        let burst = |at_ms| if at_ms == 80_000 { 100_000 } else { 10 };
        for seed in 0..200 {
            assert_eq!(judged(seed, 0, |_| 100, |_| 200), Verdict::Ok, "{seed}");
            assert_eq!(judged(seed, 0, |_| 100, |_| 80), Verdict::Growing, "{seed}");
            assert_eq!(judged(seed, 1 << 20, |_| 100, |_| 200), Verdict::CatchingUp, "{seed}");
            assert_eq!(judged(seed, 0, burst, |_| 100), Verdict::CatchingUp, "{seed}");
            assert_eq!(
                judged(seed, 0, |_| 100, |at_ms| if at_ms < 40_000 { 200 } else { 0 }),
                Verdict::Stuck,
                "{seed}"
            );
        }
    }
}
