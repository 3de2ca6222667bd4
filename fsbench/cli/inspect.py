"""`fsbench inspect`"""

import json
from pathlib import Path
from typing import Annotated

import typer

from fsbench.cli.prepare import show_summary

SMALLEST, DUPLICATES = 5, 20  # lines shown


def inspect(
    dataset: Annotated[str, typer.Argument(help="A dataset's name, or a path to your own data.")],
    sheet: Annotated[
        Path | None,
        typer.Option(
            help="Where to save the contact sheet [default: in the dataset's store].", metavar="PNG"
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print every class and duplicate as JSON.")] = False,
) -> None:
    """Show a dataset's counts, smallest classes and duplicates across splits, and save a contact sheet."""
    from rich.text import Text

    from fsbench.cli.console import out
    from fsbench.data.cards import SPLITS
    from fsbench.data.inspection import contact_sheet, duplicates
    from fsbench.data.prepare import find
    from fsbench.errors import UserError
    from fsbench.files import replacing

    if sheet and sheet.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise UserError(f"--sheet needs a file name that ends in .png or .jpg, not {sheet}.")
    copy = find(dataset)
    groups = duplicates(copy)
    sheet = sheet or copy.folder / "contact-sheet.png"
    with replacing(sheet) as scratch:
        contact_sheet(copy).save(scratch)

    if as_json:
        facts = {
            name: getattr(copy, name)
            for name in ("name", "fingerprint", "benchmark", "differences", "skipped")
        }
        facts["splits"] = {split: copy.counts(split) for split in SPLITS}
        facts["duplicates"] = [[place._asdict() for place in group] for group in groups]
        print(json.dumps(facts | {"contact_sheet": str(sheet)}, indent=2))
        return

    show_summary(copy)
    classes = sorted((count, name, split) for split in SPLITS for name, count in copy.counts(split).items())
    lines = ["", "Smallest classes:"]
    lines += [f"  {count:,} images: {name} ({split})" for count, name, split in classes[:SMALLEST]]
    lines += ["", f"Files that occur in more than one split: {len(groups):,}"]
    for group in groups[:DUPLICATES]:
        lines.append("  " + " = ".join(f"{label}/{stem} ({split})" for split, label, stem in group[:4]))
    lines += ["  --json lists them all."] * (len(groups) > DUPLICATES)
    out.print(Text("\n".join([*lines, "", f"Contact sheet: {sheet}"])), soft_wrap=True)
