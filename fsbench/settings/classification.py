"""Ordinary training on all the training classes."""

from typing import Annotated, Literal

from pydantic import Field

from fsbench.settings.base import TermSettings


class ClassificationSettings(TermSettings):
    """Cross-entropy over all training classes, through a linear or cosine classifier."""

    key = "classification"
    implementation = "fsbench.objectives.classification:Classification"
    uses_episodes = False

    classifier: Literal["linear", "cosine"] = "linear"
    batch: Annotated[int, Field(ge=2)] = 128
