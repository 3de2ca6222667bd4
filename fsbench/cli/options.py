"""Options that several commands share."""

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


def given(flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that were typed."""
    return {key: value for key, value in flags.items() if value is not None and value != []}


class ListsCommand(TyperCommand):
    """Lets `--seed 0 1 2` stand for `--seed 0 --seed 1 --seed 2`."""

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
