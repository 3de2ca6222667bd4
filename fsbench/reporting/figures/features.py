"""A t-SNE of fine classes in each run's features (Luo et al. 2021, Fig. 1)."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from sklearn.manifold import TSNE

from fsbench.data import store
from fsbench.data.batches import Images
from fsbench.data.prepare import find
from fsbench.data.store import Dataset
from fsbench.errors import UserError, unknown
from fsbench.evaluation.features import embed
from fsbench.model import load_model
from fsbench.records import Record
from fsbench.reporting.figures import style

_CLASSES, _FINE_CLASSES = 5, 3  # drawn when none is named: of a split, and of a merged class
_IMAGES = 200  # of a class at most: more only hide each other


def _default_classes(data: Dataset, split: str | None) -> tuple[str, list[str]]:
    """Some that were merged into one training class if there are any, and otherwise test classes."""
    merged = set(data.original_classes(split or "train")) - data.counts(split or "train").keys()
    if len(merged) > 1:
        return split or "train", sorted(merged)[:_FINE_CLASSES]
    return split or "test", list(dict.fromkeys(data.original_classes(split or "test")))[:_CLASSES]


def _rows_of(originals: np.ndarray, classes: Sequence[str]) -> np.ndarray:
    sizes = Counter(originals.tolist())
    for name in classes:
        if name not in sizes:
            raise unknown("class", name, sizes)
    rows = np.concatenate([np.flatnonzero(originals == name)[:_IMAGES] for name in classes or [""]])
    if len(rows) < 4:
        raise UserError(f"A t-SNE needs at least 4 images, and these classes have {len(rows)}.")
    return rows


def tsne(
    runs: Sequence[tuple[str, Record]],
    dataset: str | None = None,
    split: str | None = None,
    classes: Sequence[str] = (),
) -> Figure:
    """A panel for each named run, all on the same images."""
    source = runs[0][1].dataset
    data = find(dataset) if dataset else store.load(source.name, source.fingerprint)
    split, classes = (
        (split or "all", list(dict.fromkeys(classes))) if classes else _default_classes(data, split)
    )
    originals = np.array(data.original_classes(split))
    rows = _rows_of(originals, classes)
    names = originals[rows]

    across = min(len(runs), 3)
    down = -(-len(runs) // across)
    figure, grid = style.panels(down, across, max(3.4, 2.27 * across + 0.8 * (across < 3)), 2.6 * down + 0.7)
    for axes in grid.flat:
        axes.set_axis_off()
    for axes, (title, run) in zip(grid.flat, runs, strict=False):
        model = load_model(run)
        images = Images(data.split(split, model.spec.store_size).images[rows], torch.device("cpu"))
        features = F.normalize(embed(model.encoder, images))
        points = TSNE(perplexity=min(30, (len(rows) - 1) / 3), random_state=0).fit_transform(features.numpy())
        for at, name in enumerate(classes):
            colour, marker = style.COLOURS[at % 8], style.MARKERS[(at + at // 8) % 8]
            axes.scatter(*points[names == name].T, s=11, color=colour, marker=marker, linewidths=0, gid=name)
        # A t-SNE can flatter or hide a structure, so the title has a figure from the features themselves.
        nearest = (features @ features.T).fill_diagonal_(-2).argmax(1).numpy()
        agreement = 100 * (names[nearest] == names).mean()
        axes.set_title(f"{style.wrapped(title, 38)}\nnearest neighbour right: {agreement:.0f}%")
    figure.suptitle(style.wrapped(f"t-SNE of {data.name}, {split} split", 50))
    style.legend(figure)
    return figure
