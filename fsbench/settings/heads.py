"""The test-time heads: they need no training, so they score any run or pretrained backbone."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from fsbench.settings.base import HeadSettings

Steps = Annotated[int, Field(ge=1, le=100_000)]
Share = Annotated[float, Field(gt=0, le=1)]


class SimpleShotSettings(HeadSettings):
    """The nearest class mean, after centring on the training classes (Wang et al. 2019)."""

    key = "simpleshot"
    implementation = "fsbench.heads.simpleshot:SimpleShot"
    calibrated = True

    metric: Literal["cosine", "euclidean"] = "cosine"  # the two agree at one shot


class NearestSettings(HeadSettings):
    """The class of the nearest support image, by cosine."""

    key = "nearest"
    implementation = "fsbench.heads.nearest:Nearest"


class LogisticSettings(HeadSettings):
    """Logistic regression on unit features (Tian et al. 2020)."""

    key = "logistic"
    implementation = "fsbench.heads.logistic:Logistic"

    penalty: Annotated[float, Field(ge=1e-4)] = 1.0  # scikit-learn's 1 / C


class RidgeSettings(HeadSettings):
    """Ridge regression from unit features to one-hot labels."""

    key = "ridge"
    implementation = "fsbench.heads.ridge:Ridge"

    penalty: Annotated[float, Field(ge=1e-4)] = 1.0  # scikit-learn's alpha


class FinetuneSettings(HeadSettings):
    """A cosine classifier fine-tuned on the support set (Chen et al. 2019)."""

    key = "finetune"
    implementation = "fsbench.heads.finetune:Finetune"

    steps: Steps = 200
    lr: PositiveFloat = 1e-4
    scale: PositiveFloat = 1.0


class BdCspnSettings(HeadSettings):
    """Prototypes rectified by the queries nearest to them (Liu et al. 2020)."""

    key = "bd-cspn"
    implementation = "fsbench.heads.bd_cspn:BdCspn"
    transductive = True


class LaplacianShotSettings(HeadSettings):
    """Rectified prototypes, with neighbouring queries drawn to one label (Ziko et al. 2020)."""

    key = "laplacianshot"
    implementation = "fsbench.heads.laplacianshot:LaplacianShot"
    transductive = True

    steps: Steps = 20
    neighbours: PositiveInt = 2  # of a query, without itself
    weight: NonNegativeFloat = 0.7  # of the Laplacian term


class TimSettings(HeadSettings):
    """Fine-tuning that makes the queries' labels confident and balanced (Boudiaf et al. 2020)."""

    key = "tim"
    implementation = "fsbench.heads.tim:Tim"
    transductive = True

    steps: Steps = 50
    lr: PositiveFloat = 1e-4
    scale: PositiveFloat = 10.0
    cross_entropy: NonNegativeFloat = 1.0  # the weights of the three terms
    marginal_entropy: NonNegativeFloat = 1.0
    conditional_entropy: NonNegativeFloat = 0.1


class PtMapSettings(HeadSettings):
    """Optimal transport of the queries to the classes, in equal shares (Hu et al. 2021)."""

    key = "pt-map"
    implementation = "fsbench.heads.pt_map:PtMap"
    transductive = True

    steps: Steps = 10
    rate: Share = 0.2  # how far a step moves each centre to its new estimate
    sharpness: Annotated[float, Field(gt=0, le=20)] = 10.0  # exp(-4 x 20) is still a float32
    power: Share = 0.5
