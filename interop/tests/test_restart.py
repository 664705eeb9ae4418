"""What survives when the broker is killed or stopped."""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count, product
from signal import SIGKILL, SIGTERM
from threading import Event

import pytest

from harness import (
    IDEMPOTENT_CLIENTS,
    Group,
    await_shares,
    await_value,
    cases,
    contents,
    disordered_keys,
    events,
    wait_for,
)
from harness.processes import attempt, free_address

SIGNALS = {"kill": SIGKILL, "term": SIGTERM}


def keep_sending(producer, enough):
    """About 5,000 records a second, so that requests are in flight whenever the broker dies."""
    for step in count():
        if enough.is_set():
            return
        producer.send(events(50, range(step, step + 1)))
        time.sleep(0.01)


def await_progress(producer, group):
    acknowledged, committed = len(producer.reports), sum(group.committed().values())
    wait_for("more acknowledgements", lambda: len(producer.reports) > acknowledged + 2000)
    wait_for("more commits", lambda: sum(group.committed().values()) > committed)


@cases("client", IDEMPOTENT_CLIENTS, short="java")
def test_kills_under_load_lose_repeat_and_reorder_nothing(own_broker, client):
    own_broker.start()
    topic = own_broker.admin.create(12)
    group = Group(own_broker, topic)
    group.join(client)
    producer, enough = own_broker.producer(client, topic), Event()
    with ThreadPoolExecutor() as pool:
        load = pool.submit(keep_sending, producer, enough)
        try:
            for _ in range(2):
                await_progress(producer, group)
                before = group.committed()
                own_broker.restart(SIGKILL)
                after = group.committed()
                assert all(after.get(partition, -1) >= at for partition, at in before.items()), (before, after)
            await_progress(producer, group)
        except BaseException:
            # The load may be blocked on the producer's input.
            producer.kill()
            raise
        finally:
            enough.set()
        load.result()
    producer.finish()

    assert producer.errors() == []
    stored = own_broker.stored(topic)
    assert contents(stored) == contents(producer.sent)
    assert disordered_keys(stored) == []
    # A client that learns of a duplicate only from the error code has no offset for it.
    assert {r.placed for r in producer.acknowledged() if r.offset >= 0} <= {r.placed for r in stored}
    assert disordered_keys(group.await_all(producer.sent)) == []


# franz-go rejoins by itself when it cannot reach the coordinator.
@cases("client,how", product(["java", "librdkafka", "kafkajs"], SIGNALS), short=("librdkafka", "kill"))
def test_a_stable_group_goes_on_without_a_rebalance(own_broker, client, how):
    own_broker.start()
    topic = own_broker.admin.create(4)
    group = Group(own_broker, topic)
    # Java's leader asks for a rebalance if it drops its metadata to bootstrap again.
    members = [group.join(client, rebootstrap=False) for _ in range(2)]
    await_shares(members, [2, 2])
    sent = own_broker.produce("franz-go", topic, events(40, range(5)))
    group.await_no_lag()
    ids, reports = own_broker.admin.member_ids(group.name), [list(member.reports) for member in members]

    own_broker.restart(SIGNALS[how])
    sent += own_broker.produce("franz-go", topic, events(40, range(5, 10)))
    # These commits succeed only if the broker still knows the members and their generation.
    group.await_no_lag()

    assert own_broker.admin.member_ids(group.name) == ids
    assert [member.reports for member in members] == reports
    assert contents(group.processed()) == contents(sent)


@cases("how", SIGNALS, short="kill")
def test_topics_settings_and_commits_are_kept(own_broker, how):
    own_broker.start()
    admin = own_broker.admin
    topic, deleted = admin.create(2, {"retention.ms": "86400000"}), admin.create(1)
    admin.grow(topic, 5)
    own_broker.produce("franz-go", topic, events(50, range(10)), codec="zstd")
    admin.commit("paused", topic, {0: 3, 4: 9})
    admin.delete(deleted)
    cluster_id, ends, stored = admin.cluster_id(), admin.ends(topic), set(own_broker.stored(topic))

    own_broker.restart(SIGNALS[how])
    admin = own_broker.admin
    await_value("the partition count", lambda: admin.topics().get(topic), 5)
    assert deleted not in admin.topics()
    assert admin.cluster_id() == cluster_id
    assert admin.config(topic)["retention.ms"] == "86400000"
    assert admin.committed("paused", topic) == {0: 3, 4: 9}
    assert set(own_broker.stored(topic)) == stored
    (appended,) = own_broker.produce("franz-go", topic, events(1, range(1)))
    assert appended.offset == ends[appended.partition]


# Kafka saves a log's start only from time to time.
@pytest.mark.ordlog_only
def test_deleted_records_stay_deleted_after_a_kill(own_broker):
    own_broker.start()
    topic = own_broker.admin.create(1)
    own_broker.produce("franz-go", topic, events(10, range(10)))
    own_broker.admin.delete_records(topic, 42)
    own_broker.restart(SIGKILL)
    assert [r.offset for r in own_broker.stored(topic)] == list(range(42, 100))


# A JVM exits with 143 after SIGTERM.
@pytest.mark.ordlog_only
def test_sigterm_ends_the_broker_with_success(own_broker):
    own_broker.start()
    await_shares([Group(own_broker, own_broker.admin.create(1)).join("franz-go")], [1])
    assert own_broker.stop(SIGTERM) == 0


@pytest.mark.ordlog_only
def test_a_second_broker_on_the_same_folder_is_refused(own_broker):
    own_broker.start()
    topic = own_broker.admin.create(1)
    first = own_broker.nodes[0]
    second = attempt(*first.command(own_broker.settings, free_address()))
    assert second.returncode != 0
    assert str(first.data_dir) in second.stderr
    assert own_broker.produce("franz-go", topic, events(1, range(1)))[0].offset == 0
