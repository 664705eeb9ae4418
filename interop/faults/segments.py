"""Reads a stopped node's segment files, ordlog's or Kafka's."""

import struct
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import NamedTuple

_PREFIX = struct.Struct(">qi")
_ATTRIBUTES_AT, _RECORDS_AT = 21, 61
_CODEC_BITS, _CONTROL_BIT = 0x07, 0x20


class UnreadableSegmentError(Exception):
    pass


class StoredRecord(NamedTuple):
    offset: int
    key: bytes | None
    value: bytes | None


def segment_files(data_dir: Path, topic: str, partition: int) -> list[Path]:
    # Base offsets are padded, so names sort by them.
    ordlog = sorted(data_dir.glob(f"topics/{topic}-*/{partition}-*.log"))
    return ordlog or sorted(data_dir.glob(f"logs/{topic}-{partition}/*.log"))


def batches(data_dir: Path, topic: str, partition: int) -> Iterator[bytes]:
    for path in segment_files(data_dir, topic, partition):
        with path.open("rb") as file:
            while prefix := file.read(_PREFIX.size):
                length = _PREFIX.unpack(prefix)[1] if len(prefix) == _PREFIX.size else 0
                batch = prefix + file.read(max(length, 0))
                if len(batch) < max(_PREFIX.size + length, _RECORDS_AT):
                    raise UnreadableSegmentError(f"{path} has an incomplete batch at byte {file.tell() - len(batch)}")
                yield batch


def base_offset(batch: bytes) -> int:
    return int(_PREFIX.unpack_from(batch)[0])


def records_in(batch: bytes) -> Iterator[StoredRecord]:
    """A transaction's marker counts as none."""
    (attributes,) = struct.unpack_from(">h", batch, _ATTRIBUTES_AT)
    if attributes & _CODEC_BITS:
        raise UnreadableSegmentError(f"the batch at offset {base_offset(batch)} is compressed, and none was sent so")
    rest = BytesIO(batch[_RECORDS_AT:])
    while not attributes & _CONTROL_BIT and rest.tell() < len(batch) - _RECORDS_AT:
        record = BytesIO(_field(rest) or b"")
        _attributes, _time_delta, offset_delta = record.read(1), _varint(record), _varint(record)
        yield StoredRecord(base_offset(batch) + offset_delta, _field(record), _field(record))


def _field(stream: BytesIO) -> bytes | None:
    length = _varint(stream)
    return None if length < 0 else stream.read(length)


def _varint(stream: BytesIO) -> int:
    zigzag = shift = 0
    while byte := stream.read(1):
        zigzag |= (byte[0] & 0x7F) << shift
        shift += 7
        if byte[0] < 0x80:
            return (zigzag >> 1) ^ -(zigzag & 1)
    raise UnreadableSegmentError("a record is cut short")
