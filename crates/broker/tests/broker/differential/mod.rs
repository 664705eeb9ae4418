//! Sends the same seeded requests, valid and not, to ordlog and to Apache Kafka, at every version that ordlog
//! advertises, and compares the replies field by field. `scripts/differential` runs it. Every other sequence is that of a
//! user with random ACLs.
//!
//! A difference fails the test unless `docs/differences.md` has a pattern for it.

mod access;
mod fields;
mod groups;
mod records;
mod refusals;
mod topics;
mod transactions;
mod world;

use std::collections::BTreeMap;

use ordlog_protocol::messages::{ApiKey, ApiVersionsRequest};

use crate::server::Server;
use crate::users::SECURED;
use crate::wire::{Wire, unique};
use world::World;

const STEPS: usize = 40;

type Step = fn(&mut World, i16) -> String;

/// Those that build up state come more often.
const APIS: &[(ApiKey, Step, usize)] = &[
    (ApiKey::Produce, records::produce, 8),
    (ApiKey::Fetch, records::fetch, 6),
    (ApiKey::ListOffsets, records::list_offsets, 3),
    (ApiKey::OffsetForLeaderEpoch, records::end_of_epoch, 1),
    (ApiKey::DeleteRecords, records::delete, 1),
    (ApiKey::DescribeProducers, records::describe_producers, 1),
    (ApiKey::ApiVersions, topics::api_versions, 1),
    (ApiKey::Metadata, topics::metadata, 3),
    (ApiKey::CreateTopics, topics::create, 2),
    (ApiKey::DeleteTopics, topics::delete, 1),
    (ApiKey::CreatePartitions, topics::grow, 1),
    (ApiKey::DescribeTopicPartitions, topics::describe_partitions, 1),
    (ApiKey::DescribeConfigs, topics::describe_configs, 1),
    (ApiKey::AlterConfigs, topics::alter_configs, 1),
    (ApiKey::IncrementalAlterConfigs, topics::edit_configs, 1),
    (ApiKey::ListConfigResources, topics::list_resources, 1),
    (ApiKey::DescribeLogDirs, topics::log_dirs, 1),
    (ApiKey::DescribeCluster, topics::cluster, 1),
    (ApiKey::ListPartitionReassignments, topics::reassignments, 1),
    (ApiKey::FindCoordinator, groups::find, 2),
    (ApiKey::JoinGroup, groups::join, 5),
    (ApiKey::SyncGroup, groups::sync, 3),
    (ApiKey::Heartbeat, groups::heartbeat, 2),
    (ApiKey::LeaveGroup, groups::leave, 2),
    (ApiKey::ConsumerGroupHeartbeat, groups::consumer_heartbeat, 3),
    (ApiKey::ConsumerGroupDescribe, groups::consumer_describe, 1),
    (ApiKey::OffsetCommit, groups::commit, 3),
    (ApiKey::OffsetFetch, groups::committed, 3),
    (ApiKey::OffsetDelete, groups::delete_offsets, 1),
    (ApiKey::DescribeGroups, groups::describe, 2),
    (ApiKey::ListGroups, groups::list, 2),
    (ApiKey::DeleteGroups, groups::delete, 1),
    (ApiKey::InitProducerId, transactions::init, 2),
    (ApiKey::AddPartitionsToTxn, transactions::add, 3),
    (ApiKey::AddOffsetsToTxn, transactions::add_offsets, 2),
    (ApiKey::TxnOffsetCommit, transactions::commit_offsets, 2),
    (ApiKey::EndTxn, transactions::end, 3),
    (ApiKey::DescribeTransactions, transactions::describe, 1),
    (ApiKey::ListTransactions, transactions::list, 1),
    (ApiKey::SaslHandshake, access::handshake, 1),
    (ApiKey::SaslAuthenticate, access::authenticate, 1),
    (ApiKey::CreateAcls, access::create_acls, 2),
    (ApiKey::DescribeAcls, access::describe_acls, 1),
    (ApiKey::DeleteAcls, access::delete_acls, 1),
    (ApiKey::AlterUserScramCredentials, access::alter_users, 1),
    (ApiKey::DescribeUserScramCredentials, access::describe_users, 1),
    (ApiKey::AlterClientQuotas, access::alter_quotas, 2),
    (ApiKey::DescribeClientQuotas, access::describe_quotas, 1),
];

