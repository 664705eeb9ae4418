//! One key's records, from whichever partitions have them, in the order in which they happened.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;

use ordlog_client::{Client, Error, Extents, Step, TopicPartition};

/// What all partitions together may have read ahead, beyond one record each.
const MOST_BUFFERED_BYTES: usize = 64 << 20;

#[derive(Debug, Clone)]
pub struct Event {
    pub partition: i32,
    pub offset: i64,
    pub era: u32,
    pub timestamp: i64,
    pub producer_id: Option<i64>,
    pub value: Option<Vec<u8>>,
}

struct Lane {
    id: TopicPartition,
    unread: Range<i64>,
    events: VecDeque<Event>,
    bytes: usize,
}

/// Each partition keeps its own order. Between them, ordlog's eras decide, and within an era the timestamps do.
/// `read` hears of each record that is looked at.
pub async fn trace<E: From<Error>>(
    client: &Client,
    extents: Extents,
    key: &[u8],
    mut read: impl FnMut(),
    mut each: impl FnMut(Event) -> Result<(), E>,
) -> Result<(), E> {
    let share = MOST_BUFFERED_BYTES / extents.len().max(1);
    let lane = |(id, unread)| Lane { id, unread, events: VecDeque::new(), bytes: 0 };
    let mut lanes: Vec<_> = extents.into_iter().map(lane).collect();
    let mut fill = async |lanes: &mut [Lane]| {
        let extents: Extents = lanes.iter().map(|lane| (lane.id.clone(), lane.unread.clone())).collect();
        lanes.iter_mut().for_each(|lane| (lane.unread.start, lane.bytes) = (lane.unread.end, 0));
        let scanning = client.scan(extents, |record| {
            read();
            let find = || lanes.binary_search_by_key(&record.partition(), |lane| lane.id.partition).ok();
            let Some(found) = (record.raw_key() == Some(key)).then(find).flatten() else { return Step::Next };
            let (lane, value) = (&mut lanes[found], record.raw_value().map(Vec::from));
            lane.bytes += size_of::<Event>() + value.as_ref().map_or(0, Vec::len);
            let (partition, offset, era, timestamp) =
                (record.partition(), record.offset(), record.era(), record.timestamp());
            lane.events.push_back(Event {
                partition,
                offset,
                era,
                timestamp,
                producer_id: record.producer_id(),
                value,
            });
            if lane.bytes < share {
                return Step::Next;
            }
            lane.unread.start = offset + 1;
            Step::Skip
        });
        scanning.await
    };
    fill(&mut lanes).await?;
    let head =
        |lanes: &[Lane], index: usize| lanes[index].events.front().map(|it| Reverse((it.era, it.timestamp, index)));
    let mut heads: BinaryHeap<_> = (0..lanes.len()).filter_map(|index| head(&lanes, index)).collect();
    while let Some(Reverse((_, _, index))) = heads.pop() {
        lanes[index].events.pop_front().map_or(Ok(()), &mut each)?;
        if lanes[index].events.is_empty() {
            fill(&mut lanes[index..=index]).await?;
        }
        heads.extend(head(&lanes, index));
    }
    Ok(())
}
