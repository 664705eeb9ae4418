"""Each cause of a rebalance, with every other cause ruled out by long timeouts."""

from harness import CLIENTS, Group, Record, await_shares, await_value, cases, contents, events
from harness.group import LONG_MS

SHORTEST_SESSION_MS = 6000


@cases("client", CLIENTS, short="kafkajs")
def test_a_member_leaves(broker, client):
    group = Group(broker, broker.admin.create(4))
    leaver, stayer = group.join(client), group.join(client)
    await_shares([leaver, stayer], [2, 2])
    leaver.finish()
    await_shares([stayer], [4])
    assert len(broker.admin.member_ids(group.name)) == 1

    stayer.finish()
    await_value("the group's state", lambda: broker.admin.state(group.name), "Empty")


@cases("client", CLIENTS, short="franz-go")
def test_a_killed_members_session_expires(broker, client):
    topic, sent = broker.admin.create(4), events(40, range(5))
    group = Group(broker, topic)
    victim, survivor = group.join(client, session_ms=SHORTEST_SESSION_MS), group.join(client)
    await_shares([victim, survivor], [2, 2])
    victim.kill()
    broker.produce("franz-go", topic, sent)
    await_shares([survivor], [4])
    assert contents(group.await_all(sent)) == contents(sent)


# The other two clients do not watch the time between polls.
@cases("client", ["java", "librdkafka"], short="java")
def test_a_stuck_member_exceeds_its_poll_interval(broker, client):
    topic = broker.admin.create(2)
    group = Group(broker, topic)
    stuck = group.join(client, delay_ms=LONG_MS, max_poll_ms=SHORTEST_SESSION_MS, session_ms=SHORTEST_SESSION_MS)
    healthy = group.join(client)
    await_shares([stuck, healthy], [1, 1])
    sent = broker.produce("franz-go", topic, [Record("acc-1", str(n), partition=n) for n in range(2)])

    await_shares([healthy], [2])
    assert {r.placed for r in group.await_all(sent)} == {r.placed for r in sent}
    assert stuck.process.poll() is None


@cases("client", ["java", "librdkafka", "franz-go"], short="librdkafka")
def test_the_topic_grows(broker, client):
    topic = broker.admin.create(2)
    group = Group(broker, topic)
    members = [group.join(client), group.join(client)]
    await_shares(members, [1, 1])
    broker.admin.grow(topic, 6)
    await_shares(members, [3, 3])

    sent = broker.produce("franz-go", topic, [Record(None, str(n), partition=n) for n in range(6)])
    assert {r.placed for r in group.await_all(sent)} == {r.placed for r in sent}
