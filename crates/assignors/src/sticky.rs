//! Keeps what members own, gives the rest to the least loaded, then moves partitions only while that evens the load.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use crate::{Member, Partition};

#[derive(Clone, Copy, PartialEq)]
enum Claim {
    Nobody,
    One { member: usize, generation: i32 },
    Disputed { generation: i32 },
}

/// Who owns each partition of each topic.
fn claims(topics: &[usize], members: &[Member]) -> Vec<Vec<Claim>> {
    let mut claims: Vec<_> = topics.iter().map(|&count| vec![Claim::Nobody; count]).collect();
    for (member, &Member { ref owned, generation, .. }) in members.iter().enumerate() {
        for partition in owned {
            let Some(claim) = claims.get_mut(partition.topic).and_then(|topic| topic.get_mut(partition.index)) else {
                continue;
            };
            *claim = match *claim {
                Claim::One { member: owner, .. } if owner == member => continue,
                Claim::One { generation: other, .. } | Claim::Disputed { generation: other } if other > generation => {
                    continue;
                }
                Claim::One { generation: other, .. } | Claim::Disputed { generation: other } if other == generation => {
                    Claim::Disputed { generation }
                }
                _ => Claim::One { member, generation },
            };
        }
    }
    claims
}

pub(crate) fn assign(topics: &[usize], subscribers: &[Vec<usize>], members: &[Member]) -> Vec<Vec<Partition>> {
    let subscribes = |member: usize, topic: usize| subscribers[topic].binary_search(&member).is_ok();
    let mut shares = vec![Vec::new(); members.len()];
    let mut unowned = vec![Vec::new(); topics.len()];
    for (topic, claims) in claims(topics, members).into_iter().enumerate() {
        for (index, claim) in claims.into_iter().enumerate() {
            match claim {
                Claim::One { member, .. } if subscribes(member, topic) => {
                    shares[member].push(Partition { topic, index })
                }
                _ => unowned[topic].push(index),
            }
        }
    }

    // Topics with few takers go first, while those members still have room.
    let mut order: Vec<_> = (0..topics.len()).filter(|&topic| !unowned[topic].is_empty()).collect();
    order.sort_by_key(|&topic| subscribers[topic].len());
    for takers in order.chunk_by(|&one, &other| subscribers[one] == subscribers[other]) {
        let loads = subscribers[takers[0]].iter().map(|&member| Reverse((shares[member].len(), member)));
        let mut lightest: BinaryHeap<_> = loads.collect();
        for partition in
            takers.iter().flat_map(|&topic| unowned[topic].iter().map(move |&index| Partition { topic, index }))
        {
            let Some(mut top) = lightest.peek_mut() else { break };
            let Reverse((load, member)) = &mut *top;
            shares[*member].push(partition);
            *load += 1;
        }
    }

    while even_out(&mut shares, subscribes) {}
    shares.iter_mut().for_each(|share| share.sort_unstable());
    shares
}

/// One pass from the heaviest member down, which tells whether anything moved.
fn even_out(shares: &mut [Vec<Partition>], subscribes: impl Fn(usize, usize) -> bool) -> bool {
    let mut by_load: BTreeSet<_> = shares.iter().map(Vec::len).zip(0..).collect();
    let mut moved = false;
    while let Some((load, giver)) = by_load.pop_last() {
        let mut takers = by_load.iter().take_while(|(lighter, _)| lighter + 1 < load);
        // From the back, where the partitions are that the giver does not own yet.
        let found = takers.find_map(|&(lighter, taker)| {
            Some((lighter, taker, shares[giver].iter().rposition(|partition| subscribes(taker, partition.topic))?))
        });
        if let Some((lighter, taker, position)) = found {
            let partition = shares[giver].remove(position);
            shares[taker].push(partition);
            by_load.remove(&(lighter, taker));
            by_load.extend([(lighter + 1, taker), (load - 1, giver)]);
            moved = true;
        }
    }
    moved
}

/// Leaves out the partitions that another member may still be working on.
pub(crate) fn withhold_moves(
    topics: &[usize],
    members: &[Member],
    mut shares: Vec<Vec<Partition>>,
) -> Vec<Vec<Partition>> {
    let claims = claims(topics, members);
    for (taker, share) in shares.iter_mut().enumerate() {
        share.retain(|partition| match claims[partition.topic][partition.index] {
            Claim::Nobody => true,
            Claim::One { member, .. } => member == taker,
            Claim::Disputed { .. } => false,
        });
    }
    shares
}
