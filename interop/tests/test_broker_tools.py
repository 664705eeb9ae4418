"""Kafka's command-line tools, and kcat, for the broker itself."""

import json
import re

import pytest
from confluent_kafka import Producer

from harness import Record, await_value
from harness.processes import unique


def settings_in(described):
    return dict(re.findall(r"^\s+(\S+?)=(\S*) sensitive=", described, re.MULTILINE))


def test_configs_describes_the_broker(broker):
    settings = settings_in(broker.tool("configs", f"--broker {broker.nodes[-1].id} --describe --all"))
    assert settings["log.retention.check.interval.ms"] == "200"
    assert settings["auto.create.topics.enable"] == "true"
    assert settings["num.partitions"] == "1"


@pytest.mark.full
def test_configs_changes_a_default_of_all_topics_for_good(own_broker):
    own_broker.start()
    topic = own_broker.admin.create(1)
    usual = own_broker.admin.config(topic)["max.message.bytes"]

    def limit():
        return own_broker.admin.config(topic)["max.message.bytes"]

    own_broker.tool("configs", "--broker-defaults --alter --add-config message.max.bytes=5000")
    await_value("the topic's limit", limit, "5000")
    own_broker.restart()
    assert settings_in(own_broker.tool("configs", "--broker-defaults --describe"))["message.max.bytes"] == "5000"
    assert limit() == "5000"
    own_broker.tool("configs", "--broker-defaults --alter --delete-config message.max.bytes")
    await_value("the topic's limit", limit, usual)


def test_log_dirs_gives_each_partitions_size(broker):
    topic = broker.admin.create(2)
    broker.produce("franz-go", topic, [Record("acc-1", "x" * 10_000, partition=1)])
    described = json.loads(broker.tool("log-dirs", f"--describe --topic-list {topic}").splitlines()[-1])["brokers"]
    for node, answer in zip(broker.nodes, sorted(described, key=lambda each: each["broker"]), strict=True):
        (folder,) = answer["logDirs"]
        assert folder["logDir"].startswith(str(node.data_dir))
        assert folder["error"] is None
        sizes = {each["partition"]: each["size"] for each in folder["partitions"]}
        assert sizes.keys() == {f"{topic}-0", f"{topic}-1"}
        assert sizes[f"{topic}-0"] == 0
        assert 10_000 < sizes[f"{topic}-1"] < 11_000


def test_cluster_gives_the_id_that_clients_see(broker):
    assert broker.tool("cluster", "cluster-id").strip() == f"Cluster ID: {broker.admin.cluster_id()}"


def test_broker_api_versions_covers_what_older_librdkafka_looks_for(broker):
    listed = re.findall(r"(\w+)\(\d+\): (\d+)(?: to (\d+))? \[usable", broker.tool("broker-api-versions", ""))
    ranges = {name: range(int(low), int(high or low) + 1) for name, low, high in listed}
    wanted = [("Produce", 0), ("Fetch", 4), ("Fetch", 10), ("ListOffsets", 1), ("OffsetCommit", 2), ("OffsetFetch", 1)]
    for name in "FindCoordinator", "JoinGroup", "SyncGroup", "Heartbeat", "LeaveGroup", "InitProducerId":
        wanted.append((name, 0))
    assert [(name, version) for name, version in wanted if version not in ranges[name]] == []


def test_kcat_lists_the_broker_and_its_leaders(broker):
    topic = broker.admin.create(2)
    metadata = json.loads(broker.kcat("-L", "-J", "-t", topic))
    addresses = {node.id: node.address for node in broker.nodes}
    assert sorted((each["id"], each["name"]) for each in metadata["brokers"]) == list(addresses.items())
    leaders = {each["partition"]: each["leader"] for each in metadata["topics"][0]["partitions"]}
    assert leaders.keys() == {0, 1}
    assert set(leaders.values()) <= addresses.keys()


def test_transactions_lists_and_describes_an_open_one(broker):
    topic, name = broker.admin.create(1), unique("payouts")
    producer = Producer({"bootstrap.servers": broker.address, "transactional.id": name})
    producer.init_transactions()
    producer.begin_transaction()
    producer.produce(topic, "open")
    producer.flush()
    assert re.search(rf"^{name}\s.*\sOngoing", broker.tool("transactions", "list"), re.MULTILINE)
    assert re.search(rf"Ongoing\s.*\s{topic}-0", broker.tool("transactions", f"describe --transactional-id {name}"))
    producers = broker.tool("transactions", f"describe-producers --topic {topic} --partition 0")
    assert dict(zip(*map(str.split, producers.splitlines()), strict=True))["CurrentTransactionStartOffset"] == "0"
    producer.abort_transaction()
