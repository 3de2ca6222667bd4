"""Chen et al., A Closer Look at Few-shot Classification, ICLR 2019: Baseline and Baseline++."""

import torch.nn.functional as F
from torch import Tensor, nn

from fsbench.objectives.base import Context, Step, Term
from fsbench.objectives.rotation import CosineClassifier
from fsbench.settings.classification import ClassificationSettings


class Classification(Term):
    def __init__(self, settings: ClassificationSettings, context: Context) -> None:
        super().__init__(settings, context)
        layer = CosineClassifier if settings.classifier == "cosine" else nn.Linear
        self.classifier = layer(context.model.encoder.dimensions, len(context.split.classes))

    def loss(self, step: Step) -> Tensor:
        rows = step.flat(self.settings.batch)
        logits = self.classifier(self.context.model.encoder(step.augmented(step.read(rows))))
        labels = step.labels(rows).long()
        step.log("classification.accuracy", 100 * (logits.argmax(1) == labels).float().mean())
        return F.cross_entropy(logits, labels)
