"""fsbench's side of compare.py, through the code that `fsbench run` uses. `python ours.py WORK IMAGES`."""

import sys
from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np
import torch
from timing import (
    FEATURE_EPISODES,
    IMAGE_EPISODES,
    QUERIES,
    SHOTS,
    VLCL_TASKS,
    WAYS,
    matmul_rate,
    peak_bytes,
    random_features,
    read_ahead,
    report,
    seconds_each,
)
from torch.utils.flop_counter import FlopCounterMode

from fsbench.backbones.encoder import FeatureShape
from fsbench.data import store
from fsbench.data.batches import Images
from fsbench.data.episodes import Sampler
from fsbench.data.prepare import prepare
from fsbench.devices import use_device
from fsbench.evaluation.episodic import run_episodes
from fsbench.evaluation.features import embed
from fsbench.heads.base import Head
from fsbench.model import Model
from fsbench.objectives.base import Context
from fsbench.planning import plan
from fsbench.spec import parse_head
from fsbench.training.trainer import Trainer

Work = Callable[[], object]
PAPER_SIZE = {"image_size": 80, "store_size": 84}  # over the card of `demo`, which has its own
CONV4_AT_84 = {"backbone": "conv4", "image_size": 84}


def build_trainer(
    method: str,
    dataset: str,
    settings: dict[str, Any],
    device: torch.device | None = None,
    preset: str = "paper",
) -> Trainer:
    device = device or use_device("cpu")
    job = plan(method, dataset, preset=preset, settings=settings, gpu=device.type != "cpu")
    split = store.load(job.spec.dataset, job.spec.fingerprint).split("train", job.spec.store_size)
    model = Model(job.spec).to(device)
    model.encoder.backbone.recompute = job.runtime.recompute
    return Trainer(Context(job.spec, model, split, Images(split.images, device), device))


def steps_of(trainer: Trainer) -> Work:
    indices = count()
    return lambda: trainer.step(next(indices))


def operations(work: Work) -> int:
    """Floating-point operations in its convolutions and matrix products."""
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


def test(head: Head, features: torch.Tensor, labels: np.ndarray, episodes: int) -> None:
    run_episodes(
        head, features, Sampler(labels, 0), ways=WAYS, shots=SHOTS, queries=QUERIES, episodes=episodes
    )


def feature_episodes() -> Work:
    use_device("cpu")
    features, labels = random_features()
    head = parse_head({"name": "prototypes", "metric": "euclidean"}).build(FeatureShape(features.shape[1]))
    return lambda: test(head, features, labels.numpy(), FEATURE_EPISODES)


def image_episodes(images: str) -> Work:
    context = build_trainer("pn", images, CONV4_AT_84).context
    split, model = store.load(context.spec.dataset, context.spec.fingerprint).split("test", 84), context.model
    read_ahead([split.images.filename])
    stored = Images(split.images, context.device)
    return lambda: test(model.head, embed(model.encoder, stored), split.labels, IMAGE_EPISODES)


def pn_training(images: str) -> Work:
    episode = {"train.ways": 20, "train.tasks": 1, "train.augment": "standard", "head.metric": "euclidean"}
    trainer = build_trainer("pn", images, CONV4_AT_84 | episode)
    read_ahead([trainer.context.split.images.filename])
    return steps_of(trainer)


def vlcl_step(images: str, backbone: str) -> Work:
    return steps_of(
        build_trainer("vlcl", images, {"backbone": backbone, "train.tasks": VLCL_TASKS[backbone]})
    )


if __name__ == "__main__":
    name, source = sys.argv[1:]
    images = (store.latest("miniimagenet") or prepare("miniimagenet", source)).name
    works = {  # with the calls to time, and those to make first
        "pn": (lambda: pn_training(images), 30, 10),
        "vlcl-conv4": (lambda: vlcl_step(images, "conv4"), 4, 2),
        "vlcl-wrn": (lambda: vlcl_step(images, "wrn28_10"), 2, 1),
        "features": (feature_episodes, 1, 0),
        "images": (lambda: image_episodes(images), 1, 0),
    }
    build, repeats, warm_up = works[name]
    work = build()
    seconds, peak = seconds_each(work, repeats, warm_up), peak_bytes()
    reduced = name != "features" and plan("pn", images, gpu=False).spec.precision == "bfloat16"
    rate = matmul_rate(torch.bfloat16 if reduced else torch.float32)
    report(seconds=seconds, peak=peak, operations=operations(work), rate=rate)
