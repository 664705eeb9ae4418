//! Finds the first record that groups have not read, with few requests however many groups there are.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use foldhash::HashMap;
use futures_util::{StreamExt, stream};
use ordlog_client::{Client, Extents, Isolation, Offset, Result, Step, TopicPartition};

/// Each scan may hold `fetch.max.bytes`.
const SCANS_AT_ONCE: usize = 8;

/// With its timestamp.
#[derive(Clone, Copy, PartialEq)]
pub enum First {
    Record(i64),
    OpenTransaction(i64),
    /// Only markers and aborted records are left.
    Nothing,
}

/// Enters what comes first in each of these extents, by where the extent starts. It goes on past a failure.
pub async fn first_unread(
    client: &Client,
    wanted: Vec<(TopicPartition, Range<i64>)>,
    firsts: &mut HashMap<(TopicPartition, i64), First>,
) -> Result<()> {
    let layers = layers(wanted.into_iter().map(|(id, offsets)| (id, (offsets.start, offsets.end))));
    let look = |layer: BTreeMap<TopicPartition, (i64, i64)>| async move {
        let (extents, mut found) =
            (layer.into_iter().map(|(id, (start, end))| (id, start..end)).collect(), BTreeMap::new());
        let outcome = look_at(client, &extents, &mut found).await;
        (extents, found, outcome)
    };
    let (mut looking, mut all) = (stream::iter(layers).map(look).buffer_unordered(SCANS_AT_ONCE), Ok(()));
    while let Some((extents, found, outcome)) = looking.next().await {
        for (id, offsets) in extents {
            let first = found.get(&id).copied().or(outcome.is_ok().then_some(First::Nothing));
            firsts.extend(first.map(|first| ((id, offsets.start), first)));
        }
        all = all.and(outcome);
    }
    all
}

async fn look_at(client: &Client, extents: &Extents, found: &mut BTreeMap<TopicPartition, First>) -> Result<()> {
    let committed = client.with(|config| config.isolation(Isolation::ReadCommitted));
    scan_firsts(&committed, extents.clone(), First::Record, found).await?;
    let rest: Vec<_> =
        extents.keys().filter(|id| !found.contains_key(id)).map(|id| (id.clone(), Offset::End)).collect();
    let stable_ends = committed.admin().offsets_at_hand(&rest).await.into_iter();
    let open =
        stable_ends.filter_map(|(id, stable)| extents.get(&id).map(|it| (id, stable.max(it.start)..it.end))).collect();
    scan_firsts(
        &client.with(|config| config.isolation(Isolation::ReadUncommitted)),
        open,
        First::OpenTransaction,
        found,
    )
    .await
}

async fn scan_firsts(
    client: &Client,
    extents: Extents,
    kind: fn(i64) -> First,
    found: &mut BTreeMap<TopicPartition, First>,
) -> Result<()> {
    let scanning = client.scan(extents, |record| {
        found.insert(record.source().clone(), kind(record.timestamp()));
        Step::Skip
    });
    scanning.await
}

/// A request can name a partition only once, so questions about one partition go in different layers.
pub fn layers<Q: Ord>(questions: impl Iterator<Item = (TopicPartition, Q)>) -> Vec<BTreeMap<TopicPartition, Q>> {
    let mut by_partition = HashMap::<_, BTreeSet<_>>::default();
    questions.for_each(|(id, question)| _ = by_partition.entry(id).or_default().insert(question));
    let mut layers = Vec::new();
    layers.resize_with(by_partition.values().map(|questions| questions.len()).max().unwrap_or(0), BTreeMap::new);
    for (id, questions) in by_partition {
        layers.iter_mut().zip(questions).for_each(|(layer, question)| drop(layer.insert(id.clone(), question)));
    }
    layers
}
