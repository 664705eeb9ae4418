//! How many partitions a topic should have.

use serde::Serialize;

/// Counts that many group sizes divide evenly. Beyond them, multiples of 120 do.
const DIVISIBLE: [u32; 11] = [1, 2, 4, 6, 12, 24, 36, 48, 60, 72, 96];

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Sizing {
    pub for_consumers: u32,
    pub for_writes: Option<u32>,
    pub needed: u32,
    pub with_headroom: u32,
    pub partitions: u32,
    /// The next count to grow to, should that ever be needed.
    pub multiple: u32,
    /// The group sizes, from `for_consumers` up, that get equal shares.
    pub even_group_sizes: Vec<u32>,
}

/// Rates are in any one unit. `None` if it would take more than a million partitions.
pub fn size(rate: f64, consumer_rate: f64, partition_rate: Option<f64>, headroom_percent: u32) -> Option<Sizing> {
    let share = |each: f64| (rate / each).ceil().max(1.0) as u32;
    let (for_consumers, for_writes) = (share(consumer_rate), partition_rate.map(share));
    let needed = for_consumers.max(for_writes.unwrap_or(1));
    let with_headroom = (u64::from(needed) * (100 + u64::from(headroom_percent.min(10_000)))).div_ceil(100);
    let with_headroom = u32::try_from(with_headroom).ok().filter(|&count| count <= 1_000_000)?;
    let divisible = DIVISIBLE.into_iter().find(|&count| count >= with_headroom);
    let partitions = divisible.unwrap_or(with_headroom.next_multiple_of(120));
    let even_group_sizes = (for_consumers..=partitions).filter(|size| partitions % size == 0).collect();
    Some(Sizing {
        for_consumers,
        for_writes,
        needed,
        with_headroom,
        partitions,
        multiple: 2 * partitions,
        even_group_sizes,
    })
}
