"""kafka-consumer-groups."""

import pytest

from harness import Group, await_shares, events
from harness.processes import unique


def table(broker, arguments):
    """The rows that the tool prints, each split into words."""
    return [line.split() for line in broker.tool("consumer-groups", arguments).splitlines()]


def rows_of(broker, group, arguments):
    return [row[1:] for row in table(broker, f"--group {group} {arguments}") if row[:1] == [group]]


def test_it_shows_the_lag_of_an_idle_group(broker):
    topic, group = broker.admin.create(1), unique("lagging")
    broker.produce("franz-go", topic, events(500, range(100)))
    broker.admin.commit(group, topic, {0: 45000})
    assert rows_of(broker, group, "--describe") == [[topic, "0", "45000", "50000", "5000", "-", "-", "-"]]
    assert [group] in table(broker, "--list")


def test_it_shows_the_members_and_state_of_a_live_group(broker):
    group = Group(broker, broker.admin.create(3))
    await_shares([group.join("franz-go"), group.join("librdkafka")], [2, 1])

    ids, hosts, clients, counts = zip(*rows_of(broker, group.name, "--describe --members"), strict=True)
    assert set(ids) == broker.admin.member_ids(group.name)
    assert (set(hosts), sorted(clients), sorted(counts)) == ({"/127.0.0.1"}, ["kgo", "rdkafka"], ["1", "2"])
    (state,) = rows_of(broker, group.name, "--describe --state")
    assert state in [[node.address, f"({node.id})", "range", "Stable", "2"] for node in broker.nodes]


@pytest.mark.full
def test_it_lists_groups_by_state(broker):
    topic, idle = broker.admin.create(1), unique("idle")
    live = Group(broker, topic)
    await_shares([live.join("franz-go")], [1])
    broker.admin.commit(idle, topic, {0: 0})
    for state, group in {"Stable": live.name, "Empty": idle}.items():
        rows = table(broker, f"--list --state {state}")
        assert [row for row in rows if row[0] in (live.name, idle)] == [[group, state]]


def test_it_resets_offsets(broker):
    topic, group = broker.admin.create(1), unique("rewound")
    broker.produce("franz-go", topic, events(10, range(10)))
    broker.admin.commit(group, topic, {0: 50})
    for how, offset in ("--shift-by -20", 30), ("--to-latest", 100), ("--to-earliest", 0):
        broker.tool("consumer-groups", f"--group {group} --topic {topic} --reset-offsets {how} --execute")
        assert broker.admin.committed(group, topic) == {0: offset}, how


def test_it_deletes_a_topics_offsets_and_then_the_group(broker):
    first, second, group = broker.admin.create(1), broker.admin.create(1), unique("retired")
    broker.admin.commit(group, first, {0: 1})
    broker.admin.commit(group, second, {0: 2})
    broker.tool("consumer-groups", f"--delete-offsets --group {group} --topic {first}")
    assert (broker.admin.committed(group, first), broker.admin.committed(group, second)) == ({}, {0: 2})

    assert "was successful" in broker.tool("consumer-groups", f"--delete --group {group}")
    assert broker.admin.committed(group, second) == {}
    assert [group] not in table(broker, "--list")


@pytest.mark.full
def test_it_cannot_delete_a_live_group_or_its_offsets(broker):
    topic = broker.admin.create(1)
    group = Group(broker, topic)
    broker.produce("franz-go", topic, events(5, range(1)))
    group.join("franz-go")
    group.await_no_lag()

    assert "GroupNotEmptyException" in broker.failing_tool("consumer-groups", f"--delete --group {group.name}")
    refusal = broker.failing_tool("consumer-groups", f"--delete-offsets --group {group.name} --topic {topic}")
    assert "actively subscribed" in refusal
    assert group.committed() == {0: 5}
