"""A third member joins a group of two and leaves again. A move lasts from one member's report that it has given
partitions up to the last report that another has taken them."""

import json
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

from harness import Broker, Group, await_shares
from harness.drivers import Member

CLIENTS = ["java", "librdkafka", "franz-go"]
KAFKA_HEARTBEAT_S = 5


class TimedMember(Member):
    def __init__(self, client: str, group: Group) -> None:
        super().__init__(client, group._options)

    def _read(self) -> None:
        for line in self._output:
            if line.endswith("\n"):
                self.reports.append(json.loads(line) | {"at": time.monotonic()})


def unowned_ms(members: list[Member], since: float) -> float:
    """The longest gap of any partition."""
    reports = [report for member in members for report in member.reports if report["at"] > since]
    revoked, assigned = (
        {partition: report["at"] for report in reports for partition in report.get(change, [])}
        for change in ("revoked", "assigned")
    )
    return 1000 * float(max(assigned[partition] - at for partition, at in revoked.items()))


def measure(broker: Broker, client: str, rounds: int) -> dict[str, list[float]]:
    group = Group(broker, broker.admin.create(12), "consumer")
    stayers: list[Member] = [broker.adopt(TimedMember(client, group)) for _ in range(2)]
    await_shares(stayers, [6, 6])
    gaps: dict[str, list[float]] = {"joins": [], "leaves": []}
    # Pauses put each event at another point of the heartbeat cycle.
    pauses = random.Random(1)
    for _ in range(rounds):
        time.sleep(pauses.uniform(0, KAFKA_HEARTBEAT_S))
        since, visitor = time.monotonic(), broker.adopt(TimedMember(client, group))
        members = [*stayers, visitor]
        await_shares(members, [4, 4, 4])
        gaps["joins"].append(unowned_ms(members, since))

        time.sleep(pauses.uniform(0, KAFKA_HEARTBEAT_S))
        since = time.monotonic()
        visitor.finish()
        await_shares(stayers, [6, 6])
        gaps["leaves"].append(unowned_ms(members, since))
    return gaps


def main(ordlog: str, rounds: int) -> None:
    print("| Broker | Client | A member | Median ms | Longest ms |\n|---|---|---|---|---|")
    for name, program in ("ordlog", ordlog), ("Kafka", "kafka"):
        with tempfile.TemporaryDirectory() as folder, Broker(program, Path(folder)) as broker:
            broker.start()
            for client in CLIENTS:
                with broker.in_use():
                    for event, gaps in measure(broker, client, rounds).items():
                        figures = f"{statistics.median(gaps):.0f} | {max(gaps):.0f}"
                        print(f"| {name} | {client} | {event} | {figures} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
