"""Records, and what tests ask about a list of them."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

Header = tuple[str, str | None]


@dataclass(frozen=True)
class Record:
    """A number is -1 where the producer is to choose it, or where the client does not report it."""

    key: str | None
    value: str | None
    headers: tuple[Header, ...] = ()
    partition: int = -1
    offset: int = -1
    timestamp: int = -1

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Record":
        headers = tuple((name, value) for name, value in fields["headers"])
        return cls(fields["key"], fields["value"], headers, fields["partition"], fields["offset"], fields["timestamp"])

    @property
    def placed(self) -> tuple[int, int, str | None, str | None]:
        return self.partition, self.offset, self.key, self.value


def events(keys: int, rounds: range, width: int = 1) -> list[Record]:
    """Each key's values count upwards, so order can be checked from the values alone."""
    return [Record(f"acc-{key}", str(n).zfill(width)) for n in rounds for key in range(keys)]


def contents(records: Iterable[Record]) -> list[tuple[str | None, str | None]]:
    """Keys and values, with repeats, in an order that does not depend on partitions."""
    return sorted(((record.key, record.value) for record in records), key=repr)


def disordered_keys(records: Iterable[Record]) -> list[str | None]:
    """Keys of `events` whose values first appeared out of order. At-least-once delivery may repeat a value."""
    seen: dict[str | None, dict[int, None]] = defaultdict(dict)
    for record in records:
        assert record.value is not None
        seen[record.key].setdefault(int(record.value))
    return [key for key, values in seen.items() if list(values) != sorted(values)]


def next_offsets(records: Iterable[Record]) -> dict[int, int]:
    """What a group commits once it has processed these records."""
    return {record.partition: record.offset + 1 for record in sorted(records, key=lambda record: record.offset)}
