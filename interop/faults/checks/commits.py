"""A read of a commit is never older than one that was acknowledged, or seen, before the read began."""

from array import array
from bisect import bisect_left
from collections import defaultdict

from ..history import Event
from .verdict import Verdict


class _Rises:
    """The moments at which a commit became known to have risen."""

    def __init__(self) -> None:
        self._times, self._offsets = array("q", [-1]), array("q", [-1])

    def add(self, at: int, offset: int) -> None:
        if offset > self._offsets[-1]:
            self._times.append(at)
            self._offsets.append(offset)

    def known_before(self, moment: int) -> int:
        return self._offsets[bisect_left(self._times, moment) - 1]


class Commits:
    def __init__(self, verdict: Verdict) -> None:
        self._verdict = verdict
        self._rises: dict[tuple[str, str], _Rises] = defaultdict(_Rises)

    def see(self, event: Event) -> None:
        if event["kind"] not in ("committed", "observed"):
            return
        for name, offset in event["offsets"].items():
            rises = self._rises[event["group"], name]
            if event["kind"] == "observed" and offset < (known := rises.known_before(event["began"])):
                answer = f"{event['node']} gave {offset} for {event['group']} in {name}"
                self._verdict.violation("commit went back", f"at {event['at']}, {answer} after {known}")
            rises.add(event["at"], offset)

    def conclude(self) -> None:
        if not self._rises:
            self._verdict.violation("no progress", "no commit was made or seen")
