"""What a loss term is, and what it is given at each step."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fsbench.data.augment import augment
from fsbench.data.batches import Images, to_device
from fsbench.data.episodes import Sampler
from fsbench.data.store import Split
from fsbench.heads.base import grouped_labels
from fsbench.model import Model
from fsbench.spec import Spec


@dataclass(frozen=True)
class Context:
    """What lasts for a whole run."""

    spec: Spec
    model: Model
    split: Split  # the training classes
    images: Images
    device: torch.device

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(self.split.labels, self.spec.seed)


@dataclass
class Step:
    """One training step. Its episodes are drawn, augmented and encoded on first use, once for all terms."""

    context: Context
    index: int
    lr: float
    images_read: int = 0
    logged: dict[str, Tensor] = field(default_factory=dict)

    def log(self, name: str, value: Tensor) -> None:
        """Add a scalar to the run's curves."""
        self.logged[name] = value.detach()

    def read(self, rows: np.ndarray) -> Tensor:
        """Training images as stored: floats from 0 to 1."""
        self.images_read += len(rows)
        return self.context.images[rows]

    def augmented(self, images: Tensor) -> Tensor:
        spec = self.context.spec
        return augment(images, spec.train.augment, spec.train.flip, spec.image_size)

    def flat(self, count: int) -> np.ndarray:
        """Rows for a term that wants no episodes: the next `count` of the split, shuffled for each epoch."""
        total = len(self.context.images)
        epoch, batch = divmod(self.index, max(1, total // count))
        generator = torch.Generator().manual_seed((self.context.spec.seed * 1_000_003 + epoch) % 2**63)
        return torch.randperm(total, generator=generator)[batch * count :][:count].numpy()

    @cached_property
    def rows(self) -> np.ndarray:
        """Of the step's episodes in turn: the supports, then the queries, each grouped by class."""
        train = self.context.spec.train
        indices = range(self.index * train.tasks, (self.index + 1) * train.tasks)
        episodes = self.context.sampler.sample(indices, train.ways, train.shots, train.queries)
        return np.concatenate([episodes.support, episodes.query], axis=1).ravel()

    @cached_property
    def stored(self) -> Tensor:
        return self.read(self.rows)

    @cached_property
    def images(self) -> Tensor:
        return self.augmented(self.stored)

    @cached_property
    def maps(self) -> Tensor:
        return self.context.model.encoder.maps(self.images)

    @cached_property
    def features(self) -> Tensor:
        return self.context.model.encoder.pool(self.maps)

    def labels(self, rows: np.ndarray) -> Tensor:
        """The classes of those rows among all training classes."""
        return to_device(self.context.split.labels[rows], self.context.device)

    def episode_loss(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The head's loss and its share of right answers, given its input for each of `rows`."""
        train = self.context.spec.train
        inputs, supports = inputs.unflatten(0, (train.tasks, -1)), train.ways * train.shots
        support_labels = grouped_labels(train.tasks, train.ways, train.shots, inputs)
        truth = torch.arange(train.ways * train.queries, device=inputs.device).expand(train.tasks, -1)
        truth = truth // train.queries
        loss, logits = self.context.model.head.loss(
            inputs[:, :supports], support_labels, inputs[:, supports:], truth
        )
        return loss, (logits.argmax(-1) == truth).float().mean()


class Term(nn.Module):
    """One weighted loss. Its parameters train with the model's, and its buffers are checkpointed.

    Draw random numbers from torch's global generator: it is seeded at each step, so resuming repeats them.
    """

    def __init__(self, settings: Any, context: Context) -> None:
        super().__init__()
        self.settings, self.context = settings, context

    def before_step(self, step: Step) -> None:
        """Runs before any term's loss."""

    def loss(self, step: Step) -> Tensor:
        raise NotImplementedError

    def after_step(self, step: Step) -> None:
        """Runs once the optimiser has stepped."""

    def shared_parameters(self) -> Iterable[nn.Parameter]:
        """Those that the run's optimiser trains."""
        return self.parameters()

    def own_optimizers(self) -> list[torch.optim.Optimizer]:
        """Optimisers that the term steps by itself. The loop checkpoints them."""
        return []

    def artifacts(self) -> dict[str, Tensor]:
        """Tensors to keep beside the weights when training ends, for figures."""
        return {}

    def report(self) -> dict[str, Any]:
        """Facts for the record when training ends."""
        return {}
