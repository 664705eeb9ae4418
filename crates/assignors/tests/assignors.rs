use std::collections::BTreeSet;

use ordlog_assignors::{Assignor, Member, Partition};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn members(count: usize, topics: usize) -> Vec<Member> {
    vec![Member { topics: (0..topics).collect(), ..Member::default() }; count]
}

fn shown(assignor: Assignor, topics: &[usize], count: usize) -> String {
    let name = |partition: &Partition| format!("{}{}", ["A", "B"][partition.topic], partition.index);
    let shares = assignor.assign(topics, &members(count, topics.len()));
    shares.iter().map(|share| share.iter().map(name).collect::<Vec<_>>().join(",")).collect::<Vec<_>>().join(" ")
}

fn owning(mut members: Vec<Member>, shares: &[Vec<Partition>]) -> Vec<Member> {
    members.iter_mut().zip(shares).for_each(|(member, share)| member.owned.clone_from(share));
    members
}

#[test]
fn range_and_round_robin_give_kafkas_layouts() {
    assert_eq!(shown(Assignor::Range, &[3, 3], 3), "A0,B0 A1,B1 A2,B2");
    assert_eq!(shown(Assignor::Range, &[3], 2), "A0,A1 A2");
    assert_eq!(shown(Assignor::RoundRobin, &[3, 3], 2), "A0,A2,B1 A1,B0,B2");
}

#[test]
fn a_member_beyond_the_partition_count_idles() {
    for assignor in Assignor::ALL {
        assert_eq!(shown(assignor, &[4], 5), "A0 A1 A2 A3 ");
    }
}

#[test]
fn the_later_claim_wins_and_a_tie_is_withheld() {
    let only = vec![Partition { topic: 0, index: 0 }];
    let mut rivals = owning(members(2, 1), &[only.clone(), only.clone()]);
    assert_eq!(Assignor::CooperativeSticky.assign(&[1], &rivals), [[], []]);
    rivals[1].generation = 1;
    assert_eq!(Assignor::CooperativeSticky.assign(&[1], &rivals), [vec![], only]);
}

fn any_member() -> impl Strategy<Value = Member> {
    let owned =
        prop::collection::vec((0..6_usize, 0..14_usize).prop_map(|(topic, index)| Partition { topic, index }), 0..20);
    (prop::collection::vec(0..6_usize, 0..6), owned, 0..3).prop_map(|(topics, owned, generation)| Member {
        topics,
        owned,
        generation,
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn every_wanted_partition_goes_to_one_subscriber(
        topics in prop::collection::vec(0..12_usize, 0..5),
        group in prop::collection::vec(any_member(), 0..7),
    ) {
        let wanted = (0..topics.len()).filter(|topic| group.iter().any(|member| member.topics.contains(topic)));
        let wanted: Vec<_> = wanted.flat_map(|topic| (0..topics[topic]).map(move |index| Partition { topic, index })).collect();
        for assignor in Assignor::ALL {
            let mut shares = assignor.assign(&topics, &group);
            if assignor == Assignor::CooperativeSticky {
                shares = assignor.assign(&topics, &owning(group.clone(), &shares));
                // With unequal subscriptions, a later round may find a better balance.
                for _ in 0..4 {
                    shares = assignor.assign(&topics, &owning(group.clone(), &shares));
                }
            }
            let mut given = shares.concat();
            given.sort();
            prop_assert_eq!(&given, &wanted);
            for (share, partition) in shares.iter().zip(&group).flat_map(|(share, member)| share.iter().map(move |p| ((share, member), p))) {
                prop_assert!(share.1.topics.contains(&partition.topic));
                let could_take = |(other, member): (&Vec<_>, &Member)| other.len() + 1 < share.0.len() && member.topics.contains(&partition.topic);
                let sticky = matches!(assignor, Assignor::Sticky | Assignor::CooperativeSticky);
                prop_assert!(!sticky || !shares.iter().zip(&group).any(could_take));
            }
        }
    }

    #[test]
    fn cooperative_rounds_move_the_fewest_partitions_and_never_share_one(
        topics in prop::collection::vec(1..30_usize, 1..4),
        before in 1..9_usize,
        after in 1..9_usize,
    ) {
        let assign = |count, owned: &[Vec<Partition>]| {
            Assignor::CooperativeSticky.assign(&topics, &owning(members(count, topics.len()), owned))
        };
        let old = assign(before, &[]);
        let first = assign(after, &old);
        let second = assign(after, &first);
        let survivors = &old[..before.min(after)];
        for (member, share) in first.iter().enumerate() {
            let others: BTreeSet<_> = survivors.iter().enumerate().filter(|(other, _)| *other != member).flat_map(|(_, share)| share).collect();
            prop_assert!(share.iter().all(|partition| !others.contains(partition) && second[member].contains(partition)));
        }
        let total: usize = topics.iter().sum();
        prop_assert_eq!(second.concat().len(), total);
        prop_assert!(second.iter().all(|share| share.len() == total / after || share.len() == total.div_ceil(after)));
        let kept: usize = survivors.iter().zip(&second).map(|(old, new)| old.iter().filter(|p| new.contains(p)).count()).sum();
        let above_quota = survivors.iter().filter(|share| share.len() > total / after).count();
        let most = survivors.iter().map(|share| share.len().min(total / after)).sum::<usize>() + above_quota.min(total % after);
        prop_assert_eq!(kept, most);
    }
}
