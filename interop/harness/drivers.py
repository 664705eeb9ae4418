"""Running drivers: small programs around one client library each. ../README.md gives their contract."""

import json
import subprocess
import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from .processes import INTEROP, KAFKA, MORTAL, output
from .records import Record

BUILD = INTEROP / ".build"


def java_command(classes: Path, main: str) -> list[str]:
    jars = output(KAFKA, "classpath").strip()
    jvm = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]
    return ["java", *jvm, "-cp", f"{classes}:{jars}", main]


@cache
def command(client: str) -> list[str]:
    if client == "java":
        return java_command(BUILD / "java", "Driver")
    return {
        "librdkafka": [f"{BUILD}/venv/bin/python", f"{INTEROP}/drivers/librdkafka/driver.py"],
        "kafkajs": ["env", f"NODE_PATH={BUILD}/node/node_modules", "node", f"{INTEROP}/drivers/kafkajs/driver.js"],
        "franz-go": [f"{BUILD}/franz-go"],
    }[client]


def ask(client: str, role: str, options: Mapping[str, object]) -> dict[str, Any]:
    """Runs a driver in a role that takes no input, and merges its reports."""
    lines = output(*command(client), role, json.dumps(options)).splitlines()
    return {name: value for line in lines for name, value in json.loads(line).items()}


class Driver:
    """A driver's process, and the reports that it has printed."""

    def __init__(self, client: str, role: str, options: Mapping[str, object]) -> None:
        self.client = client
        self.reports: list[dict[str, Any]] = []
        self.process = subprocess.Popen(
            [*MORTAL, *command(client), role, json.dumps(options)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
        )
        assert self.process.stdin
        assert self.process.stdout
        self._input, self._output = self.process.stdin, self.process.stdout
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self) -> None:
        with self._output:
            for line in self._output:
                # A killed driver may leave half a line.
                if line.endswith("\n"):
                    self.reports.append(json.loads(line))

    def finish(self) -> None:
        """Ends its input, upon which it completes its work and closes its client."""
        self._input.close()
        status = self.process.wait(timeout=120)
        self._reader.join()
        assert status == 0, f"{self.client} exited with {status}; its last reports: {self.reports[-3:]}"

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


class Producer(Driver):
    def __init__(self, client: str, options: Mapping[str, object]) -> None:
        super().__init__(client, "produce", {"codec": "none", "acks": -1, **options})
        self.sent: list[Record] = []

    def send(self, records: Iterable[Record]) -> None:
        for record in records:
            self.sent.append(record)
            self._input.write(json.dumps(vars(record)) + "\n")
        self._input.flush()

    def errors(self) -> list[str]:
        return [report["error"] for report in self.reports if "error" in report]

    def acknowledged(self) -> list[Record]:
        """In the order of sending, each with the position that the client reported."""
        return [
            replace(self.sent[report["index"]], partition=report["partition"], offset=report["offset"])
            for report in sorted(self.reports, key=lambda report: report["index"])
            if "error" not in report
        ]


class Member(Driver):
    def __init__(self, client: str, options: Mapping[str, object]) -> None:
        super().__init__(client, "consume", options)

    def owned(self) -> set[int]:
        partitions: set[int] = set()
        for report in list(self.reports):
            partitions -= set(report.get("revoked", []))
            partitions |= set(report.get("assigned", []))
        return partitions

    def revoked(self, since: int) -> list[int]:
        """The partitions that it was told to give up, after its first `since` reports."""
        return sorted(partition for report in self.reports[since:] for partition in report.get("revoked", []))

    def fenced(self) -> bool:
        return {"fenced": True} in self.reports
