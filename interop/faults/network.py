"""A TCP proxy for each node's connections to each other node. Clients' connections are never disturbed."""

import asyncio
import socket
import struct
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from enum import Enum
from typing import Self

from harness.node import Node
from harness.processes import free_address

# The node that dials, and the node that is dialled.
Route = tuple[int, int]
DELAY_S = 0.25
CHUNKS_IN_FLIGHT = 256


class Condition(Enum):
    CLEAR = "clear"
    # Held bytes arrive once the link heals, as TCP's retransmissions would.
    BLACK_HOLE = "black hole"
    REPLIES_HELD = "replies held"
    RESET = "reset"
    DELAYED = "delayed"


class _Link:
    def __init__(self, target: str) -> None:
        self._target, self._condition = target, Condition.CLEAR
        self._requests_pass, self._replies_pass = asyncio.Event(), asyncio.Event()
        self._sockets: set[asyncio.StreamWriter] = set()
        self.change(Condition.CLEAR)

    def change(self, condition: Condition) -> None:
        self._condition = condition
        self._requests_pass.set()
        self._replies_pass.set()
        if condition is Condition.BLACK_HOLE:
            self._requests_pass.clear()
        if condition in (Condition.BLACK_HOLE, Condition.REPLIES_HELD):
            self._replies_pass.clear()
        if condition is Condition.RESET:
            for writer in self._sockets:
                _reset(writer)

    async def serve(self, from_dialler: asyncio.StreamReader, to_dialler: asyncio.StreamWriter) -> None:
        writers = [to_dialler]
        try:
            await self._requests_pass.wait()
            host, port = self._target.split(":")
            from_target, to_target = await asyncio.open_connection(host, int(port))
            writers.append(to_target)
            if self._condition is not Condition.RESET:
                self._sockets.update(writers)
                async with asyncio.TaskGroup() as tasks:
                    self._relay(tasks, from_dialler, to_target, self._requests_pass)
                    self._relay(tasks, from_target, to_dialler, self._replies_pass)
        except* (OSError, asyncio.CancelledError):
            # One end has gone or the run is over, which the other end learns from the reset.
            pass
        finally:
            self._sockets.difference_update(writers)
            for writer in writers:
                _reset(writer)

    def _relay(
        self, tasks: asyncio.TaskGroup, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, gate: asyncio.Event
    ) -> None:
        # Reading goes on while earlier chunks wait, so that delays do not add up.
        in_flight: asyncio.Queue[tuple[float, bytes]] = asyncio.Queue(CHUNKS_IN_FLIGHT)

        async def receive() -> None:
            with suppress(OSError):
                while chunk := await reader.read(1 << 16):
                    await in_flight.put((time.monotonic() + DELAY_S * (self._condition is Condition.DELAYED), chunk))
            await in_flight.put((0, b""))

        async def deliver() -> None:
            while True:
                due, chunk = await in_flight.get()
                await asyncio.sleep(due - time.monotonic())
                await gate.wait()
                if not chunk or writer.is_closing():
                    writer.close()
                    return
                writer.write(chunk)
                await writer.drain()

        tasks.create_task(receive())
        tasks.create_task(deliver())


def _reset(writer: asyncio.StreamWriter) -> None:
    # Without lingering, closing sends RST. The socket may be closed already.
    with suppress(OSError):
        writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    writer.transport.abort()


class Network:
    """Entering it points the nodes' lists of peers at the proxies."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes
        self._links: dict[Route, _Link] = {}
        self._servers: list[asyncio.Server] = []
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)

    def __enter__(self) -> Self:
        self._loop.run_until_complete(self._listen())
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _listen(self) -> None:
        for dialler in self._nodes:
            for target in (node for node in self._nodes if node is not dialler):
                link = self._links[dialler.id, target.id] = _Link(target.peer_address)
                dialler.peers[target.id] = free_address()
                host, port = dialler.peers[target.id].split(":")
                self._servers.append(await asyncio.start_server(link.serve, host, int(port)))

    async def _close(self) -> None:
        for server in self._servers:
            server.close()
        connections = asyncio.all_tasks() - {asyncio.current_task()}
        for task in connections:
            task.cancel()
        await asyncio.gather(*connections, return_exceptions=True)

    def change(self, routes: Iterable[Route], condition: Condition) -> None:
        async def apply() -> None:
            for route in routes:
                self._links[route].change(condition)

        asyncio.run_coroutine_threadsafe(apply(), self._loop).result()
