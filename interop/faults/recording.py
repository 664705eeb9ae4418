"""Runs the workload under faults, and leaves everything that the checker needs in the cluster's folder."""

import time
from collections.abc import Iterable, Iterator
from signal import SIGKILL, SIGTERM

from harness.cluster import Cluster
from harness.waiting import await_value

from . import history
from .checks.progress import Awaited
from .final_log import save_final_log
from .nemesis import Fault
from .plan import Plan
from .workload import Workload

# Followers apply a commit, and coordinators write markers, a moment after clients hear of it.
SETTLING_S = 2
# By default, Kafka takes longer to notice a fault than most of them last.
KAFKA_SETTINGS = [
    "broker.heartbeat.interval.ms=500",
    "broker.session.timeout.ms=3000",
    "offsets.topic.num.partitions=3",
    "transaction.state.log.num.partitions=3",
]


def for_seconds(seconds: float, faults: Iterator[Fault]) -> Iterator[Fault]:
    """The time counts from the first fault."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        yield next(faults)


def record_run(cluster: Cluster, plan: Plan, faults: Iterable[Fault], seed: int, impatient: bool = True) -> None:
    """Impatient clients time out and retry within a second or two, where the defaults would sit a fault out."""
    folder, is_kafka = cluster.folder, cluster.program == "kafka"
    plan.save(folder)
    history.file_of(folder, "run").parent.mkdir()
    cluster.settings += KAFKA_SETTINGS if is_kafka else []
    cluster.start_nodes(cluster.nodes)
    cluster.await_in_sync()
    with Workload(cluster, plan, seed, impatient) as workload:
        workload.start()
        _inflict(faults, cluster, plan, workload)
        workload.finish()
        cluster.await_in_sync()
        time.sleep(SETTLING_S)
        workload.record_last_commits()
    save_final_log(folder, cluster.addresses, plan.topics)
    # Kafka holds no records back from its files, and cannot stop in order without a quorum.
    statuses = cluster.stop_nodes(cluster.nodes, SIGKILL if is_kafka else SIGTERM)
    assert is_kafka or not any(statuses), f"after SIGTERM the nodes exited with {statuses}"
    history.record(folder, "finished")


def _inflict(faults: Iterable[Fault], cluster: Cluster, plan: Plan, workload: Workload) -> None:
    so_far = history.History(cluster.folder)

    def await_progress() -> None:
        history.record(cluster.folder, "calm")
        awaited = Awaited(plan, since=time.monotonic_ns())

        def missing() -> list[str]:
            for node in cluster.nodes:
                node.assert_alive()
            workload.assert_alive()
            for event in so_far.new_events():
                awaited.see(event)
            return awaited.missing()

        await_value("the progress that is missing", missing, [])

    await_progress()
    began = time.monotonic()
    for fault in faults:
        print(f"{time.monotonic() - began:6.1f} s  {fault.description} for {fault.seconds} s", flush=True)
        history.record(cluster.folder, "fault", description=fault.description)
        with fault.holding():
            time.sleep(fault.seconds)
        await_progress()
