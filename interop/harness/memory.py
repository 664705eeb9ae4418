"""A node's memory: its peak, and a cap on it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .node import Node
from .processes import unique


def peak_resident_bytes(node: Node) -> int:
    (kilobytes,) = re.findall(r"VmHWM:\s+(\d+) kB", (node.in_proc() / "status").read_text())
    return int(kilobytes) << 10


@contextmanager
def memory_cap(limit_bytes: int) -> Iterator[list[str]]:
    """Yields a wrapper for a node, which must have ended before this does. Without cgroup v1 or root, it is empty."""
    group = _make_child_cgroup()
    if group is None:
        yield []
        return
    try:
        (group / "memory.limit_in_bytes").write_text(str(limit_bytes))
        (group / "memory.swappiness").write_text("0")
        yield ["sh", "-c", 'echo $$ >"$0" && exec "$@"', str(group / "cgroup.procs")]
    finally:
        group.rmdir()


def _make_child_cgroup() -> Path | None:
    own = re.search(r"^\d+:memory:(.*)$", Path("/proc/self/cgroup").read_text(), re.MULTILINE)
    if own is None:
        return None
    group = Path(f"/sys/fs/cgroup/memory{own[1]}") / unique(f"ordlog-{os.getpid()}")
    try:
        group.mkdir()
    except OSError:
        return None
    return group
