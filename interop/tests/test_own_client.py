"""ordlog's own client, through its command line, beside the stock ones."""

import json
import subprocess
from contextlib import ExitStack, contextmanager

import pytest
from confluent_kafka import Producer

from harness import Group, await_shares, await_value, cases, contents, events
from harness.processes import MORTAL, output, unique

ASSIGNORS = {"eager": "range", "roundrobin": "roundrobin", "sticky": "sticky", "cooperative": "cooperative-sticky"}
MIXES = [
    (client, style, leader)
    for client in ["java", "librdkafka"]
    for style in ASSIGNORS
    for leader in ["ordlog", "stock"]
    # librdkafka has no eager sticky assignor.
    if (client, style) != ("librdkafka", "sticky")
]


@pytest.fixture
def ordlog(pytestconfig, broker):
    return lambda *arguments: [pytestconfig.option.ordlog, *arguments, "-b", broker.address]


class OwnMember:
    def __init__(self, ordlog, group):
        self._describe, self.name = ordlog("group", "describe", group.name, "--json"), unique("own")

    def owned(self):
        described = subprocess.run(self._describe, capture_output=True, check=False)
        partitions = json.loads(described.stdout)["partitions"] if described.returncode == 0 else []
        return {row["partition"] for row in partitions if (row["member"] or "").startswith(f"{self.name}-")}


@contextmanager
def own_member(ordlog, group, style):
    member = OwnMember(ordlog, group)
    settings = ["-X", f"partition.assignment.strategy={ASSIGNORS[style]}", "-X", f"client.id={member.name}"]
    command = ordlog("consume", group.topic, "-g", group.name, "--json", *settings)
    with group.journal.open("ab") as journal, subprocess.Popen([*MORTAL, *command], stdout=journal) as process:
        try:
            yield member
        finally:
            process.terminate()
    assert process.returncode == 0


@cases("client,style,leader", MIXES, short=("java", "cooperative", "ordlog"))
def test_it_shares_a_group_as_leader_or_follower(broker, ordlog, client, style, leader):
    topic, sent = broker.admin.create(6), events(60, range(10))
    group = Group(broker, topic, style)
    with ExitStack() as own:
        joins = [lambda: own.enter_context(own_member(ordlog, group, style)), lambda: group.join(client)]
        # The first to join leads.
        first, second = joins if leader == "ordlog" else reversed(joins)
        members = [first()]
        await_shares(members, [6])
        members.append(second())
        await_shares(members, [3, 3])
        broker.produce("franz-go", topic, sent[:300])
        group.await_all(sent[:300])

        before = [member.owned() for member in members]
        members.append(own.enter_context(own_member(ordlog, group, style)))
        await_shares(members, [2, 2, 2])
        if style in {"sticky", "cooperative"}:
            assert all(member.owned() < had for member, had in zip(members, before, strict=False))
        broker.produce("franz-go", topic, sent[300:])
        assert contents(group.await_all(sent)) == contents(sent)
    group.await_no_lag()


@cases("partitioner", ["murmur2_random", "consistent_random", "fnv1a_random"], short="fnv1a_random")
def test_it_places_keys_and_formats_records_as_kcat_does(broker, ordlog, partitioner):
    ours, theirs = broker.admin.create(12), broker.admin.create(12)
    lines = "".join(f"acc-{number}é:{'x' * (number % 3)}\n" for number in range(500))
    flags = ["-K", ":", "-Z", "-H", "a=1", "-H", "a=2", "-X", f"partitioner={partitioner}"]
    output(*ordlog("produce", ours, *flags), stdin=lines)
    broker.kcat("-P", "-t", theirs, *flags, stdin=lines)
    layout = ["-e", "-f", r"%p %o\t%k %K %s %S %h 100%%\n"]
    printed = [output(*ordlog("consume", topic, *layout)) for topic in (ours, theirs)]
    printed += [broker.kcat("-C", "-q", "-t", topic, *layout) for topic in (ours, theirs)]
    assert len(printed[0].splitlines()) == 500
    assert all(sorted(text.splitlines()) == sorted(printed[0].splitlines()) for text in printed)


@cases("codec", ["gzip", "snappy", "lz4", "zstd"], short="lz4")
def test_java_and_it_read_each_others_codecs(broker, ordlog, codec):
    topic, lines = broker.admin.create(1), "".join(f"event {number:040}\n" for number in range(5000))
    output(*ordlog("produce", topic, "-z", codec), stdin=lines)
    broker.tool("console-producer", f"--topic {topic} --compression-codec {codec}", stdin=lines)
    assert output(*ordlog("consume", topic, "-e")) == 2 * lines
    assert broker.tool("console-consumer", f"--topic {topic} --partition 0 --offset 0 --max-messages 10000").startswith(
        2 * lines
    )


@pytest.mark.full
def test_it_hides_aborted_and_open_transactions_and_commits_past_markers(broker, ordlog):
    topic, group = broker.admin.create(1), unique("ledger")
    producer = Producer({"bootstrap.servers": broker.address, "transactional.id": unique("payments")})
    producer.init_transactions()
    commit, abort = producer.commit_transaction, producer.abort_transaction
    for value, end in [("a", commit), ("b", abort), ("c", commit), ("d", abort), ("e", lambda: None)]:
        producer.begin_transaction()
        producer.produce(topic, value)
        producer.flush()
        end()
    assert output(*ordlog("consume", topic, "-e", "-X", "isolation.level=read_uncommitted")).split() == list("abcde")
    assert output(*ordlog("consume", topic, "-e", "-g", group)).split() == list("ac")
    await_value("the commit", lambda: broker.admin.committed(group, topic), {0: 8})
    assert json.loads(output(*ordlog("group", "describe", group, "--json")))["lag"] == 0
