"""ACLs, users and quotas on ordlog, through Kafka's tools and through its own."""

import re
import time
from dataclasses import replace

import pytest
from confluent_kafka import OFFSET_BEGINNING, Consumer, Producer, TopicPartition

from harness import await_value, cases, wait_for
from harness.logins import PASSWORD
from harness.processes import attempt, unique

pytestmark = pytest.mark.ordlog_only

FIELDS = ["type", "name", "pattern", "permission", "operation", "host"]


def own_acls(secured, user):
    return {tuple(row[field].upper() for field in FIELDS) for row in secured.json(f"acl list {user}")}


def kafkas_acls(secured, user):
    found = set()
    for part in secured.root_tool("acls", f"--list --principal User:{user}").upper().split("RESOURCEPATTERN")[1:]:
        resource = re.search(r"RESOURCETYPE=(\w+), NAME=(\S+), PATTERNTYPE=(\w+)", part).groups()
        for host, operation, permission in re.findall(r"HOST=(\S+), OPERATION=(\w+), PERMISSIONTYPE=(\w+)", part):
            found.add((*resource, permission, operation, host))
    return found


def test_kafka_acls_and_ordlog_acl_see_and_remove_each_others_work(secured):
    user = unique("shop")
    secured.root_tool("acls", f"--add --allow-principal User:{user} --consumer --topic orders --group billing")
    secured.run(f"acl deny {user} --operation delete --topic pay. --prefixed --host 127.0.0.9")
    theirs = {
        ("TOPIC", "ORDERS", "LITERAL", "ALLOW", "READ", "*"),
        ("TOPIC", "ORDERS", "LITERAL", "ALLOW", "DESCRIBE", "*"),
        ("GROUP", "BILLING", "LITERAL", "ALLOW", "READ", "*"),
    }
    ours = {("TOPIC", "PAY.", "PREFIXED", "DENY", "DELETE", "127.0.0.9")}
    assert own_acls(secured, user) == kafkas_acls(secured, user) == theirs | ours

    denial = f"--deny-principal User:{user} --deny-host 127.0.0.9 --operation Delete"
    secured.root_tool("acls", f"--remove --force {denial} --topic pay. --resource-pattern-type prefixed")
    assert own_acls(secured, user) == theirs
    secured.run(f"acl remove {user}")
    assert kafkas_acls(secured, user) == set()


@pytest.mark.full
def test_kafka_configs_and_ordlog_user_see_and_remove_each_others_users(secured):
    theirs, ours = secured.login("scram256", unique("shop")), secured.add_user("scram512")

    def configs(login, arguments):
        return secured.root_tool("configs", f"--entity-type users --entity-name {login.user} {arguments}")

    def gets_in(login):
        return attempt(*login.kcat(), "-L", "-m", "2").returncode == 0

    configs(theirs, f"--alter --add-config SCRAM-SHA-256=[iterations=8192,password={PASSWORD}]")
    assert secured.user(theirs.user)["mechanisms"] == ["SCRAM-SHA-256"]
    assert "SCRAM-SHA-256=iterations=8192" in configs(theirs, "--describe")
    assert [gets_in(replace(theirs, way=way)) for way in ["scram256", "plain", "scram512"]] == [True, True, False]
    assert sorted(re.findall(r"SCRAM-SHA-\d+", configs(ours, "--describe"))) == ["SCRAM-SHA-256", "SCRAM-SHA-512"]

    configs(ours, "--alter --delete-config SCRAM-SHA-512")
    assert (secured.user(ours.user)["mechanisms"], gets_in(ours)) == (["SCRAM-SHA-256"], False)
    secured.run(f"user delete {theirs.user}")
    listed = secured.root_tool("configs", "--entity-type users --describe")
    assert (f"'{ours.user}'" in listed, f"'{theirs.user}'" in listed, gets_in(theirs)) == (True, False, False)


def test_kafka_configs_and_ordlog_user_see_and_remove_each_others_quotas(secured):
    user = secured.add_user("scram512").user

    def configs(arguments):
        return secured.root_tool("configs", f"--entity-type users --entity-name {user} {arguments}")

    def own_quotas():
        return [secured.user(user)[name] for name in ["produce_quota", "fetch_quota"]]

    configs("--alter --add-config producer_byte_rate=1000")
    secured.run(f"user quota {user} --fetch 2000")
    assert own_quotas() == [1000, 2000]
    assert dict(re.findall(r"(\w+)_byte_rate=(\d+)", configs("--describe"))) == {"producer": "1000", "consumer": "2000"}
    configs("--alter --delete-config consumer_byte_rate")
    assert own_quotas() == [1000, None]
    secured.run(f"user quota {user} --produce none")
    assert own_quotas() == [None, None]


RECORDS, RECORD_BYTES, QUOTA = 1000, 10_000, 20_000


class Greedy:
    """A librdkafka client that moves all the records as fast as it may."""

    def __init__(self, login, direction, topic):
        self.moved, self.throttles = 0, []
        settings = login.librdkafka() | {"throttle_cb": lambda event: self.throttles.append(event.throttle_time)}
        if direction == "produce":
            self._client = Producer(settings | {"batch.size": 5 * RECORD_BYTES, "on_delivery": self._count})
            for _ in range(RECORDS):
                self._client.produce(topic, bytes(RECORD_BYTES), partition=0)
        else:
            self._client = Consumer(settings | {"group.id": topic, "max.partition.fetch.bytes": 5 * RECORD_BYTES})
            self._client.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])

    def _count(self, error, _):
        assert error is None
        self.moved += 1

    def work(self):
        while record := self._client.poll(0.05):
            if isinstance(self._client, Consumer):
                self._count(record.error(), record)
        return self.moved

    def close(self):
        if isinstance(self._client, Producer):
            self._client.purge()
        self._client = None


@cases("direction", ["produce", "fetch"], short="produce")
def test_a_quota_holds_a_greedy_user_and_no_other(secured, direction):
    topic, limited, free = secured.create(1), secured.add_user("scram512"), secured.add_user("scram512")
    for login in limited, free:
        secured.allow(login, f"--producer --consumer --topic {topic} --group {topic}")
    secured.run(f"user quota {limited.user} --{direction} {QUOTA}")
    if direction == "fetch":
        await_value("the records", Greedy(free, "produce", topic).work, RECORDS)

    began, greedy = time.monotonic(), Greedy(limited, direction, topic)
    wait_for("a throttle time", lambda: greedy.work() and any(greedy.throttles))
    other = Greedy(free, direction, topic)
    await_value("the other user's records", other.work, RECORDS)
    assert not any(other.throttles)
    # librdkafka only reports a throttle time, so it is the broker that holds it. Kafka allows a burst of 11 seconds.
    moved_bytes = greedy.work() * RECORD_BYTES
    assert time.monotonic() - began > moved_bytes / QUOTA / 2 - 11
    assert greedy.moved < RECORDS
    greedy.close()
    other.close()
