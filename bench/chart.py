"""A bar chart of CPU per change, as SVG, from what `--json` printed."""

from collections.abc import Iterator
from html import escape
from typing import Any

PEERS = {
    "mysql-kafka": "Debezium",
    "postgres-kafka": "Debezium",
    "snapshot/mysql": "Debezium",
    "snapshot/postgres": "Debezium",
    "kafka-kafka": "Kafka Streams",
}
WIDTH, LEFT, LONGEST_BAR, TOP, BAR, GAP = 720, 150, 420, 44, 18, 14
COLOURS = {"rowyard": "#0969da", "peer": "#afb8c1"}


def costs(report: dict[str, Any]) -> Iterator[tuple[str, dict[str, float]]]:
    for name in PEERS:
        workload, _, case = name.partition("/")
        sides = report.get(workload, {})
        sides = sides.get("cases", {}).get(case, {}) if case else sides
        if COLOURS.keys() <= sides.keys():
            yield name, {side: sides[side]["cpu_s_per_million"] for side in COLOURS}


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{escape(words)}</text>'


def as_svg(report: dict[str, Any]) -> Iterator[str]:
    groups = dict(costs(report))
    highest = max((cost for sides in groups.values() for cost in sides.values()), default=1)
    height = TOP + len(groups) * (2 * BAR + GAP)
    yield f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}" height="{height}"'
    yield '  font-family="sans-serif" font-size="13" fill="#1f2328">'
    yield '<rect width="100%" height="100%" fill="#fff"/>'
    yield text(LEFT, 26, "CPU seconds per million changes (less is better)", ' font-weight="bold"')
    for number, (name, sides) in enumerate(groups.items()):
        top = TOP + number * (2 * BAR + GAP)
        yield text(LEFT - 10, top + BAR + 4, name, ' text-anchor="end"')
        for row, (side, cost) in enumerate(sides.items()):
            y, length = top + row * BAR, cost / highest * LONGEST_BAR
            yield f'<rect x="{LEFT}" y="{y}" width="{length:.1f}" height="{BAR - 2}" fill="{COLOURS[side]}"/>'
            yield text(LEFT + length + 6, y + 13, f"{cost:.1f} {PEERS[name] if side == 'peer' else side}")
    yield "</svg>"
