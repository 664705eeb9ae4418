"""Takes a topic and an empty group through the admin API."""

from collections.abc import Mapping
from concurrent.futures import Future
from typing import Any

from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource, OffsetSpec, ResourceType
from confluent_kafka.cimpl import NewPartitions, NewTopic


def only(futures: Mapping[Any, Future[Any]]) -> Any:
    (future,) = futures.values()
    return future.result()


def administer(options: dict[str, Any]) -> dict[str, object]:
    topic, group = options["topic"], options["group"]
    admin = AdminClient({"bootstrap.servers": options["broker"], "log_level": 2})
    seen: dict[str, object] = {"cluster_id": admin.describe_cluster().result().cluster_id}

    def offset(spec: OffsetSpec) -> int:
        return int(only(admin.list_offsets({TopicPartition(topic, 0): spec})).offset)

    seen["offset_at_time"] = since = offset(OffsetSpec.for_timestamp(options["time"]))
    only(admin.delete_records([TopicPartition(topic, 0, since)]))
    seen["start"], seen["end"] = offset(OffsetSpec.earliest()), offset(OffsetSpec.latest())

    commits = only(admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group)]))
    seen["committed"] = commits.topic_partitions[0].offset
    seen["groups"] = [each.group_id for each in admin.list_consumer_groups().result().valid]
    seen["state"] = only(admin.describe_consumer_groups([group])).state.name.title()
    only(admin.delete_consumer_groups([group]))

    resource = ConfigResource(ResourceType.TOPIC, topic)
    seen["retention_ms"] = only(admin.describe_configs([resource]))["retention.ms"].value
    for name, value, operation in [
        ("retention.bytes", "5000000", AlterConfigOpType.SET),
        ("retention.ms", None, AlterConfigOpType.DELETE),
    ]:
        resource.add_incremental_config(ConfigEntry(name, value, incremental_operation=operation))
    only(admin.incremental_alter_configs([resource]))

    only(admin.create_partitions([NewPartitions(topic, 2)]))
    only(admin.create_topics([NewTopic(options["new_topic"], 3)]))
    only(admin.delete_topics([options["old_topic"]]))
    return seen
