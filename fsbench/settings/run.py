"""The settings of training and testing that belong to no one component."""

from typing import Annotated, Literal

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

from fsbench.settings.base import Settings

Fraction = Annotated[float, Field(ge=0, le=1)]
Ways = Annotated[int, Field(ge=2)]
Episodes = Annotated[int, Field(ge=2, le=1_000_000)]
Seed = Annotated[int, Field(ge=0, lt=2**63)]
ImageSize = Annotated[int, Field(ge=8, le=2048)]
Precision = Literal["float32", "bfloat16"]
Augmentation = Annotated[  # see data/augment.py; `--set` reads the word none as None
    Literal["none", "shift", "crop", "standard", "strong"], BeforeValidator(lambda value: value or "none")
]
OneOrMore = BeforeValidator(
    lambda value: value if isinstance(value, list | tuple) else [] if value is None else [value]
)


class Train(Settings):
    steps: Annotated[int, Field(ge=0, le=10_000_000)] = 0
    ways: Ways = 5
    shots: PositiveInt = 1
    queries: PositiveInt = 4  # of each class
    tasks: Annotated[int, Field(gt=0, le=10_000)] = 1  # episodes in a step
    augment: Augmentation = "shift"
    flip: bool = True

    @property
    def episode_images(self) -> int:
        return self.tasks * self.ways * (self.shots + self.queries)


class Optimizer(Settings):
    name: Literal["sgd", "adam", "adamw"] = "sgd"
    lr: Annotated[float, Field(gt=0, le=1e30)] = 0.1
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9  # Adam's first beta too
    nesterov: bool = True
    weight_decay: NonNegativeFloat = 5e-4
    schedule: Literal["steps", "cosine", "constant"] = "steps"
    milestones: Annotated[tuple[Fraction, ...], OneOrMore] = (1 / 3, 2 / 3)  # of the run, for `steps`
    decay: Fraction = 0.1  # the factor at each milestone
    warmup: Fraction = 0.0  # of the run
    clip: PositiveFloat | None = None  # the largest gradient norm


class Validation(Settings):
    """Episodes of the validation classes, at the shots of training. They shrink to fit a small split."""

    count: NonNegativeInt = 10  # evenly spaced, the last at the end of training
    episodes: Episodes = 1000
    ways: Ways = 5
    queries: PositiveInt = 15
    keep: Literal["best", "last"] = "best"


class Protocol(Settings):
    """How a model is tested. It is no part of a run's id: another protocol adds scores to the record."""

    ways: Ways = 5
    shots: Annotated[tuple[PositiveInt, ...], OneOrMore] = (1, 5)  # none: no episodic scores
    queries: PositiveInt = 16
    episodes: Episodes = 10_000
    episode_seed: Seed = 0
    split: Literal["train", "val", "test", "all"] = "test"
    imbalance: PositiveFloat | None = None  # the Dirichlet concentration of each class's share of queries
    retrieval: bool = False
    pca: PositiveInt | None = None  # retrieval on this many principal components of the training split


class Runtime(Settings):
    """Where and how a job runs. None of it changes the maths, so it is no part of a run's id."""

    device: Annotated[str, Field(pattern=r"^(auto|cpu|cuda(:\d+)?)$")] = "auto"
    checkpoint_seconds: NonNegativeFloat = 120
    recompute: bool = False  # activation checkpointing: less memory, more time
