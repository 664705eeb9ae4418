"""librdkafka in the roles of interop/faults/README.md."""

import json
import sys
import threading
import time
from functools import partial
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

Fields = dict[str, Any]
COMMIT_INTERVAL_S = 0.1
RESETS = {KafkaError._AUTO_OFFSET_RESET, KafkaError.OFFSET_OUT_OF_RANGE, KafkaError._LOG_TRUNCATION}


def report(kind: str, **fields: object) -> None:
    print(json.dumps({"kind": kind, "at": time.monotonic_ns(), **fields}), flush=True)


def common_settings(options: Fields) -> Fields:
    impatient = {"reconnect.backoff.max.ms": 200, "retry.backoff.max.ms": 200, "socket.timeout.ms": 2000}
    return {"bootstrap.servers": ",".join(options["brokers"])} | (impatient if options["impatient"] else {})


def report_delivery(sent: Fields, error: KafkaError | None, stored: Message) -> None:
    if error:
        report("unacknowledged", **sent, error=str(error))
    else:
        offset = stored.offset()
        report("acknowledged", **sent, offset=-1 if offset is None else offset)


def produce(options: Fields) -> None:
    # Its log then says why it has started a new epoch, which can repeat records.
    producer = Producer(common_settings(options) | {"enable.idempotence": options["checkable"], "debug": "eos"})
    for line in sys.stdin:
        sent = json.loads(line)
        on_delivery = partial(report_delivery, sent)
        producer.produce(sent["topic"], sent["value"], sent["key"], sent["partition"], on_delivery=on_delivery)
        producer.poll(0)
    producer.flush()


def commit(consumer: Consumer, group: str, positions: list[TopicPartition]) -> None:
    try:
        results = consumer.commit(offsets=positions, asynchronous=False)
    except KafkaException as error:
        report("error", error=f"commit: {error}")
        return
    for refused in (each for each in results if each.error):
        report("error", error=f"commit: {refused}")
    offsets = {f"{each.topic}-{each.partition}": each.offset for each in results if not each.error}
    report("committed", group=group, offsets=offsets)


def consume(options: Fields) -> None:
    group = options["group"]
    settings = {"group.id": group, "enable.auto.commit": False, "auto.offset.reset": "error", "check.crcs": True}
    if options["impatient"]:
        settings |= {"session.timeout.ms": 6000, "heartbeat.interval.ms": 500}
    consumer = Consumer(common_settings(options) | settings)
    # Never committing less than before makes every step back the broker's.
    furthest: dict[tuple[str, int], TopicPartition] = {}
    uncommitted: set[tuple[str, int]] = set()
    consumer.subscribe(options["topics"], on_revoke=lambda *_: uncommitted.clear())
    watcher = threading.Thread(target=sys.stdin.read, daemon=True)
    watcher.start()
    commit_due = 0.0
    while watcher.is_alive():
        record: Any = consumer.poll(COMMIT_INTERVAL_S)
        if record is not None and (error := record.error()):
            report("reset" if error.code() in RESETS else "error", error=str(error))
        elif record is not None:
            topic, partition, offset = record.topic(), record.partition(), record.offset()
            report("read", group=group, topic=topic, partition=partition, offset=offset, value=record.value().decode())
            place = topic, partition
            if place not in furthest or furthest[place].offset <= offset:
                furthest[place] = TopicPartition(topic, partition, offset + 1)
            uncommitted.add(place)
        if uncommitted and time.monotonic() > commit_due:
            commit(consumer, group, [furthest[place] for place in uncommitted])
            uncommitted.clear()
            commit_due = time.monotonic() + COMMIT_INTERVAL_S
    consumer.close()


if __name__ == "__main__":
    {"produce": produce, "consume": consume}[sys.argv[1]](json.loads(sys.argv[2]))
