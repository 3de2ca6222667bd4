"""Mining on Manifolds (Iscen et al. 2018). Defaults are the paper's for CUB."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveInt

from fsbench.settings.base import Settings


class Miner(Settings):
    graph_k: PositiveInt = 30
    positive_k: PositiveInt = 50
    easy_k: NonNegativeInt | None = None
    negative_k: PositiveInt = 100
    negatives_kept: PositiveInt = 50
    alpha: Annotated[float, Field(gt=0, lt=1)] = 0.99
    iterations: PositiveInt = 20
    anchors: Literal["all"] | PositiveInt = "all"
