"""The few-shot loss itself: with the prototype head, Eq. 1 of Luo et al. 2021."""

from torch import Tensor

from fsbench.objectives.base import Step, Term


class Episodic(Term):
    def loss(self, step: Step) -> Tensor:
        kind = self.context.spec.head.input
        inputs = step.features if kind == "vectors" else step.maps if kind == "maps" else step.images
        loss, accuracy = step.episode_loss(inputs)
        step.log("accuracy", 100 * accuracy)
        return loss
