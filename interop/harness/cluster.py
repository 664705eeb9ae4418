"""One or three nodes, started and stopped together or singly."""

import signal
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from .metadata import metadata_at
from .node import Node
from .waiting import await_value, wait_for

# Clean-up runs often, so that tests need not wait minutes for it.
SETTINGS = ["log.cleaner.backoff.ms=200", "log.retention.check.interval.ms=200"]
# Waits that only Kafka has.
KAFKA_SETTINGS = ["log.initial.task.delay.ms=0", "group.initial.rebalance.delay.ms=0"]


class Cluster:
    def __init__(self, program: str, folder: Path, size: int) -> None:
        self.program, self.folder = program, folder
        self.nodes = [Node(program, number, folder) for number in range(1, size + 1)]
        for node in self.nodes:
            node.peers = {peer.id: peer.peer_address for peer in self.nodes}
        self.addresses = [node.address for node in self.nodes]
        self.settings = SETTINGS + (KAFKA_SETTINGS if program == "kafka" else [])
        self.open_files: int | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop_nodes([node for node in self.nodes if node.launched()], signal.SIGKILL)

    def start_nodes(self, nodes: Sequence[Node]) -> None:
        # No node is ready before the cluster has formed.
        for node in nodes:
            node.launch(self.settings, self.open_files)
        for node in nodes:
            node.await_ready()

    def stop_nodes(self, nodes: Sequence[Node], how: signal.Signals) -> list[int]:
        """Returns their exit statuses."""
        for node in nodes:
            node.send_signal(how)
        return [node.await_exit() for node in nodes]

    def await_in_sync(self) -> None:
        """Waits until every node lists all the nodes, and sees every partition led and on all of them."""
        everyone = frozenset(node.id for node in self.nodes)

        def lagging(node: Node) -> list[str]:
            node.assert_alive()
            seen = metadata_at(node.address)
            return ["the list of nodes"] * (seen.node_ids != everyone) + [
                f"{topic}-{number}"
                for topic, partitions in seen.topics.items()
                for number, placement in partitions.items()
                if placement.leader < 0 or placement.in_sync != everyone
            ]

        await_value("what is out of sync", lambda: [each for node in self.nodes for each in lagging(node)], [])

    def leader_of(self, topic: str, partition: int) -> Node:
        leaders: set[int] = set()

        def agreed() -> bool:
            leaders.clear()
            leaders.update(metadata_at(address).topics[topic][partition].leader for address in self.addresses)
            return len(leaders) == 1 and -1 not in leaders

        wait_for(f"the nodes to agree on the leader of {topic}-{partition}", agreed)
        return self.nodes[leaders.pop() - 1]
