"""The command line of the fault run."""

import argparse
import random
import shutil
import sys
import tempfile
import traceback
from pathlib import Path

from harness.cluster import Cluster

from .checks import check_run
from .nemesis import KINDS, ONE_NODE_KINDS, Nemesis
from .network import Network
from .plan import Plan
from .recording import for_seconds, record_run


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("interop/faults/run", description="Runs brokers under faults, then checks them.")
    parser.add_argument("--broker", help="`kafka`, or an ordlog binary (default: build this checkout)")
    parser.add_argument("--nodes", type=int, choices=[1, 3], default=3)
    parser.add_argument("--seconds", type=float, default=45, help="for how long to begin new faults (default: 45)")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6), help="picks the faults and the keys")
    parser.add_argument("--faults", nargs="+", choices=KINDS, metavar="KIND", help=f"some of: {', '.join(KINDS)}")
    parser.add_argument("--transactions", action="store_true", help="add transactional clients")
    parser.add_argument("--folder", type=Path, help="a new folder for the run (default: one that is kept on failure)")
    parser.add_argument("--check", type=Path, metavar="FOLDER", help="only check an earlier run")
    options = parser.parse_args()
    possible = KINDS if options.nodes > 1 else ONE_NODE_KINDS
    options.faults = set(options.faults or possible)
    if not options.faults <= set(possible):
        parser.error(f"one node allows only these faults: {', '.join(possible)}")
    if options.folder and options.folder.exists():
        parser.error(f"{options.folder} exists already")
    return options


def record(options: argparse.Namespace, folder: Path) -> None:
    print(f"Seed {options.seed}, in {folder}", flush=True)
    with Cluster(options.broker, folder, options.nodes) as cluster, Network(cluster.nodes) as network:
        faults = for_seconds(options.seconds, Nemesis(cluster, network, options.seed).faults(options.faults))
        record_run(cluster, Plan(options.nodes, options.transactions), faults, options.seed)


def main() -> int:
    options = parse_options()
    folder = options.check or options.folder or Path(tempfile.mkdtemp(prefix="ordlog-faults-"))
    if not options.check:
        folder.mkdir(parents=True, exist_ok=True)
        try:
            record(options, folder)
        except Exception:
            # The checker fails a run that broke off, and may find the cause in its history.
            traceback.print_exc()
    verdict = check_run(folder)
    print(verdict)
    if not (verdict.violations or options.check or options.folder):
        shutil.rmtree(folder)
    return 1 if verdict.violations else 0


if __name__ == "__main__":
    sys.exit(main())
