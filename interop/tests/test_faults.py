"""The fault run on real processes. ../faults/README.md describes it."""

import shutil
from dataclasses import replace
from itertools import islice

import pytest

from faults.checks import check_run
from faults.history import History
from faults.nemesis import KINDS, ONE_NODE_KINDS, Nemesis, rolling_restart
from faults.network import Network
from faults.plan import COMPACTED, EVENTS, Plan
from faults.recording import record_run
from faults.segments import batches, records_in, segment_files
from harness.cluster import Cluster

SEED = 1
LONGEST_FAULT_S = 2
PLANS = [
    pytest.param(Plan(3), id="three-nodes"),
    pytest.param(Plan(1), id="one-node", marks=pytest.mark.full),
    pytest.param(Plan(3, transactions=True), id="three-nodes-transactions", marks=pytest.mark.full),
    pytest.param(Plan(1, transactions=True), id="one-node-transactions", marks=pytest.mark.full),
]


@pytest.fixture(scope="module", params=PLANS)
def run(request, pytestconfig, tmp_path_factory):
    """The folder of a run with one fault of each kind."""
    plan, folder = request.param, tmp_path_factory.mktemp("faults")
    kinds = KINDS if plan.nodes > 1 else ONE_NODE_KINDS
    with Cluster(pytestconfig.option.broker, folder, plan.nodes) as cluster, Network(cluster.nodes) as network:
        faults = islice(Nemesis(cluster, network, SEED).faults(kinds), len(kinds))
        shortened = (replace(fault, seconds=min(fault.seconds, LONGEST_FAULT_S)) for fault in faults)
        record_run(cluster, plan, shortened, SEED)
    return folder


def assert_passes(folder):
    verdict = check_run(folder)
    assert not verdict.violations, f"{verdict}\nThe run is in {folder}"


# On a Kafka replica that misses a tombstone, the key comes back.
@pytest.mark.ordlog_only
def test_no_fault_breaks_a_guarantee(run):
    assert_passes(run)


def test_the_run_reaches_compaction(run):
    stored = [record.offset for batch in batches(run / "data-1", COMPACTED, 0) for record in records_in(batch)]
    assert 0 < len(stored) < stored[-1]


def test_an_edit_of_one_replicas_file_is_found(run, tmp_path):
    copy = shutil.copytree(run, tmp_path / "run", ignore=shutil.ignore_patterns("journal", "*index"))
    segment = segment_files(copy / f"data-{Plan.load(copy).nodes}", EVENTS, 0)[0]
    segment.write_bytes(segment.read_bytes().replace(b"java-producer", b"lava-producer", 1))
    assert check_run(copy).violations - check_run(run).violations == {"replicas differ": 1}


# While Kafka moves a coordinator, a commit of librdkafka may fail with COORDINATOR_LOAD_IN_PROGRESS.
@pytest.mark.ordlog_only
def test_a_rolling_restart_shows_applications_no_error(pytestconfig, tmp_path):
    with Cluster(pytestconfig.option.broker, tmp_path, 3) as cluster:
        record_run(cluster, Plan(3), rolling_restart(cluster), SEED, impatient=False)
    errors = {(event["source"], event["error"]) for event in History(tmp_path).new_events() if "error" in event}
    assert errors == set()
    assert_passes(tmp_path)
