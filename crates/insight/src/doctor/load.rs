//! Keys that load a topic's partitions unevenly.

use foldhash::HashMap;

use super::Severity::Warning;
use super::{Finding, Keys, Rule};
use crate::keys::Heavy;
use crate::words::{argument, counted, list, percent};

/// A partition is hot at this many times the mean of the others, if the sample has enough of its records.
const HOT: f64 = 3.0;
const ENOUGH_RECORDS: u32 = 100;
/// When each key has come this often on average, there are probably no others.
const REPEATS: usize = 20;

pub(super) fn examine(keys: &Keys) -> [Option<Finding>; 2] {
    let (mut loads, sample) = (HashMap::<i32, (f64, u32)>::default(), keys.sample);
    let has_grown = keys.counts.len() > 1 || !keys.placement.inferred_counts.is_empty();
    for (key, sighting) in sample.sightings().filter(|_| sample.is_whole()) {
        // After a growth, what matters is where each key goes now.
        let hash = keys.placement.hashes.first().filter(|_| has_grown);
        let load =
            loads.entry(hash.map_or(sighting.partition, |it| it.0.partition(key, keys.topic.count()))).or_default();
        *load = (load.0 + sample.weight(sighting), load.1 + sighting.records);
    }
    [hot_partition(keys, &loads), few_keys(keys, &loads)].map(|finding| finding.map(|finding| finding.topic(keys.name)))
}

pub(super) fn heaviest(heavy: &[Heavy]) -> String {
    list(heavy.iter().map(|heavy| format!("{} ({}%)", heavy.key, heavy.percent)))
}

fn try_keys(keys: &Keys) -> String {
    format!("`ordlog key skew --topic {} --key '{{tenant}}:{{order}}'` compares candidates", argument(keys.name))
}

fn hot_partition(keys: &Keys, loads: &HashMap<i32, (f64, u32)>) -> Option<Finding> {
    let (&partition, &(load, records)) = loads.iter().max_by(|one, other| one.1.0.total_cmp(&other.1.0))?;
    let total: f64 = loads.values().map(|load| load.0).sum();
    let others = (total - load) / (loads.len() - 1) as f64;
    if loads.len() < 2 || records < ENOUGH_RECORDS || load < HOT * others {
        return None;
    }
    let (name, count, share) = (keys.name, keys.topic.count(), percent(load, total));
    let heavy = keys.sample.heaviest(3, |it| it == partition);
    let runaway = heavy.first().filter(|heavy| heavy.percent > share / 2.0).map_or(String::new(), |heavy| {
        format!(
            " For {} alone: give it a topic of its own, or set key.rate.limit in ordlog's producer, or give up its \
             order with partitioner.salted.keys.",
            argument(&heavy.key)
        )
    });
    let finding = Finding::new(Rule::HotPartition, Warning, format!("Partition {partition} of {name} is hot"))
        .evidence([
            format!("it gets {share}% of the keyed records, where a share is {}%", percent(1.0, count.into())),
            format!("its heaviest keys are {}", heaviest(&heavy)),
        ])
        .cure(format!("Choose a narrower key: {}.{runaway} More consumers do not help.", try_keys(keys)));
    Some(finding)
}

fn few_keys(keys: &Keys, loads: &HashMap<i32, (f64, u32)>) -> Option<Finding> {
    let (distinct, count) = (keys.sample.keys.len(), keys.topic.count() as usize);
    let records = loads.values().map(|load| load.1 as usize).sum::<usize>();
    let empty = count.saturating_sub(loads.len());
    let is_saturated = records >= (REPEATS * distinct).max(ENOUGH_RECORDS as usize);
    (is_saturated && distinct < 2 * count && 4 * empty >= count).then(|| {
        let summary = format!("{} has only {} for {count} partitions", keys.name, counted(distinct, "key"));
        Finding::new(Rule::FewKeys, Warning, summary)
            .evidence([
                format!("none of the {records} sampled keyed records went to {}", counted(empty, "partition")),
                format!("the heaviest keys are {}", heaviest(&keys.sample.heaviest(3, |_| true))),
            ])
            .cure(format!("Key by the smallest thing whose events must stay in order: {}.", try_keys(keys)))
    })
}
