"""Keys, partitions, acknowledgements and refusals."""

from itertools import product

import pytest

from harness import CLIENTS, Group, Record, await_value, cases, contents, disordered_keys, events, next_offsets
from harness.processes import attempt, unique


@pytest.mark.parametrize("client", CLIENTS)
def test_keyed_events_arrive_once_and_in_order(broker, client):
    topic, sent = broker.admin.create(12), events(100, range(50))
    broker.produce(client, topic, sent)
    group = Group(broker, topic)
    member = group.join(client)
    group.await_all(sent)
    member.finish()

    processed = group.processed()
    assert contents(processed) == contents(sent)
    assert disordered_keys(processed) == []
    murmur2 = {"acc-1": 9, "acc-2": 8, "acc-3": 11, "acc-42": 1}
    assert {(r.key, r.partition) for r in processed if r.key in murmur2} == set(murmur2.items())
    assert group.committed() == next_offsets(processed)


@cases("client,acks", product(CLIENTS, [0, 1, -1]), short=("librdkafka", 0))
def test_each_acks_level_stores_everything_in_order(broker, client, acks):
    topic, sent = broker.admin.create(3), events(20, range(100))
    acknowledged = broker.produce(client, topic, sent, acks=acks)
    await_value("the count of stored records", lambda: sum(broker.admin.ends(topic).values()), len(sent))

    stored = broker.stored(topic)
    assert contents(stored) == contents(sent)
    assert disordered_keys(stored) == []
    if acks != 0 and client != "kafkajs":
        assert {r.placed for r in acknowledged} == {r.placed for r in stored}


@cases("client", CLIENTS, short="franz-go")
def test_an_explicit_partition_overrides_the_key(broker, client):
    topic = broker.admin.create(12)
    broker.produce(client, topic, [Record("acc-1", str(n), partition=n) for n in range(12)])
    assert {r.placed for r in broker.stored(topic)} == {(n, 0, "acc-1", str(n)) for n in range(12)}


@cases("client", CLIENTS, short="kafkajs")
def test_producing_creates_a_missing_topic(broker, client):
    topic, sent = unique("unannounced"), events(5, range(4))
    broker.produce(client, topic, sent)
    assert broker.admin.topics()[topic] == 1
    assert contents(broker.stored(topic)) == contents(sent)


def test_a_consumer_that_does_not_ask_creates_no_topic(broker):
    topic = unique("absent")
    done = attempt("kcat", "-C", "-b", broker.address, "-t", topic, "-e", "-X", "allow.auto.create.topics=false")
    assert "Unknown topic or partition" in done.stderr
    assert topic not in broker.admin.topics()


@pytest.mark.full
def test_created_topics_take_the_brokers_partition_count(own_broker):
    own_broker.settings.append("num.partitions=12")
    own_broker.start()
    (acknowledged,) = own_broker.produce("franz-go", "unannounced", [Record("acc-1", "0")])
    assert (own_broker.admin.topics()["unannounced"], acknowledged.partition) == (12, 9)


@pytest.mark.full
def test_auto_creation_can_be_turned_off(own_broker):
    own_broker.settings.append("auto.create.topics.enable=false")
    own_broker.start()
    producer = own_broker.producer("franz-go", "unannounced")
    producer.send([Record("acc-1", "0")])
    producer.finish()
    (error,) = producer.errors()
    assert "UNKNOWN_TOPIC_OR_PARTITION" in error
    assert "unannounced" not in own_broker.admin.topics()


TOO_LARGE = {
    "java": "RecordTooLargeException",
    "librdkafka": "MSG_SIZE_TOO_LARGE",
    "kafkajs": "MESSAGE_TOO_LARGE",
    "franz-go": "MESSAGE_TOO_LARGE",
}


@cases("client", CLIENTS, short="librdkafka")
def test_a_record_over_the_topics_limit_is_refused(broker, client):
    topic = broker.admin.create(1, {"max.message.bytes": "2000"})
    producer = broker.producer(client, topic)
    producer.send([Record("big", "x" * 3000)])
    producer.finish()
    (error,) = producer.errors()
    assert TOO_LARGE[client] in error
    assert broker.admin.ends(topic) == {0: 0}
