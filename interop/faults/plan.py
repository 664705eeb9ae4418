"""What a run consists of: its topics, clients and groups."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

EVENTS, COMPACTED, COPIES = "events", "compacted", "copies"
PARTITIONS = 6
CLIENTS = ["java", "librdkafka", "franz-go"]
TRANSACTIONAL_CLIENTS = ["java", "franz-go"]


def partition_name(topic: str, partition: int) -> str:
    return f"{topic}-{partition}"


def partitions_of(*topics: str) -> list[str]:
    return [partition_name(topic, partition) for topic in topics for partition in range(PARTITIONS)]


@dataclass(frozen=True)
class Plan:
    """A client's name is also that of its history file, its group and its transactional id."""

    nodes: int
    transactions: bool = False

    @property
    def producers(self) -> dict[str, str]:
        return {f"{client}-producer": client for client in CLIENTS}

    @property
    def consumers(self) -> dict[str, str]:
        return {f"{client}-consumer": client for client in CLIENTS}

    @property
    def copiers(self) -> dict[str, str]:
        return {f"{client}-copier": client for client in TRANSACTIONAL_CLIENTS if self.transactions}

    @property
    def consumed_topics(self) -> list[str]:
        return [EVENTS, COPIES] if self.transactions else [EVENTS]

    @property
    def topics(self) -> list[str]:
        return [*self.consumed_topics, COMPACTED]

    @property
    def subscriptions(self) -> dict[str, list[str]]:
        return dict.fromkeys(self.consumers, self.consumed_topics) | {group: [EVENTS] for group in self.copiers}

    def save(self, folder: Path) -> None:
        (folder / "plan.json").write_text(json.dumps(asdict(self)))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**json.loads((folder / "plan.json").read_text()))
