"""What a run has done so far: its curves, its validation scores and the weights that it would keep."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fsbench.objectives.base import Step
from fsbench.records import Choice

_CURVE_POINTS = 100


@dataclass
class History:
    steps: int = 0
    seconds: float = 0.0
    images: int = 0
    curves: dict[str, Tensor] = field(default_factory=dict)  # [all steps], on the device; NaN if not logged
    validations: list[Choice] = field(default_factory=list)
    kept: dict[str, Tensor] = field(default_factory=dict)

    def add(self, step: Step) -> None:
        for name, value in step.logged.items():
            if name not in self.curves:
                self.curves[name] = torch.full(
                    (step.context.spec.train.steps,), torch.nan, device=value.device
                )
            self.curves[name][step.index].copy_(value)
        self.steps, self.images = step.index + 1, self.images + step.images_read

    def add_validation(self, score: Choice, model: nn.Module) -> None:
        self.validations.append(score)
        if score.keep == "best" and self.choice is score:
            self.kept = {name: tensor.clone() for name, tensor in model.state_dict().items()}

    @property
    def choice(self) -> Choice | None:
        """The earliest of the best scores, or the last score."""
        if self.validations and self.validations[-1].keep == "last":
            return self.validations[-1]
        return max(self.validations, key=lambda score: score.accuracy, default=None)

    def latest(self) -> dict[str, float]:
        return {name: curve[self.steps - 1].item() for name, curve in self.curves.items()}

    def summary(self) -> dict[str, Any]:
        """The curves as a record keeps them: the mean over each hundredth of the run."""
        parts = np.array_split(np.arange(self.steps), min(self.steps, _CURVE_POINTS)) if self.steps else []
        train: dict[str, list[float | None]] = {"step": [int(part[-1]) + 1 for part in parts]}
        for name, curve in sorted(self.curves.items()):
            means = [curve[part[0] : part[-1] + 1].nanmean().item() for part in parts]
            train[name] = [float(f"{mean:.4g}") if np.isfinite(mean) else None for mean in means]
        keys = "step", "accuracy", "ci95"
        return {
            "train": train,
            "validation": {key: [getattr(v, key) for v in self.validations] for key in keys},
        }
