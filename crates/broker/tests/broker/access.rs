//! Logins, rights that change under a connection, and quotas.

use std::time::{Duration, Instant};

use ordlog_protocol::ErrorCode::*;
use ordlog_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use ordlog_protocol::messages::*;
use ordlog_security::acl::Operation::*;
use ordlog_security::acl::{Acl, Pattern, ResourceType};

use crate::records::{filler, values};
use crate::server::Server;
use crate::topic::{FETCH, PRODUCE, Topic, fetched, produced};
use crate::users::{PASSWORD, SECURED, deletion, enrol, filter, log_in};
use crate::wire::{Wire, encode, outcome, text};

fn on(topic: &Topic, operation: ordlog_security::acl::Operation) -> Acl {
    Acl::allow("ann", operation, ResourceType::Topic, &topic.name)
}

#[test]
fn users_and_acls_survive_a_restart_and_a_deleted_user_loses_its_connections() {
    let Some(mut server) = Server::ordlog(&SECURED) else { return };
    let topic = Topic::create(&mut server.connect(), 1, &[]);
    enrol(&mut server.connect(), &server.second_address(), "ann", &[on(&topic, Write)]);
    let (admin, address) = (&mut server.restart(), server.second_address());
    assert_eq!(log_in(&address, "ann", "wrong").err(), Some(SaslAuthenticationFailed));
    assert_eq!(log_in(&address, "bob", PASSWORD).err(), Some(SaslAuthenticationFailed));
    let mut ann = log_in(&address, "ann", PASSWORD).unwrap();
    assert_eq!(topic.produce(&mut ann, &values(&["a"])), Ok(0));

    admin.call(0, &AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion("ann")]));
    ann.send(PRODUCE, &topic.produce_request(&[(0, &values(&["b"]))]));
    assert_eq!((ann.receive_frame(), topic.values(admin)), (None, vec!["a".into()]));
}

#[test]
fn a_request_for_two_topics_is_served_for_the_one_that_is_allowed() {
    let Some(server) = Server::ordlog(&SECURED) else { return };
    let admin = &mut server.connect();
    let (hidden, open) = (Topic::create(admin, 1, &[]), Topic::create(admin, 1, &[]));
    let ann = &mut enrol(admin, &server.second_address(), "ann", &[on(&open, Write)]);
    let mut request = hidden.produce_request(&[(0, &values(&["a"]))]);
    request.topic_data.extend(open.produce_request(&[(0, &values(&["b"]))]).topic_data);
    let reply = ann.call(PRODUCE, &request);
    let codes: Vec<_> =
        reply.responses.iter().map(|it| (&**it.name, outcome(it.partition_responses[0].error_code))).collect();
    assert_eq!(codes, [(&*open.name, Ok(())), (&*hidden.name, Err(TopicAuthorizationFailed))]);
    assert_eq!((hidden.values(admin), open.values(admin)), (vec![], vec!["b".to_owned()]));

    let listed = ann.call(12, &MetadataRequest::default().with_topics(None)).topics;
    assert_eq!(Vec::from_iter(listed.iter().map(|it| it.topic_id)), [open.id]);
    let page = ann.call(0, &DescribeTopicPartitionsRequest::default().with_response_partition_limit(1));
    assert_eq!((page.topics[0].topic_id, page.next_cursor), (open.id, None));
}

#[test]
fn asking_for_a_topic_creates_it_only_for_a_user_who_may() {
    let Some(server) = Server::ordlog(&SECURED) else { return };
    let acls = [("seen", Describe), ("own", Describe), ("own", Create)]
        .map(|(name, right)| Acl { pattern: Pattern::Prefixed, ..Acl::allow("ann", right, ResourceType::Topic, name) });
    let ann = &mut enrol(&mut server.connect(), &server.second_address(), "ann", &acls);
    let wanted =
        ["own-1", "seen-1"].map(|name| metadata_request::MetadataRequestTopic::default().with_name(Some(text(name))));
    let reply = ann.call(12, &MetadataRequest::default().with_topics(Some(wanted.into())));
    assert_eq!(
        Vec::from_iter(reply.topics.iter().map(|it| outcome(it.error_code))),
        [Ok(()), Err(TopicAuthorizationFailed)]
    );
    assert_eq!(ann.call(12, &MetadataRequest::default().with_topics(None)).topics.len(), 1);
}

#[test]
fn a_fetch_that_is_waiting_in_a_session_gets_nothing_once_its_right_is_gone() {
    let Some(server) = Server::ordlog(&SECURED) else { return };
    let admin = &mut server.connect();
    let topic = Topic::create(admin, 1, &[]);
    let ann = &mut enrol(admin, &server.second_address(), "ann", &[on(&topic, Read)]);
    let session = ann.call(FETCH, &topic.fetch_request(&[(0, 0)]).with_session_epoch(0)).session_id;
    let waiting = FetchRequest::default().with_session_id(session).with_session_epoch(1);
    ann.send(FETCH, &waiting.with_min_bytes(1).with_max_wait_ms(30_000));
    assert!(ann.is_quiet());
    admin.call(3, &DeleteAclsRequest::default().with_filters(vec![filter("ann")]));
    topic.produce(admin, &values(&["secret"])).unwrap();
    let answer = fetched(ann.receive::<FetchRequest>(FETCH)).remove(0);
    assert_eq!((outcome(answer.error_code), answer.records.unwrap().len()), (Err(TopicAuthorizationFailed), 0));
}

