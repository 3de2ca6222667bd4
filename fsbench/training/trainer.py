"""A model, its loss terms and its optimiser, and one step of them. It knows no method by name."""

import torch
from torch import Tensor, nn

from fsbench.files import digest
from fsbench.objectives.base import Context, Step, Term
from fsbench.training.optimizer import build_optimizer, learning_rate


def seed_all(seed: int, purpose: int | str) -> None:
    torch.manual_seed(int(digest([seed, purpose]), 16))


class Trainer(nn.Module):
    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context, self.model = context, context.model
        self.terms: dict[str, Term] = {}
        for name, settings in context.spec.terms.items():
            seed_all(context.spec.seed, name)
            self.terms[name] = settings.build(context)
        self.term_modules = nn.ModuleDict(self.terms)
        self.to(context.device).train()
        shared = [parameter for term in self.terms.values() for parameter in term.shared_parameters()]
        fused = context.device.type == "cuda"
        self.optimizer = build_optimizer(context.spec.optimizer, [*self.model.parameters(), *shared], fused)

    @property
    def optimizers(self) -> list[torch.optim.Optimizer]:
        return [self.optimizer, *(own for term in self.terms.values() for own in term.own_optimizers())]

    def step(self, index: int) -> Step:
        """Eq. 3 and 4 of Luo et al. 2021. Nothing here waits for the device."""
        spec = self.context.spec
        seed_all(spec.seed, index)
        step = Step(self.context, index, learning_rate(spec.optimizer, index, spec.train.steps))
        self.optimizer.param_groups[0]["lr"] = step.lr

        for term in self.terms.values():
            term.before_step(step)
        weighted: list[Tensor] = []
        for name, term in self.terms.items():
            step.log(name, loss := term.loss(step))
            weighted.append(term.settings.weight * loss)
        step.log("loss", total := torch.stack(weighted).sum())

        total.backward()
        if spec.optimizer.clip:
            nn.utils.clip_grad_norm_(self.optimizer.param_groups[0]["params"], spec.optimizer.clip)
        self.optimizer.step()
        self.optimizer.zero_grad()
        for term in self.terms.values():
            term.after_step(step)
        return step
