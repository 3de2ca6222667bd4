"""The peers' side of compare.py: easyfsl, and textbook.py for VLCL. `python peers.py WORK IMAGES`."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import textbook
import torch
import torch.nn.functional as F
from timing import (
    FEATURE_EPISODES,
    IMAGE_EPISODES,
    QUERIES,
    SHOTS,
    VLCL_TASKS,
    WAYS,
    random_features,
    read_ahead,
    report,
    seconds_each,
)
from torch.utils.data import DataLoader, Dataset

TIMED_IMAGE_EPISODES = 25  # each costs the same, and all of them would take many minutes


def episodes(dataset: Dataset, ways: int, shots: int, queries: int, count: int, workers: int) -> DataLoader:
    from easyfsl.samplers import TaskSampler

    # easyfsl 1.5 passes an argument that torch no longer takes.
    torch.utils.data.Sampler.__init__ = lambda self, data_source=None: None
    sampler = TaskSampler(dataset, ways, shots, queries, count)
    return DataLoader(
        dataset, batch_sampler=sampler, collate_fn=sampler.episodic_collate_fn, num_workers=workers
    )


def jpegs(folder: Path, training: bool) -> Dataset:
    from easyfsl.datasets import EasySet

    roots = sorted(map(str, folder.iterdir()))
    with TemporaryDirectory() as scratch:
        specs = Path(scratch, "specs.json")
        specs.write_text(json.dumps({"class_names": roots, "class_roots": roots}))
        dataset = EasySet(specs, image_size=84, training=training)
    read_ahead(dataset.images)
    return dataset


def pn_training(images: Path) -> float:
    from easyfsl.methods import PrototypicalNetworks

    model, dataset = PrototypicalNetworks(textbook.conv4()), jpegs(images / "train", training=True)
    optimizer = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, weight_decay=5e-4)

    def seconds(workers: int) -> float:
        def step() -> None:
            support, support_labels, query, query_labels, _ = next(batches)
            optimizer.zero_grad()
            model.process_support_set(support, support_labels)
            F.cross_entropy(model(query), query_labels).backward()
            optimizer.step()

        batches = iter(episodes(dataset, 20, 1, 4, count=100, workers=workers))
        return seconds_each(step, 6, warm_up=3)

    return min(map(seconds, (0, 1)))


def evaluation(backbone: torch.nn.Module, dataset: Dataset, count: int, workers: int) -> float:
    from easyfsl.methods import PrototypicalNetworks
    from easyfsl.utils import evaluate

    loader = episodes(dataset, WAYS, SHOTS, QUERIES, count, workers)
    return seconds_each(lambda: evaluate(PrototypicalNetworks(backbone), loader, "cpu", False), 1, warm_up=0)


def feature_episodes() -> float:
    from easyfsl.datasets import FeaturesDataset

    features, labels = random_features()
    dataset = FeaturesDataset(labels.tolist(), features, [str(label) for label in labels.unique()])
    return evaluation(torch.nn.Identity(), dataset, FEATURE_EPISODES, workers=0)


def image_episodes(images: Path) -> float:
    dataset = jpegs(images / "test", training=False)
    best = min(evaluation(textbook.conv4(), dataset, TIMED_IMAGE_EPISODES, workers) for workers in (0, 1))
    return best * IMAGE_EPISODES / TIMED_IMAGE_EPISODES


def vlcl_step(backbone: str) -> float:
    method, images = textbook.Vlcl(backbone), torch.randn(25 * VLCL_TASKS[backbone], 3, 80, 80)
    return seconds_each(lambda: method.step(images), 1)


if __name__ == "__main__":
    work, images = sys.argv[1], Path(sys.argv[2])
    works = {
        "pn": lambda: pn_training(images),
        "vlcl-conv4": lambda: vlcl_step("conv4"),
        "vlcl-wrn": lambda: vlcl_step("wrn28_10"),
        "features": feature_episodes,
        "images": lambda: image_episodes(images),
    }
    report(seconds=works[work]())
