"""One HTML page with the tables, the figures and every record. It loads nothing from anywhere else."""

import base64
import io
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jinja2

from fsbench import __version__
from fsbench.errors import UserError
from fsbench.overrides import flatten
from fsbench.paths import data_root, results_root
from fsbench.records import Record
from fsbench.reporting import papers, pivot, plots
from fsbench.reporting.definitions import definitions
from fsbench.reporting.facts import text
from fsbench.reporting.figures import style
from fsbench.reporting.formats import MISSING
from fsbench.reporting.grouping import grouped
from fsbench.reporting.layout import Table
from fsbench.reporting.results import Library, Result, nearest_to_recipe

_MOST_LINES = 16  # in one figure. Of more settings, only each method's own is drawn
_CAPTIONS = {
    "forest": "Paired differences from PN",
    "curves": "Error during training, shaded from the lowest seed to the highest",
    "beta": "Accuracy against the weight of the contrastive loss",
    "view-curves": "The learned views during training",
    "tsne": "Features of a few classes",
    "views": "Learned views under their images",
}


@dataclass(frozen=True)
class Picture:
    caption: str
    png: str  # in base 64


def _picture(kind: str, request: plots.Request) -> Iterator[Picture]:
    try:
        figure = plots.draw(kind, request)
    except style.NothingToDrawError:
        return
    except UserError as error:
        yield Picture(f"{_CAPTIONS[kind]}: not drawn. {_without_paths(str(error))}", "")
        return
    with style.look(), io.BytesIO() as content:
        figure.savefig(content, format="png", dpi=160)
        yield Picture(_CAPTIONS[kind], base64.b64encode(content.getvalue()).decode())


def _pictures(library: Library, results: list[Result], with_weights: bool) -> Iterator[Picture]:
    methods = grouped(results, lambda result: result.facts["method"])
    plain = [result for same in methods.values() for result in nearest_to_recipe(same)]
    if len({result.seeds[0].model for result in results}) > _MOST_LINES:
        few = list(grouped(plain, lambda result: result.seeds[0].model).values())[:_MOST_LINES]
        drawn = [result for same in few for result in same]
    else:
        drawn = results
    for kind in ["forest"] * ("pn" in methods) + ["curves", "beta", "view-curves"]:
        yield from _picture(kind, plots.Request(_only(library, results if kind == "beta" else drawn)))
    trained = [one for one in plain if one.seeds[0].record.kind == "run" and one.facts["steps"]]
    if with_weights and (runs := sorted({one.seeds[0].model for one in trained})[:12]):
        yield from _picture("tsne", plots.Request(library, runs))
        for run in runs:
            for picture in _picture("views", plots.Request(library, [run])):
                yield replace(picture, caption=f"{picture.caption}: {run}")


def _without_paths(message: str) -> str:
    """A report is passed around, so it names no folder of its author's."""
    return message.replace(f"{results_root()}/", "").replace(str(data_root()), "FSBENCH_DATA")


def _only(library: Library, results: list[Result]) -> Library:
    return replace(library, measurements=[found for result in results for found in result.seeds])


def _facts(record: Record) -> dict[str, dict[str, str]]:
    values = record.model_dump(mode="json")
    parts = {"Settings": values["spec"]}
    parts["Provenance"] = {key: values[key] for key in ("dataset", "environment", "weights", "run", "error")}
    parts["Training"] = {key: values[key] for key in ("train", "validation", "reports")}
    return {
        title: {key: text(value) for key, value in flatten(part).items() if value not in (None, {}, [])}
        for title, part in parts.items()
    }


def render(library: Library, where: Mapping[str, Any] | None = None, with_weights: bool = False) -> str:
    """`with_weights` adds the figures that run a model. Those of views hold the dataset's images."""
    if not (results := library.select(where)):
        raise UserError(library.why_none(where or {}))
    shown = _only(library, results)
    quoted: list[Table] = [
        table
        for name in definitions()
        for table in papers.tables(shown, name)
        if any(any(line.entries) for line in table.lines if not line.quoted)
    ]
    places = grouped(results, lambda result: (result.facts["dataset"], result.facts["preset"]))
    pictures = [
        picture for _, same in sorted(places.items()) for picture in _pictures(library, same, with_weights)
    ]
    ids = {key for found in shown.measurements for key in (found.record.id, found.model)}
    listed = [record for key, record in sorted(library.records.items()) if key in ids or not where]
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html").render(
        version=__version__,
        results=[table.printed() for table in pivot.tables(shown, with_commands=True)],
        papers=[table.printed() for table in quoted],
        pictures=pictures,
        records=[(record, _facts(record)) for record in listed],
        damaged=[_without_paths(problem) for problem in library.problems],
        missing=MISSING,
    )
