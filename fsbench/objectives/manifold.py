"""Mining on Manifolds (Iscen et al., CVPR 2018): a metric loss on tuples that are mined without labels."""

from contextlib import nullcontext
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fsbench.errors import UserError
from fsbench.mining.descriptors import principal_axes
from fsbench.mining.graph import nearest
from fsbench.mining.pools import EMPTY, mine
from fsbench.objectives.base import Context, Step, Term
from fsbench.objectives.manifold_features import TrainingFeatures, evaluating
from fsbench.settings.mining import ManifoldSettings

NEAREST = 5  # positives of the paper's baseline


def tuple_loss(anchor: Tensor, positive: Tensor, negative: Tensor, kind: str, margin: float) -> Tensor:
    """The contrastive or the triplet loss of each tuple of unit rows."""
    near, far = (anchor - positive).square().sum(1), (anchor - negative).norm(dim=1)
    return near + (margin - far).relu().square() if kind == "contrastive" else (margin + near - far**2).relu()


def draw_columns(pools: Tensor) -> Tensor:
    """The column of a uniform draw from each pool."""
    return torch.rand(pools.shape, device=pools.device).masked_fill(pools == EMPTY, -1).argmax(1)


class Manifold(Term):
    """Each buffer has a pool for each image, in the order of `self.features`. All but anchors' are empty."""

    positives: Tensor
    weights: Tensor
    negatives: Tensor
    hard_negatives: Tensor

    def __init__(self, settings: ManifoldSettings, context: Context) -> None:
        super().__init__(settings, context)
        count, miner, frozen = len(context.images), settings.miner, settings.trains == "projection"
        self.features = TrainingFeatures(settings.features, context, frozen)
        if frozen:
            context.model.encoder.backbone.requires_grad_(False)
        self.epoch = max(1, count // settings.tuples)  # in steps
        self.first_step = int(settings.delay * context.spec.train.steps)
        width = miner.positive_k if settings.positives == "manifold" else min(NEAREST, count - 1)
        self.register_buffer("positives", torch.full((count, width), EMPTY))
        self.register_buffer("weights", torch.ones(count, width))
        self.register_buffer("negatives", torch.full((count, miner.negatives_kept), EMPTY))
        self.register_buffer("hard_negatives", self.negatives[:, : settings.hardest].clone())

    def before_step(self, step: Step) -> None:
        epoch, within = divmod(step.index - self.first_step, self.epoch)
        if epoch < 0 or within:
            return
        if epoch == 0 or (self.settings.remine and epoch % self.settings.remine == 0):
            self.mine()
        if epoch == 0 and self.settings.pca_start:
            self.start_from_pca()
        if self.settings.negatives == "manifold":
            self.choose_hard_negatives()

    def mine(self) -> None:
        settings, descriptors = self.settings, self.features.descriptors()
        pools = mine(descriptors, **settings.miner.model_dump())
        positives = pools.positives
        if settings.positives == "nearest":
            positives = nearest(descriptors, self.positives.shape[1])[1][pools.anchors]
        usable = positives[:, 0] != EMPTY
        if settings.negatives == "manifold":
            usable &= pools.negatives[:, 0] != EMPTY
            self.negatives.fill_(EMPTY)[pools.anchors[usable]] = pools.negatives[usable]
        if not usable.any():
            raise UserError(
                f"None of the {len(descriptors):,} training images has both a positive and a negative. "
                "Try --set terms.manifold.miner.easy_k=0, or another graph_k or negative_k there."
            )
        self.positives.fill_(EMPTY)[pools.anchors[usable]] = positives[usable]
        if settings.weighted:  # scaled to a mean of 1, so that one learning rate suits any graph
            similarities = pools.similarities[usable]
            mean = (similarities.sum(1) / (similarities > 0).sum(1)).mean()
            self.weights[pools.anchors[usable]] = similarities / mean

    @torch.no_grad()
    def start_from_pca(self) -> None:
        projection, pooled = self.context.model.encoder.projection, self.features.pooled()
        assert isinstance(projection, nn.Linear)
        if projection.out_features > pooled.shape[1]:
            raise UserError(f"PCA gives at most {pooled.shape[1]} dimensions. Lower backbone.dimensions.")
        mean, axes = principal_axes(pooled, projection.out_features)
        projection.weight.copy_(axes.T)
        projection.bias.copy_(-mean @ axes)

    def choose_hard_negatives(self) -> None:
        embedding = self.features.embedding()
        cosines = torch.stack([(embedding * embedding[column]).sum(1) for column in self.negatives.T], 1)
        hardest = cosines.masked_fill(self.negatives == EMPTY, -2).topk(self.hard_negatives.shape[1])
        self.hard_negatives = self.negatives.gather(1, hardest.indices)

    def draw(self) -> tuple[Tensor, Tensor]:
        """Anchors, then their positives, then their negatives, [3 * tuples]; and each tuple's weight."""
        count = len(self.positives)
        anchors = (self.positives[:, 0] != EMPTY).float().multinomial(self.settings.tuples, replacement=True)
        columns = draw_columns(self.positives[anchors])
        if self.settings.negatives == "random":
            negatives = (anchors + torch.randint_like(anchors, 1, count)) % count
        else:
            negatives = self.hard_negatives[anchors, draw_columns(self.hard_negatives[anchors])]
        return torch.cat([anchors, self.positives[anchors, columns], negatives]), self.weights[
            anchors, columns
        ]

    def loss(self, step: Step) -> Tensor:
        if step.index < self.first_step:
            return self.weights.new_zeros(())
        settings, encoder, (rows, weights) = self.settings, self.context.model.encoder, self.draw()
        if settings.trains == "projection":
            step.images_read += len(rows)
            embedded = encoder.projection(self.features.pooled()[rows])
        else:
            with evaluating(encoder) if settings.trains == "weights" else nullcontext():
                embedded = encoder(step.augmented(step.read(self.features.order[rows.cpu().numpy()])))
        anchor, positive, negative = F.normalize(embedded).chunk(3)
        return (weights * tuple_loss(anchor, positive, negative, settings.loss, settings.margin)).mean()

    def after_step(self, step: Step) -> None:
        self.features.stepped()

    def artifacts(self) -> dict[str, Tensor]:
        """The last pools, as rows of the training split."""
        used = self.positives[:, 0] != EMPTY
        rows = torch.tensor([*self.features.order, EMPTY], dtype=torch.int32, device=used.device)
        return {
            "anchors": rows[:-1][used],
            "positives": rows[self.positives[used]],
            "negatives": rows[self.negatives[used]],
        }

    def report(self) -> dict[str, Any]:
        """How right the last pools were, in percent: the one place where labels are read."""
        pools, labels = self.artifacts(), self.context.split.labels
        anchors = pools["anchors"].cpu().numpy()
        facts: dict[str, Any] = {"anchors": len(anchors)}
        for name, wanted in ("positive", True), ("negative", False):
            pool = pools[f"{name}s"].cpu().numpy()
            right = ((labels[pool] == labels[anchors, None]) == wanted)[pool != EMPTY]
            if len(right):
                facts[f"{name}s_per_anchor"] = round(len(right) / len(anchors), 2)
                facts[f"{name}_precision"] = round(100 * float(right.mean()), 2)
        return facts
