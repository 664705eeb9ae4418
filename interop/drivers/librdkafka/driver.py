"""librdkafka behind the driver contract of interop/README.md."""

import json
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from administer import administer
from confluent_kafka import Consumer, KafkaError, Message, Producer, TopicPartition

Options = dict[str, Any]


def report(**fields: object) -> None:
    print(json.dumps(fields), flush=True)


def report_delivery(index: int, error: KafkaError | None, record: Message) -> None:
    if error:
        report(index=index, error=error.name())
    else:
        offset = record.offset()
        report(index=index, partition=record.partition(), offset=-1 if offset is None else offset)


def produce(options: Options) -> None:
    producer = Producer(
        {
            "bootstrap.servers": options["broker"],
            "compression.type": options["codec"],
            "acks": options["acks"],
            "enable.idempotence": options["acks"] == -1,
            "partitioner": "murmur2_random",
            "queue.buffering.max.messages": 0,
            "reconnect.backoff.max.ms": 500,
            "log_level": 2,
            **options.get("settings", {}),
        }
    )
    for index, line in enumerate(sys.stdin):
        record = json.loads(line)
        producer.produce(
            options["topic"],
            key=record["key"],
            value=record["value"],
            headers=[(name, value) for name, value in record["headers"]],
            partition=record["partition"],
            timestamp=max(record["timestamp"], 0),
            on_delivery=partial(report_delivery, index),
        )
        producer.poll(0)
    producer.flush()


def text(data: bytes | str | None) -> str | None:
    return data.decode() if isinstance(data, bytes) else data


def describe(record: Message) -> dict[str, object]:
    headers: Any = record.headers() or []
    return {
        "key": text(record.key()),
        "value": text(record.value()),
        "headers": [(name, text(value)) for name, value in headers],
        "partition": record.partition(),
        "offset": record.offset(),
        "timestamp": record.timestamp()[1],
    }


def reporter(change: str) -> Callable[[Consumer, list[TopicPartition]], None]:
    return lambda _, partitions: report(**{change: [each.partition for each in partitions]})


ASSIGNORS = {"eager": "range", "roundrobin": "roundrobin", "cooperative": "cooperative-sticky"}


def consume(options: Options) -> None:
    settings = {
        "bootstrap.servers": options["broker"],
        "group.id": options["group"],
        "max.poll.interval.ms": options["max_poll_ms"],
        "auto.offset.reset": "earliest",
        "enable.auto.offset.store": False,
        "auto.commit.interval.ms": 200,
        "reconnect.backoff.max.ms": 500,
        "check.crcs": True,
        "log_level": 2,
    }
    if options["style"] == "consumer":
        settings["group.protocol"] = "consumer"
    else:
        settings |= {
            "group.protocol": "classic",
            "partition.assignment.strategy": ASSIGNORS[options["style"]],
            "session.timeout.ms": options["session_ms"],
            "heartbeat.interval.ms": 300,
            "topic.metadata.refresh.interval.ms": 1000,
        }
    if "assignor" in options:
        settings["group.remote.assignor"] = options["assignor"]
    if options["instance_id"]:
        settings["group.instance.id"] = options["instance_id"]
    consumer = Consumer(settings | options.get("settings", {}))
    subscription = f"^{options['pattern']}" if "pattern" in options else options["topic"]
    consumer.subscribe([subscription], on_assign=reporter("assigned"), on_revoke=reporter("revoked"))
    watcher = threading.Thread(target=sys.stdin.read, daemon=True)
    watcher.start()
    with open(options["journal"], "ab", buffering=0) as journal:
        while watcher.is_alive():
            record = consumer.poll(0.1)
            if record is None:
                continue
            if error := record.error():
                print(error, file=sys.stderr)
                # A fatal error names its cause only in its text.
                if error.code() == KafkaError._FATAL and "fenced" in error.str():
                    report(fenced=True)
                continue
            time.sleep(options["delay_ms"] / 1000)
            journal.write(json.dumps(describe(record)).encode() + b"\n")
            consumer.store_offsets(record)
    consumer.close()


def admin(options: Options) -> None:
    report(**administer(options))


if __name__ == "__main__":
    {"produce": produce, "consume": consume, "admin": admin}[sys.argv[1]](json.loads(sys.argv[2]))
