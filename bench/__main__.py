"""The command line."""

import argparse
import json
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from . import chart, report
from .changes import TRANSACTION, WRITERS
from .lab import BenchError, Lab, say
from .measure import Figures
from .workloads import CASES, Case


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description="Runs rowyard and its peers in turn on the same backlog, and checks what each delivers.",
        epilog="workloads:\n" + "\n".join(f"  {case.name:20}{case.about}" for case in CASES),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    names = {name for case in CASES for name in (case.name, case.workload)}
    add = parser.add_argument
    add("--only", action="append", choices=sorted(names), metavar="NAME", help="a workload or one of its cases")
    add("--side", action="append", choices=["rowyard", "peer", "floor"], help="run only this side")
    add("--json", action="store_true", help="print JSON in place of the table")
    add("--runs", type=int, default=3, help="runs to take the median of (default: 3)")
    add("--changes", type=int, default=2_000_000, metavar="N", help="size of a backlog (default: 2000000)")
    add("--tables", type=int, default=20_000, help="how many 'many tables' are (default: 20000)")
    add("--binary", type=Path, help="the rowyard to measure (default: build it with --release)")
    add("--wrap", default="", metavar="COMMAND", help="drain under a profiler, such as 'perf record -g'")
    add("--keep", type=Path, metavar="DIR", help="keep servers, backlogs and each side's last run here, for reuse")
    add("--stop", type=Path, metavar="DIR", help="stop the servers that --keep left running, and exit")
    add("--chart", type=argparse.FileType(), metavar="FILE", help="print an SVG chart of saved --json output, and exit")
    arguments = parser.parse_args()
    if arguments.runs < 1 or arguments.tables < WRITERS:
        parser.error(f"--runs must be at least 1, and --tables at least {WRITERS}")
    if arguments.changes < 1000 or arguments.changes % len(TRANSACTION):
        parser.error(f"--changes must be at least 1000, and a multiple of {len(TRANSACTION)}")
    return arguments


def measure(lab: Lab, case: Case, sides: list[str], runs: int) -> report.Sides:
    """The sides alternate, so that a slow spell of the machine falls on all of them."""
    found: dict[str, list[Figures]] = {side: [] for side in sides}
    for number in range(1, runs + 1):
        for side in sides:
            figures = case.sides[side](lab, lab.new_run(f"{case.name}/{side}"))
            say(f"{case.name}, {side}, run {number}: {figures['cpu_s']:.2f} CPU s in {figures['wall_s']:.2f} s")
            found[side].append(figures)
    return {side: report.median(figures) for side, figures in found.items()}


def run_cases(lab: Lab, arguments: argparse.Namespace) -> bool:
    """Prints the results and says whether every run succeeded. One failure does not cost the other cases."""
    results: report.Results = []
    succeeded = True
    for case in CASES:
        sides = [side for side in case.sides if side in (arguments.side or case.sides)]
        if not sides or (arguments.only and not {case.name, case.workload} & set(arguments.only)):
            continue
        try:
            results.append((case, measure(lab, case, sides, arguments.runs)))
        except (BenchError, OSError, subprocess.CalledProcessError) as error:
            say(f"{case.name} FAILED: {error}")
            succeeded = False
    print(json.dumps(report.as_json(results), indent=2) if arguments.json else "\n".join(report.as_table(results)))
    return succeeded


def main() -> int:
    arguments = parse_arguments()
    if arguments.chart:
        print("\n".join(chart.as_svg(json.load(arguments.chart))))
        return 0
    kept: Path | None = arguments.stop or arguments.keep
    folder = (kept or Path(tempfile.mkdtemp(prefix="rowyard-bench-", dir="/var/tmp"))).resolve()
    lab = Lab(folder, arguments.changes, arguments.tables, arguments.binary, shlex.split(arguments.wrap))
    if arguments.stop:
        lab.stop_servers("stop")
        return 0
    if not kept:
        # Under root, PostgreSQL runs as another user, who must reach its data.
        folder.chmod(0o755)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return 0 if run_cases(lab, arguments) else 1
    except KeyboardInterrupt:
        return 130
    finally:
        if kept:
            say(f"the servers still run; `scripts/bench --stop {kept}` stops them")
        else:
            lab.stop_servers("kill")
            shutil.rmtree(folder)


if __name__ == "__main__":
    sys.exit(main())
