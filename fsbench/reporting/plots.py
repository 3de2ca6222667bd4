"""`fsbench plot` as a function: from what a user names to a figure."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from matplotlib.figure import Figure

from fsbench import records
from fsbench.errors import UserError, unknown
from fsbench.records import Record
from fsbench.reporting import labels, selection
from fsbench.reporting.facts import key_of
from fsbench.reporting.figures import curves, effects, style
from fsbench.reporting.grouping import grouped
from fsbench.reporting.results import Library, Result


@dataclass(frozen=True)
class Request:
    library: Library
    names: Sequence[str] = ()  # runs or methods; none means all that pass `where`
    where: Mapping[str, Any] = field(default_factory=dict)
    against: str = "pn"
    setting: str = "beta"
    interval: str = "episodes"
    images: str | None = None  # the dataset that a t-SNE shows
    split: str | None = None
    classes: Sequence[str] = ()
    count: int | None = None

    def results(self, choose: Callable[..., list[Result]] = selection.side) -> list[Result]:
        if self.names:
            return [result for name in self.names for result in choose(self.library, name, self.where)]
        if results := self.library.select(self.where):
            return results
        raise UserError(self.library.why_none(self.where))

    def runs(self, most: int) -> list[tuple[str, Record]]:
        """Named runs with their weights. A method stands for its first seed."""
        if not self.names:
            raise UserError("Name a run, as `fsbench list runs` shows them, or a method.")
        own = [result for result in self.results() if result.seeds[0].record.kind == "run"]
        firsts = [same[0] for same in grouped(own, lambda result: result.seeds[0].model).values()]
        if not firsts:
            raise UserError("An evaluation has no weights. Name its run.")
        if len(firsts) > min(most, len(self.names)):
            ids = "".join(f"\n  {result.seeds[0].model}" for result in firsts[:12])
            raise UserError(f"That is too many runs. Add --dataset or --preset, or choose among:{ids}")
        names = labels.names(firsts)[1]
        return [
            (name, records.find_run(one.seeds[0].record.folder))
            for name, one in zip(names, firsts, strict=True)
        ]


def _tsne(request: Request) -> Figure:
    runs = request.runs(most=12)
    from fsbench.reporting.figures.features import tsne

    return tsne(runs, request.images, request.split, request.classes)


def _views(request: Request) -> Figure:
    ((_, run),) = request.runs(most=1)
    from fsbench.reporting.figures.views import learned_views

    return learned_views(run, request.count or 8)


def _anchors(request: Request) -> Figure:
    ((_, run),) = request.runs(most=1)
    from fsbench.reporting.anchors import figure

    return figure(run, anchors=request.count or 4)


def _beta(request: Request) -> Figure:
    results = request.results(selection.matching)
    key = key_of(request.setting, request.library.keys | {"beta"})
    return effects.against_setting(results, key, request.interval)


def _forest(request: Request) -> Figure:
    shared = {key: value for key, value in request.where.items() if key in ("dataset", "preset", "shots")}
    return effects.forest(request.results(), selection.side(request.library, request.against, shared))


KINDS: dict[str, Callable[[Request], Figure]] = {
    "tsne": _tsne,
    "views": _views,
    "view-curves": lambda request: curves.view_boxes(request.results()),
    "curves": lambda request: curves.errors(request.results()),
    "beta": _beta,
    "forest": _forest,
    "anchors": _anchors,
}


def draw(kind: str, request: Request) -> Figure:
    if kind not in KINDS:
        raise unknown("plot", kind, KINDS)
    with style.look():
        return KINDS[kind](request)
