//! Incremental fetches, which name only what has changed and hear only of what has changed.

use ordlog_protocol::ErrorCode::{self, *};
use ordlog_protocol::messages::fetch_request::ForgottenTopic;
use ordlog_protocol::messages::{FetchRequest, FetchResponse};

use crate::fetch::FOR_EVER_MS;
use crate::records::{base_offsets, filler, values};
use crate::server::Server;
use crate::topic::{Topic, fetched};
use crate::wire::{Wire, outcome, text};

const BY_NAME: i16 = 12;
const BY_ID: i16 = 13;

/// Each partition in a reply, with its batches' offsets.
type News = Vec<(i32, Result<Vec<i64>, ErrorCode>)>;

struct Session {
    wire: Wire,
    version: i16,
    id: i32,
    epoch: i32,
}

impl Session {
    fn open(server: &Server, version: i16, request: FetchRequest) -> Self {
        let mut wire = server.connect();
        let reply = wire.call(version, &request.with_session_epoch(0));
        assert_ne!(reply.session_id, 0);
        Self { wire, version, id: reply.session_id, epoch: 0 }
    }

    fn send(&mut self, request: FetchRequest) {
        self.epoch += 1;
        self.wire.send(self.version, &request.with_session_id(self.id).with_session_epoch(self.epoch));
    }

    fn receive(&mut self) -> FetchResponse {
        let reply = self.wire.receive::<FetchRequest>(self.version);
        assert_eq!((outcome(reply.error_code), reply.session_id), (Ok(()), self.id));
        reply
    }

    fn fetch(&mut self, request: FetchRequest) -> News {
        self.send(request);
        news(self.receive())
    }
}

fn news(reply: FetchResponse) -> News {
    let partitions = fetched(reply).into_iter();
    let mut news: News =
        partitions.map(|it| (it.partition_index, outcome(it.error_code).map(|()| base_offsets(&it)))).collect();
    news.sort_by_key(|&(index, _)| index);
    news
}

fn unchanged() -> FetchRequest {
    FetchRequest::default()
}

fn forgetting(topic: &Topic, index: i32) -> Vec<ForgottenTopic> {
    vec![ForgottenTopic::default().with_topic(text(&topic.name)).with_topic_id(topic.id).with_partitions(vec![index])]
}

#[test]
fn a_session_reports_only_what_has_changed() {
    let server = Server::any();
    let wire = &mut server.connect();
    for version in [7, BY_NAME, BY_ID, 18] {
        let topic = Topic::create(wire, 3, &[]);
        let mut session = Session::open(&server, version, topic.fetch_request(&[(0, 0), (1, 0)]));
        assert_eq!(session.fetch(unchanged()), []);

        topic.produce(wire, &values(&["a"])).unwrap();
        topic.produce_to(wire, 2, &values(&["not asked for"])).unwrap();
        // Until the client moves on, it is sent the same records.
        for _ in 0..2 {
            assert_eq!(session.fetch(unchanged()), [(0, Ok(vec![0]))]);
        }
        assert_eq!(session.fetch(topic.fetch_request(&[(0, 1)])), []);
        assert_eq!(session.fetch(topic.fetch_request(&[(2, 1)])), [(2, Ok(vec![]))]);

        topic.delete_records(wire, 1).unwrap();
        session.send(unchanged());
        let moved = fetched(session.receive());
        assert_eq!(moved.iter().map(|it| (it.partition_index, it.log_start_offset)).collect::<Vec<_>>(), [(0, 1)]);
        assert_eq!(session.fetch(unchanged()), []);
    }
}

#[test]
fn a_forgotten_partition_is_silent_until_it_is_named_again() {
    let server = Server::any();
    let wire = &mut server.connect();
    for version in [BY_NAME, BY_ID] {
        let topic = Topic::create(wire, 2, &[]);
        let mut session = Session::open(&server, version, topic.fetch_request(&[(0, 0), (1, 0)]));
        assert_eq!(session.fetch(unchanged().with_forgotten_topics_data(forgetting(&topic, 0))), []);
        (0..2).for_each(|index| assert_eq!(topic.produce_to(wire, index, &values(&["a"])), Ok(0)));
        assert_eq!(session.fetch(unchanged()), [(1, Ok(vec![0]))]);
        assert_eq!(session.fetch(topic.fetch_request(&[(0, 1), (1, 1)])), [(0, Ok(vec![]))]);
        topic.produce(wire, &values(&["b"])).unwrap();
        assert_eq!(session.fetch(unchanged()), [(0, Ok(vec![1]))]);
    }
}

#[test]
fn a_fetch_that_names_nothing_waits_for_the_whole_session() {
    let server = Server::any();
    let wire = &mut server.connect();
    let (first, second) = (Topic::create(wire, 1, &[]), Topic::create(wire, 2, &[]));
    let mut session = Session::open(&server, BY_ID, first.fetch_request(&[(0, 0)]));
    session.fetch(second.fetch_request(&[(0, 0), (1, 0)]));
    for (topic, index, offset) in [(&second, 1, 0), (&first, 0, 0), (&second, 1, 1)] {
        session.send(unchanged().with_min_bytes(1).with_max_wait_ms(FOR_EVER_MS));
        assert!(session.wire.is_quiet());
        topic.produce_to(wire, index, &values(&["a"])).unwrap();
        let reply = session.receive();
        assert_eq!((reply.responses[0].topic_id, news(reply)), (topic.id, vec![(index, Ok(vec![offset]))]));
        assert_eq!(session.fetch(topic.fetch_request(&[(index, offset + 1)])), []);
    }
}

