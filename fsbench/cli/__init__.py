"""The command line: parse, call the library, render."""

import importlib
import io
import sys

import typer

from fsbench.cli.options import ListsCommand
from fsbench.errors import UserError

# Each is the function of that name in its module, which imports heavy libraries only when it is called.
COMMANDS = {
    "list": "listing:list_",
    "prepare": "prepare:prepare",
    "inspect": "inspect:inspect",
    "run": "run:run",
    "eval": "evaluate:evaluate",
    "table": "table:table",
    "compare": "compare:compare",
    "plot": "plot:plot",
    "report": "report:report",
    "sweep": "sweep:sweep",
    "reproduce": "reproduce:reproduce",
    "status": "jobs:status",
    "cancel": "jobs:cancel",
    "clean": "jobs:clean",
    "predict": "predict:predict",
    "export": "export:export",
}


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="A benchmark and ablation harness for few-shot image classification.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
    )
    for name, target in COMMANDS.items():
        module, function = target.split(":")
        app.command(name, cls=ListsCommand)(
            getattr(importlib.import_module(f"fsbench.cli.{module}"), function)
        )
    return app


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a job's log may be in a locale without ± or accents
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build_app()(arguments, prog_name="fsbench")
    except (UserError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
