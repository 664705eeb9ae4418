"""`ordlog topic copy`, from a real Apache Kafka."""

import json
import subprocess
from dataclasses import replace

import pytest
from confluent_kafka import Producer

from harness import Broker, await_value, wait_for
from harness.processes import MORTAL, output, unique


@pytest.fixture
def kafka(tmp_path):
    with Broker("kafka", tmp_path) as source, source.in_use():
        source.settings += ["offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1"]
        source.settings += ["log.retention.hours=1000"]
        source.start()
        yield source


def by_partition(records):
    return sorted(records, key=lambda record: record.partition)


@pytest.mark.ordlog_only
def test_a_live_topic_and_its_group_move_over_through_a_kill(pytestconfig, broker, kafka):
    settings = {"segment.ms": "7000000", "message.timestamp.type": "LogAppendTime", "local.retention.ms": "9000000"}
    topic, group = kafka.admin.create(3, settings), unique("billing")
    producer = Producer({"bootstrap.servers": kafka.address, "transactional.id": unique("payments")})
    producer.init_transactions()

    def write(rounds):
        for n in rounds:
            producer.begin_transaction()
            for key in range(30):
                value, headers = str(n) if key % 7 else None, [("h", "1"), ("h", None)]
                producer.produce(topic, value, f"acc-{key}", partition=key % 3, headers=headers)
            producer.flush()
            (producer.abort_transaction if n % 3 == 1 else producer.commit_transaction)()

    write(range(6))
    ordlog = pytestconfig.option.ordlog
    copy = [ordlog, "topic", "copy", topic, "--from", kafka.address, "-b", broker.address, "--quiet", "1", "--json"]
    with subprocess.Popen([*MORTAL, *copy, "--follow"], stdout=subprocess.PIPE) as first:
        try:
            differences = json.loads(first.stdout.readline())["differences"]
            wait_for("the first records", lambda: all(broker.admin.ends(topic).values()))
            write(range(6, 9))
        finally:
            first.kill()
    write(range(9, 12))
    assert [row["setting"] for row in differences] == ["local.retention.ms", "message.timestamp.type"]
    config = broker.admin.config(topic)
    assert (config["segment.ms"], config["retention.ms"]) == ("7000000", "3600000000")

    # A round is ten records and a marker, which is written a moment after the commit.
    await_value("the last markers", lambda: kafka.admin.ends(topic), {0: 132, 1: 132, 2: 132})
    # On a marker, among aborted records, and among committed ones.
    kafka.admin.commit(group, topic, {0: 10, 1: 48, 2: 126})
    last = json.loads(output(*copy).splitlines()[-1])
    assert (last["remaining"], [row["state"] for row in last["groups"]]) == (0, ["translated"])
    assert broker.admin.committed(group, topic) == {0: 10, 1: 30, 2: 75}

    originals, copies = by_partition(kafka.stored(topic)), by_partition(broker.stored(topic))
    assert len(originals) == 240
    for original, copied in zip(originals, copies, strict=True):
        assert replace(copied, offset=original.offset, headers=copied.headers[:-1]) == original

    # And back, where Kafka does not know a setting of ordlog's.
    output(ordlog, "topic", "alter", topic, "-c", "ordered.growth=false", "-b", broker.address)
    back = output(ordlog, "topic", "copy", topic, "--from", broker.address, "-b", kafka.address, "--to", "back")
    assert "dropped" in back
    assert kafka.admin.committed(group, "back") == {0: 10, 1: 30, 2: 75}
    assert kafka.admin.ends("back") == {0: 80, 1: 80, 2: 80}
