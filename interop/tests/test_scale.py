"""Many partitions on a modest machine."""

import pytest

from harness import Group, Record

PARTITIONS = 10_000


@pytest.mark.ordlog_only
def test_ten_thousand_partitions_work_with_1024_open_files(own_broker):
    own_broker.open_files = 1024
    own_broker.start()
    topic = own_broker.admin.create(PARTITIONS)

    def write_to_each(turn):
        records = [Record(str(n), str(turn), partition=n) for n in range(PARTITIONS)]
        return own_broker.produce("franz-go", topic, records)

    sent = write_to_each(0)
    own_broker.restart()
    sent += write_to_each(1)
    group = Group(own_broker, topic)
    group.join("franz-go")

    expected = [(n, turn, str(n), str(turn)) for n in range(PARTITIONS) for turn in range(2)]
    assert sorted(r.placed for r in group.await_all(sent)) == expected
    group.await_no_lag()
