"""From `kill -9` of a partition's leader until an acks=all write to that partition is acknowledged again."""

import argparse
import statistics
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from signal import SIGKILL

from faults.client import Client
from faults.history import History
from faults.plan import CLIENTS
from harness.admin import Admin
from harness.cluster import Cluster
from harness.insight import repeating
from harness.waiting import wait_for

TOPIC = "failover"
SEND_INTERVAL_S = 0.01
# Long enough for leaders to settle, and for clients to forget their back-off from the round before.
REST_S = 10


def first_acknowledgements(history: History, sent_after: int) -> dict[str, int]:
    """For each client, when it first heard that a record sent after that moment was stored."""
    heard: dict[str, int] = {}

    def all_have_heard() -> bool:
        for event in history.new_events():
            assert event["kind"] == "acknowledged", f"a write failed: {event}"
            if event["sent"] > sent_after:
                heard.setdefault(event["source"], event["at"])
        return len(heard) == len(CLIENTS)

    wait_for("an acknowledgement at each client", all_have_heard)
    return heard


def one_round(cluster: Cluster, history: History) -> dict[str, float]:
    cluster.await_in_sync()
    time.sleep(REST_S)
    first_acknowledgements(history, time.monotonic_ns())
    leader = cluster.leader_of(TOPIC, 0)
    killed = time.monotonic_ns()
    cluster.stop_nodes([leader], SIGKILL)
    # The old leader cannot have answered for a record that was sent after its exit.
    heard = first_acknowledgements(history, time.monotonic_ns())
    cluster.start_nodes([leader])
    return {client: (heard[client] - killed) / 1e9 for client in CLIENTS}


def measure(program: str, rounds: int) -> list[dict[str, float]]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="ordlog-failover-")))
        cluster = stack.enter_context(Cluster(program, folder, 3))
        cluster.settings = []
        cluster.start_nodes(cluster.nodes)
        cluster.await_in_sync()
        Admin(cluster.addresses).create(1, {"min.insync.replicas": "2"}, name=TOPIC)
        options = {"brokers": cluster.addresses, "checkable": False, "impatient": False}
        producers = [stack.enter_context(Client(folder, client, client, "produce", options)) for client in CLIENTS]

        def send() -> None:
            for producer in producers:
                producer.send(TOPIC, 0, "key", "value")

        stack.enter_context(repeating(send, SEND_INTERVAL_S))
        history = History(folder)
        return [one_round(cluster, history) for _ in range(rounds)]


def main() -> None:
    parser = argparse.ArgumentParser("bench/failover/run", description=__doc__)
    brokers = "`kafka` or an ordlog binary; may be repeated (default: this checkout, then Kafka)"
    parser.add_argument("--broker", action="append", help=brokers)
    parser.add_argument("--rounds", type=int, default=7, help="kills for each broker (default: 7)")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    print("| broker | producer | median, s | worst, s | each round |\n|---|---|---|---|---|", flush=True)
    for program in options.broker:
        rounds = measure(program, options.rounds)
        for client in CLIENTS:
            seconds = [each[client] for each in rounds]
            figures = f"{statistics.median(seconds):.2f} | {max(seconds):.2f} | {' '.join(f'{s:.2f}' for s in seconds)}"
            print(f"| {Path(program).name} | {client} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
