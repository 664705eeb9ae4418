"""A consumer group on one topic, and what its members have processed."""

import json
from collections.abc import Sequence

from .broker import Broker
from .drivers import Member
from .processes import unique
from .records import Record
from .waiting import PATIENCE_S, await_value

# Longer than any wait, so that an expiry cannot pass for the event under test.
LONG_MS = 3 * PATIENCE_S * 1000


class Group:
    def __init__(self, broker: Broker, topic: str, style: str = "eager") -> None:
        self.broker, self.topic, self.name = broker, topic, unique("balances")
        self.journal = broker.folder / f"{self.name}.jsonl"
        self.journal.touch()
        self._options = {
            "broker": broker.address,
            "topic": topic,
            "group": self.name,
            "journal": str(self.journal),
            "style": style,
            "instance_id": "",
            "rebootstrap": True,
            "delay_ms": 0,
            "session_ms": LONG_MS,
            "max_poll_ms": LONG_MS,
        }

    @property
    def options(self) -> dict[str, object]:
        """What its members are started with."""
        return dict(self._options)

    def join(self, client: str, **options: object) -> Member:
        return self.broker.adopt(Member(client, self._options | options))

    def processed(self) -> list[Record]:
        """In the order of processing, across members."""
        return [Record.from_json(json.loads(line)) for line in self.journal.read_bytes().split(b"\n")[:-1]]

    def await_all(self, wanted: Sequence[Record]) -> list[Record]:
        """Waits until each of these has been processed at least once, and returns all that were."""

        def missing() -> int:
            # Counting lines is far cheaper than parsing them.
            short_by = len(wanted) - self.journal.read_bytes().count(b"\n")
            if short_by > 0:
                return short_by
            return len({(r.key, r.value) for r in wanted} - {(r.key, r.value) for r in self.processed()})

        await_value("the count of unprocessed records", missing, 0)
        return self.processed()

    def committed(self) -> dict[int, int]:
        return self.broker.admin.committed(self.name, self.topic)

    def await_no_lag(self) -> None:
        ends = {partition: end for partition, end in self.broker.admin.ends(self.topic).items() if end}
        await_value("commits", lambda: {partition: at for partition, at in self.committed().items() if at}, ends)


def await_shares(members: Sequence[Member], shares: list[int]) -> None:
    """Waits until every partition has one owner, and the members own these counts in any order."""

    def counts_and_partitions() -> tuple[list[int], list[int]]:
        owned = [member.owned() for member in members]
        return sorted(map(len, owned)), sorted(partition for each in owned for partition in each)

    await_value("shares and partitions", counts_and_partitions, (sorted(shares), list(range(sum(shares)))))
