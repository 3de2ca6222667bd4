"""Options that several commands share."""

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
        lists = {flag: option for option in self.params if option.multiple for flag in option.opts}
        has_arguments = any(option.param_type_name == "argument" for option in self.params)
        spread: list[str] = []
        flag = None
        for word in args:
            if word.startswith("-"):
                flag = word.partition("=")[0]
            elif flag in lists and spread[-1] != flag:
                if has_arguments and not _continues(flag, word):
                    flag = None
                else:
                    spread.append(flag)
            spread.append(word)
        return super().parse_args(ctx, spread)


def _continues(flag: str, word: str) -> bool:
    """Where a word could be an argument too, it joins a list only if it looks like one more value."""
    return word.isdecimal() and len(word) < 7 if flag in ("--seed", "--shots") else "=" in word