#[test]
fn a_pattern_matches_only_the_topics_that_its_member_may_see() {
    let Some(server) = Server::ordlog(&SECURED) else { return };
    let admin = &mut server.connect();
    let (_, open) = (Topic::create(admin, 1, &[]), Topic::create(admin, 1, &[]));
    let acls = [on(&open, Read), Acl::allow("ann", Read, ResourceType::Group, "g")];
    let request = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(text("g"))
        .with_member_id(text("m"))
        .with_rebalance_timeout_ms(1000)
        .with_subscribed_topic_regex(Some(text("topic.*")))
        .with_topic_partitions(Some(Vec::new()));
    let assignment = enrol(admin, &server.second_address(), "ann", &acls).call(1, &request).assignment.unwrap();
    assert_eq!(Vec::from_iter(assignment.topic_partitions.iter().map(|it| it.topic_id)), [open.id]);

    // Another user's heartbeats do not change what it matches.
    let own = Topic::create(admin, 1, &[]);
    let mut other = request.with_member_id(text("n")).with_subscribed_topic_regex(None);
    other.subscribed_topic_names = Some(vec![text(&own.name)]);
    other.member_epoch = admin.call(1, &other).member_epoch;
    std::thread::sleep(Duration::from_millis(600));
    assert_eq!(admin.call(1, &other).member_epoch, other.member_epoch);
}

#[test]
fn a_stranger_gets_little_room_and_little_time() {
    let Some(server) = Server::ordlog(&[SECURED[0], ("connections.max.login.ms", "300")]) else { return };
    let (mut large, mut silent, mut chatty) = [(); 3].map(|()| Wire::connect(&server.second_address())).into();
    large.send_bytes(&20_000_u32.to_be_bytes());
    assert_eq!((large.receive_frame(), silent.receive_frame()), (None, None));
    chatty.send_bytes(&encode(1, 0, &ApiVersionsRequest::default()).repeat(2000));
    assert!(std::iter::from_fn(|| chatty.receive_frame()).count() < 2000);
}

#[test]
fn the_first_version_of_the_handshake_is_followed_by_bare_messages() {
    let Some(server) = Server::ordlog(&[SECURED[0], SECURED[1], ("sasl.enabled.mechanisms", "PLAIN,SCRAM-SHA-256")])
    else {
        return;
    };
    enrol(&mut server.connect(), &server.second_address(), "ann", &[]);
    let log_in = |mechanism: &str, password: &str| {
        let (mut wire, message) = (Wire::connect(&server.second_address()), format!("\0ann\0{password}"));
        outcome(wire.call(0, &SaslHandshakeRequest::default().with_mechanism(text(mechanism))).error_code)?;
        wire.send_bytes(&[&(message.len() as u32).to_be_bytes(), message.as_bytes()].concat());
        Ok(wire.receive_frame().map(|_| wire.call(12, &MetadataRequest::default()).brokers.len()))
    };
    assert_eq!((log_in("PLAIN", PASSWORD), log_in("PLAIN", "wrong")), (Ok(Some(1)), Ok(None)));
    assert_eq!(log_in("SCRAM-SHA-512", PASSWORD), Err(UnsupportedSaslMechanism));
}

#[test]
fn a_quota_holds_back_all_of_its_users_connections_and_nobody_else() {
    let Some(server) = Server::ordlog(&SECURED) else { return };
    let admin = &mut server.connect();
    let topic = Topic::create(admin, 1, &[]);
    let ann = &mut enrol(admin, &server.second_address(), "ann", &[on(&topic, All)]);
    let again = &mut log_in(&server.second_address(), "ann", PASSWORD).unwrap();
    let rates =
        ["producer_byte_rate", "consumer_byte_rate"].map(|key| OpData::default().with_key(text(key)).with_value(1e5));
    let user = EntityData::default().with_entity_type(text("user")).with_entity_name(Some(text("ann")));
    admin.call(
        1,
        &AlterClientQuotasRequest::default()
            .with_entries(vec![EntryData::default().with_entity(vec![user]).with_ops(rates.into())]),
    );

    let (began, request) = (Instant::now(), topic.produce_request(&[(0, &filler(200_000))]));
    let replies = [ann.call(PRODUCE, &request), admin.call(PRODUCE, &request), again.call(PRODUCE, &request)];
    assert!(replies.iter().all(|reply| produced(reply)[0].is_ok()));
    let [first, other, second] = replies.map(|reply| reply.throttle_time_ms);
    assert!(first >= 1000 && other == 0 && second >= 1000, "{first} {other} {second}");
    let reply = ann.call(FETCH, &topic.fetch_request(&[(0, 0)]));
    assert!(began.elapsed() >= Duration::from_secs(1) && reply.throttle_time_ms >= 1000);
    assert!(fetched(reply)[0].records.as_ref().unwrap().len() < 300_000);
}
