//! Producers that put a key's records out of order.

use std::collections::BTreeSet;

use foldhash::HashMap;
use ordlog_client::{KeyHash, ProducerReport};

use super::Severity::{Critical, Warning};
use super::{Culprit, Finding, Keys, Rule};
use crate::keys::lookalike::canonical;
use crate::keys::sample::{Sighting, fits};
use crate::words::{self, argument, counted, list};

const EXAMPLES: usize = 3;

pub(super) fn examine(keys: &Keys) -> [Option<Finding>; 4] {
    let is_divided = keys.topic.count() > 1;
    [
        mixed_hashes(keys).or_else(|| split_keys(keys)),
        null_keys(keys).filter(|_| is_divided),
        no_idempotence(keys),
        lookalike_keys(keys).filter(|_| is_divided),
    ]
    .map(|finding| finding.map(|finding| finding.topic(keys.name)))
}

fn culprit(producer: &ProducerReport) -> Culprit {
    Culprit::new(&producer.client_id, &producer.host)
}

fn examples<'a>(split: impl Iterator<Item = (&'a [u8], &'a [Sighting])>) -> impl Iterator<Item = String> {
    let mut split: Vec<_> = split.collect();
    split.sort_unstable_by_key(|(key, _)| (key.len(), *key));
    split.into_iter().take(EXAMPLES).map(|(key, sightings)| {
        let partitions: BTreeSet<_> = sightings.iter().map(|sighting| sighting.partition).collect();
        format!("key {} is in partitions {}", words::key(key), list(partitions))
    })
}

fn split<'a>(keys: &'a Keys) -> impl Iterator<Item = (&'a [u8], &'a [Sighting])> {
    keys.sample
        .keys
        .iter()
        .filter(|(_, sightings)| sightings.len() > 1)
        .map(|(key, sightings)| (&**key, &sightings[..]))
}

fn mixed_hashes(keys: &Keys) -> Option<Finding> {
    let sampled = keys.placement.hashes.iter().map(|(hash, _)| *hash);
    let hashes: BTreeSet<_> = sampled.chain(keys.recent_producers().filter_map(|it| it.habits.hash())).collect();
    // murmur2 comes first, and is what nearly every client can be set to.
    let right = *hashes.first().filter(|_| hashes.len() > 1)?;
    let users = |hash: KeyHash| {
        let users = keys.producers().filter(|it| it.habits.hash() == Some(hash)).map(culprit);
        let named = list(users.collect::<BTreeSet<_>>());
        let sampled = keys.placement.hashes.iter().find(|it| it.0 == hash).map_or(0, |it| it.1);
        let by = if named.is_empty() { named } else { format!(", and is used by {named}") };
        format!("{} explains {} of the sample{by}", hash.name(), counted(sampled, "key"))
    };
    let names: Vec<_> = hashes.iter().map(|hash| hash.name()).collect();
    let declare = match keys.producers {
        Some(_) => format!(
            " Then `ordlog topic alter {} -c key.partitioner={}` makes the broker refuse any other.",
            argument(keys.name),
            right.name()
        ),
        None => String::new(),
    };
    let summary = format!("Producers of {} hash keys differently: {}", keys.name, names.join(" and "));
    let finding = Finding::new(Rule::MixedHashes, Critical, summary)
        .evidence(hashes.iter().copied().map(users))
        .evidence(examples(split(keys)))
        .culprits(keys.producers().filter(|it| !it.habits.may_use(right)).map(culprit))
        .cure(format!(
            "Give every producer {}: {}. That moves keys once more, so pause them until the groups have caught up.{declare}",
            right.name(),
            right.settings()
        ));
    Some(finding)
}

