"""The checker passes a faultless made-up run, and names each fault that is planted in it."""

import json
import struct
from collections import defaultdict
from copy import deepcopy
from itertools import count

import pytest

from faults.checks import check_run
from faults.plan import COMPACTED, COPIES, EVENTS, PARTITIONS, Plan, partition_name, partitions_of

PLAN = Plan(3, transactions=True)
PRODUCER, CONSUMER, COPIER = "java-producer", "java-consumer", "java-copier"
FIRST = EVENTS, 0


def varint(number):
    zigzag, encoded = (number << 1) ^ (number >> 63), b""
    while zigzag >= 0x80:
        zigzag, encoded = zigzag >> 7, encoded + bytes([zigzag & 0x7F | 0x80])
    return encoded + bytes([zigzag])


def batch(offset, key, value):
    fields = b"".join(varint(-1) if text is None else varint(len(text)) + text.encode() for text in (key, value))
    record = bytes(3) + fields + varint(0)
    body = bytes(45) + struct.pack(">i", 1) + varint(len(record)) + record
    return struct.pack(">qi", offset, len(body)) + body


class Run:
    """Two calm spells around one fault. A log is a list of [offset, key, value]."""

    def __init__(self):
        self.events, self.logs = [], defaultdict(list)
        # The logs in which a node differs from the others.
        self.replicas = defaultdict(dict)
        self._clock, self._ends, self._numbers = count(10, 10), defaultdict(count), count(1)
        for spell in range(2):
            self.add("run", "calm")
            self._produce(spell)
            self._copy(spell)
            self._consume(spell)
            self.add("run", "finished" if spell else "fault", description="kill")

    def add(self, source, kind, **fields):
        self.events.append({"source": source, "kind": kind, "at": next(self._clock), **fields})
        return self.events[-1]

    def find(self, kind, source, **fields):
        wanted = {"kind": kind, "source": source, **fields}
        return [event for event in self.events if wanted.items() <= event.items()]

    def _append(self, topic, partition, key, value):
        offset = next(self._ends[topic, partition])
        self.logs[topic, partition].append([offset, key, value])
        return offset

    def _produce(self, spell):
        for producer in PLAN.producers:
            for partition in range(PARTITIONS):
                value = f"{producer} {next(self._numbers)}"
                writes = [(EVENTS, "key", value), (COMPACTED, f"{producer} kept", value)]
                for topic, key, content in [*writes, (COMPACTED, f"{producer} deleted", None if spell else value)]:
                    record = {"topic": topic, "partition": partition, "key": key, "value": content}
                    self.add(producer, "acknowledged", **record, offset=self._append(**record), sent=next(self._clock))

    def _copy(self, spell):
        for group in PLAN.copiers:
            for outcome in "aborted", "committed":
                number = next(self._numbers)
                for partition in range(PARTITIONS):
                    for offset in range(3 * spell, 3 * spell + 3):
                        self._append(COPIES, partition, "key", f"{group} {number} {EVENTS}-{partition} {offset}")
                        if outcome == "aborted":
                            self.logs[COPIES, partition].pop()
                self.add(group, "transaction", group=group, number=number, records=3 * PARTITIONS, outcome=outcome)
            self._commit(group, dict.fromkeys(partitions_of(EVENTS), 3 * spell + 3))

    def _consume(self, spell):
        for group in PLAN.consumers:
            offsets = {}
            for (topic, partition), log in self.logs.items():
                for offset, _, value in log[len(log) // 2 * spell :] if topic != COMPACTED else []:
                    self.add(group, "read", group=group, topic=topic, partition=partition, offset=offset, value=value)
                    offsets[partition_name(topic, partition)] = offset + 1
            self._commit(group, offsets)

    def _commit(self, group, offsets):
        self.add(group, "committed", group=group, offsets=offsets)
        self.observe(group, offsets)

    def observe(self, group, offsets, began=None):
        began = began or next(self._clock)
        return self.add("observer", "observed", group=group, node="a", began=began, offsets=dict(offsets))

    def replica(self, node, topic, partition):
        return self.replicas[node].setdefault((topic, partition), deepcopy(self.logs[topic, partition]))

    def save(self, folder):
        PLAN.save(folder)
        (folder / "history").mkdir()
        for source in {event["source"] for event in self.events}:
            lines = [json.dumps(event) + "\n" for event in self.events if event["source"] == source]
            (folder / f"history/{source}.jsonl").write_text("".join(lines))
        rows = [(*place, *record) for place, log in self.logs.items() for record in log]
        (folder / "final.tsv").write_text("".join(f"{t}\t{p}\t{o}\t{k}\t{v or ''}\n" for t, p, o, k, v in rows))
        for node in 1, 2, 3:
            for (topic, partition), log in (self.logs | self.replicas[node]).items():
                files = folder / f"data-{node}/topics/{topic}-id"
                files.mkdir(parents=True, exist_ok=True)
                # Each node ends its first segment somewhere else.
                for part in filter(None, [log[:node], log[node:]]):
                    (files / f"{partition}-{part[0][0]:020}-0.log").write_bytes(b"".join(batch(*r) for r in part))


def first_write(run, topic=EVENTS, **fields):
    return run.find("acknowledged", PRODUCER, topic=topic, partition=0, **fields)[0]


def reads(run, topic=EVENTS):
    return run.find("read", CONSUMER, topic=topic, partition=0)


def without(records, unwanted):
    records[:] = [record for record in records if not unwanted(record)]


def last_transaction(run, outcome):
    return run.find("transaction", COPIER, outcome=outcome)[-1]


def hide(run, transaction, partitions):
    for partition in partitions:
        without(run.logs[COPIES, partition], lambda r: r[2].startswith(f"{COPIER} {transaction['number']} "))


def swap_a_producers_records(run):
    first, second = run.logs[FIRST][0], run.logs[FIRST][3]
    first[2], second[2] = second[2], first[2]


def a_commit_dips_for_a_moment(run):
    run.observe(CONSUMER, {"events-0": 3})
    run.observe(CONSUMER, {"events-0": 6})


def a_commit_that_was_only_seen_is_taken_back(run):
    without(run.events, lambda event: event is run.find("committed", CONSUMER)[-1])
    run.observe(CONSUMER, {"events-0": 3})


def a_consumer_reads_an_aborted_record(run):
    run.add(CONSUMER, "read", group=CONSUMER, topic=COPIES, partition=0, offset=0, value=f"{COPIER} 19 events-0 0")


def a_transaction_in_doubt_is_torn(run):
    transaction = last_transaction(run, "committed")
    transaction["outcome"] = "unknown"
    hide(run, transaction, [0])


def offsets_of_a_committed_transaction_are_lost(run):
    run.find("observed", "observer", group=COPIER)[-1]["offsets"]["events-0"] = 3


def unanswered_write(run, topic, key, value):
    run.add(PRODUCER, "unacknowledged", topic=topic, partition=0, key=key, value=value, sent=1, error="timed out")


def store_another(run, value):
    run.logs[FIRST].append([6, "key", value])


def a_replica_holds_another_value(run):
    run.replica(2, *FIRST)[0][2] = "other"


def is_tombstone(record):
    return record[2] is None


PLANTS = {
    "lost record": [
        lambda run: run.add(**first_write(run) | {"value": f"{PRODUCER} 999", "offset": 6}),
        lambda run: run.add(**reads(run)[-1] | {"offset": 6}),
        lambda run: without(run.logs[COMPACTED, 0], lambda r: r[0] > 5 and r[1] == f"{PRODUCER} kept"),
    ],
    "repeated record": [lambda run: store_another(run, first_write(run)["value"])],
    "invented record": [
        lambda run: store_another(run, f"{PRODUCER} 999"),
        lambda run: run.logs[COPIES, 0].append([99, "key", f"{COPIER} 999 events-0 0"]),
    ],
    "reordered record": [swap_a_producers_records, lambda run: first_write(run, COMPACTED).update(offset=99)],
    "wrong offset": [lambda run: first_write(run).update(offset=1)],
    "gap in offsets": [lambda run: run.logs[FIRST].pop(2)],
    "offset with two values": [
        lambda run: reads(run)[0].update(value="other"),
        lambda run: first_write(run, COMPACTED).update(value="other"),
    ],
    "deleted key is back": [lambda run: without(run.logs[COMPACTED, 0], is_tombstone)],
    "skipped record": [
        lambda run: run.events.remove(reads(run)[1]),
        lambda run: run.events.remove(reads(run, COPIES)[3]),
    ],
    "consumer reset": [
        lambda run: run.add(**reads(run)[0] | {"at": 10**9}),
        lambda run: run.add(CONSUMER, "reset", error="offset out of range"),
    ],
    "commit went back": [
        a_commit_dips_for_a_moment,
        a_commit_that_was_only_seen_is_taken_back,
        lambda run: run.observe(CONSUMER, {"events-0": -1}),
        offsets_of_a_committed_transaction_are_lost,
    ],
    "commit beyond the log": [lambda run: run.add(CONSUMER, "committed", group=CONSUMER, offsets={"events-0": 7})],
    "replicas differ": [
        lambda run: run.replica(2, *FIRST).pop(),
        lambda run: run.replica(3, *FIRST).clear(),
        a_replica_holds_another_value,
        lambda run: [run.replica(node, *FIRST).pop() for node in (1, 2, 3)],
        lambda run: without(run.replica(2, COMPACTED, 0), is_tombstone),
        lambda run: run.replica(1, "__consumer_offsets", 7).append([0, "commit", "5"]),
    ],
    "no progress": [
        lambda run: run.events.clear(),
        lambda run: run.find("acknowledged", PRODUCER, topic=EVENTS, partition=0)[-1].update(sent=0),
        lambda run: run.events.remove(run.find("committed", CONSUMER)[0]),
        lambda run: run.events.remove(run.find("committed", COPIER)[-1]),
        lambda run: without(run.events, lambda event: event["source"] == "observer"),
    ],
    "incomplete run": [lambda run: run.events.pop(), lambda run: run.events.remove(run.find("fault", "run")[0])],
    "aborted read": [
        a_consumer_reads_an_aborted_record,
        lambda run: last_transaction(run, "committed").update(outcome="aborted"),
    ],
    "torn transaction": [
        a_transaction_in_doubt_is_torn,
        lambda run: hide(run, last_transaction(run, "committed"), [0]),
    ],
    "lost transaction": [lambda run: hide(run, last_transaction(run, "committed"), range(PARTITIONS))],
    "not exactly once": [offsets_of_a_committed_transaction_are_lost, lambda run: run.observe(COPIER, {"events-0": 7})],
}


def a_write_in_doubt_is_stored(run):
    unanswered_write(run, EVENTS, "key", f"{PRODUCER} 0")
    store_another(run, f"{PRODUCER} 0")
    unanswered_write(run, COMPACTED, f"{PRODUCER} kept", None)
    run.logs[COMPACTED, 0].append([99, f"{PRODUCER} kept", None])


def a_slow_read_began_before_the_commit(run):
    run.observe(CONSUMER, {"events-0": 3}, began=run.find("committed", CONSUMER)[-1]["at"] - 1)


def a_consumer_repeats_what_it_had_not_committed(run):
    again = reads(run)[3]
    run.events.insert(run.events.index(reads(run)[-1]) + 1, again | {"at": reads(run)[-1]["at"] + 1})


def outcomes_are_reported_out_of_order(run):
    run.add(**run.events.pop(run.events.index(first_write(run, COMPACTED))) | {"at": 10**9})
    run.find("acknowledged", PRODUCER, topic=COMPACTED, partition=0)[0]["offset"] = -1


HARMLESS = [
    lambda run: None,
    a_write_in_doubt_is_stored,
    lambda run: unanswered_write(run, EVENTS, "key", f"{PRODUCER} 0"),
    a_slow_read_began_before_the_commit,
    a_consumer_repeats_what_it_had_not_committed,
    outcomes_are_reported_out_of_order,
    # One replica has compacted, tombstones and all.
    lambda run: without(run.replica(2, COMPACTED, 0), lambda record: record[0] < 6 or is_tombstone(record)),
    lambda run: last_transaction(run, "committed").update(outcome="unknown"),
    lambda run: last_transaction(run, "aborted").update(outcome="unknown"),
]


def verdict_after(change, folder):
    run = Run()
    change(run)
    run.save(folder)
    return check_run(folder)


@pytest.mark.parametrize(("violation", "plant"), [(name, plant) for name, plants in PLANTS.items() for plant in plants])
def test_a_planted_fault_is_named(tmp_path, violation, plant):
    assert violation in verdict_after(plant, tmp_path).violations


@pytest.mark.parametrize("change", HARMLESS)
def test_what_a_correct_cluster_may_do_passes(tmp_path, change):
    verdict = verdict_after(change, tmp_path)
    assert not verdict.violations, str(verdict)


def test_a_segment_that_is_cut_short_is_named(tmp_path):
    Run().save(tmp_path)
    segment = max(tmp_path.glob("data-2/topics/events-id/0-*.log"))
    segment.write_bytes(segment.read_bytes()[:-1])
    assert check_run(tmp_path).violations == {"replicas differ": 1}
