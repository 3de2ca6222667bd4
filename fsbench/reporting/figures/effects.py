"""What a setting or a method does to accuracy."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fsbench.reporting import cells, labels
from fsbench.reporting.comparison import Comparison, comparisons
from fsbench.reporting.facts import TEST, text
from fsbench.reporting.figures import style
from fsbench.reporting.grouping import grouped
from fsbench.reporting.results import Result

_MOST_TICKS = 8
_NAME_WIDTH = 44  # characters
_Points = list[tuple[Any, ...]]  # the setting, the accuracy and its interval


def _but_for(result: Result, *keys: str) -> frozenset[object]:
    return frozenset(item for item in result.facts.items() if item[0] not in keys)


def _sheet(result: Result) -> tuple[str, ...]:
    """Equal for tests that differ only in their shots or metric."""
    return tuple(text(result.facts.get(key)) for key in TEST if key not in ("shots", "metric"))


def _test_order(result: Result) -> list[object]:
    return [labels.order(key, result.facts.get(key)) for key in ("shots", "metric")]


def _headline(results: Sequence[Result]) -> list[Result]:
    return [result for result in results if result.facts["metric"] in ("accuracy", "recall@1")]


def against_setting(results: Sequence[Result], key: str, interval: str = "episodes") -> Figure:
    """A line joins runs that differ in nothing but `key`. Validation, which should choose it, comes first."""
    numeric = [one for one in _headline(results) if type(one.facts.get(key)) in (int, float)]
    series = [same for same in grouped(numeric, lambda one: _but_for(one, key)).values() if same[1:]]
    if not series:
        raise style.NothingToDrawError(
            f"No two runs differ in {key} alone. Make some with `fsbench sweep --param {key}`."
        )
    sheets = sorted(grouped(series, lambda line: (_sheet(line[0]), line[0].facts["preset"])).items())
    figure, parts = style.stacked([2.4] * len(sheets))
    seen: list[str] = []
    for part, (_, lines) in zip(parts, sheets, strict=True):
        lines.sort(key=lambda line: _test_order(line[0]))
        common, names = labels.names([line[0] for line in lines], ignoring=[key])
        seen += names
        part.suptitle(style.wrapped(f"{lines[0][0].facts['dataset']}: {common}; bars are 95% intervals", 100))
        panels = _panels(lines, names, key, interval)
        row = part.subplots(1, len(panels), squeeze=False)[0]
        row[0].set_ylabel("Accuracy (%)")
        for axes, (title, named) in zip(row, panels.items(), strict=True):
            axes.set_title(title)
            _setting_axis(axes, key, sorted({result.facts[key] for line in lines for result in line}))
            for name, points in named.items():
                _line(axes, points, name, style.strokes(seen)[name])
    style.legend(figure)
    return figure


def _panels(
    lines: list[list[Result]], names: list[str], key: str, interval: str
) -> dict[str, dict[str, _Points]]:
    """By the title of a panel, then by the name of a line."""
    validation, tests = {}, defaultdict[str, dict[str, _Points]](dict)
    for line, name in zip(lines, names, strict=True):
        title = f"{line[0].facts['split'].capitalize()}, {labels.test_name(line[0])}"
        tests[title][name] = [(one.facts[key], *cells.value_and_ci95(one, interval)) for one in line]
        if all(map(_validation, line)):
            validation[name] = [(one.facts[key], *_validation(one)) for one in line]
    return ({"Validation, at the shots of training": validation} if validation else {}) | tests


def _validation(result: Result) -> tuple[float, ...]:
    chosen = [(choice.accuracy, choice.ci95) for one in result.seeds if (choice := one.record.validation)]
    return tuple(np.mean(chosen, axis=0)) if chosen else ()


def _setting_axis(axes: Axes, key: str, ticks: list[float]) -> None:
    if ticks[0] > 0 and ticks[-1] >= 10 * ticks[0]:
        axes.set_xscale("log")
        axes.minorticks_off()
    shown = (
        ticks
        if len(ticks) <= _MOST_TICKS
        else (np.geomspace if ticks[0] > 0 else np.linspace)(ticks[0], ticks[-1], 4)
    )
    axes.set_xticks(shown, [f"{tick:.3g}" if tick < 1000 else f"{tick:,.0f}" for tick in shown])
    axes.set_xlabel("β" if key == "beta" else labels.short(key))
    axes.grid(True)


def _line(axes: Axes, points: _Points, name: str, stroke: dict[str, Any]) -> None:
    x, y, ci95 = np.array(sorted(points), dtype=float).T
    axes.plot(x, y, marker="o", gid=name, **stroke)
    axes.errorbar(x, y, ci95, fmt="none", capsize=2, color=stroke["color"], linewidth=0.9)


def forest(results: Sequence[Result], baselines: Sequence[Result]) -> Figure:
    """Each result less the baseline of its test and preset."""
    others = [one for one in _headline(results) if all(one.facts != baseline.facts for baseline in baselines)]
    if not (pairs := comparisons(others, baselines)):
        raise style.NothingToDrawError(
            "No other run was tested on the baseline's episodes. Name it with --against."
        )
    sheets = list(grouped(pairs, lambda pair: (_sheet(pair.second), pair.second.facts["preset"])).values())
    named = [labels.names([sheet[0].second, *(pair.first for pair in sheet)]) for sheet in sheets]
    figure, parts = style.stacked([_forest_height(set(names[1:])) for _, names in named])
    for part, sheet, (common, (baseline, *names)) in zip(parts, sheets, named, strict=True):
        name_of = dict(zip(sheet, names, strict=True))
        ordered = sorted(
            sheet, key=lambda pair: (labels.order("method", pair.first.facts["method"]), name_of[pair])
        )
        places = {name: at for at, name in enumerate(dict.fromkeys(name_of[pair] for pair in ordered))}
        tests = grouped(sheet, lambda pair: pair.second.test)
        row = part.subplots(1, len(tests), squeeze=False, sharex=True, sharey=True)[0]
        test = labels.describe(labels.of_tests([sheet[0].second], [])[0])
        part.suptitle(style.wrapped(f"{sheet[0].second.facts['dataset']}: {common}; {test}", 100))
        row[0].set_yticks(range(len(places)), [style.wrapped(name, _NAME_WIDTH) for name in places])
        row[0].set_ylim(len(places) - 0.4, -0.6)
        for axes, same in zip(row, tests.values(), strict=True):
            axes.set_title(labels.test_name(same[0].second))
            axes.set_xlabel(style.wrapped(f"Points over {baseline}", 40))
            axes.axvline(0, color="black", linewidth=0.7)
            axes.grid(True, axis="y")
            for pair in same:
                _difference(axes, pair, places[name_of[pair]])
    style.legend(figure)
    return figure


def _forest_height(names: set[str]) -> float:
    lines = max(style.wrapped(name, _NAME_WIDTH).count("\n") + 1 for name in names)
    return 0.95 + len(names) * (0.13 + 0.13 * lines)


def _difference(axes: Axes, pair: Comparison, place: int) -> None:
    mean = pair.first.mean - pair.second.mean
    for unit, colour, width in ("seeds", style.COLOURS[1], 1.1), ("episodes", style.COLOURS[0], 4):
        if found := pair.over(unit):
            ends = [mean - found[0].ci95, mean + found[0].ci95]
            name = f"95% interval over {unit}"
            axes.plot(ends, [place] * 2, color=colour, linewidth=width, solid_capstyle="butt", gid=name)
    axes.plot(mean, place, "|", color="black", markersize=8)
