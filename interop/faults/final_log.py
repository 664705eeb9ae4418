"""What a read_committed reader finds in the topics once a run is over."""

import subprocess
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from harness.processes import MORTAL

from .plan import COMPACTED, partition_name

READ_TIMEOUT_S = 600


def save_final_log(folder: Path, addresses: Sequence[str], topics: Iterable[str]) -> None:
    settings = ["-X", "check.crcs=true", "-X", "isolation.level=read_committed", "-X", "fetch.wait.max.ms=20"]
    kcat = [*MORTAL, "kcat", "-C", "-e", "-q", "-b", ",".join(addresses), "-f", r"%t\t%p\t%o\t%k\t%s\n", *settings]
    with (folder / "final.tsv").open("wb") as file:
        for topic in topics:
            subprocess.run([*kcat, "-t", topic], stdout=file, check=True, timeout=READ_TIMEOUT_S)


@dataclass
class Partition:
    offsets: "array[int]" = field(default_factory=lambda: array("q"))
    values: list[str] = field(default_factory=list)

    def index_of(self, offset: int) -> int | None:
        index = bisect_left(self.offsets, offset)
        return index if index < len(self.offsets) and self.offsets[index] == offset else None


class FinalLog:
    def __init__(self, folder: Path) -> None:
        self.partitions: dict[str, Partition] = defaultdict(Partition)
        # For each partition of the compacted topic, the offset and value of each key that is not deleted.
        self.live_keys: dict[str, dict[str, tuple[int, str]]] = defaultdict(dict)
        with (folder / "final.tsv").open() as file:
            for line in file:
                # The workload writes no empty value, so that is a tombstone.
                topic, number, offset, key, value = line.removesuffix("\n").split("\t")
                name = partition_name(topic, int(number))
                self.partitions[name].offsets.append(int(offset))
                self.partitions[name].values.append(value)
                if topic == COMPACTED and value:
                    self.live_keys[name][key] = int(offset), value
                elif topic == COMPACTED:
                    self.live_keys[name].pop(key, None)
