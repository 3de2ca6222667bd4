"""Puts the recipes, cards and table definitions inside the wheel's package."""

from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

BUNDLED = "methods", "datasets", "results/published.toml", "results/tables.toml"


class Bundle(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version != "editable":  # there, a folder fsbench/ in site-packages would hide the checkout's
            build_data["force_include"] |= {name: f"fsbench/bundled/{name}" for name in BUNDLED}
