"""Runs that empty a backlog into topics or files. Each checks what was delivered."""

import os
import shutil
from collections import Counter
from collections.abc import Callable

from . import contenders
from .backlogs import Backlog
from .changes import TRANSACTION, Shape
from .kafka import Broker, canal_topic, count_operations, expect, table_topics
from .lab import BenchError, Lab, Run
from .measure import Command, Figures, until_delivered, until_exit

MIB = 1 << 20


def rowyard_to_end(
    lab: Lab,
    run: Run,
    source: contenders.Settings,
    sink: contenders.Settings,
    routes: list[contenders.Settings],
    launcher: Command = (),
) -> Figures:
    command = contenders.rowyard(lab, run, source, sink, routes, "--until-end")
    return until_exit(run, [*launcher, *lab.wrapper, *command])


def into_topics(broker: Broker, run: Run, tally: dict[str, int], measure: Callable[[], Figures]) -> Figures:
    with broker.temporary(table_topics(run)) as topics:
        return measure() | {"changes": sum(tally.values()), "output_mib": broker.check(topics, tally) / MIB}


def service_into_topics(broker: Broker, run: Run, tally: dict[str, int], command: Command) -> Figures:
    def measure() -> Figures:
        return until_delivered(run, command, lambda: broker.count(table_topics(run)), sum(tally.values()))

    return into_topics(broker, run, tally, measure)


def rowyard(lab: Lab, run: Run, backlog: Backlog, rules: int = 1) -> Figures:
    broker = Broker(lab)
    source, sink = contenders.database_source(run, backlog), contenders.kafka_sink(broker)
    routes = contenders.table_routes(run, rules)
    with backlog.db.slot(run.name):
        return into_topics(broker, run, backlog.tally, lambda: rowyard_to_end(lab, run, source, sink, routes))


def rowyard_per_byte(lab: Lab, run: Run, backlog: Backlog) -> Figures:
    figures = rowyard(lab, run, backlog)
    return figures | {"cpu_s_per_binlog_gib": figures["cpu_s"] / backlog.log_end * (1 << 30)}


def debezium(lab: Lab, run: Run, backlog: Backlog) -> Figures:
    broker = Broker(lab)
    with backlog.db.slot(run.name):
        return service_into_topics(broker, run, backlog.tally, contenders.debezium(run, broker, backlog))


def pg_recvlogical(run: Run, backlog: Backlog) -> Figures:
    with backlog.db.slot(run.name):
        figures = until_exit(run, contenders.pg_recvlogical(run, backlog))
        decoded = f"SELECT total_txns FROM pg_stat_replication_slots WHERE slot_name = '{run.name}'"
        count = int(backlog.db.query(decoded)[0][0])
    if count * len(TRANSACTION) < backlog.changes:
        raise BenchError(f"pg_recvlogical was sent only {count} transactions")
    return figures | {"changes": backlog.changes}


def rowyard_to_files(lab: Lab, run: Run, backlog: Backlog, cores: int) -> Figures:
    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    source, sink = contenders.database_source(run, backlog), {"url": "file:out"}
    figures = rowyard_to_end(lab, run, source, sink, contenders.table_routes(run), ["taskset", "-c", allowed])
    found: Counter[str] = Counter()
    for file in (run.dir / "out").glob("*.jsonl"):
        text = file.read_bytes()
        found.update(count_operations(text), messages=text.count(b"\n"))
    expect(found, backlog.tally)
    shutil.rmtree(run.dir / "out")
    return figures | {"changes": backlog.changes}


def rowyard_split(lab: Lab, run: Run) -> Figures:
    broker, shape = Broker(lab), Shape(lab.changes)
    source = {"url": f"{broker.url}/{canal_topic(lab, broker, shape)}", "start": "earliest"}
    sink, routes = contenders.kafka_sink(broker, "canal-json"), contenders.table_routes(run)
    return into_topics(broker, run, shape.tally(), lambda: rowyard_to_end(lab, run, source, sink, routes))


def streams_split(lab: Lab, run: Run) -> Figures:
    broker, shape = Broker(lab), Shape(lab.changes)
    command = contenders.kafka_streams(run, broker, canal_topic(lab, broker, shape))
    return service_into_topics(broker, run, shape.tally(), command)


def kcat_copy(lab: Lab, run: Run) -> Figures:
    broker, shape = Broker(lab), Shape(lab.changes)
    command = contenders.kcat_pipe(broker, canal_topic(lab, broker, shape), run.name)
    with broker.temporary([run.name]) as topics:
        figures = until_exit(run, command)
        size = broker.check(topics, shape.tally(), by_table=False)
    return figures | {"changes": shape.changes, "output_mib": size / MIB}
