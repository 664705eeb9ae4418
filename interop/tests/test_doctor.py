"""Each of the doctor's rules, staged with a stock client. Only ordlog's broker can name a producer."""

import itertools
import json
import signal
import struct
import time
from contextlib import ExitStack

import pytest

from harness import CLIENTS, Group, await_shares, await_value, cases, events, wait_for
from harness.insight import SAFE, culprits, repeating
from harness.processes import INTEROP, KAFKA, attempt, output, unique

KEYS = [f"acc-{number}" for number in range(600)]
SHORT = ["--window", "3"]


@pytest.fixture
def named(pytestconfig):
    return lambda *client_ids: set() if pytestconfig.option.broker == "kafka" else set(client_ids)


def only(insight, rule, *arguments):
    findings = insight.findings(*arguments)
    assert list(findings) == [rule]
    return findings[rule]


def await_members(insight, group, count, given_up=None):
    def settled():
        described = attempt(insight.program, "group", "describe", group, "-b", insight.address)
        if described.returncode != 0:
            return None
        now = insight.json("group", "describe", group)
        return (
            now["state"],
            len(now["members"]),
            all(row["member"] or row["topic"] == given_up for row in now["partitions"]),
        )

    await_value("the group", settled, ("Stable", count, True))


@cases("client", CLIENTS, short="java")
def test_a_healthy_cluster_gives_no_finding(own_broker, own_insight, pytestconfig, client):
    own_broker.start()
    topic, unkeyed = own_broker.admin.create(12), own_broker.admin.create(3)
    group = Group(own_broker, topic)
    await_shares([group.join(client), group.join(client)], [6, 6])
    own_broker.produce(client, topic, events(500, range(4)))
    own_insight.write("logs", unkeyed, [None] * 2000, {})
    # Kafka does not show that KafkaJS, which is not idempotent, awaits each send.
    unknowable = ["--ignore", "no-idempotence"] * ((pytestconfig.option.broker, client) == ("kafka", "kafkajs"))
    assert own_insight.findings(*unknowable) == {}
    group.await_no_lag()
    assert own_insight.findings(*unknowable) == {}


def test_a_deployment_a_topic_that_was_given_up_and_producers_of_one_key_are_no_faults(broker, insight):
    old, new, group = broker.admin.create(2), broker.admin.create(4), unique("moved")
    for key in KEYS[:12]:
        insight.write(key, old, [key] * 15, {"enable.idempotence": True, "batch.num.messages": 1})
    broker.admin.commit(group, old, {0: 0, 1: 0})
    with ExitStack() as members:

        def start():
            member = members.enter_context(ExitStack())
            member.enter_context(
                insight.member("worker", group, new, partition_assignment_strategy="cooperative-sticky")
            )
            return member

        first = [start() for _ in range(3)]
        await_members(insight, group, 3, old)
        # The window is a second, so after this their joins are forgotten.
        time.sleep(10)
        for member in first:
            member.close()
            start()
            await_members(insight, group, 3, old)
        time.sleep(2)
        assert insight.findings("-g", group, "--window", "1") == {}


@pytest.mark.full
def test_a_group_that_waits_for_an_open_transaction_is_stuck(broker, insight, pytestconfig):
    if pytestconfig.option.broker != "kafka":
        pytest.skip("ordlog's broker has no transactions")
    topic, group = broker.admin.create(1), unique("ledger")
    producer = insight.producer("payments", {"transactional.id": unique("payments")})
    producer.init_transactions()
    for end in [producer.commit_transaction, producer.abort_transaction, lambda: None]:
        producer.begin_transaction()
        producer.produce(topic, "event")
        producer.flush()
        end()
    with insight.member("reader", group, topic):
        await_members(insight, group, 1)
        assert "open transaction" in insight.await_finding("stuck", "-g", group, *SHORT)["cure"]
        producer.abort_transaction()
        await_value("the findings", lambda: insight.findings("-g", group, *SHORT), {})


def test_an_unreachable_cluster_is_not_healthy(insight):
    done = attempt(insight.program, "doctor", "-b", "127.0.0.1:1")
    assert (done.returncode, done.stdout) == (3, "")


def test_producers_that_hash_differently(broker, insight, named):
    topic = broker.admin.create(12)
    insight.write("wallet", topic, KEYS)
    insight.write("refunds", topic, KEYS[:50], {"enable.idempotence": True})
    finding = only(insight, "mixed-hashes", "-t", topic)
    assert culprits(finding) == named("refunds")
    assert "key acc-1 is in partitions 5, 9" in finding["evidence"]
    assert "partitioner=murmur2_random" in finding["cure"]


def test_one_key_in_several_partitions(broker, insight, named):
    topic = broker.admin.create(12)
    insight.write("wallet", topic, KEYS)
    by_hand = insight.producer("by-hand")
    by_hand.produce(topic, "event", "acc-1", partition=0)
    by_hand.flush()
    finding = only(insight, "split-keys", "-t", topic)
    assert (finding["evidence"], culprits(finding)) == (["key acc-1 is in partitions 0, 9"], named("by-hand"))


