"""The heads of the trained baselines."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from fsbench.settings.base import HeadSettings
from fsbench.settings.heads import Steps


class MatchingSettings(HeadSettings):
    """Attention over the support images, summed within each class (Vinyals et al. 2016)."""

    key = "matching"
    implementation = "fsbench.heads.matching:Matching"

    scale: Annotated[float, Field(gt=0, le=300)] = 10.0  # of the cosines, at the start
    learn_scale: bool = True


class RelationSettings(HeadSettings):
    """A small network compares the feature maps of a query and a class (Sung et al. 2018)."""

    key = "relation"
    implementation = "fsbench.heads.relation:Relation"
    input = "maps"
    needs_training = True

    channels: PositiveInt = 64
    hidden: PositiveInt = 8
    loss: Literal["squared", "cross-entropy"] = "squared"


class InnerLoopSettings(HeadSettings):
    """Gradient descent on the support set, from a start that training learns."""

    needs_training = True

    lr: PositiveFloat = 0.01
    steps: Steps = 5
    test_steps: Steps = 10
    outputs: Annotated[int, Field(ge=0, le=10_000)] = 5  # classes with a learned start; others start at zero


class MamlSettings(InnerLoopSettings):
    """Adapts the whole network to each episode (Finn et al. 2017)."""

    key = "maml"
    implementation = "fsbench.heads.maml:Maml"
    input = "images"

    first_order: bool = False


class AnilSettings(InnerLoopSettings):
    """MAML that adapts only the last layer (Raghu et al. 2020)."""

    key = "anil"
    implementation = "fsbench.heads.anil:Anil"


class FeatSettings(HeadSettings):
    """Prototypes adapted to each other by self-attention (Ye et al. 2020)."""

    key = "feat"
    implementation = "fsbench.heads.feat:Feat"
    needs_training = True

    temperature: PositiveFloat = 64.0  # divides the squared distances
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.5
    balance: NonNegativeFloat = 0.01  # the weight of the auxiliary loss
    gradient_scale: PositiveFloat = 10.0  # under SGD, how much faster than the encoder the head learns


class R2D2Settings(HeadSettings):
    """Ridge regression with a learned penalty and scale (Bertinetto et al. 2019)."""

    key = "r2d2"
    implementation = "fsbench.heads.r2d2:R2D2"
    needs_training = True

    penalty: PositiveFloat = 50.0  # against the mean error; at the start, as is the scale
    scale: PositiveFloat = 10.0
