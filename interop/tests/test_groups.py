"""How members share partitions."""

from harness import CLIENTS, Group, await_shares, await_value, cases, contents, disordered_keys, events

STYLES = [(client, "eager") for client in CLIENTS] + [(c, "cooperative") for c in CLIENTS if c != "kafkajs"]
# KafkaJS names its assignor differently, so it cannot share a group with these.
COMPATIBLE = ["java", "librdkafka", "franz-go"]


@cases("client,style", STYLES, short=("librdkafka", "cooperative"))
def test_keys_stay_in_order_while_members_come_and_go(broker, client, style):
    topic, sent = broker.admin.create(4), events(40, range(100))
    group = Group(broker, topic, style)
    members = [group.join(client, delay_ms=2) for _ in range(2)]
    await_shares(members, [2, 2])
    broker.produce("franz-go", topic, sent[:2000])
    members += [group.join(client, delay_ms=2) for _ in range(3)]
    await_shares(members, [1, 1, 1, 1, 0])

    broker.produce("franz-go", topic, sent[2000:])
    for shares in [1, 1, 1, 1], [2, 1, 1]:
        leaver = next(member for member in members if member.owned())
        leaver.finish()
        members.remove(leaver)
        await_shares(members, shares)

    assert disordered_keys(group.await_all(sent)) == []
    group.await_no_lag()


@cases("style", ["eager", "cooperative"], short="eager")
def test_different_clients_share_a_group(broker, style):
    topic, sent = broker.admin.create(6), events(60, range(20))
    group = Group(broker, topic, style)
    await_shares([group.join(client) for client in COMPATIBLE], [2, 2, 2])
    broker.produce("kafkajs", topic, sent)

    processed = group.await_all(sent)
    assert contents(processed) == contents(sent)
    assert disordered_keys(processed) == []


@cases("client,style", STYLES, short=("java", "cooperative"))
def test_only_an_eager_rebalance_stops_partitions_that_stay(broker, client, style):
    group = Group(broker, broker.admin.create(6), style)
    first = group.join(client)
    await_shares([first], [6])
    seen = len(first.reports)
    second = group.join(client)
    await_shares([first, second], [3, 3])
    assert first.revoked(seen) == (sorted(second.owned()) if style == "cooperative" else list(range(6)))


@cases("style", ["eager", "cooperative"], short="eager")
def test_a_hundred_members_starting_together_settle(broker, style):
    topic, sent = broker.admin.create(100), events(1000, range(3))
    group = Group(broker, topic, style)
    members = [group.join("franz-go") for _ in range(100)]
    await_shares(members, [1] * 100)
    await_value("the group's state", lambda: broker.admin.state(group.name), "Stable")
    assert len(broker.admin.member_ids(group.name)) == 100

    broker.produce("franz-go", topic, sent)
    assert contents(group.await_all(sent)) == contents(sent)


def test_kcat_consumes_as_a_group(broker):
    topic, sent = broker.admin.create(3), events(9, range(5))
    group = Group(broker, topic)
    broker.produce("franz-go", topic, sent)
    lines = broker.kcat("-G", group.name, "-X", "auto.offset.reset=earliest", "-e", "-q", "-f", "%k %s\n", topic)
    assert sorted(lines.splitlines()) == sorted(f"{r.key} {r.value}" for r in sent)
    group.await_no_lag()
