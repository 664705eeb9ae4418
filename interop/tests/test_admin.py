"""Admin APIs. Java's is covered by the tests of Kafka's tools."""

import time

import pytest
from confluent_kafka import KafkaException

from harness import Record, await_value, events
from harness.processes import unique


def refusal_of(action, *args, **options):
    with pytest.raises(KafkaException) as refusal:
        action(*args, **options)
    return refusal.value.args[0]


@pytest.mark.parametrize("client", ["librdkafka", "kafkajs", "franz-go"])
def test_a_clients_admin_api_manages_topics_and_groups(broker, client):
    admin, base = broker.admin, int(time.time() * 1000)
    topic, old_topic = admin.create(1, {"retention.ms": "3600000"}), admin.create(1)
    group, new_topic = unique("idle"), unique("new")
    broker.produce("franz-go", topic, [Record("acc-1", str(n), timestamp=base + 10 * n) for n in range(10)])
    admin.commit(group, topic, {0: 7})

    seen = broker.ask(
        client, "admin", topic=topic, group=group, time=base + 35, new_topic=new_topic, old_topic=old_topic
    )

    assert group in seen.pop("groups")
    assert seen == {
        "cluster_id": admin.cluster_id(),
        "offset_at_time": 4,
        "start": 4,
        "end": 10,
        "committed": 7,
        "state": "Empty",
        "retention_ms": "3600000",
    }
    await_value("the topics", lambda: [admin.topics().get(t) for t in (topic, new_topic, old_topic)], [2, 3, None])
    assert admin.committed(group, topic) == {}
    # librdkafka deletes retention.ms by name. The others use AlterConfigs, which drops what it does not list.
    config = admin.config(topic)
    assert (config["retention.bytes"], config["retention.ms"]) == ("5000000", "604800000")


def test_partitions_can_be_added_but_not_removed(broker):
    topic = broker.admin.create(12)
    broker.admin.grow(topic, 16)
    refusal = refusal_of(broker.admin.grow, topic, 8)
    message = refusal.str().replace(topic, "")
    assert (refusal.name(), "16" in message, "8" in message) == ("INVALID_PARTITIONS", True, True), message

    placed = broker.produce("franz-go", topic, [Record(key, "0") for key in ("acc-1", "acc-2", "acc-3", "acc-42")])
    assert [r.partition for r in placed] == [5, 4, 15, 13]


@pytest.mark.parametrize(
    ("name", "config", "error"),
    [
        ("no/slashes", {}, "TOPIC_EXCEPTION"),
        ("..", {}, "TOPIC_EXCEPTION"),
        ("unknown-setting", {"no.such.setting": "1"}, "INVALID_CONFIG"),
        ("bad-value", {"retention.ms": "soon"}, "INVALID_CONFIG"),
    ],
)
def test_an_invalid_topic_is_refused(broker, name, config, error):
    assert refusal_of(broker.admin.create, 1, config, name=name).name() == error
    assert name not in broker.admin.topics()


def test_a_name_is_free_again_only_once_its_topic_is_deleted(broker):
    topic = broker.admin.create(1, {"retention.ms": "3600000"})
    broker.produce("franz-go", topic, events(5, range(5)))
    assert refusal_of(broker.admin.create, 1, name=topic).name() == "TOPIC_ALREADY_EXISTS"

    broker.admin.delete(topic)
    assert refusal_of(broker.admin.delete, topic).name() == "UNKNOWN_TOPIC_OR_PART"
    broker.admin.create(2, name=topic)
    assert broker.admin.ends(topic) == {0: 0, 1: 0}
    assert broker.admin.config(topic)["retention.ms"] == "604800000"
