"""Time from a commit to a consumer under a steady load, and CPU when there is none."""

import re
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import count

from confluent_kafka import Consumer

from . import contenders
from .backlogs import empty_tables, insert
from .changes import digit_groups, digits
from .database import Database
from .kafka import Broker, partitions_of, table_topics
from .lab import BenchError, Lab, Run, wait_until
from .measure import STALL_SECONDS, Command, Figures, Process, running

CHANGES_PER_SECOND = 5000
ROWS_PER_COMMIT = 5
LONGEST_LOAD_SECONDS = 60
IDLE_SECONDS = 10

# The server stamps each row as its autocommitted statement begins, on the clock that the consumer reads.
STAMP = re.compile(rb"@(\d+\.\d+)@")


def rowyard(lab: Lab, run: Run) -> Figures:
    broker, backlog = Broker(lab), empty_tables(lab)
    source, sink = contenders.database_source(run, backlog), contenders.kafka_sink(broker)
    return measure(lab, run, backlog.db, contenders.rowyard(lab, run, source, sink, contenders.table_routes(run)))


def debezium(lab: Lab, run: Run) -> Figures:
    backlog = empty_tables(lab)
    return measure(lab, run, backlog.db, contenders.debezium(run, Broker(lab), backlog))


def measure(lab: Lab, run: Run, db: Database, command: Command) -> Figures:
    broker = Broker(lab)
    changes = min(lab.changes, CHANGES_PER_SECOND * LONGEST_LOAD_SECONDS)
    consumer = Consumer({"bootstrap.servers": broker.address, "group.id": run.name, "enable.auto.commit": False})
    with broker.temporary(table_topics(run)) as topics, closing(consumer), running(run, command) as process:
        consumer.assign(partitions_of(topics, offset=0))
        wait_for_streaming(db, consumer, process)
        with ThreadPoolExecutor() as pool:
            load = pool.submit(db.feed, paced_inserts(changes))
            stamps, delays = receive(consumer, process, changes)
            load.result()
        loaded = process.figures()
        idle = idle_cpu_percent(process)

    # The first half warms the JVM up.
    percentiles = statistics.quantiles(delays[changes // 2 :], n=100)
    rate = changes / (max(stamps) - min(stamps))
    if rate < CHANGES_PER_SECOND * 0.95:
        raise BenchError(f"MySQL took only {rate:.0f} changes a second; is the machine busy?")
    latency = {"p50_ms": percentiles[49] * 1000, "p99_ms": percentiles[98] * 1000}
    return loaded | latency | {"changes": changes, "idle_cpu_percent": idle}


def wait_for_streaming(db: Database, consumer: Consumer, process: Process) -> None:
    """Writes unstamped rows until one comes through."""
    keys = count(-1, -1)

    def probe() -> bool:
        process.figures()
        db.feed([insert(0, [f"({next(keys)}, 0, '', '')"])])
        message = consumer.poll(0.2)
        return message is not None and not message.error()

    wait_until(probe, "a first change arrives")


def paced_inserts(changes: int) -> Iterator[list[str]]:
    # Built now, or the first rows would be late and arrive in a burst.
    digit_groups()
    start = time.monotonic()
    for table, first in enumerate(range(0, changes, ROWS_PER_COMMIT)):
        time.sleep(max(0, start + first / CHANGES_PER_SECOND - time.monotonic()))
        yield insert(table, map(stamped_row, range(first, first + ROWS_PER_COMMIT)))


def stamped_row(key: int) -> str:
    return f"({key}, {key}, CONCAT('@', UNIX_TIMESTAMP(NOW(6)), '@{digits(key, 8)}'), '{digits(-key, 5)}')"


def receive(consumer: Consumer, process: Process, changes: int) -> tuple[list[float], list[float]]:
    """When each change was written, and how long it took to arrive."""
    stamps: list[float] = []
    delays: list[float] = []
    while len(stamps) < changes:
        message = consumer.poll(STALL_SECONDS)
        if message is None:
            raise process.failure(f"delivery stalled at {len(stamps)} of {changes}")
        if found := STAMP.search(message.value() or b""):
            stamps.append(float(found[1]))
            delays.append(time.time() - stamps[-1])
    return stamps, delays


def idle_cpu_percent(process: Process) -> float:
    # Lets the last checkpoint and compilation finish.
    time.sleep(IDLE_SECONDS / 2)
    before = process.figures()
    time.sleep(IDLE_SECONDS)
    after = process.figures()
    return (after["cpu_s"] - before["cpu_s"]) / (after["wall_s"] - before["wall_s"]) * 100
