"""A run's history: a file of events for each source, stamped by the machine's monotonic clock."""

import heapq
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Event = dict[str, Any]


def file_of(folder: Path, source: str) -> Path:
    return folder / "history" / f"{source}.jsonl"


def record(folder: Path, kind: str, **fields: object) -> None:
    """Adds an event of the run itself."""
    with file_of(folder, "run").open("a") as file:
        print(json.dumps({"kind": kind, "at": time.monotonic_ns(), **fields}), file=file)


class History:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._positions: dict[Path, int] = {}

    def new_events(self) -> Iterator[Event]:
        """What has been added since the last call, in order of time."""
        files = sorted((self._folder / "history").glob("*.jsonl"))
        return heapq.merge(*map(self._read_on, files), key=lambda event: event["at"])

    def _read_on(self, path: Path) -> Iterator[Event]:
        source = path.stem
        with path.open("rb") as file:
            position = file.seek(self._positions.get(path, 0))
            for line in file:
                # Its writer is in the middle of this line, or was killed there.
                if not line.endswith(b"\n"):
                    break
                position += len(line)
                yield json.loads(line) | {"source": source}
        self._positions[path] = position