@pytest.mark.parametrize("before", [1, 12])
def test_a_growth_without_holds_is_a_finding_until_groups_have_read_what_came_before(
    broker, insight, pytestconfig, before
):
    settings = {} if pytestconfig.option.broker == "kafka" else {"ordered.growth": "false"}
    topic, group = broker.admin.create(before, settings), unique("balances")
    insight.write("wallet", topic, KEYS)
    broker.admin.commit(group, topic, {0: 0})
    broker.admin.grow(topic, 16)
    insight.write("wallet", topic, KEYS)
    assert f"placed under {before} partition" in only(insight, "split-keys", "-t", topic)["evidence"][-1]
    broker.admin.commit(group, topic, broker.admin.ends(topic))
    assert insight.findings("-t", topic) == {}


def test_null_keys_among_keyed_records(broker, insight, named):
    topic = broker.admin.create(12)
    insight.write("wallet", topic, KEYS)
    insight.write("importer", topic, [None] * 3)
    finding = only(insight, "null-keys", "-t", topic)
    assert culprits(finding) == named("importer")
    assert finding["evidence"][0].startswith("3 of the 603")


def test_pipelining_without_idempotence(broker, insight, named):
    topic = broker.admin.create(12)
    insight.write("wallet", topic, KEYS)
    insight.write("hasty", topic, KEYS, SAFE | {"enable.idempotence": False, "batch.num.messages": 5})
    finding = only(insight, "no-idempotence", "-t", topic)
    assert culprits(finding) == named("hasty")
    assert "enable.idempotence=true" in finding["cure"]


@pytest.mark.parametrize(
    "spellings", [('{"tenant":"a","order":1}', '{"order": 1, "tenant": "a"}'), ("123", struct.pack(">i", 123))]
)
def test_keys_that_differ_only_in_spelling(broker, insight, spellings):
    topic = broker.admin.create(12)
    insight.write("wallet", topic, [*KEYS, *spellings])
    assert spellings[0] in only(insight, "lookalike-keys", "-t", topic)["evidence"][0]


def test_a_hot_partition_and_its_keys(broker, insight):
    topic = broker.admin.create(12)
    insight.write("orders", topic, ("big" if i % 10 < 6 else f"t-{i % 200}" for i in range(10_000)))
    finding = only(insight, "hot-partition", "-t", topic)
    assert "62% of the keyed records" in finding["evidence"][0]
    assert "big (60%)" in finding["evidence"][1]


def test_too_few_keys(broker, insight):
    topic = broker.admin.create(12)
    insight.write("orders", topic, ["eu", "us", "asia"] * 200)
    assert "only 3 keys for 12 partitions" in only(insight, "few-keys", "-t", topic)["summary"]


def test_idle_members(broker, insight):
    topic, group = broker.admin.create(2), unique("crowd")
    with ExitStack() as members:
        for name in "abc":
            members.enter_context(insight.member(name, group, topic))
        await_members(insight, group, 3)
        assert culprits(only(insight, "idle-members", "-g", group)) == {"c"}


def test_an_uneven_range_assignment(broker, insight):
    topics, group = [broker.admin.create(3), broker.admin.create(3)], unique("ranges")
    with insight.member("a", group, *topics), insight.member("b", group, *topics):
        await_members(insight, group, 2)
        finding = only(insight, "uneven-assignment", "-g", group)
    assert (culprits(finding), "from 2 to 4 partitions" in finding["evidence"][0]) == ({"a"}, True)


@pytest.mark.parametrize(("assignor", "expected"), [("range", ["eager-rebalances"]), ("cooperative-sticky", [])])
def test_an_eager_rebalance_of_a_running_group(broker, insight, assignor, expected):
    topic, group = broker.admin.create(4), unique("eager")
    with insight.member("a", group, topic, partition_assignment_strategy=assignor):
        await_members(insight, group, 1)
        time.sleep(3)
        with insight.member("b", group, topic, partition_assignment_strategy=assignor):
            await_members(insight, group, 2)
            assert list(insight.findings("-g", group, *SHORT)) == expected


def test_repeated_rebalances(broker, insight):
    topic, group = broker.admin.create(4), unique("flapping")
    with insight.member("steady", group, topic):
        for _ in range(4):
            await_members(insight, group, 1)
            with insight.member("flapper", group, topic):
                await_members(insight, group, 2)
        assert culprits(insight.findings("-g", group)["repeated-rebalances"]) == {"flapper"}


def test_a_stuck_partition(broker, insight):
    topic, group = broker.admin.create(2), unique("stuck")
    producer = insight.producer("wallet")
    for partition, value in itertools.product([0, 1], ["event", "poison", "event"]):
        producer.produce(topic, "event" if partition == 0 else value, partition=partition)
    producer.flush()
    with insight.member("choking", group, topic):
        await_members(insight, group, 1)
        finding = insight.await_finding("stuck", "-g", group, *SHORT)
        (lag,) = insight.json("group", "lag", group, *SHORT)
    assert (culprits(finding), finding["severity"]) == ({"choking"}, "critical")
    assert f"consume {topic} -p 1 -o 1" in finding["cure"]
    assert [(row["lag"], row["verdict"]) for row in lag["partitions"]] == [(0, "ok"), (2, "stuck")]
    assert lag["partitions"][1]["seconds_behind"] >= 3


