"""Retrieval of a particular object from a cropped query, by the protocol of Oxford5k and Paris6k."""

from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from fsbench.data.batches import Images
from fsbench.data.images import Box, UnreadableError, decode, read_bytes
from fsbench.data.pixels import in_threads
from fsbench.errors import UserError
from fsbench.evaluation.features import embed
from fsbench.evaluation.landmarks import Landmarks
from fsbench.model import Model
from fsbench.records import Record
from fsbench.waiting import counted

_CHUNK = 64


def average_precision(similarities: np.ndarray, right: np.ndarray, junk: np.ndarray) -> float:
    """The trapezoids under the precision-recall curve, without the junk. A tie counts against the query."""
    similarities, right = similarities[~junk], right[~junk]
    ranks = np.flatnonzero(right[np.lexsort((right, -similarities))])
    found = np.arange(len(ranks))
    before = np.where(ranks > 0, found / np.maximum(ranks, 1), 1)
    return float((before + (found + 1) / (ranks + 1)).mean() / 2)


def score_landmarks(record: Record, model: Model, landmarks: Landmarks, side: int, invert: bool) -> None:
    """Images are decoded at `side`, and inverted or not, as the model's training images were."""
    images, queries, device = landmarks.images, landmarks.queries, model.encoder.mean.device
    listed = {images[stem] for query in queries for stem in (query.image, *query.positives)}
    unreadable: set[Path] = set()

    def picture(path: Path, box: Box | None) -> np.ndarray:
        try:
            pixels = decode(read_bytes(str(path)), side, box)
        except UnreadableError as reason:
            if path in listed:
                raise UserError(f"Cannot read the image {path}: {reason}.") from None
            unreadable.add(path)  # Paris6k is published with some, which its protocol leaves out
            return np.zeros((side, side, 3), np.uint8)
        return ~pixels if invert else pixels

    def describe(crops: list[tuple[Path, Box | None]]) -> Tensor:
        chunks = (crops[start : start + _CHUNK] for start in range(0, len(crops), _CHUNK))
        decoded = in_threads(lambda chunk: np.stack([picture(*crop) for crop in chunk]), chunks)
        batches = counted(decoded, len(crops), f"Embedding {landmarks.data.name}")
        return F.normalize(torch.cat([embed(model.encoder, Images(batch, device)) for batch in batches]))

    asked = describe([(images[query.image], query.box) for query in queries])
    similarities = (asked @ describe([(path, None) for path in images.values()]).T).cpu().numpy()
    stems, skipped = np.array(list(images)), sorted(path.stem for path in unreadable)
    precisions = [
        average_precision(row, np.isin(stems, query.positives), np.isin(stems, query.junk + skipped))
        for row, query in zip(similarities, queries, strict=True)
    ]
    entry = {
        "dataset": landmarks.data.name,
        "fingerprint": landmarks.data.fingerprint,
        "benchmark": landmarks.data.benchmark,
        "split": "all",
        "excluded": [],
        "retrieval_id": landmarks.data.fingerprint,
        "kind": "objects",
        "images": len(stems) - len(skipped),
        "unreadable": skipped,
        "dimensions": asked.shape[1],
        "pca": None,
        "queries": len(queries),
        "map": round(100 * float(np.mean(precisions)), 4),
    }
    record.retrieval = [entry]
