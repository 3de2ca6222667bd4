"""Options that several commands share."""

import re
from itertools import takewhile
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

Json = Annotated[bool, typer.Option("--json", help="Print the record as JSON.")]
Plugins = Annotated[
    list[Path] | None, typer.Option("--plugin", help="A Python file with your own head, term or backbone.")
]
Assignments = Annotated[
    list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Any setting; see docs/settings.md.")
]
_COUNTS = {"shots", "steps", "ways", "queries", "episodes", "trials", "jobs", "gpus", "cpus"}
_METAVARS = {"plugin": "FILE", "profile": "FILE", "out": "PATH", "setup": "LINE", "imbalance": "ALPHA"}


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that were typed."""
    return {key: value for key, value in flags.items() if value is not None and value != []}


class ListsCommand(TyperCommand):
    """Lets `--seed 0 1 2` stand for `--seed 0 --seed 1 --seed 2`, and says so in the help."""

    def get_help(self, ctx: Any) -> str:
        """Values are named for what they are, and not by their Python type."""
        for option in self.params:
            word = max(option.opts, key=len).rpartition("-")[2]
            if option.param_type_name == "argument":
                option.metavar = option.metavar or word.upper()
            elif not option.metavar:
                name = "N" if word in _COUNTS else _METAVARS.get(word, word.upper())
                option.metavar = name + "..." * option.multiple
        return re.sub(
            r"<(list\[)?(str|path|Path)]?>", lambda found: " " * len(found[0]), super().get_help(ctx)
        )

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        lists = {flag for option in self.params if option.multiple for flag in option.opts}
        spread: list[str] = []
        flag = None
        for word in args:
            if word.startswith("-"):
                flag = word.partition("=")[0]
            elif flag in lists and spread[-1] != flag:
                if self._continues(flag, word, args):
                    spread.append(flag)
                else:
                    flag = None
            spread.append(word)
        return super().parse_args(ctx, spread)

    def _continues(self, flag: str, word: str, args: list[str]) -> bool:
        """Whether a further word is one more value of the flag, and not the command's own argument."""
        wanted = [option.nargs for option in self.params if option.param_type_name == "argument"]
        leading = list(takewhile(lambda typed: not typed.startswith("-"), args))
        if -1 not in wanted and (
            len(leading) >= len(wanted) or (self.name == "eval" and "--backbone" in args)
        ):
            return True
        if flag in ("--seed", "--shots"):
            return word.isdecimal()
        if self.name == "table":
            from fsbench.data.cards import cards
            from fsbench.reporting.definitions import definitions

            return (
                word not in definitions() or (flag == "--dataset" and word in cards()) or flag == "--method"
            )
        return "=" in word
