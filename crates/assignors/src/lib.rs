//! Shares partitions among the members of a consumer group. It knows nothing of names or the wire: topics and members
//! are positions in the caller's lists.
//!
//! ```
//! use ordlog_assignors::{Assignor, Member, Partition};
//!
//! let member = Member { topics: vec![0], ..Member::default() };
//! let shares = Assignor::Range.assign(&[3], &[member.clone(), member]);
//! assert_eq!(shares[1], [Partition { topic: 0, index: 2 }]);
//! ```

mod sticky;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition {
    pub topic: usize,
    pub index: usize,
}

/// What a member reports. Topics and partitions that do not exist are ignored.
#[derive(Debug, Clone, Default)]
pub struct Member {
    pub topics: Vec<usize>,
    pub owned: Vec<Partition>,
    /// When it was given what it owns. Of two claims to a partition, the later one counts.
    pub generation: i32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Assignor {
    /// Cuts each topic into consecutive ranges, so that topics of one size line up.
    Range,
    /// Deals all partitions out in turn.
    RoundRobin,
    /// Balances with the fewest moves.
    Sticky,
    /// As `Sticky`, but a partition that moves has no owner for one round, in which the old one gives it up.
    CooperativeSticky,
}

impl Assignor {
    pub const ALL: [Self; 4] = [Self::Range, Self::RoundRobin, Self::Sticky, Self::CooperativeSticky];

    /// The protocol name that all Kafka clients agree on.
    pub fn name(self) -> &'static str {
        ["range", "roundrobin", "sticky", "cooperative-sticky"][self as usize]
    }

    /// Each member's partitions, sorted. `topics` holds each topic's partition count.
    pub fn assign(self, topics: &[usize], members: &[Member]) -> Vec<Vec<Partition>> {
        let subscribers = subscribers(topics.len(), members);
        match self {
            Self::Range => range(topics, &subscribers, members.len()),
            Self::RoundRobin => round_robin(topics, &subscribers, members.len()),
            Self::Sticky => sticky::assign(topics, &subscribers, members),
            Self::CooperativeSticky => {
                sticky::withhold_moves(topics, members, sticky::assign(topics, &subscribers, members))
            }
        }
    }
}

/// Each topic's members, in order.
fn subscribers(topics: usize, members: &[Member]) -> Vec<Vec<usize>> {
    let mut subscribers = vec![Vec::new(); topics];
    for (position, member) in members.iter().enumerate() {
        for &topic in &member.topics {
            if let Some(list) = subscribers.get_mut(topic).filter(|list| list.last() != Some(&position)) {
                list.push(position);
            }
        }
    }
    subscribers
}

fn range(topics: &[usize], subscribers: &[Vec<usize>], members: usize) -> Vec<Vec<Partition>> {
    let mut shares = vec![Vec::new(); members];
    for (topic, (&count, subscribers)) in topics.iter().zip(subscribers).enumerate() {
        let mut partitions = (0..count).map(|index| Partition { topic, index });
        for (rank, &member) in subscribers.iter().take(count).enumerate() {
            let length = count / subscribers.len() + usize::from(rank < count % subscribers.len());
            shares[member].extend(partitions.by_ref().take(length));
        }
    }
    shares
}

fn round_robin(topics: &[usize], subscribers: &[Vec<usize>], members: usize) -> Vec<Vec<Partition>> {
    let mut shares = vec![Vec::new(); members];
    let mut next = 0;
    for (topic, (&count, subscribers)) in topics.iter().zip(subscribers).enumerate() {
        let (before, after) = subscribers.split_at(subscribers.partition_point(|&member| member < next));
        for (index, &member) in (0..count).zip(after.iter().chain(before).cycle()) {
            shares[member].push(Partition { topic, index });
            next = member + 1;
        }
    }
    shares
}
