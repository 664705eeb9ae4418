"""A record reads the same, whichever client wrote it and however it was compressed."""

import time
from dataclasses import replace

import pytest

from harness import CLIENTS, Group, Record, cases, events

CODECS = ["gzip", "snappy", "lz4", "zstd"]
NOW = int(time.time() * 1000)
AWKWARD = [
    Record(None, "null key"),
    Record("", "empty key"),
    Record("null value", None),
    Record("empty value", ""),
    Record("ключ", "värde ✓"),
    Record("headers", "in order", (("z", "1"), ("a", "2"), ("m", "3"))),
    Record("headers", "repeated", (("trace", "first"), ("trace", "second"))),
    Record("headers", "empty", (("empty", ""),)),
]
NULL_HEADER = Record("headers", "null", (("null", None),))


def read_with_each(broker, clients, topic, wanted):
    groups = {client: Group(broker, topic) for client in clients}
    for client, group in groups.items():
        group.join(client)
    return {client: group.await_all(wanted) for client, group in groups.items()} | {"kcat": broker.stored(topic)}


def test_nulls_empties_headers_and_times_pass_between_all_clients(broker):
    topic, expected = broker.admin.create(1), []
    for client in CLIENTS:
        # KafkaJS can read a null header, but not write one.
        records = AWKWARD if client == "kafkajs" else [*AWKWARD, NULL_HEADER]
        batch = [replace(r, partition=0, offset=n, timestamp=NOW + n) for n, r in enumerate(records, len(expected))]
        broker.produce(client, topic, batch)
        expected += batch

    for reader, records in read_with_each(broker, CLIENTS, topic, expected).items():
        assert records == expected, reader


@pytest.mark.parametrize("codec", CODECS)
def test_clients_read_each_others_compressed_batches(broker, codec):
    topic, sent = broker.admin.create(1), []
    # KafkaJS has only gzip built in.
    clients = [client for client in CLIENTS if client != "kafkajs" or codec == "gzip"]
    for turn, client in enumerate(clients):
        # A client leaves a batch uncompressed if that is smaller, so every value must shrink.
        batch = events(20, range(turn * 25, turn * 25 + 25), width=500)
        broker.produce(client, topic, batch, codec=codec)
        sent += batch

    # librdkafka silently stops compressing if it dislikes the broker's API versions.
    assert set(broker.ask("franz-go", "codecs", topic=topic)["codecs"]) == {codec}
    for reader, records in read_with_each(broker, clients, topic, sent).items():
        assert [(r.key, r.value) for r in records] == [(r.key, r.value) for r in sent], reader


@cases("codec", CODECS, short="lz4")
def test_kcat_compresses(broker, codec):
    topic, sent = broker.admin.create(1), events(10, range(10), width=500)
    broker.kcat("-P", "-t", topic, "-K:", "-z", codec, stdin="".join(f"{r.key}:{r.value}\n" for r in sent))
    assert set(broker.ask("franz-go", "codecs", topic=topic)["codecs"]) == {codec}
    assert [(r.key, r.value) for r in broker.stored(topic)] == [(r.key, r.value) for r in sent]


@cases("client", CLIENTS, short="franz-go")
def test_a_batch_over_the_fetch_limits_is_still_delivered(broker, client):
    topic, sent = broker.admin.create(1), events(1, range(3), width=900_000)
    for record in sent:
        broker.produce(client, topic, [record])
    limits = ["message.max.bytes=1000", "fetch.max.bytes=1000", "max.partition.fetch.bytes=1000"]
    values = broker.kcat("-C", "-t", topic, "-e", "-q", *(word for limit in limits for word in ("-X", limit)))
    assert values.split() == [r.value for r in sent]


def test_log_append_time_replaces_the_producers_time(broker):
    topic = broker.admin.create(1, {"message.timestamp.type": "LogAppendTime"})
    before = int(time.time() * 1000)
    broker.produce("franz-go", topic, [Record("acc-1", str(n), timestamp=1000 + n) for n in range(3)])
    after = int(time.time() * 1000)
    assert [before <= r.timestamp <= after for r in broker.stored(topic)] == [True] * 3
