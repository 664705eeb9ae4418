"""The nodes' segment files agree with each other, and with what clients read."""

from collections.abc import Callable, Sequence
from itertools import zip_longest
from pathlib import Path

from ..final_log import FinalLog
from ..plan import COMPACTED, PARTITIONS, Plan, partition_name
from ..segments import UnreadableSegmentError, base_offset, batches, records_in
from .verdict import Verdict

OFFSETS_TOPIC, OFFSETS_PARTITIONS = "__consumer_offsets", 50
LiveKeys = dict[bytes | None, tuple[int, bytes]]


def compare_replicas(verdict: Verdict, final: FinalLog, plan: Plan, folder: Path) -> None:
    replicas = [folder / f"data-{node}" for node in range(1, plan.nodes + 1)]

    def compare(topic: str, partitions: int, how: Callable[[FinalLog, Sequence[Path], str, int], str | None]) -> None:
        for partition in range(partitions):
            try:
                difference = how(final, replicas, topic, partition)
            except UnreadableSegmentError as error:
                difference = str(error)
            if difference:
                verdict.violation("replicas differ", f"{partition_name(topic, partition)}: {difference}")

    for topic in plan.consumed_topics:
        compare(topic, PARTITIONS, _difference_in_batches)
    compare(COMPACTED, PARTITIONS, _difference_in_keys)
    compare(OFFSETS_TOPIC, OFFSETS_PARTITIONS, _difference_in_keys)


def _difference_in_batches(final: FinalLog, replicas: Sequence[Path], topic: str, partition: int) -> str | None:
    """Byte for byte, wherever the segments end. The files also hold aborted records, which no reader saw."""
    log, matched = final.partitions[partition_name(topic, partition)], 0
    for copies in zip_longest(*(batches(replica, topic, partition) for replica in replicas)):
        if len(set(copies)) > 1:
            return f"the next batches differ; by node, they begin at {[each and base_offset(each) for each in copies]}"
        for record in records_in(copies[0]):
            if (index := log.index_of(record.offset)) is not None:
                if record.value != log.values[index].encode():
                    return f"the files hold {record.value!r} at {record.offset}, and readers got {log.values[index]!r}"
                matched += 1
    return None if matched == len(log.values) else f"the files hold {matched} of the {len(log.values)} records read"


def _difference_in_keys(final: FinalLog, replicas: Sequence[Path], topic: str, partition: int) -> str | None:
    """Each replica compacts in its own time, so only each key's newest record counts, and a tombstone as none."""
    views = {replica.name: _live_keys(replica, topic, partition) for replica in replicas}
    if topic == COMPACTED:
        read = final.live_keys[partition_name(topic, partition)]
        views["readers"] = {key.encode(): (offset, value.encode()) for key, (offset, value) in read.items()}
    for key in {key for view in views.values() for key in view}:
        newest = {name: view.get(key) for name, view in views.items()}
        if len(set(newest.values())) > 1:
            return f"the newest record of {key!r} is {newest}"
    return None


def _live_keys(replica: Path, topic: str, partition: int) -> LiveKeys:
    live: LiveKeys = {}
    for batch in batches(replica, topic, partition):
        for offset, key, value in records_in(batch):
            if value is None:
                live.pop(key, None)
            else:
                live[key] = offset, value
    return live
