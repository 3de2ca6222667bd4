"""`fsbench table` as a function."""

from collections.abc import Mapping, Sequence
from typing import Any

from fsbench.errors import UserError, unknown
from fsbench.reporting import papers, pivot
from fsbench.reporting.cells import INTERVALS
from fsbench.reporting.definitions import definitions
from fsbench.reporting.layout import Table
from fsbench.reporting.results import Library

CROSS_DOMAIN = "cross-domain"


def build(
    library: Library,
    name: str | None = None,
    where: Mapping[str, Any] | None = None,
    rows: Sequence[str] = (),
    columns: Sequence[str] = (),
    interval: str = "episodes",
    with_commands: bool = False,
) -> list[Table]:
    if interval not in INTERVALS:
        raise unknown("interval", interval, INTERVALS)
    if name and (name := name.lower()) not in (known := [*definitions(), CROSS_DOMAIN]):
        raise unknown("table", name, known)
    if name in definitions():
        if rows or columns:
            raise UserError(
                f"{name} has the paper's rows and columns. Leave out its name to choose your own."
            )
        return papers.tables(library, name, where, interval, with_commands)
    if name:
        rows, columns = rows or ["method", "trained_on"], columns or ["dataset", "shots"]
    return pivot.tables(library, where, rows, columns, interval, with_commands)
