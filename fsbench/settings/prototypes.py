"""The head of Prototypical Networks."""

from typing import Literal

from pydantic import PositiveFloat

from fsbench.settings.base import HeadSettings


class PrototypeSettings(HeadSettings):
    """The nearest class mean, by cosine or Euclidean distance (Snell et al. 2017)."""

    key = "prototypes"
    implementation = "fsbench.heads.prototypes:Prototypes"

    metric: Literal["cosine", "euclidean"] = "cosine"
    scale: PositiveFloat | None = None  # of the logits at the start: 10 for cosine, 1 / √dimensions otherwise
    learn_scale: bool = True
