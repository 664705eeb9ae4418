"""Sets topics and groups up and looks at them: topics through librdkafka, groups through franz-go."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec, ResourceType
from confluent_kafka.cimpl import NewPartitions, NewTopic

from .drivers import ask
from .metadata import metadata_at
from .processes import unique
from .waiting import PATIENCE_S, await_value

# What a broker may answer while a new topic loads.
NOT_READY = {KafkaError.LEADER_NOT_AVAILABLE, KafkaError.NOT_LEADER_FOR_PARTITION, KafkaError.UNKNOWN_LEADER_EPOCH}


class CommitRefusedError(Exception):
    pass


def _answers(ask: Callable[[], Mapping[Any, Future[Any]]]) -> dict[Any, Any]:
    deadline = time.monotonic() + PATIENCE_S
    while True:
        try:
            return {subject: future.result(PATIENCE_S) for subject, future in ask().items()}
        except KafkaException as error:
            if error.args[0].code() not in NOT_READY or time.monotonic() > deadline:
                raise
            time.sleep(0.05)


def _answer(ask: Callable[[], Mapping[Any, Future[Any]]]) -> Any:
    (answer,) = _answers(ask).values()
    return answer


class Admin:
    def __init__(self, addresses: Sequence[str]) -> None:
        self._addresses = addresses
        self.client = AdminClient(
            {"bootstrap.servers": ",".join(addresses), "allow.auto.create.topics": False, "log_level": 0}
        )

    def node_ids(self) -> list[int]:
        return sorted(self.client.list_topics(timeout=PATIENCE_S).brokers)

    def cluster_id(self) -> str | None:
        return self.client.list_topics(timeout=PATIENCE_S).cluster_id

    def topics(self) -> dict[str, int]:
        """For each topic, how many of its partitions have a leader."""
        topics = self.client.list_topics(timeout=PATIENCE_S).topics
        return {name: sum(each.leader >= 0 for each in topic.partitions.values()) for name, topic in topics.items()}

    def create(self, partitions: int, config: dict[str, str] | None = None, name: str | None = None) -> str:
        topic = unique("events") if name is None else name
        _answer(lambda: self.client.create_topics([NewTopic(topic, partitions, config=config or {})]))
        self._await_leaders(topic, partitions)
        return topic

    def grow(self, topic: str, partitions: int) -> None:
        _answer(lambda: self.client.create_partitions([NewPartitions(topic, partitions)]))
        self._await_leaders(topic, partitions)

    def delete(self, topic: str) -> None:
        _answer(lambda: self.client.delete_topics([topic]))
        await_value(f"the end of {topic}", lambda: self._led_partitions(topic), {None})

    def _led_partitions(self, topic: str) -> set[int | None]:
        """The counts that the nodes give, since each learns of a change in its own time."""
        views = (metadata_at(address).topics.get(topic) for address in self._addresses)
        return {None if view is None else sum(each.leader >= 0 for each in view.values()) for view in views}

    def _await_leaders(self, topic: str, partitions: int) -> None:
        await_value(f"the leaders of {topic}", lambda: self._led_partitions(topic), {partitions})
        # Metadata may name a leader before it serves.
        self.ends(topic)

    def config(self, topic: str) -> dict[str, str]:
        entries = _answer(lambda: self.client.describe_configs([ConfigResource(ResourceType.TOPIC, topic)]))
        return {name: entry.value for name, entry in entries.items()}

    def _list_offsets(self, topic: str, spec: OffsetSpec) -> dict[int, Any]:
        wanted = {TopicPartition(topic, partition): spec for partition in range(self.topics()[topic])}
        return {at.partition: found for at, found in _answers(lambda: self.client.list_offsets(wanted)).items()}

    def starts(self, topic: str) -> dict[int, int]:
        return {number: found.offset for number, found in self._list_offsets(topic, OffsetSpec.earliest()).items()}

    def ends(self, topic: str) -> dict[int, int]:
        return {number: found.offset for number, found in self._list_offsets(topic, OffsetSpec.latest()).items()}

    def first_since(self, topic: str, timestamp: int) -> tuple[int, int]:
        """The offset and time of the first record of partition 0 at or after that time."""
        found = self._list_offsets(topic, OffsetSpec.for_timestamp(timestamp))[0]
        return found.offset, found.timestamp

    def delete_records(self, topic: str, before: int) -> int:
        """Cuts partition 0, and returns its new start."""
        return int(_answer(lambda: self.client.delete_records([TopicPartition(topic, 0, before)])).low_watermark)

    def commit(self, group: str, topic: str, offsets: dict[int, int]) -> None:
        """Commits from outside the group, as tools do."""
        answer = self._ask_coordinator("commit", group=group, topic=topic, offsets=offsets)
        if "error" in answer:
            raise CommitRefusedError(answer["error"])

    def committed(self, group: str, topic: str) -> dict[int, int]:
        answer = self._ask_coordinator("committed", group=group, topic=topic)
        return {int(partition): offset for partition, offset in answer["committed"].items()}

    def member_ids(self, group: str) -> set[str]:
        return set(self._ask_coordinator("describe", group=group)["member_ids"])

    def state(self, group: str) -> str:
        return str(self._ask_coordinator("describe", group=group)["state"])

    def _ask_coordinator(self, role: str, **options: object) -> dict[str, Any]:
        # librdkafka's group calls can crash the process while a broker restarts.
        return ask("franz-go", role, {"broker": self._addresses[0], **options})
