"""Kafka's command-line tools for topics and their records."""

import json
import re
import time

import pytest

from harness import Record, await_value, events
from harness.processes import unique


def test_topics_creates_describes_grows_and_deletes(broker):
    topic = unique("by-hand")
    broker.tool("topics", f"--create --topic {topic} --partitions 3 --config segment.ms=70000")
    broker.tool("topics", f"--alter --topic {topic} --partitions 5")
    heading, *rows = broker.tool("topics", f"--describe --topic {topic}").splitlines()
    assert "PartitionCount: 5" in heading
    assert f"ReplicationFactor: {len(broker.nodes)}" in heading
    assert "segment.ms=70000" in heading
    everyone = [str(node.id) for node in broker.nodes]
    assert len(rows) == 5
    for number, row in enumerate(rows):
        fields = dict(re.findall(r"(\w+): (\S+)", row))
        assert (fields["Topic"], fields["Partition"]) == (topic, str(number))
        assert fields["Leader"] in everyone
        assert sorted(fields["Replicas"].split(",")) == sorted(fields["Isr"].split(",")) == everyone

    assert topic in broker.tool("topics", "--list").split()
    broker.tool("topics", f"--delete --topic {topic}")
    await_value("the topic", lambda: broker.admin.topics().get(topic), None)


def test_configs_sets_and_deletes_a_topics_settings(broker):
    topic = broker.admin.create(1, {"segment.ms": "60000"})
    broker.tool("configs", f"--topic {topic} --alter --add-config retention.ms=3600000,cleanup.policy=[compact,delete]")
    broker.tool("configs", f"--topic {topic} --alter --delete-config segment.ms")
    described = broker.tool("configs", f"--topic {topic} --describe")
    assert dict(re.findall(r"^\s+(\S+?)=(\S+) sensitive=false", described, re.MULTILINE)) == {
        "cleanup.policy": "compact,delete",
        "retention.ms": "3600000",
    }
    assert broker.admin.config(topic)["segment.ms"] == "604800000"


def test_get_offsets_finds_both_ends_and_times(broker):
    topic, base = broker.admin.create(1), int(time.time() * 1000)
    broker.produce("franz-go", topic, [Record("acc-1", "0", timestamp=base + at) for at in (0, 10, 20, 90, 30)])
    broker.admin.delete_records(topic, 1)
    for when, offset in {"earliest": 1, "latest": 5, "max-timestamp": 3, base + 15: 2}.items():
        assert broker.tool("get-offsets", f"--topic {topic} --time {when}").split() == [f"{topic}:0:{offset}"], when


@pytest.mark.full
def test_delete_records_reads_its_plan(broker, tmp_path):
    topic, plan = broker.admin.create(1), tmp_path / "plan.json"
    broker.produce("franz-go", topic, events(10, range(10)))
    plan.write_text(json.dumps({"version": 1, "partitions": [{"topic": topic, "partition": 0, "offset": 25}]}))
    assert "low_watermark: 25" in broker.tool("delete-records", f"--offset-json-file {plan}")
    assert broker.admin.starts(topic) == {0: 25}


def test_the_console_tools_and_kcat_exchange_records(broker):
    topic = broker.admin.create(1)
    broker.tool("console-producer", f"--topic {topic} --reader-property parse.key=true", stdin="acc-1\tfirst\n")
    broker.kcat("-P", "-t", topic, "-K:", stdin="acc-2:second\n")
    printed = broker.tool(
        "console-consumer", f"--topic {topic} --from-beginning --max-messages 2 --formatter-property print.key=true"
    )
    assert printed.splitlines() == ["acc-1\tfirst", "acc-2\tsecond"]
    assert [(r.key, r.value) for r in broker.stored(topic)] == [("acc-1", "first"), ("acc-2", "second")]


def test_the_perf_tools_move_every_record(broker):
    topic = broker.admin.create(6)
    sent = broker.tool("producer-perf-test", f"--topic {topic} --num-records 20000 --record-size 100 --throughput -1")
    assert sent.splitlines()[-1].startswith("20000 records sent")
    assert sum(broker.admin.ends(topic).values()) == 20000

    *_, names, figures = broker.tool("consumer-perf-test", f"--topic {topic} --num-records 20000").splitlines()
    assert dict(zip(names.split(", "), figures.split(", "), strict=True))["data.consumed.in.nMsg"] == "20000"
