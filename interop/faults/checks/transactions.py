"""A transaction's records and offsets appear together or not at all, as its client was told."""

from collections import Counter, defaultdict

from ..final_log import FinalLog
from ..history import Event
from ..plan import COPIES, EVENTS, partitions_of
from .verdict import Verdict


class Transactions:
    def __init__(self, verdict: Verdict, final: FinalLog) -> None:
        self._verdict = verdict
        self._visible: Counter[tuple[str, int]] = Counter()
        # By group and source partition: the offsets that were copied, and the commit that was seen last.
        self._copied: dict[tuple[str, str], list[int]] = defaultdict(list)
        self._commits: dict[tuple[str, str], int] = {}
        self._copiers: set[str] = set()
        for name in partitions_of(COPIES):
            for value in final.partitions[name].values:
                group, number, origin, offset = value.split()
                self._visible[group, int(number)] += 1
                self._copied[group, origin].append(int(offset))

    def see(self, event: Event) -> None:
        if event["kind"] == "observed":
            self._commits.update(((event["group"], name), offset) for name, offset in event["offsets"].items())
        elif event["kind"] == "transaction":
            self._copiers.add(event["group"])
            self._see_outcome(event)

    def _see_outcome(self, event: Event) -> None:
        visible, outcome = self._visible.pop((event["group"], event["number"]), 0), event["outcome"]
        claim = f"{event['group']} {event['number']} ({outcome}) shows {visible} of {event['records']} records"
        if outcome == "aborted" and visible:
            self._verdict.violation("aborted read", claim)
        elif outcome == "committed" and not visible:
            self._verdict.violation("lost transaction", claim)
        elif visible not in (0, event["records"]):
            self._verdict.violation("torn transaction", claim)

    def conclude(self) -> None:
        for group, number in self._visible:
            self._verdict.violation("invented record", f"{group} never ended a transaction {number}")
        for group in sorted(self._copiers):
            for name in partitions_of(EVENTS):
                copied, commit = self._copied[group, name], self._commits.get((group, name), -1)
                if sorted(copied) != list(range(commit)):
                    counts = f"{len(copied)} copies of {len(set(copied))} records"
                    self._verdict.violation("not exactly once", f"{group} is at {name}@{commit} with {counts}")
