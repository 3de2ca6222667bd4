"""The papers' tables, and the runs that fill them. It loads neither torch nor pandas."""

from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

from fsbench.errors import UserError, unknown
from fsbench.files import read_toml
from fsbench.paths import bundled


@dataclass(frozen=True)
class Evaluation:
    """What `evaluator.evaluate` takes besides the run."""

    dataset: str
    settings: dict[str, Any]


@dataclass(frozen=True)
class Cell:
    """What `planning.plan` takes besides the preset, and the evaluation that follows if there is one."""

    method: str
    dataset: str
    settings: dict[str, Any]
    evaluation: Evaluation | None = None


@dataclass(frozen=True)
class Column:
    dataset: str
    shots: int | None = None
    metric: str = "accuracy"
    split: str = "test"


@dataclass(frozen=True)
class Row:
    label: str
    method: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    trained_on: str | None = None
    launch: bool = True
    gain: list[str] = field(default_factory=list)  # two labels: this row is the first less the second


@dataclass(frozen=True)
class Definition:
    name: str
    title: str
    columns: list[Column]
    rows: list[Row]
    heading: str = "Method"
    trained_on: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    stand_ins: list[str] = field(default_factory=list)

    @property
    def datasets(self) -> list[str]:
        return list(dict.fromkeys(column.dataset for column in self.columns))

    @property
    def has_own_rows(self) -> bool:
        return any(row.method and row.launch for row in self.rows)

    def with_work(self, all_rows: bool = False) -> "Definition":
        """As `reproduce` takes it: the quoted methods run too, if asked or if there are no others."""
        if self.has_own_rows and not all_rows:
            return self
        return replace(self, rows=[replace(row, launch=True) for row in self.rows])

    def on(self, dataset: str) -> "Definition":
        """The columns of one of its datasets, or all of them on a stand-in."""
        if dataset in self.stand_ins:
            return replace(self, columns=[replace(column, dataset=dataset) for column in self.columns])
        if dataset not in self.datasets:
            known = ", ".join(self.datasets + self.stand_ins)
            raise UserError(f"{self.name} has no column for {dataset}. It takes {known}.")
        return replace(self, columns=[column for column in self.columns if column.dataset == dataset])

    def cell(self, row: Row, column: Column, preset: str) -> Cell:
        assert row.method
        settings = self.settings | row.settings
        if preset == "paper" and column.shots:
            settings["train.shots"] = column.shots
        trained_on = row.trained_on or self.trained_on or column.dataset
        if trained_on == column.dataset:
            return Cell(row.method, trained_on, settings)
        return Cell(
            row.method, trained_on, settings, Evaluation(column.dataset, {"test.split": column.split})
        )

    def cells(self, preset: str) -> list[Cell]:
        """The work that the paper's own rows need, each piece once."""
        cells: list[Cell] = []
        for row in self.rows:
            for column in self.columns if row.method and row.launch else []:
                if (cell := self.cell(row, column, preset)) not in cells:
                    cells.append(cell)
        return cells


@cache
def definitions() -> dict[str, Definition]:
    found = {}
    for name, values in read_toml(bundled("results/tables.toml")).items():
        columns = [Column(**column) for column in values.pop("columns")]
        rows = [Row(**row) for row in values.pop("rows")]
        found[name] = Definition(name, columns=columns, rows=rows, **values)
    return found


def definition(name: str) -> Definition:
    if name.lower() not in definitions():
        raise unknown("table", name, definitions())
    return definitions()[name.lower()]
