"""Adding partitions keeps each key in order. Apache Kafka passes only the test that counts its failures."""

import signal
import time

import pytest

from harness import CLIENTS, Group, await_shares, cases, contents, disordered_keys, events, wait_for

KEYS = 300
BEFORE, AFTER = events(KEYS, range(8)), events(KEYS, range(8, 10))
ordlog_only = pytest.mark.ordlog_only
MATRIX = [(client, count, lag) for client in CLIENTS for count in (24, 16, 13) for lag in ("lagging", "caught-up")]


def unequal_members(group, client):
    """Equals could keep order by luck."""
    members = [group.join(client, delay_ms=delay_ms) for delay_ms in (1, 4)]
    await_shares(members, [6, 6])
    return members


def assert_in_order(group, sent):
    assert disordered_keys(group.await_all(sent)) == []


@ordlog_only
@cases("client,count,lag", MATRIX, short=("librdkafka", 13, "lagging"))
def test_a_group_keeps_key_order(broker, client, count, lag):
    topic = broker.admin.create(12)
    group = Group(broker, topic, style="cooperative" if count == 13 and client != "kafkajs" else "eager")
    unequal_members(group, client)
    broker.produce(client, topic, BEFORE)
    if lag == "caught-up":
        group.await_all(BEFORE)
    broker.admin.grow(topic, count)
    broker.produce(client, topic, AFTER)
    assert_in_order(group, BEFORE + AFTER)


@ordlog_only
@cases("client", CLIENTS, short="java")
def test_a_producer_runs_through_a_doubling_and_a_kill(own_broker, client):
    own_broker.start()
    topic, sent = own_broker.admin.create(12), events(KEYS, range(20))
    group = Group(own_broker, topic)
    unequal_members(group, client)
    producer = own_broker.producer(client, topic)
    for step in range(120):
        producer.send(sent[step * 50 : step * 50 + 50])
        time.sleep(0.05)
        if step == 30:
            wait_for("the first acknowledgement", lambda: producer.reports)
            own_broker.admin.grow(topic, 24)
        if step == 32:
            own_broker.restart()
    producer.finish()
    assert producer.errors() == []
    assert_in_order(group, sent)
    assert any(record.partition >= 12 for record in group.processed())


@ordlog_only
@cases("client", CLIENTS, short="franz-go")
def test_a_member_that_is_frozen_past_its_session_overtakes_nothing(broker, client):
    topic = broker.admin.create(12)
    group = Group(broker, topic)
    frozen, slow = group.join(client, session_ms=6000), group.join(client, delay_ms=4)
    await_shares([frozen, slow], [6, 6])
    frozen.process.send_signal(signal.SIGSTOP)
    broker.produce("franz-go", topic, BEFORE)
    broker.admin.grow(topic, 13)
    broker.produce("franz-go", topic, AFTER)
    wait_for("its expulsion", lambda: len(broker.admin.member_ids(group.name)) == 1)
    frozen.process.send_signal(signal.SIGCONT)
    assert_in_order(group, BEFORE + AFTER)


# Java's default client id has the group's name in it, and the others' are the same in every group.
@ordlog_only
@cases("client", ["librdkafka", "kafkajs", "franz-go"], short="kafkajs")
def test_groups_that_share_a_client_id_both_keep_order(broker, client):
    topic = broker.admin.create(12)
    prompt, slow = Group(broker, topic), Group(broker, topic)
    await_shares([prompt.join(client)], [12])
    unequal_members(slow, client)
    broker.produce(client, topic, BEFORE)
    broker.admin.grow(topic, 13)
    broker.produce(client, topic, AFTER)
    assert_in_order(prompt, BEFORE + AFTER)
    assert_in_order(slow, BEFORE + AFTER)


@pytest.mark.full
def test_the_keys_out_of_order_are_counted(broker, pytestconfig):
    """The same run on either broker. `-s` shows the count."""
    topic = broker.admin.create(12)
    broker.produce("java", topic, BEFORE)
    broker.admin.grow(topic, 16)
    broker.produce("java", topic, AFTER)
    group = Group(broker, topic)
    group.join("java", delay_ms=1)
    processed = group.await_all(BEFORE + AFTER)
    assert contents(processed) == contents(BEFORE + AFTER)

    disordered = len(disordered_keys(processed))
    print(f"{disordered} of {KEYS} keys were processed out of order")
    assert (disordered > 0) == (pytestconfig.option.broker == "kafka")
