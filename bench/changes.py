"""The seeded stream of changes from which every backlog is made."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

TABLES_PER_SCHEMA = 16
TRANSACTION = ("insert", "insert", "update", "insert", "update", "insert", "update", "delete", "insert", "update")
WRITERS = 2

Row = list[int | str]


@dataclass(frozen=True)
class Shape:
    """Tables like sysbench's, 16 to a schema. Columns past the fourth are integers and short texts in turn."""

    changes: int
    tables: int = TABLES_PER_SCHEMA
    columns: int = 4

    def __str__(self) -> str:
        return f"{self.changes}x{self.tables}x{self.columns}"

    def column_types(self) -> dict[str, str]:
        extra = {f"x{n}": "VARCHAR(11)" if n % 2 else "INT" for n in range(4, self.columns)}
        return {"id": "INT", "k": "INT", "c": "CHAR(120)", "pad": "CHAR(60)", **extra}

    def tally(self) -> dict[str, int]:
        transactions = self.changes // len(TRANSACTION)
        return {operation: transactions * TRANSACTION.count(operation) for operation in TRANSACTION}


class Change(NamedTuple):
    operation: str
    table: int
    row: Row


def table_name(table: int) -> str:
    return f"bench_{table // TABLES_PER_SCHEMA}.sbtest{table % TABLES_PER_SCHEMA + 1}"


@cache
def digit_groups() -> str:
    """Far more text than a compressor's window, so that slices of it compress as fresh digits would."""
    rng = random.Random(0)
    return "".join(f"{rng.randrange(10**11):011}-" for _ in range(1 << 20))


def digits(seed: int, groups: int) -> str:
    start = seed * 2654435761 % ((1 << 20) - groups) * 12
    return digit_groups()[start : start + groups * 12 - 1]


def make_row(key: int, version: int, columns: int = 4) -> Row:
    """Versions of a row differ in `k` and `c`."""
    row: Row = [key, version, digits(version, 10), digits(-key, 5)]
    row += (digits(key * n, 1) if n % 2 else key * n % 1000003 for n in range(4, columns))
    return row


def transactions(shape: Shape, writer: int) -> Iterator[list[Change]]:
    """One writer's share. Writers have their own tables, and each change picks a table or a row at random."""
    rng = random.Random(writer)
    tables = range(writer, shape.tables, WRITERS)
    live: list[tuple[int, int]] = []
    for number in range(writer, shape.changes // len(TRANSACTION), WRITERS):
        changes = []
        for version, operation in enumerate(TRANSACTION, number * len(TRANSACTION) + 1):
            if operation == "insert":
                live.append((rng.choice(tables), version))
            else:
                other = rng.randrange(len(live))
                live[other], live[-1] = live[-1], live[other]
            table, key = live.pop() if operation == "delete" else live[-1]
            changes.append(Change(operation, table, make_row(key, version, shape.columns)))
        yield changes


def all_changes(shape: Shape) -> Iterator[Change]:
    for writer in range(WRITERS):
        for transaction in transactions(shape, writer):
            yield from transaction
