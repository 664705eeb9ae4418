//! Every advertised request, at every version, from a stranger and from a user without rights.

use ordlog_protocol::ErrorCode::{self, *};
use ordlog_protocol::Request;
use ordlog_protocol::extension::{OrdlogRequest, OrdlogResponse};
use ordlog_protocol::messages::ApiKey::{self, *};
use ordlog_protocol::messages::{ApiVersionsRequest, MetadataRequest};

use super::APIS;
use super::world::World;
use crate::records::values;
use crate::server::Server;
use crate::users::SECURED;
use crate::wire::{Wire, encode, outcome, text, unique};

enum Expected {
    /// It is part of a login.
    Open,
    /// It tells any user of the brokers, and nothing else.
    ForUsers,
    /// The reply lists nothing.
    Empty,
    Refused(&'static [ErrorCode]),
}

const TOPIC: Expected = Expected::Refused(&[TopicAuthorizationFailed]);
const GROUP: Expected = Expected::Refused(&[GroupAuthorizationFailed]);
const CLUSTER: Expected = Expected::Refused(&[ClusterAuthorizationFailed]);
const TRANSACTION: Expected = Expected::Refused(&[TransactionalIdAuthorizationFailed]);

fn expected(key: ApiKey, version: i16) -> Expected {
    match key {
        ApiVersions | SaslHandshake | SaslAuthenticate => Expected::Open,
        DescribeCluster => Expected::ForUsers,
        ListGroups | ListTransactions => Expected::Empty,
        DescribeLogDirs if version < 3 => Expected::Empty,
        DeleteTopics => Expected::Refused(&[TopicAuthorizationFailed, UnknownTopicId]),
        Produce => Expected::Refused(&[TopicAuthorizationFailed, TransactionalIdAuthorizationFailed]),
        Fetch
        | ListOffsets
        | OffsetForLeaderEpoch
        | DeleteRecords
        | DescribeProducers
        | Metadata
        | CreateTopics
        | CreatePartitions
        | DescribeTopicPartitions
        | DescribeConfigs
        | AlterConfigs
        | IncrementalAlterConfigs => TOPIC,
        FindCoordinator => Expected::Refused(&[GroupAuthorizationFailed, TransactionalIdAuthorizationFailed]),
        JoinGroup
        | SyncGroup
        | Heartbeat
        | LeaveGroup
        | ConsumerGroupHeartbeat
        | ConsumerGroupDescribe
        | OffsetCommit
        | OffsetFetch
        | OffsetDelete
        | DescribeGroups
        | DeleteGroups => GROUP,
        InitProducerId => Expected::Refused(&[TransactionalIdAuthorizationFailed, ClusterAuthorizationFailed]),
        AddPartitionsToTxn | AddOffsetsToTxn | TxnOffsetCommit | EndTxn | DescribeTransactions => TRANSACTION,
        ListConfigResources
        | DescribeLogDirs
        | ListPartitionReassignments
        | DescribeAcls
        | CreateAcls
        | DeleteAcls
        | DescribeUserScramCredentials
        | AlterUserScramCredentials
        | DescribeClientQuotas
        | AlterClientQuotas => CLUSTER,
        _ => panic!("say who may send {key:?}"),
    }
}

fn is_shut_out(server: &Server, frame: &[u8]) -> bool {
    let mut stranger = Wire::connect(&server.second_address());
    stranger.send_bytes(frame);
    stranger.receive_frame().is_none()
}

#[test]
fn every_advertised_request_refuses_a_stranger_and_a_user_without_rights() {
    let Some(server) = Server::ordlog(&SECURED) else { return };
    let mut world = World::new(|| server.connect(), &unique("case"), 1);
    world.topics[0].produce(&mut world.admin, &values(&["secret"])).unwrap();
    world.group.commit(&mut world.admin, &world.member, &world.topics[0], 1).unwrap();
    let state = |world: &mut World| {
        let topics = world.admin.call(12, &MetadataRequest::default().with_topics(None)).topics;
        let (topic, admin) = (&world.topics[0], &mut world.admin);
        (topics, topic.values(admin), world.group.committed(admin, topic), world.group.state(admin))
    };
    let before = state(&mut world);
    world.become_user(&server.second_address(), 0);
    world.is_tame = true;
    for api in world.admin.call(0, &ApiVersionsRequest::default()).api_keys {
        let &(key, step, _) = APIS.iter().find(|(key, ..)| *key as i16 == api.api_key).unwrap();
        for version in (api.min_version..=api.max_version).filter(|&version| key != Produce || version >= 3) {
            let reply = step(&mut world, version);
            let codes =
                reply.lines().filter_map(|line| line.split_once("error_code: ")?.1.trim_end_matches(',').parse().ok());
            let errors: Vec<_> = codes.filter_map(ErrorCode::try_from_code).collect();
            let holds = match expected(key, version) {
                Expected::Open => continue,
                Expected::ForUsers => errors.is_empty(),
                Expected::Empty => errors.is_empty() && !reply.contains(&world.name),
                Expected::Refused(causes) => !errors.is_empty() && errors.iter().all(|error| causes.contains(error)),
            };
            assert!(holds, "version {version} of {key:?}: {} gave {reply}", world.last);
            assert!(is_shut_out(&server, &world.last_frame), "a stranger got version {version} of {key:?}");
        }
    }
    assert_eq!(state(&mut world), before);
}

#[test]
fn ordlogs_own_request_refuses_them_too() {
    use OrdlogRequest::*;
    let Some(server) = Server::ordlog(&SECURED) else { return };
    let mut world = World::new(|| server.connect(), &unique("case"), 1);
    let (topic, group) = (Some(world.topics[0].name.clone()), world.name.clone());
    world.topics[0].produce(&mut world.admin, &values(&["secret"])).unwrap();
    world.group.found(&mut world.admin);
    world.become_user(&server.second_address(), 0);
    let own =
        ApiVersionsRequest::default().with_client_software_name(text("ordlog")).with_client_software_version(text("1"));
    assert!(world.admin.call(3, &own).api_keys.iter().any(|api| api.api_key == OrdlogRequest::KEY));
    for request in [
        DescribeGrowth { topic: topic.clone() },
        DescribeGrowth { topic: None },
        Release { group: group.clone(), topic },
        Release { group: group.clone(), topic: None },
        DescribeNode,
        DescribeProducers { since_ms: 0 },
        DescribeRebalances { group: Some(group), since_ms: 0 },
        DescribeRebalances { group: None, since_ms: 0 },
        DescribeCluster,
        AddNode { id: 4, address: "127.0.0.1:1".into() },
        RemoveNode { id: 1 },
        Backup([1, 0].to_vec().into()),
    ] {
        // A new kind must be added here to compile.
        let refusal = match &request {
            DescribeGrowth { topic: None } | DescribeProducers { .. } | DescribeRebalances { group: None, .. } => {
                Ok(())
            }
            DescribeGrowth { .. } => Err(TopicAuthorizationFailed),
            Release { topic: Some(_), .. } | DescribeRebalances { .. } => Err(GroupAuthorizationFailed),
            Release { .. } | DescribeNode | DescribeCluster | AddNode { .. } | RemoveNode { .. } | Backup(_) => {
                Err(ClusterAuthorizationFailed)
            }
        };
        let reply = world.wire.call(0, &request);
        let code = if let OrdlogResponse::Refused { error_code, .. } = reply { error_code } else { 0 };
        assert!(outcome(code) == refusal && !format!("{reply:?}").contains(&world.name), "{request:?} gave {reply:?}");
        assert!(is_shut_out(&server, &encode(1, 0, &request)), "a stranger got {request:?}");
    }
    assert!(format!("{:?}", world.admin.call(0, &DescribeProducers { since_ms: 0 })).contains(&world.name));
}
