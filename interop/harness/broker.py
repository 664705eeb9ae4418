"""One broker process, ordlog or Apache Kafka, and the ways to talk to it."""

import json
import signal
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

from .admin import Admin
from .drivers import Driver, Producer, ask
from .processes import KAFKA, MORTAL, attempt, free_address, listens, output
from .records import Record
from .waiting import PATIENCE_S, wait_for

# Clean-up runs often, so that tests need not wait minutes for it.
SETTINGS = ["log.cleaner.backoff.ms=200", "log.retention.check.interval.ms=200"]
# Waits that only Kafka has.
KAFKA_SETTINGS = ["log.initial.task.delay.ms=0", "group.initial.rebalance.delay.ms=0"]

AnyDriver = TypeVar("AnyDriver", bound=Driver)


class Broker:
    admin: Admin

    def __init__(self, program: str, folder: Path) -> None:
        self.folder, self.address = folder, free_address()
        self.data_dir, self.log = folder / "data", folder / "broker.log"
        self.log.touch()
        self.settings = list(SETTINGS)
        self.open_files: int | None = None
        self.http = free_address()
        self._program = [program, "serve"]
        if program == "kafka":
            self._program = [KAFKA, "serve", "--peer-listen", free_address()]
            self.settings += KAFKA_SETTINGS
        self._process: subprocess.Popen[bytes] | None = None
        self._drivers: list[Driver] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process:
            self.stop(signal.SIGKILL)

    @contextmanager
    def in_use(self) -> Iterator[None]:
        """Spans one test: ends its clients, and adds what the broker logged to a failure's report."""
        logged_before = self.log.stat().st_size
        yield
        while self._drivers:
            self._drivers.pop().kill()
        sys.stderr.write(self.log.read_bytes()[logged_before:][-4000:].decode(errors="replace"))

    def command(self, address: str) -> list[str]:
        limit = ["prlimit", f"--nofile={self.open_files}"] if self.open_files else []
        settings = [word for setting in self.settings for word in ("-X", setting)]
        if KAFKA not in self._program:
            settings += ["--http", self.http if address == self.address else "off"]
        return [*limit, *self._program, "--data-dir", str(self.data_dir), "--listen", address, *settings]

    def start(self) -> None:
        with self.log.open("ab") as log:
            self._process = process = subprocess.Popen([*MORTAL, *self.command(self.address)], stdout=log, stderr=log)
        wait_for("the broker's port", lambda: process.poll() is not None or listens(self.address))
        assert process.poll() is None, self.log.read_text()[-4000:]
        self.admin = Admin(self.address)
        wait_for("the broker to list itself", self.admin.node_ids)

    def start_if_down(self) -> None:
        """A broker that died in one test fails that test or the next, not all the rest."""
        died = self._process is not None and self._process.poll() is not None
        if died or self._process is None:
            self.start()
        assert not died, f"the broker exited by itself:\n{self.log.read_text()[-4000:]}"

    def stop(self, how: signal.Signals) -> int:
        """Returns the exit status."""
        assert self._process
        self._process.send_signal(how)
        status = self._process.wait(timeout=PATIENCE_S)
        self._process = None
        return status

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
        return output(KAFKA, name, *arguments.split(), "--bootstrap-server", self.address, stdin=stdin)

    def failing_tool(self, name: str, arguments: str) -> str:
        """All that a tool prints. Its exit status does not tell whether the broker refused."""
        done = attempt(KAFKA, name, *arguments.split(), "--bootstrap-server", self.address)
        return done.stdout + done.stderr


def _from_kcat(fields: dict[str, Any]) -> Record:
    flat = fields.get("headers", [])
    headers = tuple(zip(flat[::2], flat[1::2], strict=True))
    return Record(fields["key"], fields["payload"], headers, fields["partition"], fields["offset"], fields["ts"])