#[test]
fn a_stale_session_is_refused_and_a_sound_one_goes_on() {
    let server = Server::any();
    let topic = Topic::create(&mut server.connect(), 1, &[]);
    let Session { mut wire, id, .. } = Session::open(&server, BY_ID, topic.fetch_request(&[(0, 0)]));
    for (version, id, epoch, expected) in [
        (BY_ID, id ^ 1, 1, Err(FetchSessionIdNotFound)),
        (BY_ID, id, 2, Err(InvalidFetchSessionEpoch)),
        (BY_NAME, id, 1, Err(FetchSessionTopicIdError)),
        (BY_ID, id, 1, Ok(id)),
        (BY_ID, id, 1, Err(InvalidFetchSessionEpoch)),
        (BY_ID, id, -1, Ok(0)),
        (BY_ID, id, 2, Err(FetchSessionIdNotFound)),
    ] {
        let reply = wire.call(version, &unchanged().with_session_id(id).with_session_epoch(epoch));
        assert_eq!(outcome(reply.error_code).map(|()| reply.session_id), expected, "epoch {epoch}");
        assert_eq!(reply.responses, []);
    }
}

#[test]
fn a_new_session_has_none_of_the_old_ones_partitions() {
    let server = Server::any();
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 2, &[]);
    let mut session = Session::open(&server, BY_ID, topic.fetch_request(&[(0, 0), (1, 0)]));
    let reply =
        session.wire.call(BY_ID, &topic.fetch_request(&[(1, 0)]).with_session_id(session.id).with_session_epoch(0));
    session.id = reply.session_id;
    assert_eq!(news(reply), [(1, Ok(vec![]))]);
    (0..2).for_each(|index| assert_eq!(topic.produce_to(wire, index, &values(&["a"])), Ok(0)));
    assert_eq!(session.fetch(unchanged()), [(1, Ok(vec![0]))]);
}

#[test]
fn an_error_is_repeated_until_the_client_mends_it() {
    let server = Server::any();
    let topic = Topic::create(&mut server.connect(), 1, &[]);
    let mut session = Session::open(&server, BY_ID, topic.fetch_request(&[(0, 5)]));
    for _ in 0..2 {
        assert_eq!(session.fetch(unchanged()), [(0, Err(OffsetOutOfRange))]);
    }
    assert_eq!(session.fetch(topic.fetch_request(&[(0, 0)])), [(0, Ok(vec![]))]);
    assert_eq!(session.fetch(unchanged()), []);
}

#[test]
fn partitions_take_turns_when_a_reply_has_room_for_one() {
    let server = Server::any();
    let wire = &mut server.connect();
    let topic = Topic::create(wire, 3, &[]);
    let mut session = Session::open(&server, BY_ID, topic.fetch_request(&[(0, 0), (1, 0), (2, 0)]));
    for index in [0, 1, 2].repeat(3) {
        topic.produce_to(wire, index, &filler(1000)).unwrap();
    }
    let (mut moved, mut served) = (Vec::new(), Vec::new());
    for _ in 0..9 {
        let news = session.fetch(topic.fetch_request(&moved).with_max_bytes(1500));
        moved = news.into_iter().filter_map(|(index, batches)| Some((index, batches.unwrap().last()? + 1))).collect();
        served.extend(moved.iter().map(|&(_, position)| position));
    }
    assert_eq!(served, [1, 1, 1, 2, 2, 2, 3, 3, 3]);
}

#[test]
fn a_session_by_id_never_takes_a_new_topic_for_the_deleted_one_of_its_name() {
    let server = Server::any();
    let wire = &mut server.connect();
    let old = Topic::create(wire, 1, &[]);
    let mut session = Session::open(&server, BY_ID, old.fetch_request(&[(0, 0)]));
    old.delete(wire);
    let new = Topic::create_named(wire, &old.name, 1, &[]);
    new.produce(wire, &values(&["new"])).unwrap();

    let news = session.fetch(unchanged());
    assert!(matches!(news[..], [(0, Err(UnknownTopicId | InconsistentTopicId))]), "{news:?}");
    let replacing = new.fetch_request(&[(0, 0)]).with_forgotten_topics_data(forgetting(&old, 0));
    assert_eq!(session.fetch(replacing), [(0, Ok(vec![0]))]);
}

#[test]
fn a_session_by_name_follows_a_topic_that_is_created_again() {
    let server = Server::any();
    let wire = &mut server.connect();
    let old = Topic::create(wire, 1, &[]);
    let mut session = Session::open(&server, BY_NAME, old.fetch_request(&[(0, 0)]));
    old.delete(wire);
    assert_eq!(session.fetch(unchanged()), [(0, Err(UnknownTopicOrPartition))]);
    let new = Topic::create_named(wire, &old.name, 1, &[]);
    assert_eq!(session.fetch(unchanged()), [(0, Ok(vec![]))]);

    session.send(unchanged().with_min_bytes(1).with_max_wait_ms(FOR_EVER_MS));
    new.produce(wire, &values(&["new"])).unwrap();
    assert_eq!(news(session.receive()), [(0, Ok(vec![0]))]);
}
