"""The papers' own tables, with our results under the quoted ones."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from fsbench import catalog
from fsbench.errors import UserError
from fsbench.overrides import ALIASES
from fsbench.reporting import cells, commands, labels
from fsbench.reporting.definitions import Cell, Column, Definition, Row, definition
from fsbench.reporting.departures import protocol_departures
from fsbench.reporting.grouping import grouped, unique
from fsbench.reporting.labels import describe, phrase
from fsbench.reporting.layout import Entry, Line, Table
from fsbench.reporting.published import Quote, published
from fsbench.reporting.results import Library, Result, nearest_to_recipe

WAYS = 5  # of every table that the papers have
_SHORT = {full: short for short, full in ALIASES.items()}
_RANKED_APART = "Bold is the best of the quoted numbers, and the best of ours."


def tables(
    library: Library,
    name: str,
    where: Mapping[str, Any] | None = None,
    interval: str = "episodes",
    with_commands: bool = False,
) -> list[Table]:
    """A table for each preset, and each stand-in dataset, that has results; an empty one if none has."""
    whole, where = definition(name), dict(where or {})
    datasets, presets = _listed(where.pop("dataset", [])), _listed(where.pop("preset", []))
    for preset in presets:
        catalog.preset(preset)
    results = grouped(library.select(where), lambda result: result.facts["method"])
    if library.measurements and not results:  # it would read "not run yet"
        raise UserError(library.why_none(where))
    versions = [whole.on(dataset) for dataset in datasets] or [whole, *map(whole.on, whole.stand_ins)]
    sheets = [
        _Sheet(whole, version, preset, results, interval)
        for version in versions
        for preset in presets or catalog.PRESETS
    ]
    shown = [sheet for sheet in sheets if sheet.found] or sheets[:1]
    made = [sheet.table() for sheet in shown]
    if sheets[0] not in shown:
        made[-1].missing.append(sheets[0].command)
    for table, sheet in zip(made, shown, strict=True):
        table.commands = commands.provenance(sheet.found, library) if with_commands else []
    return made


def _listed(value: Any) -> list[str]:
    return value if isinstance(value, list) else [value]


def _fitting(results: Mapping[str, list[Result]], cell: Cell, column: Column, preset: str) -> list[Result]:
    wanted = {"preset": preset, "trained_on": cell.dataset, "imbalance": None, **vars(column)}
    wanted["ways"] = WAYS if column.shots else None
    wanted |= {_SHORT.get(key, key): value for key, value in cell.settings.items()}
    return [
        result
        for result in results.get(cell.method, [])
        if all(result.facts.get(key) == value for key, value in wanted.items())
        and result.departures.get("steps") != 0
    ]


def _nearest(results: list[Result], by_run: bool) -> list[Result]:
    """For each copy of the data, what `reproduce` makes, or else what is nearest to it."""
    chosen = []
    copies = grouped(results, lambda one: (one.facts["fingerprint"], one.facts["trained_fingerprint"]))
    for same in copies.values():
        nearest = nearest_to_recipe(same, ignoring=["train.shots"])
        for tests in grouped(nearest, lambda one: frozenset(one.departures.items())).values():
            changes = {one: len(protocol_departures(one.facts, by_run)) for one in tests}
            chosen += [one for one in tests if changes[one] == min(changes.values())]
    return chosen


class _Sheet:
    """A definition at one preset. `shown` is `whole`, or `whole` on one dataset or stand-in."""

    def __init__(
        self,
        whole: Definition,
        shown: Definition,
        preset: str,
        results: Mapping[str, list[Result]],
        interval: str,
    ) -> None:
        self.whole, self.shown, self.preset, self.interval = whole, shown, preset, interval
        self.cells: dict[tuple[str, Column], list[Result]] = {}
        self.passed_over = False
        for row, column in product(shown.rows, shown.columns):
            if row.method:
                cell = shown.cell(row, column, preset)
                fitting = _fitting(results, cell, column, preset)
                self.cells[row.label, column] = chosen = _nearest(fitting, by_run=not cell.evaluation)
                self.passed_over |= len(chosen) < len(fitting)
        self.found = [result for same in self.cells.values() for result in same]
        self.seeded = any(len(result.seeds) > 1 for result in self.found)
        self.subtitle, self.own = self._labels() if self.found else ("Ours: not run yet", {})
        dataset = "" if shown == whole else f" --dataset {shown.datasets[0]}"
        self.command = f"fsbench reproduce {whole.name} --preset {preset}{dataset}"

    def _labels(self) -> tuple[str, labels.Labels]:
        axes = ["method", "dataset", "trained_on", *(key for row in self.shown.rows for key in row.settings)]
        model, of_model = labels.of_models(self.found, axes + ["train.shots"] * (self.preset == "paper"))
        test, of_test = labels.of_tests(self.found, ["ways"])
        own = {result: of_model[result] | of_test[result] for result in self.found}
        place = {result: key for key, same in self.cells.items() for result in same}
        labels.separate(own, lambda result: place[result][0], lambda result: place[result][1])
        return f"Ours: {labels.caption([{'preset': self.preset}, model, test], [own])}", own

    def table(self) -> Table:
        quoted = published(self.whole.name)
        lines = [line for row in self.shown.rows for line in self._lines(row, quoted.quotes)]
        sources = unique(quote.source for quote in quoted.quotes)
        notes = [f"Quoted, not measured here: {'; '.join(sources)}.", *quoted.notes]
        notes += cells.notes(self.found, self.interval) + [_RANKED_APART] * bool(self.found)
        if self.found and not any(line.labels[1] == "difference" for line in lines):
            notes.append("No difference is given: the backbone, image size or data are not those quoted.")
        if self.passed_over:
            notes.append("Runs that are further from the recipes are left out.")
        launched = {row.label for row in self.shown.with_work().rows if row.launch}
        gaps = any(label in launched and not same for (label, _), same in self.cells.items())
        stand_in = set(self.shown.datasets) - set(self.whole.datasets)
        return Table(
            self.whole.title + "".join(f", with {name} standing in" for name in stand_in),
            self.subtitle,
            [self.whole.heading, "Source", "Settings", "Seeds"],
            [self._heading(column) for column in self.shown.columns],
            lines,
            notes,
            [self.command] * gaps,
            context={"dataset": self.shown.datasets[0]} if len(self.shown.datasets) == 1 else {},
        ).finish()

    def _heading(self, column: Column) -> tuple[str, str]:
        name = phrase("shots", column.shots) if column.shots else phrase("metric", column.metric)
        return column.dataset * (len(self.shown.datasets) > 1), name

    def _lines(self, row: Row, quotes: Sequence[Quote]) -> Iterator[Line]:
        quotes = [quote for quote in quotes if quote.row == row.label]
        for quote in quotes:
            yield self._quoted(quote, named=len(quotes) > 1, ranked=not row.gain)
        ours = self._ours(row)
        if row.gain:
            yield from self._gains(row)
        elif row.method and row.launch and not ours:
            yield Line([row.label, "ours", "", ""], [None] * len(self.shown.columns))
        for settings, line in ours.items():
            entries = cells.entries(line, self.interval)
            facts, seeds = next(filter(None, line)).facts, cells.seed_counts(line) * self.seeded
            context = {key: facts[key] for key in ("backbone", "image_size", "preset", "steps")}
            yield Line([row.label, "ours", settings, seeds], entries, context=context)
            for quote in quotes:
                pairs = zip(line, entries, self._values(quote), strict=True)
                differences = [_difference(result, entry, quote, value) for result, entry, value in pairs]
                if any(differences):
                    against = f"from {quote.source}" * (len(quotes) > 1)
                    yield Line([row.label, "difference", against, ""], differences)

    def _ours(self, row: Row) -> dict[str, list[Result | None]]:
        lines: dict[str, list[Result | None]] = {}
        for at, column in enumerate(self.shown.columns):
            for result in self.cells.get((row.label, column), []):
                lines.setdefault(describe(self.own[result]), [None] * len(self.shown.columns))[at] = result
        return dict(sorted(lines.items()))

    def _values(self, quote: Quote) -> list[str]:
        """Those of a quote's values that the shown columns have. A stand-in has them all."""
        if len(self.shown.columns) == len(self.whole.columns):
            return quote.values
        return [quote.values[self.whole.columns.index(column)] for column in self.shown.columns]

    def _quoted(self, quote: Quote, named: bool, ranked: bool) -> Line:
        entries: list[Entry | None] = []
        for at, value in enumerate(self._values(quote)):
            lead, _, ci95 = value.partition(" ± ")
            numbers = {"": float(lead or 0), "ci95": float(ci95) if ci95 else None}
            rivals = ("quoted", at) if ranked else None
            entries.append(Entry(lead, value[len(lead) :], numbers, rivals=rivals) if value else None)
        setup = {key: value for key in ("backbone", "image_size") if (value := getattr(quote, key))}
        settings = ", ".join(filter(None, [describe(setup) or "not traced", quote.source * named]))
        return Line([quote.row, "quoted", settings, ""], entries, quoted=True, context=setup)

    def _gains(self, row: Row) -> Iterator[Line]:
        from fsbench.reporting.comparison import Comparison

        rows = {one.label: one for one in self.shown.rows}
        firsts, seconds = (self._ours(rows[label]) for label in row.gain)
        for settings in sorted(firsts.keys() & seconds.keys()):
            entries = [
                Comparison(a, b).entry(self.interval) if a and b and a.test == b.test else None
                for a, b in zip(firsts[settings], seconds[settings], strict=True)
            ]
            yield Line([row.label, "ours", settings, ""], entries)


def _difference(result: Result | None, entry: Entry | None, quote: Quote, value: str) -> Entry | None:
    """Ours less the quoted number, where both are of one protocol."""
    if not (result and entry and value and quote.comparable and result.benchmark):
        return None
    facts = result.facts
    same = (facts["backbone"], facts["image_size"]) == (quote.backbone, quote.image_size)
    if not same or result.transductive or result.pretrained or facts["excluded"]:
        return None
    difference = entry.numbers[""] - float(value.split()[0])
    return Entry(f"{difference:+.2f}", numbers={"": difference})
