"""The fault run's proxies do to a link what their conditions say."""

import socket
import time

import pytest

from faults.network import DELAY_S, Condition, Network
from harness.cluster import Cluster
from harness.waiting import PATIENCE_S

ROUTE = 1, 2
SILENCE_S = 0.3


def endpoint(address):
    host, port = address.split(":")
    return host, int(port)


class Link:
    """A connection that node 1 has dialled to node 2, with plain sockets in the nodes' place."""

    def __init__(self, network, proxy, listener):
        self.network, self.proxy = network, proxy
        self.dialler = socket.create_connection(proxy, PATIENCE_S)
        self.target, _ = listener.accept()
        self.target.settimeout(PATIENCE_S)
        self.dialler.sendall(b"hello")
        assert self.target.recv(5) == b"hello"


@pytest.fixture
def link(tmp_path):
    first, second, _ = nodes = Cluster("never started", tmp_path, 3).nodes
    with socket.create_server(endpoint(second.peer_address)) as listener, Network(nodes) as network:
        link = Link(network, endpoint(first.peers[2]), listener)
        with link.dialler, link.target:
            yield link


def hears_nothing(end):
    end.settimeout(SILENCE_S)
    try:
        end.recv(1, socket.MSG_PEEK)
    except TimeoutError:
        return True
    finally:
        end.settimeout(PATIENCE_S)
    return False


@pytest.mark.parametrize("condition", [Condition.BLACK_HOLE, Condition.REPLIES_HELD])
def test_held_bytes_arrive_once_the_link_heals(link, condition):
    link.network.change([ROUTE], condition)
    link.dialler.sendall(b"?")
    link.target.sendall(b"!")
    assert hears_nothing(link.dialler)
    if condition is Condition.BLACK_HOLE:
        assert hears_nothing(link.target)
        link.network.change([ROUTE], Condition.CLEAR)
    assert link.target.recv(1) == b"?"
    link.network.change([ROUTE], Condition.CLEAR)
    assert link.dialler.recv(1) == b"!"


def test_a_reset_ends_old_and_new_connections(link):
    link.network.change([ROUTE], Condition.RESET)
    for end in link.dialler, link.target:
        with pytest.raises(ConnectionResetError):
            end.recv(1)
    with pytest.raises(ConnectionResetError), socket.create_connection(link.proxy, PATIENCE_S) as again:
        again.recv(1)


def test_a_delayed_link_holds_bytes_back(link):
    link.network.change([ROUTE], Condition.DELAYED)
    sent = time.monotonic()
    link.dialler.sendall(b"?")
    assert link.target.recv(1) == b"?"
    assert time.monotonic() - sent >= DELAY_S


def test_the_opposite_route_is_another_link(link):
    link.network.change([ROUTE[::-1]], Condition.RESET)
    link.dialler.sendall(b"?")
    assert link.target.recv(1) == b"?"


def test_the_end_of_a_connection_passes_through(link):
    link.target.close()
    assert link.dialler.recv(1) == b""
