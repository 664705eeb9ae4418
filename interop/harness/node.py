"""One broker process, ordlog or Apache Kafka."""

import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from .processes import KAFKA, MORTAL, free_address, listens
from .waiting import PATIENCE_S, wait_for


class Node:
    def __init__(self, program: str, number: int, folder: Path) -> None:
        self.program, self.id = program, number
        self.address, self.peer_address, self.http = free_address(), free_address(), free_address()
        self.data_dir, self.log = folder / f"data-{number}", folder / f"broker-{number}.log"
        self.log.touch()
        # Where this node dials each member, itself included.
        self.peers = {number: self.peer_address}
        # For ordlog: listeners in place of `address`, and a properties file.
        self.listeners: str | None = None
        self.config: Path | None = None
        # Words before its command, of a program that replaces itself with that command.
        self.wrapper: list[str] = []
        self._process: subprocess.Popen[bytes] | None = None
        self._logged_before_launch = 0

    def command(self, settings: Sequence[str], address: str) -> list[str]:
        words = [KAFKA if self.program == "kafka" else self.program, "serve"]
        words += ["--data-dir", str(self.data_dir), "--listen", self.listeners or address]
        if self.config:
            words += ["--config", str(self.config)]
        if self.program != "kafka":
            words += ["--http", self.http if address == self.address else "off"]
        if self.program == "kafka" or len(self.peers) > 1:
            peers = ",".join(f"{number}={dialled}" for number, dialled in sorted(self.peers.items()))
            words += ["--node-id", str(self.id), "--peer-listen", self.peer_address, "--peers", peers]
        return words + [word for setting in settings for word in ("-X", setting)]

    def launch(self, settings: Sequence[str], open_files: int | None = None) -> None:
        limit = ["prlimit", f"--nofile={open_files}"] if open_files else []
        command = [*MORTAL, *limit, *self.wrapper, *self.command(settings, self.address)]
        self._logged_before_launch = self.log.stat().st_size
        with self.log.open("ab") as log:
            self._process = subprocess.Popen(command, stdout=log, stderr=log)

    def await_ready(self) -> None:
        wait_for(f"node {self.id} to be ready", lambda: self.died() or self._ready())
        self.assert_alive()

    def _ready(self) -> bool:
        if self.program == "kafka":
            return listens(self.address)
        return "ordlog is ready on" in self.logged(self._logged_before_launch)

    def logged(self, since: int = 0) -> str:
        with self.log.open("rb") as log:
            log.seek(since)
            return log.read().decode(errors="replace")

    def launched(self) -> bool:
        return self._process is not None

    def in_proc(self) -> Path:
        """Its folder under /proc."""
        assert self._process
        return Path(f"/proc/{self._process.pid}")

    def died(self) -> bool:
        """Whether it has exited without being asked to."""
        return self._process is not None and self._process.poll() is not None

    def assert_alive(self) -> None:
        assert not self.died(), f"node {self.id} exited by itself:\n{self.logged()[-4000:]}"

    def send_signal(self, how: signal.Signals) -> None:
        assert self._process
        self._process.send_signal(how)

    def await_exit(self) -> int:
        assert self._process
        status = self._process.wait(timeout=PATIENCE_S)
        self._process = None
        return status
