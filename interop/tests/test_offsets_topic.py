"""`__consumer_offsets`, as lag monitors read it: Kafka's own formatters must understand every record."""

import json

from harness import Group, await_shares
from harness.processes import unique


def records_of(broker, group, formatter):
    """The key and value of each record about the group, oldest first."""
    # The formatters do not end lines.
    text = broker.tool(
        "console-consumer",
        "--topic __consumer_offsets --from-beginning --timeout-ms 5000"
        f" --formatter org.apache.kafka.tools.consumer.{formatter}",
    ).strip()
    records = []
    while text:
        record, end = json.JSONDecoder().raw_decode(text)
        text = text[end:].lstrip()
        if record["key"]["data"]["group"] == group:
            records.append((record["key"]["data"], record["value"] and record["value"]["data"]))
    return records


def test_commits_and_their_deletion_are_readable(broker):
    topic, group = broker.admin.create(2), unique("watched")
    broker.admin.commit(group, topic, {0: 77})
    broker.admin.commit(group, topic, {1: 88})
    broker.tool("consumer-groups", f"--delete-offsets --group {group} --topic {topic}:0")

    records = records_of(broker, group, "OffsetsMessageFormatter")
    newest = {(key["topic"], key["partition"]): value and value["offset"] for key, value in records}
    assert newest == {(topic, 0): None, (topic, 1): 88}


def test_group_metadata_is_readable(broker):
    group = Group(broker, broker.admin.create(2))
    await_shares([group.join("franz-go", instance_id="wallet-1", session_ms=120_000)], [2])
    (member_id,) = broker.admin.member_ids(group.name)

    _, value = records_of(broker, group.name, "GroupMetadataMessageFormatter")[-1]
    assert (value["protocolType"], value["protocol"], value["leader"]) == ("consumer", "range", member_id)
    (member,) = value["members"]
    assert (member["memberId"], member["groupInstanceId"], member["sessionTimeout"]) == (member_id, "wallet-1", 120_000)
