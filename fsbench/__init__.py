"""A benchmark and ablation harness for few-shot image classification. docs/python.md shows this API."""

from typing import TYPE_CHECKING

__version__ = "0.1.0"
__all__ = [
    "Record",
    "UserError",
    "encoder",
    "evaluate",
    "export",
    "images",
    "load",
    "predict",
    "run",
    "table",
]

if TYPE_CHECKING:
    from fsbench.api import encoder, evaluate, export, images, load, predict, run, table
    from fsbench.errors import UserError
    from fsbench.records import Record
else:  # every command imports this file, so the API loads on first use

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'fsbench' has no attribute {name!r}")
        from fsbench import api

        return getattr(api, name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