fn split_keys(keys: &Keys) -> Option<Finding> {
    let hash = keys.placement.hashes.first().map_or(KeyHash::Murmur2, |(hash, _)| *hash);
    let hashes = if keys.placement.hashes.is_empty() { &KeyHash::ALL[..] } else { &[hash] };
    let earlier = &keys.placement.inferred_counts;
    let is_unread = |sighting: &Sighting| {
        let commits = keys.survey.readers(keys.name).filter_map(|group| group.commits.get(keys.name));
        commits
            .filter_map(|it| it.get(sighting.partition as usize))
            .any(|&commit| commit <= Some(sighting.newest_offset))
    };
    // ordlog keeps order across its growths, and Kafka's harm only groups that have the earlier records still to read.
    let is_harmless = |hash: KeyHash, key, sighting: &Sighting| {
        fits(hash, &keys.counts, key, sighting) || fits(hash, earlier, key, sighting) && !is_unread(sighting)
    };
    let harmed: Vec<_> = split(keys)
        .filter(|(key, sightings)| !hashes.iter().any(|&hash| sightings.iter().all(|it| is_harmless(hash, key, it))))
        .collect();
    if harmed.is_empty() {
        return None;
    }
    let (name, count) = (keys.name, keys.topic.count());
    let verb = if harmed.len() == 1 { "is" } else { "are" };
    let summary = format!("{} of {name} {verb} in several partitions", counted(harmed.len(), "sampled key"));
    let finding = Finding::new(Rule::SplitKeys, Critical, summary)
        .evidence(examples(harmed.into_iter()))
        .culprits(keys.producers().filter(|it| hashes.iter().all(|&hash| !it.habits.may_use(hash))).map(culprit));
    Some(match earlier.first() {
        Some(earlier) => finding
            .evidence([format!(
                "they were placed under {}, and the topic now has {count}",
                counted(*earlier, "partition")
            )])
            .cure(format!(
                "The topic has grown, so a group that lags can read a key's new records first. Pause the producers \
                 until every group has caught up. Next time use `ordlog topic migrate {} NEW --partitions N`.",
                argument(name)
            )),
        None => finding.cure(format!(
            "Let the key alone choose the partition: remove the explicit partition or the round-robin or random \
             partitioner (partitioner.class and partitioner.ignore.keys in Java), and {}.",
            hash.settings()
        )),
    })
}

fn null_keys(keys: &Keys) -> Option<Finding> {
    let (nulls, records) = (keys.sample.null_keys, keys.sample.records);
    let is_sent = nulls > 0 || keys.recent_producers().any(|it| it.habits.sends_null_keys);
    let is_keyed = nulls < records || keys.recent_producers().any(|it| it.habits.sends_keys);
    (is_sent && is_keyed).then(|| {
        Finding::new(Rule::NullKeys, Warning, format!("Records without a key are mixed into {}", keys.name))
            .evidence([format!("{nulls} of the {records} sampled records have no key, and so go to any partition")])
            .culprits(keys.producers().filter(|it| it.habits.sends_null_keys).map(culprit))
            .cure("Give each record the key of what it is about, or send the others to a topic of their own.")
    })
}

fn no_idempotence(keys: &Keys) -> Option<Finding> {
    let (name, unsequenced) = (keys.name, keys.sample.keys_without_idempotence);
    let culprits: Vec<_> = keys.recent_producers().filter(|it| it.habits.pipelines_unsafely).map(culprit).collect();
    let (summary, evidence) = match keys.producers {
        Some(_) if !culprits.is_empty() => (
            format!("A producer of {name} pipelines requests without idempotence"),
            "it sent keyed records before its last request was answered, so a retry lands behind them".into(),
        ),
        None if unsequenced > 0 => (
            format!("Keyed records reach {name} without idempotence"),
            format!(
                "{unsequenced} of the {} sampled records have no producer id. Kafka does not show whether their \
                 producer pipelines requests: if it does, a retry reorders them",
                keys.sample.records
            ),
        ),
        _ => return None,
    };
    Some(Finding::new(Rule::NoIdempotence, Warning, summary).evidence([evidence]).culprits(culprits).cure(
        "Set enable.idempotence=true and acks=all. In KafkaJS, await each send before the next; in Sarama, set \
         Producer.Idempotent and Net.MaxOpenRequests=1.",
    ))
}

fn lookalike_keys(keys: &Keys) -> Option<Finding> {
    let (mut first_spellings, mut pairs) = (HashMap::default(), Vec::new());
    for key in keys.sample.keys.keys().map(|key| &**key) {
        let (form, written) = canonical(key);
        let first = *first_spellings.entry(form).or_insert((key, written));
        pairs.extend((first.0 != key).then(|| [first.min((key, written)), first.max((key, written))]));
    }
    pairs.sort_unstable();
    let example = |pair: &[(&[u8], &str); 2]| {
        let [one, other] = pair.map(|(key, written)| {
            let partitions = keys.sample.keys[key].iter().map(|sighting| sighting.partition);
            format!("{} ({written}, partition {})", words::key(key), list(partitions))
        });
        format!("{one} and {other}")
    };
    let summary =
        format!("Producers of {} write {} in more than one way", keys.name, counted(pairs.len(), "sampled key"));
    (!pairs.is_empty()).then(|| {
        Finding::new(Rule::LookalikeKeys, Critical, summary).evidence(pairs.iter().take(EXAMPLES).map(example)).cure(
            "Keys are compared as bytes. Give every producer the same key.serializer, and build a key of several \
             fields as plain text in a fixed order, such as tenant:order, instead of as JSON.",
        )
    })
}
