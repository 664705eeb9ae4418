"""ordlog's command line and console, on a real Apache Kafka with TLS, logins and ACLs."""

import subprocess
import time
from contextlib import contextmanager
from dataclasses import replace

import pytest

from harness import await_value, cases, contents, wait_for
from harness.logins import WAYS
from harness.processes import MORTAL, attempt, free_address, listens, output, unique
from harness.secured import KAFKAS_SESSION_S, Secured

WITH_SASL = [way for way, (_, mechanism) in WAYS.items() if mechanism]


@pytest.fixture(scope="module")
def shared_kafka(pytestconfig, tmp_path_factory):
    with Secured("kafka", tmp_path_factory.mktemp("kafka"), pytestconfig.option.ordlog) as kafka:
        yield kafka


@pytest.fixture
def kafka(shared_kafka):
    shared_kafka.start_if_down()
    with shared_kafka.in_use():
        yield shared_kafka


@pytest.fixture
def ordlog(pytestconfig):
    return lambda arguments, login: [pytestconfig.option.ordlog, *arguments.split(), *login.flags()]


@contextmanager
def running(command, **streams):
    with subprocess.Popen([*MORTAL, *command], text=True, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


def client_with_rights(kafka, way):
    login, topic, group = kafka.add_user(way), kafka.admin.create(1), unique("billing")
    kafka.allow(login, f"--producer --consumer --topic {topic} --group {group}")
    return login, topic, group


def members_of(kafka, group):
    return {row["member"] for row in kafka.json(f"group describe {group}")["partitions"] if row["member"]}


@cases("way", WAYS, short="mtls")
def test_it_produces_and_consumes_in_a_group(kafka, way):
    login, topic, group = client_with_rights(kafka, way)
    values = [*map(str, range(1000)), "large" * 100_000]
    kafka.run(f"produce {topic}", login, stdin="\n".join(values) + "\n")
    assert [record.value for record in kafka.stored(topic)] == values
    assert kafka.run(f"consume {topic} -g {group} -e", login).split() == values
    assert kafka.admin.committed(group, topic) == {0: len(values)}


@cases("way", WITH_SASL, short="oauth")
def test_a_producer_and_a_consumer_outlive_their_logins(kafka, ordlog, tmp_path, way):
    login, topic, group = client_with_rights(kafka, way)
    printed, logged, sent = tmp_path / "printed", tmp_path / "logged", []
    with (
        printed.open("w") as out,
        logged.open("w") as log,
        running(ordlog(f"consume {topic} -g {group}", login), stdout=out, stderr=log) as consumer,
        running(ordlog(f"produce {topic}", login), stdin=subprocess.PIPE, stderr=log) as producer,
    ):

        def send_for(seconds):
            until = time.monotonic() + seconds
            while time.monotonic() < until:
                sent.append(str(len(sent)))
                print(sent[-1], file=producer.stdin, flush=True)
                time.sleep(0.02)
            await_value("the records", lambda: printed.read_text().split(), sent)

        send_for(0.1)
        members = members_of(kafka, group)
        send_for(2 * KAFKAS_SESSION_S)
        # This login runs out on an idle connection.
        time.sleep(1.2 * KAFKAS_SESSION_S)
        send_for(0.1)
        assert (len(members), members_of(kafka, group)) == (1, members)
        producer.stdin.close()
        consumer.terminate()
        assert (producer.wait(60), consumer.wait(60)) == (0, 0)
    assert kafka.admin.committed(group, topic) == {0: len(sent)}
    assert "WARN" not in logged.read_text()


@cases("way", ["plain", "scram256", "scram512"], short="scram256")
def test_it_names_a_wrong_password_and_a_missing_acl(kafka, ordlog, way):
    login, topic = kafka.add_user(way), kafka.admin.create(1)
    guessed = attempt(*ordlog("topic list", replace(login, password="a-wrong-guess")))
    assert (guessed.returncode, "authentication" in guessed.stderr) == (1, True), guessed.stderr
    refused = attempt(*ordlog(f"produce {topic}", login), stdin="refused\n")
    assert (refused.returncode, "TopicAuthorizationFailed" in refused.stderr) == (1, True), refused.stderr
    assert kafka.stored(topic) == []


def test_it_manages_kafkas_users_quotas_and_acls(kafka, ordlog):
    login, topic = kafka.add_user("scram512"), kafka.admin.create(1)
    kafka.run(f"user quota {login.user} --produce 1000000 --fetch 2000000")
    mechanisms = ["SCRAM-SHA-256", "SCRAM-SHA-512"]
    row = {"user": login.user, "mechanisms": mechanisms, "produce_quota": 1_000_000, "fetch_quota": 2_000_000}
    await_value("the user", lambda: kafka.user(login.user), row)
    described = kafka.tool("configs", f"--describe --entity-type users --entity-name {login.user}")
    assert all(text in described for text in [*mechanisms, "producer_byte_rate=1000000", "consumer_byte_rate=2000000"])

    def visible(login):
        done = attempt(*ordlog("topic list", login))
        return topic in done.stdout.split() if done.returncode == 0 else "refused"

    assert visible(login) is False
    kafka.allow(login, f"--producer --topic {topic}")
    assert f"User:{login.user}, host=*, operation=WRITE" in kafka.tool("acls", f"--list --topic {topic}")
    assert visible(login) is True
    kafka.run(f"acl remove {login.user}")
    await_value("the topic", lambda: visible(login), False)
    assert kafka.json(f"acl list {login.user}") == []

    renewed = replace(login, password="another-password")
    kafka.run(f"user password {login.user}", stdin=renewed.password)
    await_value("the passwords", lambda: (visible(login), visible(renewed)), ("refused", False))
    kafka.run(f"user quota {login.user} --produce none --fetch none")
    kafka.run(f"user delete {login.user}")
    await_value("the user's end", lambda: (kafka.user(login.user), visible(renewed)), (None, "refused"))


@cases("way", ["plain", "scram512"], short="scram512")
def test_its_console_shows_each_user_what_kafka_allows(kafka, ordlog, way):
    login, topic, _ = client_with_rights(kafka, way)
    hidden, address = kafka.admin.create(1, name=unique("hidden")), free_address()
    kafka.run(f"produce {topic}", stdin="an-order\n")
    # Visitors get nothing of the rights with which it was started.
    starter = kafka.root if way == "plain" else kafka.add_user(way)
    kafka.allow(starter, "--operation all --cluster --topic * --group *")
    with running(ordlog(f"console --http {address} --http-keystore {kafka.etc}/127.0.0.1.pem", starter)):
        wait_for("the console", lambda: listens(address) and kafka.https(address, "/ready")[0] == 200)
        for stranger in None, replace(login, password="a-wrong-guess"):
            assert kafka.https(address, "/api/overview", stranger)[0] == 401
        for path in "/api/overview", "/metrics":
            status, text = kafka.https(address, path, login)
            assert (status, f'"{topic}"' in text, hidden in text) == (200, True, False)
        assert "an-order" in kafka.https(address, f"/api/records?name={topic}", login)[1]
        assert kafka.https(address, f"/api/records?name={hidden}", login)[0] == 404


@pytest.mark.ordlog_only
@cases("way", ["mtls", "scram512"], short="scram512")
def test_it_copies_a_topic_between_secured_clusters(kafka, secured, ordlog, way):
    login, topic, group = kafka.add_user(way), kafka.admin.create(3), unique("billing")
    kafka.allow(login, f"--operation read,describe-configs --topic {topic}")
    kafka.allow(login, f"--operation describe --group {group}")
    kafka.run(f"produce {topic} -K :", stdin="".join(f"acc-{n}:{n}\n" for n in range(300)))
    kafka.admin.commit(group, topic, {0: 10, 1: 20, 2: 30})
    source = f"--from {login.address} --from-config {login.properties()}"
    output(*ordlog(f"topic copy {topic} {source} --quiet 1", secured.root))
    copies = sorted(tuple(line.split(":")) for line in secured.run(f"consume {topic} -e -K :").split())
    assert (len(copies), copies) == (300, sorted(contents(kafka.stored(topic))))
    assert secured.json(f"group describe {group}")["lag"] == 240
