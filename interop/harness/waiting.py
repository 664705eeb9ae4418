"""Waits for a state. The deadline only ends a test that is stuck: it is no measure of speed."""

import time
from collections.abc import Callable

PATIENCE_S = 60


def wait_for(what: str, holds: Callable[[], object]) -> None:
    await_value(what, lambda: bool(holds()), True)


def await_value(what: str, read: Callable[[], object], expected: object, patience_s: float = PATIENCE_S) -> None:
    deadline = time.monotonic() + patience_s
    while (found := read()) != expected:
        assert time.monotonic() < deadline, (
            f"waited {patience_s} s for {what}: expected {expected!r:.1000}, found {found!r:.1000}"
        )
        time.sleep(0.05)
