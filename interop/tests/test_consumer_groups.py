"""Groups under group.protocol=consumer (KIP-848), in which the broker assigns."""

import shutil
import signal

import pytest

from harness import Group, await_shares, await_value, cases, contents, disordered_keys, events
from harness.processes import KAFKA, output, unique

# KafkaJS has only the classic protocol.
CLIENTS = ["java", "librdkafka", "franz-go"]


def described(broker, group):
    return broker.admin.client.describe_consumer_groups([group.name])[group.name].result(60)


def await_type(broker, group, kind):
    await_value("the group's type", lambda: described(broker, group).type.name, kind)


@cases("client", CLIENTS, short="librdkafka")
def test_each_record_is_processed_once_while_members_come_and_go(broker, client):
    topic, sent = broker.admin.create(6), events(40, range(100))
    group = Group(broker, topic, "consumer")
    first = group.join(client, delay_ms=2)
    await_shares([first], [6])
    seen = len(first.reports)
    broker.produce("franz-go", topic, sent[:2000])
    second = group.join(client, delay_ms=2)
    await_shares([first, second], [3, 3])
    assert first.revoked(seen) == sorted(second.owned())
    await_type(broker, group, "CONSUMER")

    broker.produce("franz-go", topic, sent[2000:])
    third = group.join(client, delay_ms=2)
    await_shares([first, second, third], [2, 2, 2])
    first.finish()
    await_shares([second, third], [3, 3])
    processed = group.await_all(sent)
    assert contents(processed) == contents(sent)
    assert disordered_keys(processed) == []
    group.await_no_lag()


def test_different_clients_share_ranges(broker):
    group = Group(broker, broker.admin.create(6), "consumer")
    members = [group.join(client, assignor="range") for client in CLIENTS]
    await_value("the shares", lambda: sorted(sorted(each.owned()) for each in members), [[0, 1], [2, 3], [4, 5]])
    assert described(broker, group).partition_assignor == "range"


@cases("client", CLIENTS, short="java")
def test_a_pattern_follows_topics_that_appear(broker, client):
    prefix = unique("orders")
    known = broker.admin.create(2, name=f"{prefix}-eu")
    broker.produce("franz-go", broker.admin.create(1, name=f"{prefix}-eu-old"), events(3, range(9, 10)))
    group = Group(broker, known, "consumer")
    await_shares([group.join(client, pattern=f"{prefix}-[a-z]+$")], [2])

    sent = events(10, range(3))
    broker.produce("franz-go", broker.admin.create(3, name=f"{prefix}-us"), sent)
    assert contents(group.await_all(sent)) == contents(sent)


@cases("client", CLIENTS, short="franz-go")
def test_a_static_member_restarts_without_moving_partitions(broker, client, pytestconfig):
    if client == "franz-go" and pytestconfig.option.broker == "kafka":
        pytest.skip("franz-go leaves without its instance id, which Apache Kafka refuses")
    group = Group(broker, broker.admin.create(4), "consumer")
    stays, restarts = group.join(client, instance_id="a"), group.join(client, instance_id="b")
    await_shares([stays, restarts], [2, 2])
    seen, owned = len(stays.reports), restarts.owned()
    restarts.finish()
    await_value("its partitions", group.join(client, instance_id="b").owned, owned)
    assert [report for report in stays.reports[seen:] if any(report.values())] == []


@cases("client,style", [(c, s) for c in CLIENTS for s in ("eager", "cooperative")], short=("java", "cooperative"))
def test_a_live_group_converts_member_by_member_and_back(broker, client, style):
    topic, sent = broker.admin.create(6), events(60, range(40))
    group = Group(broker, topic)
    members = [group.join(client, style=style, delay_ms=3) for _ in range(2)]
    await_shares(members, [3, 3])
    steps = [("consumer", "CONSUMER"), ("consumer", "CONSUMER"), (style, "CONSUMER"), (style, "CLASSIC")]
    for step, (next_style, kind) in enumerate(steps):
        broker.produce("franz-go", topic, sent[step * 600 : step * 600 + 600])
        members.append(group.join(client, style=next_style, delay_ms=3))
        await_shares(members, [2, 2, 2])
        members.pop(0).finish()
        await_shares(members, [3, 3])
        await_type(broker, group, kind)
    assert disordered_keys(group.await_all(sent)) == []
    group.await_no_lag()


@cases("client", CLIENTS, short="franz-go")
def test_members_keep_their_partitions_through_a_kill(own_broker, client):
    own_broker.start()
    topic, sent = own_broker.admin.create(4), events(40, range(5))
    group = Group(own_broker, topic, "consumer")
    members = [group.join(client, rebootstrap=False) for _ in range(2)]
    await_shares(members, [2, 2])
    seen = [len(member.reports) for member in members]
    own_broker.restart()
    own_broker.produce("franz-go", topic, sent)
    group.await_all(sent)
    group.await_no_lag()
    assert [member.revoked(since) for member, since in zip(members, seen, strict=True)] == [[], []]
    members.pop().finish()
    await_shares(members, [4])


@pytest.mark.ordlog_only
@cases("client,count", [(c, count) for c in CLIENTS for count in (24, 13)], short=("librdkafka", 13))
def test_a_lagging_group_keeps_key_order_while_its_topic_grows(broker, client, count):
    topic, before, after = broker.admin.create(12), events(300, range(8)), events(300, range(8, 10))
    group = Group(broker, topic, "consumer")
    # Equals could keep order by luck.
    await_shares([group.join(client, delay_ms=delay_ms) for delay_ms in (1, 4)], [6, 6])
    broker.produce("franz-go", topic, before)
    broker.admin.grow(topic, count)
    broker.produce("franz-go", topic, after)
    assert disordered_keys(group.await_all(before + after)) == []


def test_kafkas_tools_read_the_group_and_its_records(own_broker):
    own_broker.start()
    group = Group(own_broker, own_broker.admin.create(4), "consumer")
    members = [group.join("franz-go", style="cooperative"), group.join("franz-go", instance_id="a")]
    await_shares(members, [2, 2])

    def summary():
        return own_broker.tool("consumer-groups", f"--describe --group {group.name} --state").split()[-3:]

    await_value("the assignor, state and size", summary, ["uniform", "Stable", "2"])
    assert group.name in own_broker.tool("consumer-groups", "--list --type consumer")

    # A clean stop writes everything to segments. Kafka's tool takes their base offset from their names.
    own_broker.stop(signal.SIGTERM)
    records = ""
    for segment in own_broker.data_dir.glob("**/__consumer_offsets*/*.log"):
        if segment.stat().st_size:
            copy = shutil.copy(segment, own_broker.folder / f"{0:020}.log")
            records += output(KAFKA, "dump-log", "--offsets-decoder", "--files", str(copy))
    for field in '"instanceId":"a"', '"name":"cooperative-sticky"', '"assignmentEpochs":[', '"assignmentTimestamp":':
        assert field in records
