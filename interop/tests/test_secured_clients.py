"""Stock clients on an ordlog with TLS, logins and ACLs."""

import json
import random
import signal
import subprocess
from dataclasses import replace

import pytest

from harness import CLIENTS, Group, Record, cases, contents, events, wait_for
from harness.drivers import command
from harness.logins import WAYS
from harness.processes import MORTAL, attempt, output, unique

pytestmark = pytest.mark.ordlog_only

ALL_CLIENTS = [*CLIENTS, "kcat"]
# What each client says of a wrong password, of a topic that it may not write, and of a group that it may not join.
REFUSALS = {
    "java": ("SaslAuthenticationException", "TopicAuthorizationException", "GroupAuthorizationException"),
    "librdkafka": ("SASL authentication error", "TOPIC_AUTHORIZATION_FAILED", "GROUP_AUTHORIZATION_FAILED"),
    "kafkajs": ("KafkaJSSASLAuthenticationError", "TOPIC_AUTHORIZATION_FAILED", "Group authorization failed"),
    "franz-go": ("SASL_AUTHENTICATION_FAILED", "TOPIC_AUTHORIZATION_FAILED", "GROUP_AUTHORIZATION_FAILED"),
    # For the group, it shows the broker's own words.
    "kcat": ("SASL authentication error", "Topic authorization failed", "response error: Authorization failed"),
}


def produce(secured, client, login, topic, records):
    if client == "kcat":
        lines = "".join(f"{record.key}:{record.value}\n" for record in records)
        output(*login.kcat(), "-P", "-t", topic, "-K", ":", stdin=lines)
    else:
        secured.produce(client, topic, records, **login.options(client))


def consume(secured, client, login, group, wanted):
    if client == "kcat":
        lines = output(*login.kcat(), "-G", group.name, *KCAT_MEMBER, group.topic).splitlines()
        return [Record(*line.split(":")) for line in lines]
    member = group.join(client, **login.options(client))
    group.await_all(wanted)
    member.finish()
    return group.processed()


KCAT_MEMBER = ["-e", "-q", "-K", ":", "-X", "auto.offset.reset=earliest", "-X", "check.crcs=true"]
MATRIX = [(client, way) for client in ALL_CLIENTS for way in WAYS if way != "oauth"]


@cases("client,way", MATRIX, short=("java", "scram512"))
def test_a_user_with_the_usual_rights_produces_and_consumes_across_a_restart(secured, client, way):
    login, topic = secured.add_user(way), secured.create(6)
    before, after = Group(secured, topic), Group(secured, topic)
    secured.allow(login, f"--producer --consumer --topic {topic} --group {before.name} --group {after.name}")
    # Each is alone in its partition, since KafkaJS would put two in a batch beyond the limit.
    large = [Record(f"large-{n}", random.Random(n).randbytes(100_000 + 70_001 * n).hex(), (), n) for n in range(5)]
    sent = events(20, range(10)) + large + events(20, range(10, 20))
    produce(secured, client, login, topic, sent)
    assert contents(consume(secured, client, login, before, sent)) == contents(sent)

    secured.restart(signal.SIGTERM)
    described = secured.json(f"group describe {before.name}")
    assert (described["lag"], bool(described["partitions"])) == (0, True)
    assert contents(consume(secured, client, login, after, sent)) == contents(sent)


def await_complaint(secured, client, login, role, group, complaint):
    """Some clients give up and some go on trying, so this reads all that one prints."""
    if client == "kcat":
        mode = ["-P", "-t", group.topic] if role == "produce" else ["-G", group.name, group.topic]
        words = [*login.kcat(), *mode]
    else:
        options = group.options | {"codec": "none", "acks": -1} | login.options(client)
        if client == "librdkafka":
            options["settings"]["log_level"] = 3
        words = [*command(client), role, json.dumps(options)]
    log = secured.folder / unique("complaints")
    with (
        log.open("wb") as file,
        subprocess.Popen([*MORTAL, *words], stdin=subprocess.PIPE, stdout=file, stderr=file, text=True) as process,
    ):
        try:
            if role == "produce":
                process.stdin.write(json.dumps(vars(Record("key", "refused"))) + "\n")
                process.stdin.close()
            wait_for(complaint, lambda: complaint in log.read_text() or process.poll() is not None)
        finally:
            process.kill()
            print(log.read_text()[-2000:])
    assert complaint in log.read_text()


@cases(
    "client,way",
    [(client, way) for client in ALL_CLIENTS for way in ["plain", "scram256"]],
    short=("kafkajs", "plain"),
)
def test_a_wrong_password_is_the_clients_own_authentication_error(secured, client, way):
    login, topic = secured.add_user(way), secured.create(1)
    secured.allow(login, f"--producer --topic {topic}")
    guesser = replace(login, password="a-wrong-guess")
    await_complaint(secured, client, guesser, "produce", Group(secured, topic), REFUSALS[client][0])
    assert secured.run(f"consume {topic} -e") == ""


@cases("client", ALL_CLIENTS, short="librdkafka")
def test_a_missing_acl_is_the_clients_own_authorization_error(secured, client):
    login, topic = secured.add_user("scram512"), secured.create(1)
    secured.run(f"produce {topic}", stdin="secret\n")
    secured.allow(login, f"--operation read --topic {topic}")
    # Without a right to write anything, an idempotent producer would be refused its id first.
    secured.allow(login, f"--producer --topic {unique('other')}")
    group, (_, no_topic, no_group) = Group(secured, topic), REFUSALS[client]
    await_complaint(secured, client, login, "produce", group, no_topic)
    await_complaint(secured, client, login, "consume", group, no_group)
    assert (secured.run(f"consume {topic} -e"), group.processed()) == ("secret\n", [])


def test_mutual_tls_refuses_a_client_without_a_certificate(secured):
    login = secured.add_user("mtls")
    assert attempt(*login.kcat(), "-L").returncode == 0
    refused = attempt(*replace(login, way="tls").kcat(), "-L", "-m", "1")
    assert (refused.returncode, refused.stdout) == (1, "")
