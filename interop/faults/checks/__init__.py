"""Judges a recorded run from its files alone, in one pass over the history."""

from pathlib import Path

from ..final_log import FinalLog
from ..history import History
from ..plan import Plan
from .commits import Commits
from .compaction import Compaction
from .progress import Progress
from .reads import Reads
from .replicas import compare_replicas
from .transactions import Transactions
from .verdict import Check, Verdict
from .writes import Writes

__all__ = ["Verdict", "check_run"]


def check_run(folder: Path) -> Verdict:
    plan, verdict = Plan.load(folder), Verdict()
    checks: list[Check] = [Progress(verdict, plan), Commits(verdict)]
    # A run that broke off has no final log. It fails for that, and the rest of its history still tells something.
    if (folder / "final.tsv").exists():
        final = FinalLog(folder)
        checks += [check(verdict, final) for check in (Writes, Compaction, Reads, Transactions)]
        compare_replicas(verdict, final, plan, folder)
    for event in History(folder).new_events():
        verdict.events[event["kind"]] += 1
        for check in checks:
            check.see(event)
    for check in checks:
        check.conclude()
    return verdict
