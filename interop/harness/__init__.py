"""Brokers, stock clients and Kafka's tools as child processes."""

from .broker import Broker
from .cases import CLIENTS, IDEMPOTENT_CLIENTS, STATIC_CLIENTS, cases
from .group import Group, await_shares
from .records import Record, contents, disordered_keys, events, next_offsets
from .waiting import await_value, wait_for

__all__ = [
    "CLIENTS",
    "IDEMPOTENT_CLIENTS",
    "STATIC_CLIENTS",
    "Broker",
    "Group",
    "Record",
    "await_shares",
    "await_value",
    "cases",
    "contents",
    "disordered_keys",
    "events",
    "next_offsets",
    "wait_for",
]
