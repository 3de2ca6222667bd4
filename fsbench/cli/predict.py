"""fsbench predict"""

import csv
import json
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from fsbench.cli.evaluate import Backbone, ImageSize
from fsbench.cli.options import Assignments, Plugins, given
from fsbench.errors import UserError, unknown
from fsbench.reporting.layout import printable, spreadsheet_text

if TYPE_CHECKING:
    from fsbench.classifier import Prediction


def predict(
    arguments: Annotated[
        list[str],
        typer.Argument(
            metavar="[RUN] IMAGES", help="A run, unless --backbone is given; then image files or folders."
        ),
    ],
    support: Annotated[Path, typer.Option(help="A folder with one folder of examples for each class.")],
    backbone: Backbone = None,
    head: Annotated[
        str | None, typer.Option(help="From `fsbench list heads`.  [default: the run's own, or prototypes]")
    ] = None,
    top: Annotated[
        int | None, typer.Option(min=1, help="Classes to show for each image.  [default: 1; in JSON, all]")
    ] = None,
    style: Annotated[str, typer.Option("--format", help="text, csv or json.")] = "text",
    as_json: Annotated[bool, typer.Option("--json", help="The same as --format json.")] = False,
    image_size: ImageSize = None,
    assignments: Assignments = None,
    plugins: Plugins = None,
) -> None:
    """Classify your own images from a few examples of each class."""
    from fsbench import pictures
    from fsbench.overrides import parse_assignments
    from fsbench.subject import choose

    if (style := "json" if as_json else style) not in ("text", "csv", "json"):
        raise unknown("format", style, ("text", "csv", "json"))
    run, images = (None, arguments) if backbone else (arguments[0], arguments[1:])
    if not images or (run and _is_images(run)):
        raise UserError(
            "Name a run or a --backbone, then the images: fsbench predict RUN --support DIR IMAGES"
        )
    examples, files = pictures.examples(support), pictures.image_files(images)
    settings = given({"head": head, "image_size": image_size}) | parse_assignments(assignments or [])
    subject = choose(run, backbone, settings, plugins or [])
    from fsbench.classifier import Classifier

    counts = ", ".join(f"{name} {len(paths)}" for name, paths in list(examples.items())[:10])
    _tell(f"Examples: {counts}" + f" and {len(examples) - 10} more classes" * (len(examples) > 10))
    if subject.head.transductive:
        _tell(f"{subject.head.name} is transductive: each answer depends on the other images too.")
    unread = 0

    def skip(error: UserError) -> None:
        nonlocal unread
        unread += 1
        _tell(str(error))

    label = "" if sys.stdout.isatty() else "Classifying"  # a bar would garble the lines on the same screen
    top = top or (None if style == "json" else 1)
    predictions = Classifier(subject, examples).predict(files, top, skip, label)
    if style == "text":
        _write_text(predictions, max(len(str(path)) for path in files), max(map(len, examples)))
    else:
        (_write_csv if style == "csv" else _write_json)(predictions)
    if unread:
        raise UserError(f"{unread:,} of {len(files):,} images could not be read, and have no answer.")


def _is_images(word: str) -> bool:
    from fsbench import records

    with suppress(UserError):
        records.find(word)
        return False
    return Path(word).exists()


def _tell(text: str) -> None:
    print(printable(text), file=sys.stderr)


def _write_text(predictions: Iterable["Prediction"], path_width: int, class_width: int) -> None:
    for image, scores in predictions:
        answers = (f"{printable(name):{class_width}} {score:.3f}" for name, score in scores.items())
        print(f"{printable(str(image)):{min(path_width, 80)}}", *answers, sep="  ")


def _write_csv(predictions: Iterable["Prediction"]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["image", "rank", "class", "score"])
    for image, scores in predictions:
        for rank, (name, score) in enumerate(scores.items(), 1):
            writer.writerow([_cell(image), rank, _cell(name), f"{score:.6f}"])


def _cell(text: object) -> str:
    return spreadsheet_text(str(text).encode(errors="backslashreplace").decode())


def _write_json(predictions: Iterable["Prediction"]) -> None:
    print("[", end="")
    for index, (image, scores) in enumerate(predictions):
        scores = {name: round(score, 6) for name, score in scores.items()}
        best = next(iter(scores))
        entry = {"image": str(image), "class": best, "score": scores[best], "scores": scores}
        print(",\n " if index else "\n ", json.dumps(entry), sep="", end="")
    print("\n]")
