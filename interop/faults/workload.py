"""The topics of a run, and the clients that load them."""

import random
import threading
import time
from contextlib import ExitStack
from typing import Self

from harness.admin import Admin
from harness.cluster import Cluster

from . import history
from .client import Client
from .plan import COMPACTED, COPIES, EVENTS, PARTITIONS, Plan, partition_name, partitions_of

SEND_INTERVAL_S = 0.015
TOMBSTONE_SHARE = 0.25
# Segments roll and tombstones go within the length of one fault, so that a replica can miss both.
COMPACTION = {
    "cleanup.policy": "compact",
    "segment.ms": "1000",
    "segment.bytes": str(1 << 20),
    "min.cleanable.dirty.ratio": "0.01",
    "delete.retention.ms": "1000",
}


class Workload:
    def __init__(self, cluster: Cluster, plan: Plan, seed: int, impatient: bool) -> None:
        self._cluster, self._plan, self._seed = cluster, plan, seed
        self._options = {"brokers": cluster.addresses, "checkable": True, "impatient": impatient}
        self._clients: list[Client] = []
        self._feeders: list[threading.Thread] = []
        self._enough = threading.Event()
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._enough.set()
        self._cleanup.close()

    def start(self) -> None:
        plan = self._plan
        self._create_topics_and_groups()
        for name, library in plan.producers.items():
            producer = self._launch(name, library, "produce")
            self._feeders.append(threading.Thread(target=self._feed, args=[producer], daemon=True))
            self._feeders[-1].start()
        for name, library in plan.copiers.items():
            self._launch(name, library, "copy", group=name, source=EVENTS, target=COPIES, partitions=PARTITIONS)
        for name, library in plan.consumers.items():
            self._launch(name, library, "consume", group=name, topics=plan.consumed_topics)
        groups = list(plan.subscriptions)
        self._launch(
            "observer", "franz-go", "observe", groups=groups, topics=plan.consumed_topics, partitions=PARTITIONS
        )

    def _create_topics_and_groups(self) -> None:
        admin = Admin(self._cluster.addresses)
        durable = {"min.insync.replicas": str(self._plan.nodes // 2 + 1)}
        for topic in self._plan.topics:
            admin.create(PARTITIONS, durable | (COMPACTION if topic == COMPACTED else {}), name=topic)
        # With a commit to start from, no consumer ever has a reason to reset.
        for group, topics in self._plan.subscriptions.items():
            for topic in topics:
                admin.commit(group, topic, dict.fromkeys(range(PARTITIONS), 0))
            offsets = dict.fromkeys(partitions_of(*topics), 0)
            history.record(self._cluster.folder, "committed", group=group, offsets=offsets)

    def _launch(self, name: str, library: str, role: str, **options: object) -> Client:
        client = self._cleanup.enter_context(Client(self._cluster.folder, name, library, role, self._options | options))
        self._clients.append(client)
        return client

    def _feed(self, producer: Client) -> None:
        chance, number = random.Random(f"{self._seed} {producer.name}"), 0
        while not self._enough.wait(SEND_INTERVAL_S):
            number += 1
            value = f"{producer.name} {number}"
            producer.send(EVENTS, number % PARTITIONS, f"key-{number % PARTITIONS}", value)
            if number % 2:
                # Keys fall out of use, so that no later write hides a lost value or a missed tombstone.
                key = number // 16 + chance.randrange(24)
                newest = None if chance.random() < TOMBSTONE_SHARE else value
                producer.send(COMPACTED, key % PARTITIONS, f"{producer.name} {key}", newest)

    def assert_alive(self) -> None:
        for client in self._clients:
            client.assert_alive()

    def finish(self) -> None:
        self._enough.set()
        for feeder in self._feeders:
            feeder.join()
        for client in self._clients:
            client.finish()

    def record_last_commits(self) -> None:
        admin = Admin(self._cluster.addresses)
        for group, topics in self._plan.subscriptions.items():
            began, offsets = time.monotonic_ns(), dict.fromkeys(partitions_of(*topics), -1)
            for topic in topics:
                offsets |= {partition_name(topic, n): offset for n, offset in admin.committed(group, topic).items()}
            history.record(self._cluster.folder, "observed", group=group, node="any", began=began, offsets=offsets)
