"""Thousands of connections to a broker on loopback that each send some bytes, and then neither send nor read."""

import resource
import selectors
import socket
import ssl
import struct
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Self

from .waiting import PATIENCE_S

PRODUCE, FETCH, METADATA, API_VERSIONS = 0, 1, 3, 18
CHUNK_BYTES = 64 << 10
MOST_TRIES = 5


def _text(text: str) -> bytes:
    return struct.pack(">h", len(text)) + text.encode()


def _request(key: int, version: int, body: bytes) -> bytes:
    header = struct.pack(">hhi", key, version, 1) + _text("crowd")
    return struct.pack(">i", len(header) + len(body)) + header + body


def _of_one_topic(topic: str, partitions: Sequence[bytes]) -> bytes:
    return b"".join([struct.pack(">i", 1), _text(topic), struct.pack(">i", len(partitions)), *partitions])


def fetch_request(topic: str, partitions: range) -> bytes:
    """For as much as the broker will give, from the start."""
    most = 100 << 20
    wanted = [struct.pack(">iqi", partition, 0, most) for partition in partitions]
    return _request(FETCH, 4, struct.pack(">iiiib", -1, 0, 1, most, 0) + _of_one_topic(topic, wanted))


def metadata_request() -> bytes:
    """For all topics."""
    return _request(METADATA, 1, struct.pack(">i", -1))


def produce_request(topic: str, partitions: int, value_bytes: int) -> bytes:
    """One record for each partition."""
    record = b"\0\0\0" + _varint(-1) + _varint(value_bytes) + bytes(value_bytes) + b"\0"
    now = int(time.time() * 1000)
    checked = struct.pack(">hiqqqhii", 0, 0, now, now, -1, -1, -1, 1) + _varint(len(record)) + record
    batch = struct.pack(">qiibI", 0, 9 + len(checked), -1, 2, _crc32c(checked)) + checked
    batches = [struct.pack(">ii", partition, len(batch)) + batch for partition in range(partitions)]
    return _request(PRODUCE, 3, struct.pack(">hhi", -1, -1, PATIENCE_S * 1000) + _of_one_topic(topic, batches))


def start_of_request(claimed_bytes: int, sent_bytes: int) -> bytes:
    return struct.pack(">i", claimed_bytes) + _request(PRODUCE, 3, bytes(sent_bytes))[4 : 4 + sent_bytes]


def _varint(number: int) -> bytes:
    rest, encoded = (number << 1) ^ (number >> 63), bytearray()
    while rest > 0x7F:
        encoded.append(rest & 0x7F | 0x80)
        rest >>= 7
    return bytes([*encoded, rest])


def _crc32c(data: bytes) -> int:
    table, crc = list(range(256)), 0xFFFFFFFF
    for _ in range(8):
        table = [entry >> 1 ^ (0x82F63B78 if entry & 1 else 0) for entry in table]
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ crc >> 8
    return crc ^ 0xFFFFFFFF


@contextmanager
def most_open_files() -> Iterator[int]:
    """Raises this process's limit as far as it may, and yields that."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    try:
        yield hard
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


def _exchange(connection: socket.socket, request: bytes) -> bytes:
    """The reply is empty if the broker has closed the connection."""
    connection.sendall(request)
    with connection.makefile("rb") as reply:
        return reply.read(int.from_bytes(reply.read(4)))


class Crowd:
    def __init__(self, port: int, tls: ssl.SSLContext | None) -> None:
        self._port, self._tls, self._cleanup = port, tls, ExitStack()
        self._selector = self._cleanup.enter_context(selectors.DefaultSelector())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    def connect(self, scripts: Sequence[bytes]) -> None:
        """Opens a connection for each, and sees it answer. `push` sends the scripts."""
        with ThreadPoolExecutor(16) as pool:
            for connection, script in zip(pool.map(lambda _: self._open(), scripts), scripts, strict=True):
                connection.setblocking(False)
                self._selector.register(connection, selectors.EVENT_WRITE, memoryview(script))

    def _open(self) -> socket.socket:
        connection = socket.socket()
        # With loopback's own sizes, so many sockets would take all the kernel's memory for TCP.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 1460)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 10)
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, CHUNK_BYTES)
        connection = self._dial(connection)
        assert _exchange(connection, _request(API_VERSIONS, 0, b""))
        return connection

    def _dial(self, connection: socket.socket) -> socket.socket:
        self._cleanup.enter_context(connection).settimeout(PATIENCE_S)
        connection.connect(("127.0.0.1", self._port))
        if self._tls:
            return self._cleanup.enter_context(self._tls.wrap_socket(connection, server_hostname="127.0.0.1"))
        return connection

    def insist(self, request: bytes) -> int:
        """Sends it at full speed until it is answered, again if it is cut off. Returns the count of tries."""
        for tries in range(1, MOST_TRIES + 1):
            connection = self._dial(socket.socket())
            with suppress(ConnectionError, ssl.SSLEOFError):
                if _exchange(connection, request):
                    return tries
        raise AssertionError(f"a request was cut off {MOST_TRIES} times")

    def push(self) -> None:
        """Sends some more on each connection that takes it."""
        for key, _ in self._selector.select(0.05):
            assert isinstance(key.fileobj, socket.socket)
            try:
                rest = key.data[key.fileobj.send(key.data[:CHUNK_BYTES]) :]
            except (BlockingIOError, ssl.SSLWantWriteError, ssl.SSLWantReadError):
                continue
            except OSError:
                # The broker has closed it.
                rest = b""
            if rest:
                self._selector.modify(key.fileobj, selectors.EVENT_WRITE, rest)
            else:
                self._selector.unregister(key.fileobj)
