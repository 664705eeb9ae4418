"""Members with a `group.instance.id`."""

from harness import STATIC_CLIENTS, Group, await_shares, cases, contents, events, wait_for


@cases("client", STATIC_CLIENTS, short="java")
def test_a_rolling_restart_causes_no_rebalance(broker, client):
    topic, sent = broker.admin.create(4), []
    group = Group(broker, topic)
    members = {name: group.join(client, instance_id=name) for name in "ab"}
    await_shares(list(members.values()), [2, 2])

    # One of the two is the leader, which the broker treats differently.
    for turn, (restarted, bystander) in enumerate(["ab", "ba"]):
        owned, seen = members[restarted].owned(), list(members[bystander].reports)
        members[restarted].finish()
        members[restarted] = group.join(client, instance_id=restarted)
        sent += broker.produce("franz-go", topic, events(40, range(turn, turn + 1)))
        group.await_no_lag()

        assert members[restarted].owned() == owned
        assert members[bystander].reports == seen
    assert contents(group.processed()) == contents(sent)


@cases("client", STATIC_CLIENTS, short="librdkafka")
def test_a_second_member_with_the_same_instance_id_fences_the_first(broker, client):
    topic, sent = broker.admin.create(2), events(10, range(5))
    group = Group(broker, topic)
    first = group.join(client, instance_id="twin")
    await_shares([first], [2])
    (first_id,) = broker.admin.member_ids(group.name)

    second = group.join(client, instance_id="twin")
    wait_for("the first member to be fenced", first.fenced)
    first.kill()
    await_shares([second], [2])
    (second_id,) = broker.admin.member_ids(group.name)
    assert second_id != first_id
    broker.produce("franz-go", topic, sent)
    assert contents(group.await_all(sent)) == contents(sent)


@cases("client", STATIC_CLIENTS, short="franz-go")
def test_a_member_that_stays_away_expires(broker, client):
    group = Group(broker, broker.admin.create(2))
    absent, present = group.join(client, instance_id="a", session_ms=6000), group.join(client, instance_id="b")
    await_shares([absent, present], [1, 1])
    absent.finish()
    await_shares([present], [2])
    assert len(broker.admin.member_ids(group.name)) == 1
