"""What a test calls the broker, be it one node or three, and the ways to talk to it."""

import json
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from .admin import Admin
from .cluster import Cluster
from .drivers import Driver, Producer, ask
from .processes import KAFKA, attempt, output
from .records import Record

AnyDriver = TypeVar("AnyDriver", bound=Driver)


class Broker(Cluster):
    admin: Admin

    def __init__(self, program: str, folder: Path, size: int = 1) -> None:
        super().__init__(program, folder, size)
        # Clients find the other nodes through the first.
        first = self.nodes[0]
        self.address, self.http, self.data_dir = first.address, first.http, first.data_dir
        self._drivers: list[Driver] = []

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Spans one test: ends its clients, and adds what the nodes logged to a failure's report."""
        logged_before = [node.log.stat().st_size for node in self.nodes]
        yield
        while self._drivers:
            self._drivers.pop().kill()
        for node, since in zip(self.nodes, logged_before, strict=True):
            sys.stderr.write(f"--- node {node.id}\n{node.logged(since)[-4000:]}")

    def start(self) -> None:
        self.start_nodes([node for node in self.nodes if node.died() or not node.launched()])
        self.await_in_sync()
        self.admin = Admin(self.addresses)

    def start_if_down(self) -> None:
        """A node that died in one test fails that test or the next, not all the rest."""
        last_words = {node.id: node.logged()[-4000:] for node in self.nodes if node.died()}
        if last_words or not all(node.launched() for node in self.nodes):
            self.start()
        assert not last_words, "".join(f"node {node} exited by itself:\n{text}" for node, text in last_words.items())

    def stop(self, how: signal.Signals) -> int:
        """Stops all nodes at once, and returns the worst exit status."""
        return max(self.stop_nodes(self.nodes, how), key=abs)

    def restart(self, how: signal.Signals = signal.SIGKILL) -> None:
        self.stop(how)
        self.start()

    def adopt(self, driver: AnyDriver) -> AnyDriver:
        """The driver is killed when the test ends."""
        self._drivers.append(driver)
        return driver

    def producer(self, client: str, topic: str, **options: object) -> Producer:
        return self.adopt(Producer(client, {"broker": self.address, "topic": topic, **options}))

    def produce(self, client: str, topic: str, records: Sequence[Record], **options: object) -> list[Record]:
        """Returns the records with their positions, once all are acknowledged."""
        producer = self.producer(client, topic, **options)
        producer.send(records)
        producer.finish()
        assert producer.errors() == []
        assert len(producer.reports) == len(records)
        return producer.acknowledged()

    def ask(self, client: str, role: str, **options: object) -> dict[str, Any]:
        return ask(client, role, {"broker": self.address, **options})

    def kcat(self, *args: str, stdin: str = "") -> str:
        return output("kcat", "-b", self.address, *args, stdin=stdin)

    def stored(self, topic: str, start: str = "beginning") -> list[Record]:
        """What kcat reads from `start` to the end, with checksums verified."""
        settings = ["-X", "check.crcs=true", "-X", "fetch.wait.max.ms=20"]
        lines = self.kcat("-C", "-t", topic, "-o", start, "-e", "-q", "-J", *settings).splitlines()
        return [_from_kcat(json.loads(line)) for line in lines]

    def tool(self, name: str, arguments: str, stdin: str = "") -> str:
        """Runs one of Kafka's command-line tools. The arguments are split at spaces."""
        own, server = arguments.split(), ["--bootstrap-server", self.address]
        # One tool wants the server before its subcommand, and another after it.
        return output(KAFKA, name, *(server + own if name == "transactions" else own + server), stdin=stdin)

    def failing_tool(self, name: str, arguments: str) -> str:
        """All that a tool prints. Its exit status does not tell whether the broker refused."""
        done = attempt(KAFKA, name, *arguments.split(), "--bootstrap-server", self.address)
        return done.stdout + done.stderr


def _from_kcat(fields: dict[str, Any]) -> Record:
    flat = fields.get("headers", [])
    headers = tuple(zip(flat[::2], flat[1::2], strict=True))
    return Record(fields["key"], fields["payload"], headers, fields["partition"], fields["offset"], fields["ts"])
