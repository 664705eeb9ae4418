"""What the checks have found."""

from collections import Counter, defaultdict
from typing import Protocol

from ..history import Event

EXAMPLES_KEPT = 5


class Check(Protocol):
    def see(self, event: Event) -> None:
        """Called for each event, in order of time."""

    def conclude(self) -> None:
        """Called after the last event."""


class Verdict:
    def __init__(self) -> None:
        self.events: Counter[str] = Counter()
        self.violations: Counter[str] = Counter()
        self._examples: dict[str, list[str]] = defaultdict(list)

    def violation(self, kind: str, example: str) -> None:
        self.violations[kind] += 1
        if self.violations[kind] <= EXAMPLES_KEPT:
            self._examples[kind].append(example)

    def __str__(self) -> str:
        lines = ["Events: " + ", ".join(f"{count:,} {kind}" for kind, count in sorted(self.events.items()))]
        for kind, count in self.violations.items():
            lines += [f"{kind}: {count:,}", *(f"  {example}" for example in self._examples[kind])]
        return "\n".join([*lines, "FAILED" if self.violations else "PASSED"])
