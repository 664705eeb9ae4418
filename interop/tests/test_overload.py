"""5,000 connections that misbehave at once, on one ordlog with its default settings. It prints what it measured."""

import itertools
import random
import signal
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from harness import Broker, Group, Record, cases, wait_for
from harness.crowd import Crowd, fetch_request, metadata_request, most_open_files, produce_request, start_of_request
from harness.insight import repeating
from harness.logins import Login
from harness.memory import memory_cap, peak_resident_bytes
from harness.processes import free_address
from harness.secured import write_certificates

pytestmark = pytest.mark.ordlog_only

MEMORY_BYTES = 512_000_000
CONNECTIONS, GIANTS, SHORTEST_S = 5000, 4, 10
MAX_REQUEST_BYTES = 100 << 20
# Java's request.timeout.ms, after which it gives a connection up.
LONGEST_PAUSE_S = 30


@pytest.fixture
def capped(pytestconfig, tmp_path):
    with (
        most_open_files() as limit,
        memory_cap(MEMORY_BYTES) as wrapper,
        Broker(pytestconfig.option.broker, tmp_path) as broker,
        broker.in_use(),
    ):
        assert limit > 2 * CONNECTIONS, "the hard limit of open files is too low"
        broker.settings, broker.nodes[0].wrapper = [], wrapper
        yield broker


def fill(broker, partitions, records, value_bytes):
    topic = broker.admin.create(partitions)
    broker.produce("franz-go", topic, [Record(None, "x" * value_bytes, (), n % partitions) for n in range(records)])
    return topic


def scripts(in_files, in_memory):
    # Each asks several times over, so that its replies outgrow the socket's buffers.
    unread = [fetch_request(in_memory, range(8)) * 3] * 1500 + [fetch_request(in_files, range(400)) * 3] * 1000
    unread += [metadata_request() * 8] * 800
    half_sent = {4_000: 704, 40_000: 600, 300_000: 200, 1_000_000: 60, 3_000_000: 30, 6_000_000: 6}
    stopped = [script for size, count in half_sent.items() for script in [start_of_request(size, size // 2)] * count]
    oversized = [start_of_request(MAX_REQUEST_BYTES + 1, 50_000), start_of_request(2**31 - 1, 50_000)] * 50
    mixed = unread + stopped + oversized
    random.Random(1).shuffle(mixed)
    return mixed


class Pauses:
    """The longest time for which a count has stood still."""

    def __init__(self, count):
        self._count, self._last, self._since, self.longest = count, count(), time.monotonic(), 0

    def look(self):
        count, now = self._count(), time.monotonic()
        self.longest = max(self.longest, now - self._since)
        if count != self._last:
            self._last, self._since = count, now


class Ordinary:
    """A producer of records of one size, and a consumer of them."""

    def __init__(self, broker, value_bytes, options):
        self.topic, self._value_bytes, self._serial = broker.admin.create(3), value_bytes, itertools.count()
        self.producer, self.group = broker.producer("librdkafka", self.topic, **options), Group(broker, self.topic)
        self.member = self.group.join("librdkafka", **options)
        self.send()
        self.group.await_all(self.producer.sent)

    def watch(self):
        self.pauses = [Pauses(self.acknowledged), Pauses(lambda: self.group.journal.stat().st_size)]

    def send(self):
        number = next(self._serial)
        self.producer.send([Record(f"acc-{number}", str(number).zfill(self._value_bytes))])

    def acknowledged(self):
        return len(self.producer.reports)

    def look(self):
        for pauses in self.pauses:
            pauses.look()

    def assert_nothing_lost(self, broker):
        self.producer.finish()
        assert (self.producer.errors(), self.acknowledged()) == ([], len(self.producer.sent))
        placed = sorted(record.placed for record in self.producer.acknowledged())
        assert sorted(record.placed for record in broker.stored(self.topic)) == placed
        assert sorted({record.placed for record in self.group.await_all(self.producer.sent)}) == placed


@cases("transport", ["plain", "tls"], short="plain")
def test_it_stays_small_and_serves_ordinary_clients(pytestconfig, capsys, capped, transport):
    (node,), address, tls, options = capped.nodes, capped.address, None, {}
    if transport == "tls":
        login = Login("tls", free_address(), capped.folder / "etc", "ANONYMOUS")
        address, options = login.address, login.options("librdkafka")
        capped.settings = write_certificates(pytestconfig.option.ordlog, login.folder)
        node.listeners = f"PLAINTEXT://{capped.address},SSL://{address}"
        tls = ssl.create_default_context(cafile=login.authority)
    capped.start()
    in_files = fill(capped, 400, 1600, 20_000)
    # A restart leaves those records in files alone.
    capped.restart(signal.SIGTERM)
    in_memory, for_giants = fill(capped, 8, 320, 100_000), capped.admin.create(100)
    small, large = Ordinary(capped, 100, options), Ordinary(capped, 300_000, options)
    capped.admin.create(5000)
    crowd_scripts, giant = scripts(in_files, in_memory), produce_request(for_giants, 100, 1_040_000)
    assert 0.99 * MAX_REQUEST_BYTES < len(giant) < MAX_REQUEST_BYTES
    before = peak_resident_bytes(node)

    def report():
        node.assert_alive()
        pauses = [round(pauses.longest, 1) for ordinary in (small, large) for pauses in ordinary.pauses]
        with capsys.disabled():
            print(
                f"\n{transport}, {'with' if node.wrapper else 'without'} a cap: "
                f"a peak of {peak_resident_bytes(node) / 1e6:.0f} MB, from {before / 1e6:.0f} MB. Longest pauses of "
                f"producer and consumer: {pauses[:2]} s with small records, {pauses[2:]} s with large ones."
            )

    with Crowd(int(address.split(":")[1]), tls) as crowd, ExitStack() as threads:
        threads.callback(report)
        for ordinary, pause_s in (small, 0.02), (large, 0.2):
            ordinary.watch()
            threads.enter_context(repeating(ordinary.send, pause_s))
            threads.enter_context(repeating(ordinary.look, 0.02))
        crowd.connect(crowd_scripts)
        sockets = sum(file.is_socket() for file in (node.in_proc() / "fd").iterdir())
        assert sockets >= len(crowd_scripts) == CONNECTIONS
        threads.enter_context(repeating(crowd.push))
        giants = threads.enter_context(ThreadPoolExecutor(GIANTS)).map(crowd.insist, [giant] * GIANTS)
        time.sleep(SHORTEST_S)
        node.assert_alive()
        tries = sum(giants)
        sent = [(ordinary, len(ordinary.producer.sent)) for ordinary in (small, large)]
        wait_for("the ordinary producers", lambda: all(ordinary.acknowledged() >= count for ordinary, count in sent))

    small.assert_nothing_lost(capped)
    large.assert_nothing_lost(capped)
    assert all(GIANTS <= end <= tries for end in capped.admin.ends(for_giants).values())
    assert peak_resident_bytes(node) < MEMORY_BYTES
    assert max(pauses.longest for ordinary in (small, large) for pauses in ordinary.pauses) < LONGEST_PAUSE_S
