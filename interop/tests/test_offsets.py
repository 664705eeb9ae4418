"""Finding offsets, and committing them."""

import time

import pytest
from confluent_kafka import Consumer, TopicPartition

from harness import CLIENTS, Group, Record, await_shares, await_value, cases, contents, events
from harness.admin import CommitRefusedError
from harness.processes import unique

BASE = int(time.time() * 1000) - 60_000


@cases("codec", ["none", "gzip", "snappy", "lz4", "zstd"], short="zstd")
def test_a_time_finds_the_first_record_at_or_after_it(broker, codec):
    topic = broker.admin.create(1)
    for unsorted_times in ([100, 300, 200], [250, 500, 400]):
        batch = [Record("acc-1", "0" * 500, timestamp=BASE + at) for at in unsorted_times]
        broker.produce("franz-go", topic, batch, codec=codec)

    for asked, (offset, at) in {0: (0, 100), 100: (0, 100), 101: (1, 300), 250: (1, 300), 301: (4, 500)}.items():
        assert broker.admin.first_since(topic, BASE + asked) == (offset, BASE + at), asked
    assert broker.admin.first_since(topic, BASE + 501) == (-1, -1)
    assert [r.offset for r in broker.stored(topic, start=f"s@{BASE + 301}")] == [4, 5]


def test_reading_starts_in_the_middle_of_a_batch(broker):
    topic = broker.admin.create(1)
    acknowledged = broker.produce("franz-go", topic, events(10, range(10)), codec="lz4")
    assert [r.placed for r in broker.stored(topic, start="37")] == [r.placed for r in acknowledged[37:]]
    assert [r.offset for r in broker.stored(topic, start="-2")] == [98, 99]
    assert broker.stored(topic, start="100") == []


@cases("client", CLIENTS, short="kafkajs")
def test_a_group_resumes_at_its_commit_and_another_starts_afresh(broker, client):
    topic, first, second = broker.admin.create(3), events(9, range(10)), events(9, range(10, 20))
    group, other = Group(broker, topic), Group(broker, topic)
    for batch in first, second:
        broker.produce("franz-go", topic, batch)
        member = group.join(client)
        group.await_all(batch)
        member.finish()
    assert contents(group.processed()) == contents(first + second)

    assert other.committed() == {}
    other.join(client)
    assert contents(other.await_all(first + second)) == contents(first + second)


@cases("client", CLIENTS, short="librdkafka")
def test_a_commit_below_the_log_start_resets_to_it(broker, client):
    topic, sent = broker.admin.create(1), events(10, range(10))
    group = Group(broker, topic)
    broker.produce("franz-go", topic, sent)
    broker.admin.commit(group.name, topic, {0: 10})
    broker.admin.delete_records(topic, 60)
    group.join(client)
    assert [r.offset for r in group.await_all(sent[60:])] == list(range(60, 100))


def test_a_commit_keeps_its_metadata(broker):
    topic = broker.admin.create(2)
    with Consumer({"bootstrap.servers": broker.address, "group.id": unique("manual")}) as consumer:
        # This waits for the coordinator, which a commit does not.
        consumer.committed([TopicPartition(topic, 0)], timeout=60)
        consumer.commit(offsets=[TopicPartition(topic, 0, 7, "checkpoint 3")], asynchronous=False)
        committed, untouched = consumer.committed([TopicPartition(topic, 0), TopicPartition(topic, 1)], timeout=60)
    assert (committed.offset, committed.metadata) == (7, "checkpoint 3")
    assert untouched.offset < 0
    assert untouched.error is None


def test_an_outsider_cannot_commit_for_a_live_group(broker):
    topic = broker.admin.create(1)
    group = Group(broker, topic)
    await_shares([group.join("franz-go")], [1])
    with pytest.raises(CommitRefusedError, match="UNKNOWN_MEMBER_ID"):
        broker.admin.commit(group.name, topic, {0: 5})
    assert group.committed() == {}


def test_deleting_a_topic_deletes_its_commits(broker):
    doomed, kept, group = broker.admin.create(1), broker.admin.create(1), unique("idle")
    broker.admin.commit(group, doomed, {0: 3})
    broker.admin.commit(group, kept, {0: 4})
    broker.admin.delete(doomed)
    await_value("the commits", lambda: broker.admin.committed(group, doomed), {})
    assert broker.admin.committed(group, kept) == {0: 4}