#[test]
fn every_advertised_request_is_compared() {
    let Some(server) = Server::ordlog(&[]) else { return };
    let advertised = server.connect().call(0, &ApiVersionsRequest::default()).api_keys;
    assert!(advertised.iter().all(|api| APIS.iter().any(|(key, ..)| *key as i16 == api.api_key)));
}

#[test]
#[ignore = "needs Apache Kafka: run scripts/differential"]
fn replies_differ_from_kafkas_only_as_documented() {
    let (server, kafka) = (Server::ordlog(&SECURED).unwrap(), std::env::var("KAFKA_BROKERS").unwrap());
    let seeds = std::env::var("SEEDS").unwrap_or("0..60".into());
    let (first, end) = seeds.split_once("..").unwrap();
    let mut uses = BTreeMap::new();
    for api in server.connect().call(0, &ApiVersionsRequest::default()).api_keys {
        // Both list the first versions of Produce only for librdkafka's sake.
        let oldest = if api.api_key == ApiKey::Produce as i16 { 3 } else { api.min_version };
        uses.extend((oldest..=api.max_version).map(|version| ((api.api_key, version), 0)));
    }
    let mut found = BTreeMap::<String, String>::new();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let (name, mut random) = (unique("case"), fastrand::Rng::with_seed(seed));
        let mut worlds =
            [World::new(|| server.connect(), &name, seed), World::new(|| Wire::connect(&kafka), &name, seed)];
        let logins = [server.second_address(), std::env::var("KAFKA_WITH_SASL").unwrap()];
        for (world, address) in worlds.iter_mut().zip(logins).filter(|_| seed % 2 == 1) {
            world.become_user(&address, [10, 30, 60][seed as usize % 3]);
        }
        let choices: Vec<_> = APIS.iter().flat_map(|api| std::iter::repeat_n(api, api.2)).collect();
        for _ in 0..STEPS {
            let &(key, step, _) = choices[random.usize(..choices.len())];
            let versions = uses.range_mut((key as i16, 0)..=(key as i16, i16::MAX));
            let (&(_, version), count) = versions.min_by_key(|(_, count)| **count).unwrap();
            *count += 1;
            let [ours, theirs] = worlds.each_mut().map(|world| step(world, version));
            let differences = fields::compare(&ours, &theirs);
            if std::env::var("SHOWN_SEEDS").is_ok_and(|shown| shown.split(',').any(|it| it == seed.to_string())) {
                println!("seed {seed}, version {version}: {differences:?} {}", worlds[0].last);
            }
            for difference in &differences {
                found
                    .entry(format!("{key:?} {difference}"))
                    .or_insert_with(|| format!("seed {seed}, version {version}: {}", worlds[0].last));
            }
            // From here on the two may be in different states.
            if worlds[0].may_have_changed && differences.iter().any(|difference| difference.contains("error_code")) {
                break;
            }
        }
    }
    println!("{} requests, at {} versions of {} kinds", uses.values().sum::<usize>(), uses.len(), APIS.len());
    let manual = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/differences.md")).unwrap();
    let patterns: Vec<_> = manual
        .lines()
        .filter_map(|row| row.split('|').nth(1))
        .flat_map(|cell| cell.split('`').skip(1).step_by(2))
        .collect();
    found.retain(|difference, _| !patterns.iter().any(|pattern| fields::matches(pattern, difference)));
    found.iter().for_each(|(difference, example)| println!("{difference}\n    {example}"));
    assert!(found.is_empty(), "{} differences are not documented", found.len());
    assert!(uses.values().all(|&count| count > 0), "more seeds are needed to reach every version");
}
