"""The faults. Each pipeline has a thread that harms it, and one more thread harms the servers."""

import itertools
import json
import random
import signal
import sqlite3
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial

from bench.lab import services

from .pipeline import Pipeline
from .proxy import Cut
from .servers import Server, Servers
from .sources import FileSource

RECOVERY_SECONDS = 20
# Longer than the leases, sessions and heartbeats that rowyard relies on.
LONG_FREEZE_SECONDS = 17
FAULTS_PER_SERVER_FAULT = 16


class Tally:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.after_checkpoint = 0
        self.lock = threading.Lock()

    def add(self, fault: str, after_checkpoint: bool = False) -> None:
        with self.lock:
            self.counts[fault] += 1
            self.after_checkpoint += after_checkpoint

    def total(self) -> int:
        with self.lock:
            return self.counts.total()


def kill(pipeline: Pipeline, _: random.Random) -> None:
    pipeline.end(signal.SIGKILL)


def terminate(pipeline: Pipeline, _: random.Random) -> None:
    pipeline.end(signal.SIGTERM)


def freeze_seconds(rng: random.Random, long_share: float) -> float:
    return LONG_FREEZE_SECONDS if rng.random() < long_share else rng.uniform(0.1, 2.5)


def freeze(pipeline: Pipeline, rng: random.Random) -> None:
    process = pipeline.running()
    process.send_signal(signal.SIGSTOP)
    time.sleep(freeze_seconds(rng, 0.04))
    process.send_signal(signal.SIGCONT)


def cut(pipeline: Pipeline, rng: random.Random) -> None:
    (to, proxy), how = rng.choice(list(pipeline.proxies.items())), rng.choice(list(Cut))
    pipeline.note(f"connections to {to} are cut {how.value}")
    # Kafka's connections belong to all pipelines.
    proxy.cut(how, random.Random(rng.random()) if to == "Kafka" else None)


def fill_disk(pipeline: Pipeline, rng: random.Random) -> None:
    written = pipeline.output.stat().st_size if pipeline.output.exists() else 0
    with pipeline.disk.full(pipeline.running().pid, written):
        time.sleep(rng.uniform(0.5, 2))


def store_early(pipeline: Pipeline, _: random.Random) -> None:
    """Leaves the state as a rowyard would that stored its checkpoint before its sinks had the rows."""
    assert isinstance(pipeline.source, FileSource)
    pipeline.end(signal.SIGKILL)
    time.sleep(0.5)
    read = pipeline.source.path.read_bytes()
    read = read[: read.rfind(b"\n") + 1]
    lines, checksum = read.count(b"\n"), zlib.crc32(read[:4096] + read[-4096:])
    token = f"line {lines} byte {len(read)} file {pipeline.source.path.stat().st_ino}:{checksum}:{lines}"
    with closing(sqlite3.connect(pipeline.state_file)) as state, state:
        state.execute("REPLACE INTO entries VALUES ('progress/in/lines', ?)", [json.dumps({"token": token})])


Fault = Callable[[Pipeline, random.Random], None]
MIX: list[Fault] = [*[kill] * 7, *[cut] * 7, *[freeze] * 4, terminate, fill_disk]


def recovers(pipeline: Pipeline) -> bool:
    """Waits for a checkpoint, which shows that every sink is taking rows again."""
    since = time.time()
    while time.time() < since + RECOVERY_SECONDS:
        pipeline.running()
        if pipeline.checkpoint_time() > since:
            return True
        time.sleep(0.15)
    return False


def harm_pipeline(
    pipeline: Pipeline, mix: list[Fault], count: int, rng: random.Random, tally: Tally, over: threading.Event
) -> None:
    for _ in range(count):
        if over.is_set():
            return
        pipeline.running()
        # The others strike while it is still starting, or recovering from the last fault.
        has_recovered = rng.random() < 0.8 and recovers(pipeline)
        time.sleep(rng.uniform(0, 0.7))
        fault = rng.choice(mix)
        pipeline.running()
        pipeline.note(fault.__name__)
        fault(pipeline, rng)
        tally.add(fault.__name__.replace("_", " "), has_recovered)


@contextmanager
def frozen(server: Server) -> Iterator[None]:
    services("freeze", server.dir)
    try:
        yield
    finally:
        services("thaw", server.dir)


def harm_servers(servers: Servers, count: int, rng: random.Random, tally: Tally, over: threading.Event) -> None:
    """Spreads `count` faults among the others, taking each kind in turn."""

    def freeze_a_while(server: Server) -> None:
        with frozen(server):
            time.sleep(freeze_seconds(rng, 0.25))

    faults: list[tuple[str, Callable[[], None]]] = []
    for kind, server in servers.by_kind.items():
        faults.append((f"freeze {kind}", partial(freeze_a_while, server)))
        faults.append((f"restart {kind}", partial(server.restart, "stop")))
        faults.append((f"kill {kind}", partial(server.restart, "kill")))
    rng.shuffle(faults)
    faults.insert(0, ("fail mysql over", servers.mysql.fail_over))
    for number, (name, fault) in enumerate(itertools.islice(itertools.cycle(faults), count)):
        while tally.total() < (number + 0.5) * FAULTS_PER_SERVER_FAULT and not over.is_set():
            time.sleep(0.1)
        if over.is_set():
            return
        print(f"{time.strftime('%T', time.gmtime())} after {tally.total()} faults: {name}", flush=True)
        fault()
        tally.add(name)
