"""Fills a cluster with 10,000 partitions and 100 lagging groups, and times what looks at it. `run` starts it."""

import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from playwright.sync_api import Page, sync_playwright

ORDLOG, LAYOUTS = sys.argv[1], sys.argv[2:] or ["keys", "100x100", "10x1000", "1x10000"]
GROUPS, RECORDS, KEYS, ROUNDS = 100, 2_000_000, 20_000_000, 5
# What each page shows last.
PAGES = {
    "": "table[aria-label=groups] td",
    "topic/t0": "table[aria-label='hot keys'] td",
    "group/g0": "table[aria-label=partitions] td",
    "nodes": "table[aria-label=nodes] td",
}
# Follows a link, and waits until the page has been drawn.
SHOW = """async ([url, selector]) => {
  document.querySelector('main').replaceChildren()
  location.href = location.href === url ? (dispatchEvent(new Event('hashchange')), url) : url
  do await new Promise(requestAnimationFrame); while (!document.querySelector(selector))
  await new Promise((drawn) => setTimeout(drawn))
}"""


def ordlog(*arguments: str) -> None:
    done = subprocess.run([ORDLOG, *arguments], capture_output=True, text=True, check=False)
    is_finding = arguments[0] == "doctor" and done.returncode < 3 and "Not checked" not in done.stdout
    assert done.returncode == 0 or is_finding, done.stderr + done.stdout[:1000]


def report(label: str, run: Callable[[], object], items: int = 0) -> None:
    seconds = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - began)
    median = statistics.median(seconds)
    rate = f"{items / median / 1e6:6.1f}M keys/s" if items else ""
    print(f"{label:36}{1000 * median:7.0f} ms, at most {1000 * max(seconds):5.0f} {rate}", flush=True)


def time_key_tools(work: Path) -> None:
    for distinct in [1000, 1_000_000, KEYS]:
        (work / "keys").write_text("".join(f"acc-{number * 7919 % distinct}\n" for number in range(KEYS)))
        for verb, *options in [["skew", "-p", "12"], ["moves", "--from", "12", "--to", "16"]]:
            report(f"key {verb}, {distinct} distinct", partial(ordlog, "key", verb, str(work / "keys"), *options), KEYS)


@contextmanager
def cluster(work: Path) -> Iterator[tuple[str, str]]:
    """The addresses of a broker and of its console."""
    kafka = os.environ.get("KAFKA_BROKERS")
    data = tempfile.mkdtemp(dir=work)
    command = ["console", "-b", kafka] if kafka else ["serve", "--listen", "127.0.0.1:0", "--data-dir", data]
    options = ["--http", "127.0.0.1:0", "--log-level", "warn"]
    with subprocess.Popen([ORDLOG, *command, *options], stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        said = "".join(process.stdout.readline() for _ in range(1 if kafka else 3))
        try:
            yield kafka or said.split("=")[-1].strip(), re.findall(r"http://\S+", said)[0]
        finally:
            process.terminate()


def show(page: Page, console: str, path: str) -> None:
    page.evaluate(SHOW, [f"{console}#/{path}", PAGES[path]])


def time_cluster(layout: str, work: Path, page: Page) -> None:
    topics, partitions = map(int, layout.split("x"))
    (work / "events").write_text("".join(f"acc-{n % 500_000}:{'x' * 90}\n" for n in range(RECORDS // topics)))
    with cluster(work) as (broker, console):
        for topic in range(topics):
            ordlog("topic", "create", f"t{topic}", "-p", str(partitions), "-b", broker)
            ordlog("produce", f"t{topic}", str(work / "events"), "-K", ":", "-b", broker)
        for group in range(GROUPS):
            ordlog("group", "seek", f"g{group}", "-t", f"t{group % topics}", f"--to=-{group + 1}", "-y", "-b", broker)
        for command in ["doctor", "group lag", "group lag g0"]:
            report(f"{layout} {command}", partial(ordlog, *command.split(), "-b", broker))
        report(f"{layout} /metrics", lambda: urllib.request.urlopen(f"{console}metrics").read())
        # The first look also starts the doctor, which has then ended before the pages are timed.
        while urllib.request.urlopen(f"{console}api/findings").read() == b"null":
            time.sleep(0.1)
        page.goto(console)
        for path in PAGES:
            report(f"{layout} page /{path}", partial(show, page, console, path))


with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    flags = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    tab = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
    for wanted in LAYOUTS:
        if wanted == "keys":
            time_key_tools(Path(folder))
        else:
            time_cluster(wanted, Path(folder), tab)
