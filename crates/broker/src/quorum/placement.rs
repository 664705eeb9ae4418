//! Decides which nodes hold each shard, and which of them leads. It moves as few replicas as it can.

use std::collections::{BTreeMap, BTreeSet};

use crate::shard::{COPIES, METADATA_SHARD};

/// Nodes by id, with their racks.
pub type Racks<'a> = BTreeMap<i32, Option<&'a str>>;

/// Each shard's nodes, with its leader first. Spreading over racks comes before spreading evenly.
pub fn place(old: &[Vec<i32>], shards: usize, nodes: &Racks) -> Vec<Vec<i32>> {
    let kept = |shard| old.get(shard).into_iter().flatten().copied().filter(|node| nodes.contains_key(node)).collect();
    let mut plan = Plan { nodes, placement: (0..shards).map(kept).collect() };
    (0..shards).for_each(|shard| plan.fill(shard));
    while plan.move_a_replica() {}
    while plan.move_a_leader() {}
    plan.placement
}

struct Plan<'a> {
    nodes: &'a Racks<'a>,
    placement: Vec<Vec<i32>>,
}

impl Plan<'_> {
    /// The metadata is too small to count.
    fn data(&self) -> impl Iterator<Item = (usize, &Vec<i32>)> {
        self.placement.iter().enumerate().filter(|&(shard, _)| shard != usize::from(METADATA_SHARD))
    }

    fn replicas(&self, node: i32) -> usize {
        self.data().filter(|(_, nodes)| nodes.contains(&node)).count()
    }

    fn leads(&self, node: i32) -> usize {
        self.data().filter(|(_, nodes)| nodes.first() == Some(&node)).count()
    }

    /// A node without a rack is in one of its own.
    fn racks(&self, nodes: impl Iterator<Item = i32>) -> usize {
        nodes.map(|node| self.nodes.get(&node).copied().flatten().ok_or(node)).collect::<BTreeSet<_>>().len()
    }

    fn fill(&mut self, shard: usize) {
        while self.placement[shard].len() < COPIES {
            let held = &self.placement[shard];
            let cost = |&node: &i32| {
                let leads = if held.is_empty() { self.leads(node) } else { 0 };
                (std::cmp::Reverse(self.racks(held.iter().copied().chain([node]))), leads, self.replicas(node))
            };
            let Some(node) = self.nodes.keys().copied().filter(|node| !held.contains(node)).min_by_key(cost) else {
                return;
            };
            self.placement[shard].push(node);
        }
    }

    fn move_a_replica(&mut self) -> bool {
        let loads: BTreeMap<_, _> = self.nodes.keys().map(|&node| (node, self.replicas(node) as isize)).collect();
        let mut best = None;
        for (shard, held) in self.placement.iter().enumerate() {
            let before = self.racks(held.iter().copied()) as isize;
            for (place, from) in held.iter().enumerate() {
                for &to in self.nodes.keys().filter(|to| !held.contains(to)) {
                    let after = self.racks(held.iter().map(|node| if node == from { to } else { *node })) as isize;
                    let evening = if shard == usize::from(METADATA_SHARD) { 0 } else { loads[from] - loads[&to] };
                    let gain = (after - before, evening);
                    // Followers move before leaders.
                    best = best.max((gain > (0, 1)).then_some((gain, place, shard, to)));
                }
            }
        }
        best.map(|(_, place, shard, to)| self.placement[shard][place] = to).is_some()
    }

    /// Passes leadership along a chain of shards, from a node to one that leads at least two fewer.
    fn move_a_leader(&mut self) -> bool {
        for &busy in self.nodes.keys() {
            let (mut reached, mut next) = (vec![(busy, None)], 0);
            while let Some(&(node, _)) = reached.get(next) {
                if self.leads(node) + 2 <= self.leads(busy) {
                    while let (heir, Some((shard, earlier))) = reached[next] {
                        let held: &mut Vec<i32> = &mut self.placement[shard];
                        held.sort_by_key(|&node| node != heir);
                        next = earlier;
                    }
                    return true;
                }
                for (shard, held) in self.data().filter(|(_, held)| held.first() == Some(&node)) {
                    for &heir in held {
                        if reached.iter().all(|(seen, _)| *seen != heir) {
                            reached.push((heir, Some((shard, next))));
                        }
                    }
                }
                next += 1;
            }
        }
        false
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SHARDS: usize = 13;

    fn spread(placement: &[Vec<i32>], nodes: &Racks, counts: impl Fn(&[i32], i32) -> bool) -> usize {
        let load = |&node: &i32| placement[1..].iter().filter(|held| counts(held, node)).count();
        nodes.keys().map(load).max().unwrap() - nodes.keys().map(load).min().unwrap()
    }

    #[test]
    fn each_new_node_takes_an_even_share_and_nothing_else_moves() {
        let (mut nodes, mut placement) = (Racks::from([(1, None), (2, None)]), Vec::new());
        for new in 3..=12 {
            nodes.insert(new, None);
            let next = place(&placement, SHARDS, &nodes);
            assert!(spread(&next, &nodes, |held, node| held.contains(&node)) <= 1, "{next:?}");
            assert!(spread(&next, &nodes, |held, node| held[0] == node) <= 1, "{next:?}");
            for (before, after) in placement.iter().zip(&next) {
                assert!(after.iter().all(|node| *node == new || before.contains(node)), "{before:?} to {after:?}");
            }
            placement = next;
        }
    }

    #[test]
    fn neighbouring_shards_start_with_different_leaders() {
        let placement = place(&[], SHARDS, &Racks::from([(1, None), (2, None), (3, None)]));
        assert!(placement[1..].windows(2).all(|pair| pair[0][0] != pair[1][0]), "{placement:?}");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 40, rng_seed: proptest::test_runner::RngSeed::Fixed(8), ..Default::default() })]

        #[test]
        fn replicas_span_as_many_racks_as_they_can_whatever_came_before(
            rounds in prop::collection::vec(prop::collection::btree_map(1..9i32, prop::sample::select(vec!["a", "b", "c", "d"]), 1..8), 1..4),
        ) {
            let mut placement = Vec::new();
            for nodes in rounds {
                let nodes: Racks = nodes.into_iter().map(|(node, rack)| (node, Some(rack))).collect();
                placement = place(&placement, SHARDS, &nodes);
                let racks = nodes.values().collect::<BTreeSet<_>>().len();
                for held in &placement {
                    prop_assert_eq!(held.iter().collect::<BTreeSet<_>>().len(), nodes.len().min(COPIES));
                    prop_assert_eq!(held.iter().map(|node| nodes[node]).collect::<BTreeSet<_>>().len(), racks.min(COPIES));
                }
                prop_assert_eq!(&place(&placement, SHARDS, &nodes), &placement);
            }
        }
    }
}
