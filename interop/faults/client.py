"""A stock client's process, whose output is its history file."""

import json
import subprocess
import time
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Self

from harness.drivers import BUILD, java_command
from harness.processes import INTEROP, MORTAL
from harness.waiting import PATIENCE_S

from . import history


@cache
def _command(library: str) -> list[str]:
    if library == "java":
        return java_command(BUILD / "faults/java", "Client")
    return {
        "librdkafka": [f"{BUILD}/venv/bin/python", f"{INTEROP}/faults/clients/librdkafka.py"],
        "franz-go": [f"{BUILD}/faults/franz-go"],
    }[library]


class Client:
    def __init__(self, folder: Path, name: str, library: str, role: str, options: Mapping[str, object]) -> None:
        self.name, self._log = name, folder / f"{name}.log"
        events = history.file_of(folder, name)
        events.parent.mkdir(exist_ok=True)
        with events.open("wb") as output, self._log.open("wb") as log:
            command = [*MORTAL, *_command(library), role, json.dumps(options)]
            self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=output, stderr=log, bufsize=0)
        assert self._process.stdin
        self._input = self._process.stdin

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()
        self._input.close()

    def send(self, topic: str, partition: int, key: str, value: str | None) -> None:
        record = {"topic": topic, "partition": partition, "key": key, "value": value, "sent": time.monotonic_ns()}
        # A client's death is reported by `assert_alive`, with its log.
        with suppress(BrokenPipeError):
            self._input.write(json.dumps(record).encode() + b"\n")

    def assert_alive(self) -> None:
        assert self._process.poll() is None, f"{self.name} exited:\n{self._log.read_text()[-4000:]}"

    def finish(self) -> None:
        """Ends its input, upon which it completes its work."""
        self._input.close()
        status = self._process.wait(timeout=PATIENCE_S)
        assert status == 0, f"{self.name} exited with {status}:\n{self._log.read_text()[-4000:]}"
