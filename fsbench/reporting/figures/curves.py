"""What happened during training: the errors (Luo et al. 2021, Fig. 4), and the learned views' boxes."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fsbench.records import CURVES
from fsbench.reporting import labels
from fsbench.reporting.facts import under
from fsbench.reporting.figures import style
from fsbench.reporting.grouping import grouped
from fsbench.reporting.results import Result

Curves = dict[str, Any]
_SMOOTHED_POINTS = 25  # of a training error: a hundredth of a short run is a few noisy episodes
_VIEW_PANELS = {
    "scale": "Mean side",
    "scale_spread": "Spread of the side between images",
    "shift": "Mean shift",
}


def _trained(results: Sequence[Result], has: Callable[[Curves], bool]) -> dict[Result, list[Curves]]:
    """One result for each setting that was trained, with the curves of its seeds."""
    own = [result for result in results if result.seeds[0].record.kind == "run" and result.facts["steps"]]
    found = {}
    for first, *_ in grouped(own, lambda result: result.seeds[0].model).values():
        runs = [one.record for one in first.seeds if one.record.kind == "run"]
        if curves := [some for run in runs if has(some := run.read_beside(CURVES))]:
            found[first] = curves
    return dict(sorted(found.items(), key=lambda item: labels.order("method", item[0].facts["method"])))


def _rows(trained: dict[Result, list[Curves]]) -> list[tuple[str, dict[str, Result]]]:
    """A title and its named results, for each dataset and preset."""
    rows = []
    for (dataset, _), same in sorted(grouped(trained, _place).items()):
        common, names = labels.names(same)
        rows.append((f"{dataset}: {common}", dict(zip(names, same, strict=True))))
    return rows


def _place(result: Result) -> tuple[str, str]:
    return result.facts["trained_on"], result.facts["preset"] + result.facts["trained_fingerprint"]


def _band(axes: Axes, steps: Any, seeds: Any, name: str, **stroke: Any) -> None:
    """The mean over seeds, shaded from the lowest to the highest."""
    values = np.array(seeds, dtype=float)
    axes.plot(steps, values.mean(0), gid=name, **stroke)
    axes.fill_between(steps, values.min(0), values.max(0), color=stroke["color"], alpha=0.15, linewidth=0)
    axes.grid(True)
    axes.set_xlabel("Step")


def _smoothed(values: Sequence[float | None]) -> list[float]:
    parts = np.array_split(np.array(values, dtype=float), min(len(values), _SMOOTHED_POINTS))
    return [part.mean() for part in parts]


def _figure(titles: list[str], columns: int) -> tuple[Figure, list[Any]]:
    figure, parts = style.stacked([2.4] * len(titles))
    for part, title in zip(parts, titles, strict=True):
        part.suptitle(style.wrapped(title, 100))
    return figure, [part.subplots(1, columns) for part in parts]


def _ways(results: Iterable[Result], part: str) -> str:
    """Training is often wider than validation, and its error then higher."""
    counts = sorted({result.facts[f"{part}.ways"] for result in results})
    return f", {' or '.join(map(str, counts))}-way"


def errors(results: Sequence[Result]) -> Figure:
    trained = _trained(results, lambda curves: "accuracy" in curves["train"] or curves["validation"]["step"])
    if not trained:
        raise style.NothingToDrawError("None of these runs has a training or a validation accuracy to draw.")
    rows = _rows(trained)
    strokes = style.strokes(name for _, named in rows for name in named)
    figure, panels = _figure([title for title, _ in rows], 2)
    for (left, right), (_, named) in zip(panels, rows, strict=True):
        left.set(ylabel="Error (%)", title=f"Training episodes{_ways(named.values(), 'train')}")
        right.set(title=f"Validation classes{_ways(named.values(), 'validation')}")
        for name, result in named.items():
            train, held_out = (
                [curves[part] for curves in trained[result]] for part in ("train", "validation")
            )
            if "accuracy" in train[0]:
                seeds = [_smoothed(curves["accuracy"]) for curves in train]
                _band(left, _smoothed(train[0]["step"]), 100 - np.array(seeds), name, **strokes[name])
            if held_out[0]["step"]:
                accuracies = np.array([curves["accuracy"] for curves in held_out])
                _band(right, held_out[0]["step"], 100 - accuracies, name, marker="o", **strokes[name])
    style.legend(figure)
    return figure


def view_boxes(results: Sequence[Result]) -> Figure:
    learned = [one for one in results if any(under("terms", key) and ".views." in key for key in one.facts)]
    if not (trained := _trained(learned, lambda curves: "view1.scale" in curves["train"])):
        raise style.NothingToDrawError(
            "None of these runs has learned views. Train one with `fsbench run --method vlcl`."
        )
    rows = _rows(trained)
    strokes = style.strokes(name for _, named in rows for name in named)
    figure, panels = _figure([title for title, _ in rows], len(_VIEW_PANELS))
    for row, (_, named) in zip(panels, rows, strict=True):
        for axes, (curve, title) in zip(row, _VIEW_PANELS.items(), strict=True):
            axes.set_title(title)
            for name, result in named.items():
                train = [curves["train"] for curves in trained[result]]
                for view, dash in (1, "-"), (2, "--"):
                    seeds = [curves[f"view{view}.{curve}"] for curves in train]
                    stroke = strokes[name] | {"linestyle": dash}
                    _band(axes, train[0]["step"], seeds, f"{name}, view {view}", **stroke)
        for axes in row:  # from zero, so that noise does not pass for movement
            axes.set_ylim(0, 1.25 * axes.get_ylim()[1])
        row[0].set_ylabel("Share of the image's side")
        row[2].set_ylabel("Share of half the side")
    style.legend(figure)
    return figure
