"""Each key of the compacted topic ends as its last acknowledged write left it, or as a write in doubt did."""

from collections import defaultdict
from itertools import pairwise

from ..final_log import FinalLog
from ..history import Event
from ..plan import COMPACTED, partition_name, partitions_of
from .verdict import Verdict


class Compaction:
    def __init__(self, verdict: Verdict, final: FinalLog) -> None:
        self._verdict, self._final = verdict, final
        # By partition and key. After retries a client may report outcomes out of order, so the time of sending counts.
        self._acknowledged: dict[tuple[str, str], tuple[int, str | None]] = {}
        self._in_doubt: dict[tuple[str, str], set[str | None]] = defaultdict(set)
        # By partition and producer: when each record was sent, and its offset.
        self._placed: dict[tuple[str, str], list[tuple[int, int]]] = defaultdict(list)

    def see(self, event: Event) -> None:
        if event["kind"] not in ("acknowledged", "unacknowledged") or event["topic"] != COMPACTED:
            return
        name, value = partition_name(COMPACTED, event["partition"]), event["value"]
        place = name, event["key"]
        if event["kind"] == "unacknowledged":
            self._in_doubt[place].add(value)
            return
        if place not in self._acknowledged or self._acknowledged[place][0] < event["sent"]:
            self._acknowledged[place] = event["sent"], value
        if (offset := event["offset"]) >= 0:
            self._placed[name, event["source"]].append((event["sent"], offset))
            log = self._final.partitions[name]
            if (index := log.index_of(offset)) is not None and log.values[index] != (value or ""):
                claim = f"{value!r} was acknowledged at {name}@{offset}"
                self._verdict.violation("offset with two values", f"{claim}, which holds {log.values[index]!r}")

    def conclude(self) -> None:
        for (name, producer), placed in self._placed.items():
            for (_, earlier), (_, later) in pairwise(sorted(placed)):
                if later <= earlier:
                    self._verdict.violation("reordered record", f"{producer} was given {name}@{later} after {earlier}")
        live = self._final.live_keys
        stored = {(name, key): value for name in partitions_of(COMPACTED) for key, (_, value) in live[name].items()}
        for place in stored.keys() | self._acknowledged.keys():
            found, (_, expected) = stored.get(place), self._acknowledged.get(place, (0, None))
            if found != expected and found not in self._in_doubt.get(place, ()):
                kind = "deleted key is back" if expected is None else "lost record"
                self._verdict.violation(kind, f"{place[1]!r} in {place[0]} is {found!r}, not {expected!r}")
