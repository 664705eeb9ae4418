"""Between any two faults, every client gets work done on every partition. So an empty history cannot pass."""

from ..history import Event
from ..plan import COMPACTED, EVENTS, Plan, partition_name, partitions_of
from .verdict import Verdict


class Awaited:
    """The signs of life that have not been seen since some moment."""

    def __init__(self, plan: Plan, since: int) -> None:
        self._since = since
        self._signs = {("acknowledged", name, at) for name in plan.producers for at in partitions_of(EVENTS, COMPACTED)}
        for group, topics in plan.subscriptions.items():
            self._signs |= {(kind, group, at) for kind in ("committed", "observed") for at in partitions_of(*topics)}

    def see(self, event: Event) -> None:
        kind = event["kind"]
        if kind == "acknowledged" and event["sent"] > self._since:
            self._signs.discard((kind, event["source"], partition_name(event["topic"], event["partition"])))
        elif kind in ("committed", "observed") and event["at"] > self._since:
            self._signs -= {(kind, event["group"], partition) for partition in event["offsets"]}

    def missing(self) -> list[str]:
        return [f"nothing {kind} for {name} in {partition}" for kind, name, partition in sorted(self._signs)]


class Progress:
    def __init__(self, verdict: Verdict, plan: Plan) -> None:
        self._verdict, self._plan = verdict, plan
        self._awaited: Awaited | None = None
        self._last_fault = "the start"

    def see(self, event: Event) -> None:
        if event["kind"] == "calm":
            self._awaited = Awaited(self._plan, event["at"])
        elif event["kind"] == "fault":
            self._end_calm()
            self._last_fault = event["description"]
        elif self._awaited:
            self._awaited.see(event)

    def _end_calm(self) -> None:
        for missing in self._awaited.missing() if self._awaited else ["no calm"]:
            self._verdict.violation("no progress", f"after {self._last_fault}: {missing}")
        self._awaited = None

    def conclude(self) -> None:
        self._end_calm()
        for kind in "fault", "finished":
            if not self._verdict.events[kind]:
                self._verdict.violation("incomplete run", f"the history has no event of the kind {kind!r}")
