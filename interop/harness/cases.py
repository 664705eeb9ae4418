"""Which clients there are, and which of a test's cases belong to the short set."""

from collections.abc import Iterable

import pytest

CLIENTS = ["java", "librdkafka", "kafkajs", "franz-go"]
# KafkaJS has no static membership, and calls its idempotence experimental.
IDEMPOTENT_CLIENTS = STATIC_CLIENTS = ["java", "librdkafka", "franz-go"]


def cases(names: str, values: Iterable[object], short: object) -> pytest.MarkDecorator:
    """Parametrizes a test. The case `short` always runs, and the others only with --full."""
    values = list(values)
    assert short in values, f"{short} is not one of {values}"
    return pytest.mark.parametrize(
        names,
        [
            pytest.param(
                *(value if isinstance(value, tuple) else [value]),
                marks=[] if value == short else [pytest.mark.full],
            )
            for value in values
        ],
    )
