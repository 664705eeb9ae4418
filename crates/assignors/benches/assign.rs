//! Assigns 10,000 partitions to 1,000 members, and prints the median time of eleven runs.

use std::hint::black_box;
use std::time::Instant;

use ordlog_assignors::{Assignor, Member};

fn main() {
    for (topic_count, mixed) in [(1, false), (100, false), (100, true), (1000, false)] {
        let topics = vec![10_000 / topic_count; topic_count];
        let wants =
            |member: usize| (0..topic_count).filter(|topic| !mixed || (member * 7 + topic * 13) % 31 < 10).collect();
        let fresh: Vec<_> = (0..1000).map(|member| Member { topics: wants(member), ..Member::default() }).collect();
        let mut doubled = fresh.clone();
        for (member, share) in doubled.iter_mut().zip(Assignor::Sticky.assign(&topics, &fresh[..500])) {
            member.owned = share;
        }
        for assignor in Assignor::ALL {
            let [fresh, doubled] = [&fresh, &doubled].map(|members| {
                let mut times = [(); 11].map(|()| {
                    let start = Instant::now();
                    black_box(assignor.assign(&topics, members));
                    start.elapsed()
                });
                times.sort();
                times[5]
            });
            let subscriptions = if mixed { "mixed" } else { "equal" };
            println!(
                "{topic_count:4} topics, {subscriptions}, {:18} new group {fresh:8.2?}, doubled group {doubled:8.2?}",
                assignor.name()
            );
        }
    }
}
