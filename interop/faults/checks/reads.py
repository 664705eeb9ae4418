"""Consumers see only what the log finally holds, skip nothing, and never go back beyond their commit."""

from collections import defaultdict
from dataclasses import dataclass

from ..final_log import FinalLog
from ..history import Event
from ..plan import COPIES, partition_name
from .verdict import Verdict


@dataclass
class _Reader:
    last_offset: int = -1
    committed: int = 0
    records_passed: int = 0


class Reads:
    def __init__(self, verdict: Verdict, final: FinalLog) -> None:
        self._verdict, self._final = verdict, final
        self._readers: dict[tuple[str, str], _Reader] = defaultdict(_Reader)

    def see(self, event: Event) -> None:
        if event["kind"] == "read":
            self._see_read(event)
        elif event["kind"] == "committed":
            for name, offset in event["offsets"].items():
                self._readers[event["group"], name].committed = offset
        elif event["kind"] == "reset":
            self._verdict.violation("consumer reset", f"{event['source']}: {event['error']}")

    def _see_read(self, event: Event) -> None:
        name, offset = partition_name(event["topic"], event["partition"]), event["offset"]
        reader, log = self._readers[event["group"], name], self._final.partitions[name]
        claim = f"{event['group']} read {event['value']!r} at {name}@{offset}"
        if offset <= reader.last_offset and offset < reader.committed:
            self._verdict.violation("consumer reset", f"{claim} again, after committing {reader.committed}")
        reader.last_offset = offset

        index = log.index_of(offset)
        if index is None:
            kind = "aborted read" if event["topic"] == COPIES else "lost record"
            self._verdict.violation(kind, f"{claim}, which the final log lacks")
            return
        if log.values[index] != event["value"]:
            self._verdict.violation("offset with two values", f"{claim}, which holds {log.values[index]!r}")
        if index > reader.records_passed:
            self._verdict.violation("skipped record", f"{claim} without {log.offsets[reader.records_passed]}")
        reader.records_passed = max(reader.records_passed, index + 1)

    def conclude(self) -> None:
        for (group, name), reader in self._readers.items():
            offsets = self._final.partitions[name].offsets
            if reader.committed > (offsets[-1] + 1 if offsets else 0):
                self._verdict.violation("commit beyond the log", f"{group} committed {name}@{reader.committed}")
