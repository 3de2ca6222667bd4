"""The generated dataset: badges on cluttered ground.

A family (the coarse class) has an outline and a colour; its four members differ in their markings. Position,
size, background and lighting vary more than either, so features that were not trained do poorly.
"""

from collections.abc import Iterator

import numpy as np

from fsbench.data.images import encode
from fsbench.data.layouts.entry import Entry

REVISION = 1  # raise it whenever the images change
SIDE, IMAGES = 32, 40
FAMILY_SPLITS = ["train"] * 10 + ["val"] * 3 + ["test"] * 3
MARKINGS = ("bars", "columns", "rings", "spots")


def generate() -> Iterator[Entry]:
    random = np.random.RandomState(0)  # unlike a Generator's, its stream is the same in every NumPy
    hues = random.permutation(len(FAMILY_SPLITS)) / len(FAMILY_SPLITS)
    for family, split in enumerate(FAMILY_SPLITS):
        for marking in MARKINGS:
            label = f"family{family:02d}-{marking}"
            for number, pixels in enumerate(badges(random, 3 + family % 4, hues[family], marking)):
                yield Entry(label, f"{number:02d}", f"{label}/{number:02d}", encode(pixels), split)


def badges(random: np.random.RandomState, lobes: int, hue: float, marking: str) -> np.ndarray:
    """One class, as uint8 [IMAGES, SIDE, SIDE, 3]."""

    def draw(low: float, high: float, channels: int = 1) -> np.ndarray:
        return random.uniform(low, high, (IMAGES, 1, 1, channels))

    rows, columns = np.mgrid[-1 : 1 : SIDE * 1j, -1 : 1 : SIDE * 1j][..., None]
    size, tilt = draw(0.45, 0.7), np.exp(1j * draw(-0.3, 0.3))
    place = tilt * (columns - draw(-0.3, 0.3) + 1j * (rows - draw(-0.3, 0.3))) / size
    x, y, radius = place.real, place.imag, np.abs(place)
    inside = np.clip(8 * (1 + 0.2 * np.cos(lobes * np.arctan2(x, -y)) - radius), 0, 1)

    waves = {"bars": np.cos(9 * y), "columns": np.cos(9 * x), "rings": np.cos(9 * radius)}
    wave = waves.get(marking, np.cos(7 * x) + np.cos(7 * y) - 0.5)
    colour = 0.55 + 0.35 * np.cos(2 * np.pi * (hue + draw(-0.07, 0.07) + np.arange(3) / 3))
    shade = 1 - 0.25 * y  # lit from above, so that a turned image can be told from an upright one
    badge = colour * shade * (1 - draw(0.5, 0.75) * np.clip(2 * wave, 0, 1))

    ripple = np.cos(draw(-5, 5) * columns + draw(-5, 5) * rows + draw(0, 2 * np.pi))
    ground = draw(0.15, 0.85, 3) + draw(-0.25, 0.25, 3) * ripple
    scene = (inside * badge + (1 - inside) * ground) * draw(0.7, 1.2) * draw(0.85, 1.15, 3)
    scene += random.normal(0, 0.03, scene.shape)
    return (255 * scene.clip(0, 1)).round().astype(np.uint8)
