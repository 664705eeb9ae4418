"""Measures the clients side by side on the broker in KAFKA_BROKERS. `bench/client/run` starts it."""

import argparse
import glob
import json
import math
import os
import random
import statistics
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle, islice
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILT = ROOT / "target/client-bench"
ORDLOG = str(ROOT / "target/release/ordlog")
BROKER = os.environ["KAFKA_BROKERS"]
CLIENTS = ["ordlog", "rust-rdkafka", "java", "franz-go", "kacrab", "krafka"]
# A value's bytes, the codec, and the records that are measured after as many have warmed the client up.
LOADS = {
    "100B": (100, "none", 4_000_000),
    "1KB": (1000, "none", 1_000_000),
    "100B-lz4": (100, "lz4", 3_000_000),
    "1KB-lz4": (1000, "lz4", 600_000),
}
# In a virtual machine the first touch of a page can cost more than a client's own work, and a growing log makes the
# kernel take such pages for the sender's socket. So the broker frees memory as fast as it fills it.
RECYCLING = ["segment.bytes=8000000", "retention.bytes=1"]
ON_CLIENT_CORE = ["taskset", "-c", "1"]


def output(*command: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, timeout=300).stdout.strip()


def median_of_finished(figures: tuple[float, ...]) -> float:
    return statistics.median([figure for figure in figures if not math.isnan(figure)] or [math.nan])


def samples(size: int) -> str:
    """Lines of a key, a tab, and `size` bytes of events that compress as JSON does: 1 MB of values in all."""
    dice = random.Random(1)

    def event() -> str:
        kind = dice.choice(["Deposited", "Withdrawn", "Transferred"])
        return json.dumps({"type": kind, "id": f"{dice.getrandbits(48):x}", "amount": dice.randrange(100_000)})

    values = ("".join(event() for _ in range(size // 40))[:size] for _ in range(1_000_000 // size))
    return "".join(f"acc-{key}\t{value}\n" for key, value in enumerate(values))


@contextmanager
def topic(*settings: str) -> Iterator[str]:
    name = f"load-{random.getrandbits(32):x}"
    output(ORDLOG, "topic", "create", name, "-p", "12", "-b", BROKER, *(f"--set={setting}" for setting in settings))
    yield name
    output(ORDLOG, "topic", "delete", name, "--yes", "-b", BROKER)


def program(client: str) -> list[str]:
    if client == "java":
        java = max(glob.glob("/usr/lib/jvm/temurin-*/bin/java"), default="java")
        classpath = f"{BUILT}:{output(str(ROOT / 'scripts/kafka'), 'classpath')}"
        quiet = ["-Dorg.slf4j.simpleLogger.defaultLogLevel=error", "--enable-native-access=ALL-UNNAMED"]
        return [java, "-Xms1G", "-Xmx1G", *quiet, "-cp", classpath, "Load"]
    return [str(BUILT / ("franz-go" if client == "franz-go" else "release/examples/load"))]


def compare_libraries(load: str, options: argparse.Namespace, work: Path) -> None:
    size, codec, count = LOADS[load]
    (work / "samples").write_text(samples(size))

    def run(client: str, action: str, name: str) -> tuple[float, float]:
        arguments = [client, action, BROKER, name, str(count), str(work / "samples"), codec, options.batch_bytes]
        records, cpu, wall = map(float, output(*ON_CLIENT_CORE, *program(client), *arguments).split())
        return records / cpu, records / wall

    def produce(client: str) -> tuple[float, float]:
        with topic(*RECYCLING) as name:
            try:
                return run(client, "produce", name)
            except subprocess.CalledProcessError:
                # kacrab often fails a delivery under this load. Only its other runs count.
                if client != "kacrab":
                    raise
                print(f"{client} failed a run", flush=True)
                return math.nan, math.nan

    def report(action: str, rounds: list[list[tuple[float, float]]]) -> None:
        medians = [
            [median_of_finished(figure) for figure in zip(*runs, strict=True)] for runs in zip(*rounds, strict=True)
        ]
        for client, (per_cpu, per_second) in zip(options.clients, medians, strict=True):
            rates = f"{per_cpu / 1e6:6.2f}M per CPU-second {per_second / 1e6:6.2f}M per second"
            print(
                f"{load:9}{action:8}{client:13}{rates}  {options.clients[0]} {medians[0][0] / per_cpu:4.1f}x",
                flush=True,
            )

    # Every consumer reads the same records. Writing them also warms the broker up.
    with topic() as name:
        run("java", "produce", name)
        if "consume" in options.actions:
            report(
                "consume", [[run(client, "consume", name) for client in options.clients] for _ in range(options.rounds)]
            )
    if "produce" in options.actions:
        report("produce", [[produce(client) for client in options.clients] for _ in range(options.rounds)])


def compare_commands(options: argparse.Namespace, work: Path) -> None:
    lines, count = work / "lines", 10_000_000
    with lines.open("w") as file:
        file.writelines(islice(cycle(samples(90).splitlines(keepends=True)), count))

    def timed(*command: str) -> list[float]:
        # These records must be kept, so the memory for them is touched beforehand.
        bytearray(b"x") * (3 << 30)
        time = ["time", "-f", "%e %U %S %M", "-o", str(work / "time")]
        subprocess.run(
            [*ON_CLIENT_CORE, *time, *command, "-b", BROKER, "-K", "\t"],
            check=True,
            stdout=subprocess.DEVNULL,
            timeout=300,
        )
        wall, user, system, memory = map(float, (work / "time").read_text().split())
        return [wall, user + system, memory / 1024]

    writing = ["-X", "enable.idempotence=true", "-X", "partitioner=murmur2_random", "-X", "batch.size=262144"]
    # A record that is missing makes the reader time out.
    reading = ["-c", str(count), "-X", "check.crcs=true"]
    # With its default queue, kcat sleeps for a second each time that the queue fills.
    unhindered = ["-X", "queued.min.messages=10000000", "-X", "queued.max.messages.kbytes=2000000"]
    results: dict[str, list[list[float]]] = defaultdict(list)
    for _ in range(options.rounds):
        with topic() as name:
            results["produce kcat"].append(timed("kcat", "-P", "-t", name, "-l", str(lines), *writing))
            results["consume ordlog"].append(timed(ORDLOG, "consume", name, *reading))
        with topic() as name:
            results["produce ordlog"].append(timed(ORDLOG, "produce", name, str(lines), *writing))
            results["consume kcat"].append(timed("kcat", "-C", "-q", "-t", name, *reading, *unhindered))
    for label, runs in sorted(results.items()):
        wall, cpu, memory = map(statistics.median, zip(*runs, strict=True))
        print(f"{label:15}{wall:6.2f} s {cpu:6.2f} CPU-seconds {memory:5.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/client/run")
    parser.add_argument("--loads", nargs="+", choices=[*LOADS, "commands"], default=[*LOADS, "commands"])
    parser.add_argument("--clients", nargs="+", choices=CLIENTS, default=CLIENTS)
    parser.add_argument("--actions", nargs="+", choices=["produce", "consume"], default=["produce", "consume"])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--batch-bytes", default="262144")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        for load in options.loads:
            if load == "commands":
                compare_commands(options, Path(work))
            else:
                compare_libraries(load, options, Path(work))


if __name__ == "__main__":
    main()
