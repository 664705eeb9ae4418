"""Runs franz-go's own tests (pkg/kgo) against a broker, and lists their outcomes."""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from harness.cluster import Cluster
from harness.drivers import BUILD
from harness.processes import INTEROP, MORTAL, output

PACKAGE = "github.com/twmb/franz-go/pkg/kgo"
TESTS = BUILD / "franz-go-tests"
OUTCOME = re.compile(r"^\s*--- (PASS|FAIL|SKIP): (\S+)", re.MULTILINE)


def parse_options() -> argparse.Namespace:
    epilog = "KGO_TEST_* variables and KGO_LOG_LEVEL reach the tests."
    parser = argparse.ArgumentParser("interop/franz-go-suite", description=__doc__, epilog=epilog)
    parser.add_argument("--broker", help="`kafka`, or an ordlog binary (default: build this checkout)")
    parser.add_argument("--nodes", type=int, choices=[1, 3], default=1)
    parser.add_argument("--run", default="", metavar="REGEX", help="only the tests whose names match")
    parser.add_argument("--skip", default="^$", metavar="REGEX", help="leave out the tests whose names match")
    parser.add_argument("--records", type=int, help="for each of the large tests (franz-go's default: 500000)")
    parser.add_argument("--timeout", type=int, default=600, metavar="SECONDS", help="for each test (default: 600)")
    parser.add_argument("-X", action="append", default=[], dest="settings", metavar="KEY=VALUE", help="for the broker")
    return parser.parse_args()


def build_tests() -> Path:
    """They are those of the release that the drivers use. Returns their source folder."""
    module = str(INTEROP / "drivers/franz-go")
    subprocess.run(["go", "test", "-C", module, "-c", "-vet=off", "-o", str(TESTS), PACKAGE], check=True)
    return Path(output("go", "list", "-C", module, "-f", "{{.Dir}}", PACKAGE).strip())


def run_test(name: str, sources: Path, cluster: Cluster, options: argparse.Namespace) -> str:
    """Each test has a process of its own, so that one that panics or hangs takes no other with it."""
    variables = {"KGO_SEEDS": ",".join(cluster.addresses), "KGO_TEST_RF": str(options.nodes)}
    if options.records:
        variables["KGO_TEST_RECORDS"] = str(options.records)
    command = [*MORTAL, str(TESTS), "-test.v", f"-test.run=^{name}$", f"-test.timeout={options.timeout}s"]
    # It looks at whether the broker has KIP-848 before any test of its process has asked.
    command += ["-test.count=2"] * (name == "TestGroupSimple")
    log = cluster.folder / f"{name}.log"
    with log.open("wb") as file:
        done = subprocess.run(command, cwd=sources, env=os.environ | variables, stdout=file, stderr=file, check=False)
    outcomes = {test: outcome for outcome, test in OUTCOME.findall(log.read_text(errors="replace"))}
    outcome = "FAIL" if done.returncode else outcomes.get(name, "FAIL")
    print(outcome, name, flush=True)
    for subtest, its_outcome in outcomes.items():
        if subtest != name and its_outcome != "PASS":
            print(f"  {its_outcome} {subtest}", flush=True)
    return str(outcome)


def main() -> int:
    options, sources = parse_options(), build_tests()
    listed = output(str(TESTS), "-test.list=^Test").split()
    names = [name for name in listed if re.search(options.run, name) and not re.search(options.skip, name)]
    if not names:
        sys.exit("No test is selected.")
    folder, totals = Path(tempfile.mkdtemp(prefix="ordlog-franz-go-")), Counter[str]()
    print(f"{len(names)} tests, with their logs and the brokers' in {folder}", flush=True)
    with (
        tempfile.TemporaryDirectory(dir=folder) as data,
        Cluster(options.broker, folder, options.nodes) as cluster,
    ):
        # The logs are kept, and the gigabytes of records are not.
        for node in cluster.nodes:
            node.data_dir = Path(data) / node.data_dir.name
        cluster.settings += options.settings
        cluster.start_nodes(cluster.nodes)
        cluster.await_in_sync()
        for name in names:
            totals[run_test(name, sources, cluster, options)] += 1
            for node in cluster.nodes:
                node.assert_alive()
    print(f"{totals['PASS']} passed, {totals['FAIL']} failed, {totals['SKIP']} skipped")
    return 1 if totals["FAIL"] else 0


if __name__ == "__main__":
    sys.exit(main())
