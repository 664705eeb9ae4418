"""Paths, ports, and commands that run to their end."""

import itertools
import os
import socket
import subprocess
from pathlib import Path

INTEROP = Path(__file__).resolve().parent.parent
KAFKA = str(INTEROP.parent / "scripts/kafka")
# A command with this prefix cannot outlive the suite.
MORTAL = ["setpriv", "--pdeathsig", "KILL"]

_serial = itertools.count()


def unique(prefix: str) -> str:
    return f"{prefix}-{next(_serial)}"


def free_address() -> str:
    """Below the ephemeral range, so that no outgoing connection takes the port while its broker is down."""
    while True:
        port = 20000 + (os.getpid() * 61 + next(_serial)) % 10000
        address = f"127.0.0.1:{port}"
        if not listens(address):
            return address


def listens(address: str) -> bool:
    host, port = address.split(":")
    with socket.socket() as probe:
        return probe.connect_ex((host, int(port))) == 0


def attempt(*command: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run([*MORTAL, *command], input=stdin, capture_output=True, text=True, timeout=120, check=False)


def output(*command: str, stdin: str = "") -> str:
    done = attempt(*command, stdin=stdin)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout[-2000:]}{done.stderr[-4000:]}"
    return done.stdout
