"""One rowyard process, which sends one source to every kind of sink and is started again whenever it ends."""

import json
import re
import signal
import sqlite3
import subprocess
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from .disk import Disk
from .model import ALTERED, COPIED, KEYLESS, SHARDS, TABLES
from .proxy import HOST
from .servers import ChaosError, Servers, Session
from .sources import PARTITIONS, Source

MESSAGE_SINKS = ("at-least-once", "exactly-once", "file")
SQL_SINKS = ("postgres", "mysql", "sqlite")
# This pipeline keeps its state in PostgreSQL.
SHARED_STATE = "mariadb"
DRAIN_SECONDS = 300


class Pipeline:
    def __init__(self, binary: Path, source: Source, servers: Servers, folder: Path) -> None:
        self.binary, self.source, self.name, self.dir = binary, source, source.kind, folder
        self.disk = Disk(folder / "disk")
        self.log, self.config = folder / "log", folder / "pipeline.yaml"
        self.output, self.sqlite = self.disk.dir / "out" / "all.jsonl", self.disk.dir / "lake.db"
        self.state_file = self.disk.dir / "state" / "state.db"
        self.proxies = {"PostgreSQL": servers.postgres.new_proxy(), "MySQL": servers.mysql.new_proxy()}
        self.proxies |= {"Kafka": servers.kafka.proxy} | ({"the source": source.proxy} if source.proxy else {})
        self.postgres = f"postgres://postgres@{HOST}:{self.proxies['PostgreSQL'].port}/lake"
        self.lake = Session(f"postgres://postgres@{HOST}:{servers.postgres.port}/lake")
        self.process: subprocess.Popen[bytes] | None = None
        self.own_stops: Counter[str] = Counter()

    def table_in_sink(self, table: str) -> str:
        return f"{self.name}_{'shards' if table in SHARDS else table}"

    def topic(self, sink: str) -> str:
        return f"{self.name}.{sink}"

    def configure(self, with_copied_table: bool) -> None:
        kafka = {"url": f"kafka://{HOST}:{self.proxies['Kafka'].port}", "partitions": PARTITIONS}
        sinks = {
            "at-least-once": kafka,
            "exactly-once": {**kafka, "delivery": "exactly-once"},
            "file": {"url": f"file:{self.output.parent}"},
            "postgres": {"url": self.postgres},
            "mysql": {"url": f"mysql://root@{HOST}:{self.proxies['MySQL'].port}/lake", "evolution": "evolve"},
            "sqlite": {"url": f"sqlite:{self.sqlite}"},
        }
        keyed = [f"shop.{table}" for table in (*ALTERED, COPIED)]
        routes = [
            {"tables": keyed, "sink": sink, "target": "all" if sink == "file" else self.topic(sink)}
            for sink in MESSAGE_SINKS
        ]
        routes += [
            {"tables": f"shop.{pattern}", "sink": sink, "target": self.table_in_sink(table)}
            for sink in SQL_SINKS
            for pattern, table in [("shard_*", SHARDS[0]), *((name, name) for name in ("items", COPIED, KEYLESS))]
        ]
        selected = [f"shop.{table}" for table in TABLES if with_copied_table or table != COPIED]
        source = {**self.source.settings(), "tables": selected}
        config = {"name": self.name, "sources": {"in": source}, "sinks": sinks, "match": "all", "routes": routes}
        self.config.write_text(json.dumps({"version": 1, **config}, indent=1))

    def note(self, text: str) -> None:
        with self.log.open("a") as log:
            print(f"--- {time.strftime('%T', time.gmtime())} {text}", file=log)

    def start(self, *flags: str) -> subprocess.Popen[bytes]:
        state = self.postgres if self.name == SHARED_STATE else str(self.state_file.parent)
        command = [str(self.binary), "run", str(self.config), "--state", state, *flags]
        self.note("start")
        with self.log.open("ab") as log:
            # With SIGXFSZ left ignored, a write past a limit on files' size fails as on a full disk.
            self.process = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=log, restore_signals=False
            )
        return self.process

    def running(self) -> subprocess.Popen[bytes]:
        """Does what a service manager would, and keeps count of why."""
        if self.process and self.process.poll() is None:
            return self.process
        if self.process:
            self.own_stops[re.sub(r"\d+", "N", self.last_error().replace(str(self.dir), ""))[:150]] += 1
            time.sleep(0.5)
        return self.start()

    def last_error(self) -> str:
        last_run = self.log.read_text(errors="replace").rpartition(" start\n")[2]
        return str(["ended without an error", *re.findall(r"Z error: (.*)", last_run)][-1])

    def end(self, how: signal.Signals) -> None:
        if self.process:
            self.process.send_signal(how)
            self.process.wait(DRAIN_SECONDS)
        self.process = None

    def close(self) -> None:
        self.end(signal.SIGKILL)
        self.lake.close()
        self.disk.release()

    def run_to_end(self) -> None:
        self.end(signal.SIGTERM)
        if self.start("--until-end").wait(DRAIN_SECONDS):
            raise ChaosError(f"the {self.name} pipeline cannot reach the end: {self.last_error()}")
        self.process = None

    def checkpoint_time(self) -> float:
        """Only sets the pace of faults; the checker never looks at the state."""
        try:
            if self.name == SHARED_STATE:
                rows = self.lake.run("SELECT content FROM _rowyard_state WHERE name = 'checkpoint-time'")
            else:
                with closing(sqlite3.connect(f"file:{self.state_file}?mode=ro", uri=True)) as state:
                    rows = state.execute("SELECT value FROM entries WHERE key = 'checkpoint-time'").fetchall()
        except (ChaosError, sqlite3.Error):
            return 0
        return max((int(value) / 1000 for (value,) in rows), default=0)

    def resident_mib(self) -> int:
        status = Path(f"/proc/{self.running().pid}/status").read_text()
        return sum(map(int, re.findall(r"VmRSS:\s*(\d+)", status))) // 1024
