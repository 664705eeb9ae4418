"""Kafka Streams with exactly_once_v2."""

import subprocess
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from itertools import count
from signal import SIGKILL

import pytest

from harness import Record, await_value, wait_for
from harness.drivers import BUILD, java_command
from harness.insight import repeating
from harness.processes import MORTAL

WORDS = 20
# After a kill, Streams waits for sessions and transactions to expire, and then rebuilds its stores.
RECOVERY_PATIENCE_S = 240
# Kafka is slow to create 50 partitions for each, and to look for the transactions of killed instances.
KAFKA_SETTINGS = [
    "offsets.topic.num.partitions=3",
    "transaction.state.log.num.partitions=3",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms=1000",
]


class Application:
    """Two instances of drivers/streams, each with a state folder that outlives it."""

    def __init__(self, broker, cleanup):
        self._broker, self._cleanup = broker, cleanup
        self.source, self.target = broker.admin.create(4), broker.admin.create(4)
        self._instances = [self._launch(number) for number in range(2)]

    def _launch(self, number):
        state = self._broker.folder / f"state-{number}"
        state.mkdir(exist_ok=True)
        # RocksDB unpacks its library into the temporary folder, and a killed JVM leaves it there.
        java, *rest = java_command(BUILD / "streams", "CountByValue")
        arguments = [",".join(self._broker.addresses), "counter", self.source, self.target, str(state)]
        command = [*MORTAL, java, f"-Djava.io.tmpdir={state}", *rest, *arguments]
        instance = self._cleanup.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE))
        self._cleanup.callback(instance.kill)
        return instance

    def kill_and_replace(self, number):
        assert self._instances[number].poll() is None
        self._instances[number].kill()
        self._instances[number].wait()
        self._instances[number] = self._launch(number)

    def counts(self):
        """Each word's committed counts, in order."""
        counts = defaultdict(list)
        for record in self._broker.stored(self.target):
            counts[record.key].append(int(record.value))
        return counts

    def await_counts_of(self, records):
        wanted = Counter(record.value for record in records)

        def words_behind():
            # Reading everything without a pause would starve the JVMs.
            time.sleep(0.5)
            counts = self.counts()
            return sorted(word for word, total in wanted.items() if max(counts[word], default=0) < total)

        await_value("the words that are not counted yet", words_behind, [], RECOVERY_PATIENCE_S)


# A lone Kafka broker can fail this: after a restart it may complete an abort without writing the markers.
@pytest.mark.full
def test_counts_are_exact_while_instances_and_brokers_are_killed(own_broker):
    own_broker.settings += KAFKA_SETTINGS if own_broker.program == "kafka" else []
    own_broker.start()

    def kill_a_node():
        own_broker.stop_nodes(own_broker.nodes[-1:], SIGKILL)
        own_broker.start()

    with ExitStack() as cleanup:
        application = Application(own_broker, cleanup)
        producer, numbers = own_broker.producer("franz-go", application.source), count()

        def send():
            number = next(numbers)
            producer.send([Record(str(number), f"word-{number % WORDS}")])

        kills = [lambda: application.kill_and_replace(0), kill_a_node]
        kills += [lambda: application.kill_and_replace(1), own_broker.restart]
        with repeating(send, 0.01):
            wait_for("each word to be sent", lambda: len(producer.sent) >= WORDS)
            application.await_counts_of(list(producer.sent))
            for kill in kills:
                kill()
                application.await_counts_of(list(producer.sent))
        producer.finish()
        assert producer.errors() == []
        application.await_counts_of(producer.sent)

        totals = Counter(record.value for record in producer.sent)
        assert application.counts() == {word: list(range(1, total + 1)) for word, total in totals.items()}
