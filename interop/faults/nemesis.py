"""The faults. Each is a context: it holds inside, and is healed on the way out."""

import random
import shutil
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM, Signals

from harness.cluster import Cluster
from harness.node import Node

from .network import Condition, Network, Route

ONE_NODE_KINDS = ["kill", "pause", "terminate"]
KINDS = [*ONE_NODE_KINDS, "kill-all", "wipe", "isolate", "cut-link", "one-way", "delay"]
# From less than an election takes to more than a consumer's session.
LENGTHS_S = [0.2, 1, 2, 2, 3, 3, 4, 8]
# Metadata may go on listing a replica for a moment after it has fallen behind.
IN_SYNC_FOR_S = 1


@dataclass(frozen=True)
class Fault:
    description: str
    seconds: float
    holding: Callable[[], AbstractContextManager[None]]


def _stop(cluster: Cluster, description: str, seconds: float, nodes: Sequence[Node], how: Signals) -> Fault:
    @contextmanager
    def stopped() -> Iterator[None]:
        cluster.stop_nodes(nodes, how)
        yield
        cluster.start_nodes(nodes)

    return Fault(description, seconds, stopped)


def rolling_restart(cluster: Cluster) -> Iterator[Fault]:
    for node in cluster.nodes:
        cluster.await_in_sync()
        yield _stop(cluster, f"terminate node {node.id}", 2, [node], SIGTERM)


class Nemesis:
    def __init__(self, cluster: Cluster, network: Network, seed: int) -> None:
        self._cluster, self._network, self._chance = cluster, network, random.Random(seed)

    def faults(self, kinds: Collection[str]) -> Iterator[Fault]:
        """Without end. Every kind comes once before any comes again."""
        while True:
            for kind in self._chance.sample(sorted(kinds), len(kinds)):
                yield self._choose(kind)

    def _choose(self, kind: str) -> Fault:
        chance, nodes = self._chance, self._cluster.nodes
        victim, *others = chance.sample(nodes, len(nodes))
        seconds, description = chance.choice(LENGTHS_S), f"{kind} node {victim.id}"
        outward, inward = [(victim.id, each.id) for each in others], [(each.id, victim.id) for each in others]
        cuts = [Condition.BLACK_HOLE, Condition.RESET]
        match kind:
            case "kill" | "terminate":
                return _stop(self._cluster, description, seconds, [victim], SIGKILL if kind == "kill" else SIGTERM)
            case "kill-all":
                return _stop(self._cluster, kind, min(seconds, 1), nodes, SIGKILL)
            case "pause":
                return Fault(description, seconds, lambda: self._paused(victim))
            case "wipe":
                return Fault(description, seconds, lambda: self._wiped(victim))
            case "isolate":
                routes, condition = outward + inward, chance.choice(cuts)
            case "cut-link":
                routes, condition = [outward[0], inward[0]], chance.choice(cuts)
            case "one-way":
                routes, condition = chance.choice([outward, inward]), chance.choice([*cuts, Condition.REPLIES_HELD])
            case "delay":
                routes, condition = outward + inward, Condition.DELAYED
            case _:
                raise ValueError(f"no fault is called {kind}")
        description = f"{kind} {' '.join(f'{dialler}>{target}' for dialler, target in routes)} ({condition.value})"
        return Fault(description, seconds, lambda: self._disturbed(routes, condition))

    @contextmanager
    def _paused(self, node: Node) -> Iterator[None]:
        node.send_signal(SIGSTOP)
        yield
        node.send_signal(SIGCONT)

    @contextmanager
    def _wiped(self, node: Node) -> Iterator[None]:
        """Losing a disk is safe only while the other two hold everything."""
        self._await_lasting_sync()
        self._cluster.stop_nodes([node], SIGKILL)
        shutil.rmtree(node.data_dir)
        node.data_dir.mkdir()
        yield
        self._cluster.start_nodes([node])
        self._await_lasting_sync()

    def _await_lasting_sync(self) -> None:
        self._cluster.await_in_sync()
        time.sleep(IN_SYNC_FOR_S)
        self._cluster.await_in_sync()

    @contextmanager
    def _disturbed(self, routes: Sequence[Route], condition: Condition) -> Iterator[None]:
        self._network.change(routes, condition)
        yield
        self._network.change(routes, Condition.CLEAR)
