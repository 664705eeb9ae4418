//! Whether a group has processed the records from before a growth.

use crate::shard::Evidence;

/// A group's place in one old partition.
#[derive(Debug, Clone, Copy)]
pub struct Standing {
    pub start_offset: i64,
    pub mark: i64,
    /// The group's own, not the one that an earlier growth has made on its behalf.
    pub commit: Option<i64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Drained,
    /// `remaining` counts all partitions, and `partition` has the most.
    Behind {
        partition: i32,
        remaining: i64,
    },
    /// It has fetched everything, but its commits say nothing of this many partitions, and may never.
    Unverifiable {
        partition: i32,
        partitions: usize,
    },
}

/// `standings` has each old partition in order. `evidence` is asked only where a commit is missing.
pub fn judge(standings: &[Standing], evidence: impl Fn(usize) -> Evidence) -> Verdict {
    let commits = standings.iter().any(|standing| standing.commit.is_some());
    let (mut behind, mut unverifiable) = (Vec::new(), Vec::new());
    for (index, &Standing { start_offset, mark, commit }) in standings.iter().enumerate() {
        let remaining = mark - commit.unwrap_or(0).max(start_offset);
        if remaining <= 0 {
            continue;
        }
        // A group whose commit retention has overtaken may have jumped to the end, where it has nothing to commit.
        let is_overtaken = commit.is_some_and(|commit| commit < start_offset);
        let Evidence { fetches_beyond, was_served } = match commit {
            Some(_) if !is_overtaken => Evidence { fetches_beyond: false, was_served: None },
            _ => evidence(index),
        };
        match (fetches_beyond, was_served) {
            // It started at `latest`, and never wanted the earlier records.
            (true, Some(false)) => {}
            (true, Some(true)) if commits && !is_overtaken => behind.push((remaining, index as i32)),
            (true, _) => unverifiable.push(index as i32),
            (false, _) => behind.push((remaining, index as i32)),
        }
    }
    match (behind.iter().max(), unverifiable.first()) {
        (Some(&(_, partition)), _) => Verdict::Behind { partition, remaining: behind.iter().map(|each| each.0).sum() },
        (None, Some(&partition)) => Verdict::Unverifiable { partition, partitions: unverifiable.len() },
        (None, None) => Verdict::Drained,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_that_has_committed_only_its_start_is_never_let_through_by_time() {
        let standings = [Standing { start_offset: 0, mark: 10, commit: Some(0) }];
        let verdict = judge(&standings, |_| Evidence { fetches_beyond: true, was_served: Some(true) });
        assert_eq!(verdict, Verdict::Behind { partition: 0, remaining: 10 });
    }

    #[test]
    fn a_group_that_has_jumped_from_an_overtaken_commit_to_the_end_is_not_held_for_ever() {
        let standings = [Standing { start_offset: 5, mark: 10, commit: Some(2) }];
        let verdict = |fetches_beyond, was_served| judge(&standings, |_| Evidence { fetches_beyond, was_served });
        assert_eq!(verdict(true, Some(false)), Verdict::Drained);
        assert_eq!(verdict(true, Some(true)), Verdict::Unverifiable { partition: 0, partitions: 1 });
        assert_eq!(verdict(false, Some(true)), Verdict::Behind { partition: 0, remaining: 5 });
    }

    #[test]
    fn a_partition_without_a_commit_is_judged_by_what_was_fetched() {
        let behind = Verdict::Behind { partition: 1, remaining: 7 };
        let unverifiable = Verdict::Unverifiable { partition: 1, partitions: 1 };
        for (commits_elsewhere, fetches_beyond, was_served, expected) in [
            (true, false, Some(false), behind),
            (true, true, Some(false), Verdict::Drained),
            (true, true, Some(true), behind),
            (true, true, None, unverifiable),
            (false, true, Some(true), unverifiable),
            (false, false, Some(true), behind),
        ] {
            let other = Standing { start_offset: 5, mark: 5, commit: commits_elsewhere.then_some(5) };
            let standings = [other, Standing { start_offset: 3, mark: 10, commit: None }];
            assert_eq!(judge(&standings, |_| Evidence { fetches_beyond, was_served }), expected);
        }
    }
}
