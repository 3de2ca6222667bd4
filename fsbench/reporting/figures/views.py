"""The views that a run has learned, under their source images (Luo et al. 2021, Fig. 3)."""

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from fsbench import records, tensors
from fsbench.data import store
from fsbench.data.augment import crop
from fsbench.data.batches import Images
from fsbench.model import seeded
from fsbench.objectives.transformer import SpatialTransformer
from fsbench.records import Record
from fsbench.reporting.figures import style
from fsbench.spec import Spec, parse


@torch.no_grad()
def learned_views(run: Record, count: int = 8) -> Figure:
    """The images are evenly spaced through the training split, not picked."""
    spec = parse(Spec, run.spec)
    settings = getattr(spec.terms.get("contrastive"), "views", None)
    if not (settings and spec.train.steps):
        raise style.NothingToDrawError(f"{run.id} has no learned views. Name a trained run of vlcl.")
    weights, _ = tensors.read(run.folder / records.ARTIFACTS)
    stored = store.load(spec.dataset, spec.fingerprint).split("train", spec.store_size).images
    rows = np.unique(np.linspace(0, len(stored) - 1, count).round().astype(int))
    images = Images(stored, torch.device("cpu"))[rows]

    figure, grid = style.panels(3, len(rows), 0.82 * len(rows) + 0.25, 2.55)
    pictures = [images]
    for number, colour in enumerate(style.COLOURS[4:6]):
        with seeded(0):
            transformer = SpatialTransformer(settings, spec.image_size).eval()
            transformer.load_state_dict(tensors.under(f"contrastive.views.transformers.{number}.", weights))
            scale, shift = transformer(images)
        pictures.append(crop(images, scale, shift, spec.image_size))
        for source, view, half, centre in zip(grid[0], grid[number + 1], scale, shift, strict=True):
            (left, top), (width, height) = (centre - half).tolist(), (2 * half).tolist()
            box = Rectangle(
                (left, top), width, height, fill=False, color=colour, linewidth=1.3, clip_on=False
            )
            source.add_patch(box).set_in_layout(False)
            view.spines[:].set(visible=True, color=colour, linewidth=1.6)
    for row, batch, name in zip(grid, pictures, ("Image", "View 1", "View 2"), strict=True):
        row[0].set_ylabel(name)
        for axes, picture in zip(row, batch, strict=True):
            axes.imshow(
                picture.permute(1, 2, 0).clamp(0, 1).numpy(), extent=(-1, 1, 1, -1), interpolation="bicubic"
            )
            axes.set(xticks=[], yticks=[])
    for axes in grid[0]:
        axes.spines[:].set_visible(False)
    return figure
