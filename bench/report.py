"""Medians, as a table or as JSON."""

import statistics
from collections.abc import Iterator

from .measure import Figures
from .workloads import Case, Target

Sides = dict[str, Figures]
Results = list[tuple[Case, Sides]]

COLUMNS = {"cpu_s": "CPU s", "cpu_s_per_million": "CPU s/million", "wall_s": "wall s", "peak_mib": "peak MiB"}


def median(runs: list[Figures]) -> Figures:
    runs = [run | {"cpu_s_per_million": run["cpu_s"] / run["changes"] * 1e6} for run in runs]
    shared = [name for name in runs[0] if all(name in run for run in runs)]
    return {name: round(statistics.median(run[name] for run in runs), 3) for name in shared} | {"runs": len(runs)}


def as_json(results: Results) -> dict[str, object]:
    """A workload of several cases lists them under `cases`, beside their summed times and highest peak."""
    report: dict[str, object] = {}
    for workload in dict.fromkeys(case.workload for case, _ in results):
        cases = {case.name.partition("/")[2]: sides for case, sides in results if case.workload == workload}
        report[workload] = cases.get("") or {**totals(list(cases.values())), "cases": cases}
    return report


def totals(cases: list[Sides]) -> Sides:
    def total(side: str) -> Figures:
        cpu, wall, peak = ([case[side][name] for case in cases] for name in ("cpu_s", "wall_s", "peak_mib"))
        return {"cpu_s": round(sum(cpu), 3), "wall_s": round(sum(wall), 3), "peak_mib": max(peak)}

    return {side: total(side) for side in cases[0]}


def as_table(results: Results) -> Iterator[str]:
    yield f"{'':10}{'changes':>12}" + "".join(f"{title:>15}" for title in COLUMNS.values())
    for case, sides in results:
        yield f"\n{case.name}: {case.about}"
        for side, figures in sides.items():
            cells = "".join(f"{figures[name]:15.2f}" for name in COLUMNS)
            others = (f"  {name}={value:g}" for name, value in figures.items() if name not in [*COLUMNS, "changes"])
            yield f"  {side:8}{figures['changes']:12,.0f}{cells}{''.join(others)}"
        for target in case.targets:
            if {"rowyard", target.of or "rowyard"} <= sides.keys():
                yield verdict(target, sides)


def verdict(target: Target, sides: Sides) -> str:
    value = sides["rowyard"][target.figure]
    limit = target.limit * (sides[target.of][target.figure] if target.of else 1)
    basis = f" ({target.limit:.3g} of the {target.of}'s)" if target.of else ""
    return f"  {'met' if value <= limit else 'MISSED':8}{target.figure} is {value:.2f}, limit {limit:.2f}{basis}"