def test_lag_that_grows_and_then_shrinks(broker, insight):
    topic, group = broker.admin.create(1), unique("slow")
    producer = insight.producer("wallet")

    def write():
        for _ in range(10):
            producer.produce(topic, "event")
        producer.flush()

    def partition():
        return insight.json("group", "lag", group, *SHORT)[0]["partitions"][0]

    with insight.member("slow", group, topic, delay_s=0.05):
        await_members(insight, group, 1)
        with repeating(write, 0.05):
            assert culprits(insight.await_finding("growing-lag", "-g", group, *SHORT)) == {"slow"}
            assert partition()["trend"] > 0
            wait_for("a backlog", lambda: partition()["lag"] > 400)
        await_value("the verdict", lambda: partition()["verdict"], "catching_up")
        assert partition()["catch_up_seconds"] > 0
        assert insight.findings("-g", group, *SHORT) == {}


def test_retention_that_is_about_to_overtake_a_group_and_then_has(broker, insight):
    topic, group = broker.admin.create(1, {"retention.ms": str(3600_000)}), unique("absent")
    producer = insight.producer("wallet")
    for minutes in [55, 50, 1]:
        producer.produce(topic, "event", timestamp=int(1000 * (time.time() - 60 * minutes)))
    producer.flush()
    broker.admin.commit(group, topic, {0: 2})
    assert insight.findings("-g", group) == {}
    broker.admin.commit(group, topic, {0: 1})
    assert "retention.ms=14400000" in only(insight, "retention", "-g", group)["cure"]
    broker.admin.delete_records(topic, 2)
    assert "were deleted before" in only(insight, "retention", "-g", group)["summary"]


@pytest.mark.ordlog_only
def test_growth_holds_and_stragglers(broker, insight):
    topic, group = broker.admin.create(2), unique("held")
    stale = insight.producer("stale")

    def write(value):
        for key in KEYS:
            stale.produce(topic, value, key)
        stale.flush()

    write("poison")
    with insight.member("choking", group, topic):
        await_members(insight, group, 1)
        broker.admin.grow(topic, 4)
        write("event")
        await_members(insight, group, 1)
        findings = insight.findings("-t", topic)
    assert {rule: culprits(finding) for rule, finding in findings.items()} == {
        "growth-hold": {"choking"},
        "stragglers": {"stale"},
    }


def test_history_tells_who_came_and_went_and_what_moved(own_broker, own_insight, pytestconfig):
    own_broker.start()
    topic, group = own_broker.admin.create(4), unique("story")
    with own_insight.member("first", group, topic):
        await_members(own_insight, group, 1)
        with own_insight.member("second", group, topic):
            await_members(own_insight, group, 2)
        await_members(own_insight, group, 1)

    def moving():
        # A leader may also rejoin for fresh metadata, which moves nothing.
        return [report for report in own_insight.json("group", "history", group) if report["moved"]]

    await_value("rebalances", lambda: len(moving()), 4)
    history = moving()
    left = "gone" if pytestconfig.option.broker == "kafka" else "left"
    assert [
        (
            [(each["cause"], each["member"]["client_id"]) for each in report["triggers"]],
            report["moved"],
            report["paused"],
        )
        for report in history
    ] == [
        ([("joined", "first")], 4, 0),
        ([("joined", "second")], 2, 2),
        ([(left, "second")], 2, 2),
        ([(left, "first")], 4, 0),
    ]
    (move,) = history[1]["moves"]
    assert (move["partitions"], move["from"].split("-")[0], move["to"].split("-")[0]) == ([2, 3], "first", "second")
    if pytestconfig.option.broker != "kafka":
        assert history[2]["unowned_ms"] > 0
        for how in [signal.SIGKILL, signal.SIGTERM]:
            own_broker.restart(how)
            assert moving() == history


UNDER_REPLICATION = """
set -e
"$1" topics --bootstrap-server "$KAFKA_BROKERS" --create --topic orders --partitions 6 --replication-factor 3 >&2
"$0" doctor -b "$KAFKA_BROKERS" >&2
kill -STOP "$(cat "$KAFKA_PIDS/3")"
for _ in $(seq 30); do
  found=$("$0" doctor -b "$KAFKA_BROKERS" --json) || true
  if [[ $found == *under-replicated* && $found != *offline* ]]; then break; fi
  sleep 1
done
echo "$found"
"""


@pytest.mark.full
def test_under_replication_on_three_kafka_brokers(pytestconfig):
    script = ["bash", "-c", UNDER_REPLICATION, pytestconfig.option.ordlog, KAFKA]
    (finding,) = json.loads(output(f"{INTEROP.parent}/scripts/with-kafka", "3", *script))["findings"]
    assert (finding["rule"], finding["summary"]) == ("under-replicated", "6 partitions lack replicas")
    assert finding["cure"].startswith("Start broker 3")
