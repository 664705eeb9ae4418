"""Runs the shell blocks of docs/operations.md in order, with a folder and a loopback address for each machine."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess

import pytest

from harness.processes import INTEROP, MORTAL, free_address

HOSTS = {"a.example.com": "127.0.0.11", "b.example.com": "127.0.0.12", "c.example.com": "127.0.0.13"}
FOLDERS = ["etc/systemd/system", "var/lib", "usr/local/bin", "backups"]

# A process is on the machine whose folder it works in.
STAND_INS = {
    "ssh": 'cd "../$1" && shift && exec bash -c "$*"',
    # It leaves out owners, and makes paths relative for `install`, which changes its folder.
    "sudo": """exec $(sed -E 's/(^| )-[ugo] [^ ]+//g; s|/proc/self/cwd/||g' <<< "$*")""",
    "useradd": "",
    "systemctl": r"""
        unit() { sed -n "s/^$1=-\?//p" etc/systemd/system/ordlog.service; }
        start() {
            mkdir -p "var/lib/$(unit StateDirectory)"
            set -a; . "$(unit EnvironmentFile)"; set +a
            # The lock is held until the broker has gone.
            exec 9> running; flock -n 9
            $(unit ExecStart) < /dev/null >> log 2>&1 &
            echo $! >> pids
        }
        stop() { kill "$(tail -1 pids)"; flock running true; }
        case $* in
            "enable --now ordlog" | "start ordlog") start ;;
            "stop ordlog") stop ;;
            "restart ordlog") stop; start ;;
            *) exit 1 ;;
        esac
    """,
}

# Writes what a cluster holds, and what its users may do, to files that start with a name.
LOOK = """
look() {
    local admin=(--config "$2/admin.properties") user=(--config "$2/client.properties" --user)
    {
        ordlog user list --json "${admin[@]}"
        ordlog acl list --json "${admin[@]}"
        ordlog group describe billing --json "${admin[@]}"
    } > "$1.state"
    ORDLOG_PASSWORD=$(< billing.password) ordlog consume orders -e -K : "${user[@]}" billing > "$1.records"
    if ORDLOG_PASSWORD=$(< shop.password) ordlog consume orders -e "${user[@]}" shop 2> "$1.refusal"; then exit 1; fi
}
served() {
    for host in "${hosts[@]}"; do
        openssl s_client -connect "$host:9092" < /dev/null 2> /dev/null | openssl x509 -noout -fingerprint
    done
}
"""

# What runs after the block that has these words.
AFTER = {
    "ordlog backup": """
        look original /etc/ordlog
        echo order-1:too-late | as shop produce orders -K :
        as billing consume orders -g billing -c 2
        ordlog user delete monitor
        ordlog acl remove shop
    """,
    "drill=$!": "look drill drill",
    "systemctl stop": "look restored /etc/ordlog; served > old.certificates",
    "-enddate": "served > new.certificates",
    "systemctl restart": """
        look upgraded /etc/ordlog
        echo order-1:returned | as shop produce orders -K :
        as billing consume orders -g billing -e > resumed
    """,
}


def free_port_pair():
    while True:
        first, second = (int(free_address().split(":")[1]) for _ in range(2))
        if second == first + 1:
            return first


def on_this_machine(text):
    return re.sub(r"(?<![\w/])/(etc|var|usr/local|backups)/", r"/proc/self/cwd/\1/", text)


def script():
    blocks = re.findall(r"^```sh\n(.*?)^```", (INTEROP.parent / "docs/operations.md").read_text(), re.M | re.S)
    for words, commands in AFTER.items():
        [index] = [index for index, block in enumerate(blocks) if words in block]
        blocks.insert(index + 1, commands)
    text = "\n".join(["PS4='+ $SECONDS s: '; set -euxo pipefail", LOOK, *blocks])
    text = text.replace("ORDLOG_HTTP=:", "ORDLOG_HTTP=$host:")
    ports = {port: str(free_port_pair()) for port in ["9092", "9080", "9192", "9180"]}
    for old, new in (HOSTS | ports).items():
        text = re.sub(rf"\b{re.escape(old)}\b", new, text)
    return on_this_machine(text)


def run_page(root, ordlog):
    tools, desk = root / "bin", root / "desk"
    tools.mkdir()
    for name, body in (STAND_INS | {"ordlog": f'exec "{ordlog}" "$@"'}).items():
        (tools / name).write_text(f"#!/bin/bash\nset -e\n{body}\n")
        (tools / name).chmod(0o755)
    for machine in ["desk", *HOSTS.values()]:
        for folder in FOLDERS:
            (root / machine / folder).mkdir(parents=True)
    shutil.copy(tools / "ordlog", desk)
    (desk / "ordlog.service").write_text(on_this_machine((INTEROP.parent / "packaging/ordlog.service").read_text()))
    (desk / "page.sh").write_text(script())

    variables = {"PATH": f"{tools}:{os.environ['PATH']}", "USER": "operator"}
    # The brokers are in the shell's process group, which ends with it even if the suite is killed.
    command = [*MORTAL[:-1], "TERM", "bash", "-c", "trap 'kill -KILL 0' TERM; bash page.sh & wait $!"]
    with (desk / "log").open("w") as log:
        streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        shell = subprocess.Popen(command, cwd=desk, env=variables, start_new_session=True, **streams)
    with contextlib.suppress(subprocess.TimeoutExpired):
        shell.wait(timeout=180)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(shell.pid, signal.SIGKILL)
    logs = (f"== {log.parent.name}\n{log.read_text()[-3000:]}" for log in sorted(root.glob("*/log")))
    assert shell.wait() == 0, "\n".join(logs)
    return desk


@pytest.mark.ordlog_only
def test_the_operations_page_works_as_written(pytestconfig, tmp_path):
    desk = run_page(tmp_path, pytestconfig.option.ordlog)

    def lines(name):
        return (desk / name).read_text().splitlines()

    users, acls, group = map(json.loads, lines("original.state"))
    quotas = {user["user"]: user["produce_quota"] for user in users}
    assert quotas == {"admin": None, "billing": None, "monitor": None, "shop": 10_000_000}
    assert sum(partition["committed"] for partition in group["partitions"]) == 2
    assert {acl["principal"] for acl in acls} == {"User:billing", "User:monitor", "User:shop"}
    for moment in ["original", "drill", "restored", "upgraded"]:
        found = list(map(json.loads, lines(f"{moment}.state")))
        assert found[:2] == [users, acls], moment
        assert found[2]["partitions"] == group["partitions"], moment
        assert lines(f"{moment}.records") == ["order-1:placed", "order-1:paid", "order-1:shipped"], moment
        assert "no ACL allows" in (desk / f"{moment}.refusal").read_text(), moment
    assert lines("resumed") == ["shipped", "returned"]

    page, metrics = (INTEROP.parent / "docs/operations.md").read_text(), lines("metrics.txt")
    for name in re.findall(r"`((?:kafka|ordlog)_\w+)`", page):
        assert any(re.match(rf"{name}\b", line) for line in metrics), name

    assert len({*lines("old.certificates"), *lines("new.certificates")}) == 2 * len(HOSTS)
    for host in HOSTS.values():
        starts = (tmp_path / host / "pids").read_text().split()
        assert len(starts) == 3, "set-up, restore and upgrade each start it once"
