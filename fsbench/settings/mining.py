"""Mining on Manifolds (Iscen et al. 2018). The defaults are the paper's for CUB."""

from typing import TYPE_CHECKING, Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from fsbench.errors import UserError
from fsbench.settings.backbones import TimmSettings
from fsbench.settings.base import Settings, TermSettings
from fsbench.settings.run import Fraction, ImageSize, OneOrMore

if TYPE_CHECKING:
    from fsbench.spec import Spec

Neighbours = Annotated[int, Field(ge=1, le=100_000)]
Few = Annotated[int, Field(ge=1, le=1000)]  # stored for every image


class Miner(Settings):
    """How pools are mined. No count includes the anchor itself."""

    graph_k: Few = 30  # two points are joined if each is among this many nearest to the other
    positive_k: Few = 50  # positives come from this many manifold neighbours
    easy_k: NonNegativeInt | None = (
        None  # less this many Euclidean neighbours; by default and at most, as many
    )
    negative_k: Neighbours = 100  # negatives are this many Euclidean neighbours less as many manifold ones
    negatives_kept: Few = 50
    alpha: Annotated[float, Field(gt=0, lt=1)] = 0.99  # the chance that a random walk goes on
    iterations: PositiveInt = 20  # of conjugate gradients
    anchors: Literal["all"] | PositiveInt = "all"  # or at most this many modes of the graph


class Features(Settings):
    """What is mined: the network in training, unless another is named."""

    backbone: str | None = None  # a pretrained timm model
    run: str | None = None  # the whole id of a finished run
    sizes: Annotated[tuple[ImageSize, ...], OneOrMore] = ()  # a pretrained backbone's, summed
    descriptor: Literal["rmac", "pooled", "embedding"] = "rmac"  # pooled: before the projection
    whitening: Fraction = 1.0  # 0 only centres


class ManifoldSettings(TermSettings):
    """A metric loss on hard positives and negatives that are mined without labels."""

    key = "manifold"
    implementation = "fsbench.objectives.manifold:Manifold"
    uses_episodes = False

    features: Features = Features()
    miner: Miner = Miner()
    positives: Literal["manifold", "nearest"] = "manifold"  # nearest: the 5 Euclidean neighbours
    negatives: Literal["manifold", "random"] = "manifold"
    hardest: PositiveInt = 10  # an epoch draws from this many of a pool, the closest at its start
    tuples: Annotated[int, Field(ge=1, le=100_000)] = 42  # in a step
    loss: Literal["triplet", "contrastive"] = "triplet"
    margin: PositiveFloat = 0.5
    weighted: bool = True  # by the positive's manifold similarity
    trains: Literal["all", "weights", "projection"] = "all"  # weights: batch norm keeps its statistics
    pca_start: bool = False  # the first step sets the projection to the principal axes
    delay: Annotated[float, Field(ge=0, lt=1)] = 0.0  # of the run, before the first mining
    remine: PositiveInt | None = None  # epochs between minings, if there is more than one

    def check(self, spec: "Spec") -> None:
        if self.weighted and self.positives == "nearest":
            raise UserError("Only manifold positives have weights. Add --set terms.manifold.weighted=false.")
        if len(spec.terms) == 1 and self.delay:
            raise UserError("With no other loss term, nothing would train during terms.manifold.delay.")
        if (self.pca_start or self.trains == "projection") and not spec.backbone.dimensions:
            raise UserError(
                "This encoder has no projection. Set backbone.dimensions, or train its backbone with --set "
                "terms.manifold.trains=all --set terms.manifold.pca_start=false and a lower lr."
            )
        varies = len(spec.terms) > 1 or spec.train.augment != "none" or spec.train.flip
        if self.trains == "projection" and varies:
            raise UserError(
                "terms.manifold.trains=projection embeds each image once, so it allows no other loss term, "
                "augmentation or flip. Use --set terms.manifold.trains=weights and a lower lr."
            )
        self._check_features(spec)

    def _check_features(self, spec: "Spec") -> None:
        features = self.features
        if features.run and features.backbone:
            raise UserError("terms.manifold.features takes a run or a backbone, not both.")
        as_it_came = spec.backbone.pretrained and not (
            spec.parent or features.run or self.remine or self.delay
        )
        if features.sizes and not (features.backbone or as_it_came):
            raise UserError(
                "Only a pretrained backbone, as it comes, is mined at other sizes. "
                "Add --set 'terms.manifold.features.sizes=[]'."
            )
        if features.backbone:
            from fsbench.backbones.timm_models import fetch

            fetch(TimmSettings(name=features.backbone, pretrained=True))
        if features.run:
            _check_run(features.run, spec)


def _check_run(name: str, spec: "Spec") -> None:
    from fsbench import records
    from fsbench.data import store

    run = records.find_run(name)
    if run.id != name:  # it goes into this run's id, so it must not come to mean another
        raise UserError(f"Give the whole id: --set terms.manifold.features.run={run.id}")
    own = set().union(*store.load(spec.dataset, spec.fingerprint).identities("train").values())
    if run.trained_on() - own:
        raise UserError(
            f"{run.id} was trained on classes outside {spec.dataset} train, and its pools could leak them "
            f"into a test. --set start_from={run.id} starts from it, and leaves them out of tests."
        )
