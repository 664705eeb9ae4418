"""Each acknowledged record is in the log once, at its offset, and in the order in which it was sent."""

from ..final_log import FinalLog
from ..history import Event
from ..plan import EVENTS, partition_name, partitions_of
from .verdict import Verdict

NEVER_SENT, UNACKNOWLEDGED, ACKNOWLEDGED = range(3)


class Writes:
    def __init__(self, verdict: Verdict, final: FinalLog) -> None:
        self._verdict = verdict
        self._logs = {name: final.partitions[name] for name in partitions_of(EVENTS)}
        self._outcomes = {name: bytearray(len(log.values)) for name, log in self._logs.items()}
        self._first_index: dict[str, dict[str, int]] = {name: {} for name in self._logs}
        for name, log in self._logs.items():
            for index, value in enumerate(log.values):
                self._first_index[name].setdefault(value, index)

    def see(self, event: Event) -> None:
        if event["kind"] not in ("acknowledged", "unacknowledged") or event["topic"] != EVENTS:
            return
        name, value = partition_name(EVENTS, event["partition"]), event["value"]
        index, acknowledged = self._first_index[name].get(value), event["kind"] == "acknowledged"
        if index is not None:
            self._outcomes[name][index] = ACKNOWLEDGED if acknowledged else UNACKNOWLEDGED
        if not acknowledged:
            return
        claim = f"{value!r} was acknowledged at {name}@{event['offset']}"
        if index is None:
            self._verdict.violation("lost record", claim)
        # A client that learns of a duplicate only from a later success has no offset for it.
        elif event["offset"] not in (-1, stored_at := self._logs[name].offsets[index]):
            self._verdict.violation("wrong offset", f"{claim}, and is stored at {stored_at}")

    def conclude(self) -> None:
        for name, log in self._logs.items():
            newest: dict[str, int] = {}
            for index, (offset, value) in enumerate(zip(log.offsets, log.values, strict=True)):
                place = f"{value!r} at {name}@{offset}"
                if offset != (log.offsets[index - 1] + 1 if index else 0):
                    self._verdict.violation("gap in offsets", f"before {place}")
                if self._first_index[name][value] != index:
                    self._verdict.violation("repeated record", place)
                elif self._outcomes[name][index] == NEVER_SENT:
                    self._verdict.violation("invented record", place)
                elif self._outcomes[name][index] == ACKNOWLEDGED:
                    producer, number = value.split()
                    if int(number) < newest.get(producer, 0):
                        self._verdict.violation("reordered record", f"{place} follows number {newest[producer]}")
                    newest[producer] = int(number)
