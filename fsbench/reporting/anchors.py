"""Anchors with their mined positives and negatives (Iscen et al. 2018)."""

import numpy as np
from matplotlib.figure import Figure

from fsbench import records, tensors
from fsbench.data import store
from fsbench.errors import UserError
from fsbench.mining.pools import EMPTY
from fsbench.records import Record
from fsbench.reporting.figures import style

_SHOWN = 4  # of each pool, from its start
_SAME, _OTHER = style.COLOURS[0], style.COLOURS[1]


def figure(run: Record, anchors: int = 4) -> Figure:
    """The anchors are not picked: they come in the order of their pixels' hashes."""
    if "manifold" not in run.reports:
        raise UserError(f"{run.id} has mined nothing. Name a trained run of mom or pn-mom.")
    kept = tensors.under("manifold.", tensors.read(run.folder / records.ARTIFACTS)[0])
    pools = {
        "Anchor": kept["anchors"][:, None],
        "Positives": kept["positives"],
        "Negatives": kept["negatives"],
    }
    shown = {name: rows[:anchors, :_SHOWN].numpy() for name, rows in pools.items() if (rows != EMPTY).any()}
    split = store.load(run.dataset.name, run.dataset.fingerprint).split("train", run.spec["store_size"])

    table = np.concatenate(list(shown.values()), axis=1)
    lines, columns = table.shape
    drawing, grid = style.panels(lines, columns, 0.78 * columns, 0.78 * lines + 0.45)
    for (line, column), row in np.ndenumerate(table):
        axes = grid[line, column]
        axes.set(xticks=[], yticks=[], frame_on=column > 0 and row != EMPTY)
        if row != EMPTY:
            same = split.labels[row] == split.labels[table[line, 0]]
            axes.imshow(split.images[row], interpolation="bicubic")
            axes.spines[:].set(visible=True, color=_SAME if same else _OTHER, linewidth=2)
    first = 0
    for name, rows in shown.items():
        grid[0, first].set_title(name, loc="left")
        first += rows.shape[1]
    drawing.supxlabel("Blue: the anchor's class. Orange: another class. Mining saw no label.", size=8)
    return drawing
