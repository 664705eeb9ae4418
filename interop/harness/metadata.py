"""What one node says of the cluster. A client library would choose for itself which node to ask."""

import json
from dataclasses import dataclass

from .processes import attempt


@dataclass(frozen=True)
class Placement:
    leader: int
    in_sync: frozenset[int]


@dataclass(frozen=True)
class Metadata:
    node_ids: frozenset[int]
    topics: dict[str, dict[int, Placement]]


def metadata_at(address: str) -> Metadata:
    """It is empty if the node does not answer."""
    done = attempt("kcat", "-L", "-J", "-m", "5", "-b", address)
    if done.returncode != 0:
        return Metadata(frozenset(), {})
    answer = json.loads(done.stdout)
    topics = {
        topic["topic"]: {
            each["partition"]: Placement(each["leader"], frozenset(replica["id"] for replica in each["isrs"]))
            for each in topic["partitions"]
        }
        for topic in answer["topics"]
    }
    return Metadata(frozenset(broker["id"] for broker in answer["brokers"]), topics)
