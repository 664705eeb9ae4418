"""Deleting records: on request, by retention and by compaction."""

import time

import pytest
from confluent_kafka import KafkaError, KafkaException

from harness import CLIENTS, Group, Record, await_value, cases, events, wait_for

MIB = 1 << 20
EIGHT_DAYS_AGO = int((time.time() - 8 * 86400) * 1000)
COMPACTED = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0.01"}


def test_delete_records_moves_the_start_into_a_batch(broker):
    topic = broker.admin.create(1)
    sent = broker.produce("franz-go", topic, events(10, range(10)))
    assert broker.admin.delete_records(topic, 42) == 42
    assert (broker.admin.starts(topic), broker.admin.ends(topic)) == ({0: 42}, {0: 100})
    assert [r.placed for r in broker.stored(topic)] == [r.placed for r in sent[42:]]
    assert broker.admin.delete_records(topic, 10) == 42

    with pytest.raises(KafkaException) as refusal:
        broker.admin.delete_records(topic, 101)
    assert refusal.value.args[0].code() == KafkaError.OFFSET_OUT_OF_RANGE
    assert broker.admin.delete_records(topic, -1) == 100
    assert broker.stored(topic) == []


def test_retention_by_time_empties_the_log_despite_a_lagging_group(broker):
    topic = broker.admin.create(1, {"retention.ms": "500", "segment.ms": "100"})
    broker.admin.commit("behind", topic, {0: 0})
    broker.produce("franz-go", topic, events(10, range(10)))
    await_value("the log's start", lambda: broker.admin.starts(topic), {0: 100})
    assert broker.stored(topic) == []
    assert broker.produce("franz-go", topic, [Record("acc-1", "0")])[0].offset == 100


def test_retention_by_size_drops_only_the_oldest(broker):
    topic = broker.admin.create(1, {"retention.bytes": str(2 * MIB), "segment.bytes": str(MIB)})
    sent = broker.produce("librdkafka", topic, events(8, range(100), width=10_000))
    # Whole segments go, so up to one more than the limit stays.
    wait_for("at most 3 MiB to be left", lambda: (len(sent) - broker.admin.starts(topic)[0]) * 10_000 <= 3 * MIB)

    kept = broker.stored(topic)
    assert len(kept) * 10_100 >= 2 * MIB
    assert [r.placed for r in kept] == [r.placed for r in sent[-len(kept) :]]


@pytest.mark.ordlog_only
def test_default_retention_keeps_what_a_group_has_yet_to_read(broker):
    awaited, abandoned = (broker.admin.create(1, {"segment.ms": "100"}) for _ in range(2))
    old = [Record("acc-1", str(n), timestamp=EIGHT_DAYS_AGO) for n in range(10)]
    broker.admin.commit("on-holiday", awaited, {0: 0})
    broker.produce("franz-go", awaited, old)
    # The second time that the other topic is emptied, a whole pass has seen the first.
    for end in 10, 20:
        broker.produce("franz-go", abandoned, old)
        await_value("the start of the unread topic", lambda: broker.admin.starts(abandoned), {0: end})
    assert [r.value for r in broker.stored(awaited)] == [r.value for r in old]
    wait_for("the log to name the group", lambda: any("on-holiday" in node.logged() for node in broker.nodes))

    broker.admin.commit("on-holiday", awaited, {0: 10})
    await_value("the start of the topic, once read", lambda: broker.admin.starts(awaited), {0: 10})


def without_filler(records):
    return [r.placed for r in records if r.key != "filler"]


def await_compaction(broker, topic, survivors):
    def roll_and_read():
        # The newest segment is never compacted, and it rolls only on a write.
        time.sleep(0.2)
        broker.produce("franz-go", topic, [Record("filler", "0")])
        return without_filler(broker.stored(topic))

    await_value("the compacted log", roll_and_read, [r.placed for r in survivors])


@cases("codec", ["none", "gzip", "snappy", "lz4", "zstd"], short="lz4")
def test_compaction_keeps_each_keys_newest_record_at_its_offset(broker, codec):
    topic = broker.admin.create(1, COMPACTED)
    # The keys written once leave batches thinned, so the broker has to encode them again.
    records = [Record(f"once-{n}" if n % 100 == 7 else f"acc-{n % 20}", str(n).zfill(100)) for n in range(1000)]
    sent = broker.produce("java", topic, records, codec=codec)
    survivors = sorted({r.key: r for r in sent}.values(), key=lambda r: r.offset)
    await_compaction(broker, topic, survivors)

    assert without_filler(broker.stored(topic, start="8")) == [r.placed for r in survivors[1:]]
    groups = {client: Group(broker, topic) for client in CLIENTS if client != "kafkajs" or codec in ("none", "gzip")}
    for client, group in groups.items():
        group.join(client)
    for client, group in groups.items():
        assert without_filler(group.await_all(survivors)) == [r.placed for r in survivors], client


@pytest.mark.parametrize(("delete_retention_ms", "tombstone_stays"), [("86400000", True), ("100", False)])
def test_a_tombstone_removes_its_key_and_later_itself(broker, delete_retention_ms, tombstone_stays):
    topic = broker.admin.create(1, COMPACTED | {"delete.retention.ms": delete_retention_ms})
    records = [Record("closed", "1"), Record("blank", "1"), Record("closed", None), Record("blank", "")]
    *_, tombstone, empty = broker.produce("franz-go", topic, records)
    await_compaction(broker, topic, [tombstone, empty] if tombstone_stays else [empty])


def test_a_compacted_topic_refuses_a_record_without_a_key(broker):
    topic = broker.admin.create(1, COMPACTED)
    producer = broker.producer("franz-go", topic)
    producer.send([Record(None, "0")])
    producer.finish()
    (error,) = producer.errors()
    assert "INVALID_RECORD" in error
    assert broker.admin.ends(topic) == {0: 0}
