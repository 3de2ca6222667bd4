"""How often each 95% interval holds what it claims to. `pytest -s` prints the rates.

An image is a point on a line, around its class's centre. The classifier is the nearest support image, and a
model is the size of the noise that it adds.
"""

import numpy as np
import pytest

from fsbench.data.episodes import Sampler
from fsbench.evaluation.intervals import estimate, unpaired_difference

CLASSES, IMAGES, WAYS, QUERIES, TRIALS = 10, 48, 5, 3, 1000
CENTRES = np.linspace(0, 8, CLASSES)


def draw_images(random, count=IMAGES):
    """The features that a good and a worse model give the same images, [2, images]."""
    good = (CENTRES[:, None] + random.normal(size=(CLASSES, count))).ravel()
    return np.stack([good, good + 0.5 * random.normal(size=good.shape)])


def accuracies(features, episodes):
    distances = abs(features[:, episodes.query][..., None] - features[:, episodes.support][:, :, None])
    return (distances.argmin(-1) == episodes.query_labels).mean(-1)  # [2, episodes]


def sampler(seed, count=IMAGES):
    return Sampler(np.arange(CLASSES).repeat(count), seed)


def both(scores):
    """One model's accuracy, and the paired difference."""
    return scores[0], scores[0] - scores[1]


def coverage(name, estimates, truth):
    rate = np.mean([abs(found.mean - truth) <= found.ci95 for found in estimates])
    print(f"{name}: {100 * rate:.1f}%")
    return rate


def coverages(name, trials, truths):
    return [
        coverage(f"{name}, {kind}", [estimate(both(scores)[at]) for scores in trials], truths[at])
        for at, kind in enumerate(["accuracy", "paired difference"])
    ]


def mean_of_many(features, count):
    return [
        values.mean()
        for values in both(accuracies(features, sampler(0, count).sample(range(100_000), WAYS, 1, QUERIES)))
    ]


@pytest.fixture(scope="module")
def on_all_images():
    return mean_of_many(draw_images(np.random.default_rng(0), 100_000), 100_000)


def test_the_episode_interval_covers_the_accuracy_on_these_images():
    features = draw_images(np.random.default_rng(1))
    trials = [
        accuracies(features, sampler(seed).sample(range(100), WAYS, 1, QUERIES))
        for seed in range(1, TRIALS + 1)
    ]
    assert coverages("episodes, these images", trials, mean_of_many(features, IMAGES)) == pytest.approx(
        [0.95] * 2, abs=0.02
    )


def test_the_episode_interval_does_not_cover_the_accuracy_on_other_images(on_all_images):
    random, episodes = np.random.default_rng(2), sampler(1).sample(range(2000), WAYS, 1, QUERIES)
    trials = [accuracies(draw_images(random), episodes) for _ in range(200)]
    assert max(coverages("episodes, other images", trials, on_all_images)) < 0.6


def test_the_disjoint_interval_covers_the_accuracy_on_other_images(on_all_images):
    random = np.random.default_rng(3)
    trials = [
        accuracies(draw_images(random), sampler(seed).disjoint(WAYS, 1, QUERIES, 99))
        for seed in range(TRIALS)
    ]
    assert min(coverages("disjoint tasks, other images", trials, on_all_images)) > 0.93


def test_the_seed_intervals_cover_a_methods_accuracy():
    random, shape = np.random.default_rng(4), (4 * TRIALS, 3)
    luck = random.normal(size=shape)  # what a seed gives both methods
    first, second = (mean + luck + 0.5 * random.normal(size=shape) for mean in (52, 50))
    others = 50 + 0.5 * random.normal(size=(len(first), 5))
    rates = [
        coverage("3 seeds, accuracy", map(estimate, first), 52),
        coverage("3 seeds, paired difference", map(estimate, first - second), 2),
        coverage("3 and 5 other seeds, difference", map(unpaired_difference, first, others), 2),
    ]
    assert rates == pytest.approx([0.95] * 3, abs=0.02)
