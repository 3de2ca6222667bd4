"""fsbench list"""

from collections.abc import Iterator
from typing import Annotated

import typer

from fsbench.errors import unknown

Rows = Iterator[tuple[str, ...]]


def _methods() -> Rows:
    from fsbench import catalog

    yield "Method", "Title", "What it is"
    for recipe in catalog.recipes().values():
        yield recipe.name, recipe.title, recipe.description


def _datasets() -> Rows:
    from fsbench.data.cards import cards
    from fsbench.data.store import prepared_names

    yield "Dataset", "Prepared", "What it is"
    titles, prepared = {name: card.title for name, card in cards().items()}, set(prepared_names())
    for name in sorted(prepared | titles.keys()):
        yield name, "yes" * (name in prepared), titles.get(name, "Your own images")


def _components(heading: str, kind: str) -> Rows:
    from fsbench import catalog
    from fsbench.settings import base

    yield heading, "What it is"
    for key, settings in sorted(catalog.components(getattr(base, kind)).items()):
        summary = (settings.__doc__ or "").partition("\n")[0]
        yield key, summary + " Transductive." * getattr(settings, "transductive", False)


def _runs() -> Rows:
    from fsbench import records
    from fsbench.cli.console import err

    found, damaged = records.read_all(reference=False)
    for problem in damaged:
        err.print(problem, markup=False, soft_wrap=True)
    yield "Run", "Status", "Preset", "Seed", "Scores"
    for record in found:
        scores = ", ".join(
            f"{score.split} " * (score.split != "test")
            + f"{score.ways}-way {score.shots}-shot {score.accuracy:.2f}"
            for score in record.scores
        )
        yield record.id, record.status, str(record.spec.get("preset")), str(record.spec.get("seed")), scores


LISTS = {
    "methods": _methods,
    "datasets": _datasets,
    "heads": lambda: _components("Head", "HeadSettings"),
    "backbones": lambda: _components("Backbone", "BackboneSettings"),
    "terms": lambda: _components("Loss term", "TermSettings"),
    "runs": _runs,
}


def list_(
    what: Annotated[str | None, typer.Argument(help=f"{', '.join(LISTS)}.  [default: all but runs]")] = None,
) -> None:
    """Show the methods, datasets, heads, backbones, loss terms or runs."""
    from rich.table import Column, Table
    from rich.text import Text

    from fsbench.cli.console import out

    if what and what not in LISTS:
        raise unknown("list", what, LISTS)
    for name in [what] if what else [name for name in LISTS if name != "runs"]:
        (first, *headings), *rows = LISTS[name]()
        table = Table(Column(first, no_wrap=True, style="cyan"), *headings, box=None, pad_edge=False)
        for row in rows:
            table.add_row(*map(Text, row))
        out.print(table, "")
