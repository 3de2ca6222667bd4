"""fsbench export"""

from pathlib import Path
from typing import Annotated

import typer

from fsbench.cli.evaluate import Backbone, ImageSize, Run
from fsbench.cli.options import Assignments, Plugins, given


def export(
    run: Run = None,
    backbone: Backbone = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The folder to write.  [default: exported/RUN]")
    ] = None,
    formats: Annotated[
        list[str] | None, typer.Option("--format", help="pt2 (torch.export) or onnx.  [default: both]")
    ] = None,
    image_size: ImageSize = None,
    assignments: Assignments = None,
    plugins: Plugins = None,
) -> None:
    """Write a run's encoder, with its preprocessing, for use without fsbench."""
    from fsbench.overrides import parse_assignments
    from fsbench.subject import choose

    settings = given({"image_size": image_size}) | parse_assignments(assignments or [])
    subject = choose(run, backbone, settings, plugins or [])
    from fsbench import exporting

    for path, gap in exporting.export(subject, output, formats or []).items():
        print(path if gap is None else f"{path}  matches the original to {gap:.0e}")
