"""ordlog's commands that look at a cluster, and librdkafka clients with any settings to stage faults for them."""

import json
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from threading import Event, Thread
from typing import Any

from confluent_kafka import Consumer, Producer

from .processes import attempt
from .waiting import wait_for

SAFE = {"enable.idempotence": True, "partitioner": "murmur2_random"}


class Insight:
    def __init__(self, program: str, address: str) -> None:
        self.program, self.address = program, address

    def json(self, *arguments: str) -> Any:
        done = attempt(self.program, *arguments, "-b", self.address, "--json")
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def findings(self, *arguments: str) -> dict[str, dict[str, Any]]:
        """By rule. Also checks the exit status against them."""
        done = attempt(self.program, "doctor", *arguments, "-b", self.address, "--json")
        assert done.stdout, done.stderr
        report = json.loads(done.stdout)
        severities = [{"warning": 1, "critical": 2}[finding["severity"]] for finding in report["findings"]]
        assert (done.returncode, report["unchecked"]) == (max(severities, default=0), [])
        assert all(finding["evidence"] and finding["cure"] for finding in report["findings"])
        return {finding["rule"]: finding for finding in report["findings"]}

    def await_finding(self, rule: str, *arguments: str) -> dict[str, Any]:
        found: dict[str, dict[str, Any]] = {}

        def appears() -> bool:
            found.update(self.findings(*arguments))
            return rule in found

        wait_for(f"the finding {rule}", appears)
        return found[rule]

    def producer(self, client_id: str, settings: dict[str, Any] = SAFE) -> Producer:
        return Producer({"bootstrap.servers": self.address, "client.id": client_id, "log_level": 2, **settings})

    def write(
        self, client_id: str, topic: str, keys: Iterable[str | bytes | None], settings: dict[str, Any] = SAFE
    ) -> None:
        producer = self.producer(client_id, settings)
        for key in keys:
            producer.produce(topic, "event", key)
        assert producer.flush(60) == 0

    def consumer(self, client_id: str, group: str, topics: list[str], settings: dict[str, Any]) -> Consumer:
        defaults = {
            "bootstrap.servers": self.address,
            "client.id": client_id,
            "group.id": group,
            "auto.offset.reset": "earliest",
            "enable.auto.offset.store": False,
            "auto.commit.interval.ms": 200,
            "heartbeat.interval.ms": 100,
            "log_level": 2,
        }
        consumer = Consumer(defaults | settings)
        consumer.subscribe(topics)
        return consumer

    @contextmanager
    def member(
        self, client_id: str, group: str, *topics: str, delay_s: float = 0, **settings: Any
    ) -> Iterator[Consumer]:
        """It takes `delay_s` for a record, and gets no further in a partition than the value `poison`."""
        dotted = {name.replace("_", "."): value for name, value in settings.items()}
        consumer, poisoned = self.consumer(client_id, group, list(topics), dotted), set()

        def step() -> None:
            if (record := consumer.poll(0.05)) is not None and not record.error():
                time.sleep(delay_s)
                if record.value() == b"poison":
                    poisoned.add(record.partition())
                if record.partition() not in poisoned:
                    consumer.store_offsets(record)

        try:
            with repeating(step):
                yield consumer
        finally:
            consumer.close()


@contextmanager
def repeating(step: Callable[[], object], pause_s: float = 0) -> Iterator[None]:
    """Calls `step` again and again on another thread."""
    stop = Event()

    def run() -> None:
        while not stop.wait(pause_s):
            step()

    thread = Thread(target=run, daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def culprits(finding: dict[str, Any]) -> set[str]:
    return {culprit["client_id"] for culprit in finding["culprits"]}
