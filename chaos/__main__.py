"""The command line, and a campaign from start to verdict."""

import argparse
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack
from pathlib import Path

from bench.lab import build_rowyard

from . import faults
from .check import check
from .pipeline import Pipeline
from .servers import ChaosError, Servers
from .sources import KINDS, new_source

STALL_SAMPLES = 10


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/chaos",
        description="Sends each kind of source to every kind of sink on private servers, injects faults, and checks "
        "for lost, reordered and repeated changes. Exits with 1 if it finds any, and with 2 if it cannot finish.",
    )
    add = parser.add_argument
    add("--faults", type=int, default=500, metavar="N", help="how many to inject (default: 500)")
    add("--seed", type=int, default=1, help="fixes the workload and each thread's faults, but not their timing")
    add("--source", action="append", choices=KINDS, help="run only this source's pipeline")
    add("--binary", type=Path, help="the rowyard to test (default: a debug build)")
    add("--stall", type=int, metavar="SECONDS", help="instead, freeze Kafka under large rows and report memory")
    add("--early-checkpoint", action="store_true", help="move the file source's checkpoint ahead: the check must fail")
    arguments = parser.parse_args()
    arguments.source = ["file"] if arguments.early_checkpoint else arguments.source or KINDS
    return arguments


def inject(arguments: argparse.Namespace, pipelines: list[Pipeline], servers: Servers, over: threading.Event) -> None:
    tally, started = faults.Tally(), time.monotonic()
    on_servers = arguments.faults // faults.FAULTS_PER_SERVER_FAULT
    mix = faults.MIX + [faults.store_early] * 20 * arguments.early_checkpoint

    def harm(index: int) -> None:
        count = len(range(index, arguments.faults - on_servers, len(pipelines)))
        rng = random.Random(f"{arguments.seed} faults {pipelines[index].name}")
        faults.harm_pipeline(pipelines[index], mix, count, rng, tally, over)

    def harm_servers() -> None:
        faults.harm_servers(servers, on_servers, random.Random(f"{arguments.seed} servers"), tally, over)

    with ThreadPoolExecutor(len(pipelines) + 1) as pool:
        try:
            threads = [pool.submit(harm, index) for index in range(len(pipelines))]
            for thread in as_completed([*threads, pool.submit(harm_servers)]):
                thread.result()
        finally:
            over.set()
    print(f"{tally.total()} faults in {time.monotonic() - started:.0f} s;", end=" ")
    print(f"{tally.after_checkpoint} waited for their pipeline to store a new checkpoint")
    print("".join(f"{count:6} {fault}\n" for fault, count in tally.counts.most_common()))


def stall(seconds: int, pipelines: list[Pipeline], servers: Servers) -> None:
    for pipeline in pipelines:
        faults.recovers(pipeline)
    with faults.frozen(servers.kafka):
        for sample in range(STALL_SAMPLES + 1):
            time.sleep(seconds / STALL_SAMPLES if sample else 0)
            sizes = ", ".join(f"{pipeline.name} {pipeline.resident_mib()}" for pipeline in pipelines)
            print(f"{sample * seconds // STALL_SAMPLES:4} s stalled; resident MiB: {sizes}", flush=True)
    for pipeline in pipelines:
        if not any(faults.recovers(pipeline) for _ in range(3)) or pipeline.own_stops:
            raise ChaosError(f"the {pipeline.name} pipeline did not recover by itself")


def report(pipelines: list[Pipeline], servers: Servers) -> bool:
    passed = True
    for reason, count in sum((pipeline.own_stops for pipeline in pipelines), Counter()).most_common():
        print(f"{count:6} stops: {reason}")
    for pipeline in pipelines:
        model = pipeline.source.model
        changes = sum(table.changes for table in model.tables.values())
        print(f"\n{pipeline.name}: {changes} changes, {model.alterations} changes of columns")
        for sink, verdict in check(pipeline, servers).items():
            counts = f"{verdict.checked:8} checked {verdict.repeats:7} repeats {len(verdict.problems):6} problems"
            print(f"  {sink:14}{counts}", *(f"    {problem[:300]}" for problem in verdict.problems[:4]), sep="\n")
            passed &= not verdict.problems
        if "panicked at" in pipeline.log.read_text(errors="replace"):
            print(f"  it panicked: see {pipeline.log}")
            passed = False
    return passed


def campaign(arguments: argparse.Namespace, folder: Path, cleanup: ExitStack) -> bool:
    binary = Path(shutil.copy(arguments.binary or build_rowyard(), folder))
    servers, pipelines = Servers(folder / "servers"), []
    cleanup.callback(servers.kill)
    servers.start()
    for kind in arguments.source:
        source = new_source(kind, servers, folder, arguments.seed, 6000 if arguments.stall else 8)
        pipelines.append(pipeline := Pipeline(binary, source, servers, folder / kind))
        cleanup.callback(pipeline.close)

    def begin(pipeline: Pipeline) -> None:
        """From here on every change is owed to the sinks."""
        pipeline.configure(with_copied_table=not pipeline.source.in_database)
        pipeline.run_to_end()
        pipeline.configure(with_copied_table=True)

    over = threading.Event()
    with ThreadPoolExecutor(len(pipelines)) as pool:
        list(pool.map(begin, pipelines))
        writers = [pool.submit(pipeline.source.work, over) for pipeline in pipelines]
        try:
            if arguments.stall:
                stall(arguments.stall, pipelines, servers)
            else:
                inject(arguments, pipelines, servers, over)
        finally:
            over.set()
        for writer in writers:
            writer.result()
        list(pool.map(Pipeline.run_to_end, pipelines))
    return report(pipelines, servers)


def main() -> int:
    arguments, folder = parse_arguments(), Path(tempfile.mkdtemp(prefix="rowyard-chaos-"))
    # PostgreSQL runs as another user when we are root.
    folder.chmod(0o755)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print(f"seed {arguments.seed}, in {folder}", flush=True)
    try:
        with ExitStack() as cleanup:
            status = 0 if campaign(arguments, folder, cleanup) else 1
    except (ChaosError, subprocess.SubprocessError) as error:
        print(f"chaos: {error}", file=sys.stderr)
        status = 2
    if status:
        print(f"\nFAILED: the logs and the servers' data are kept in {folder}")
    else:
        shutil.rmtree(folder)
        print("\nnothing was lost, reordered, or repeated where docs/guarantees.md promises so")
    return status


sys.exit(main())
