"""`fsbench prepare` beside a one-process Pillow loop, and its memory as the dataset grows.

    python benchmarks/prepare.py speed [--images N] [--width W --height H] [--source CLASS_FOLDERS]
    python benchmarks/prepare.py memory [--images N]

Each side is a whole process, start-up included, reading files that are in the page cache.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

SIDE, CLASSES, DISTINCT = 84, 100, 211


def pillow_loop(source: Path, target: Path) -> None:
    """What most few-shot repositories do."""
    files = sorted(source.rglob("*.jpg"))
    array = np.lib.format.open_memmap(target, "w+", np.uint8, (len(files), SIDE, SIDE, 3))
    for row, file in enumerate(files):
        array[row] = Image.open(file).convert("RGB").resize((SIDE, SIDE), Image.Resampling.BICUBIC)
    array.flush()


def generate(folder: Path, count: int, width: int, height: int) -> Path:
    """Class folders of hard links to a few JPEGs with a photograph's spectrum, amplitude falling as 1/f."""
    random = np.random.default_rng(0)
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)) + 1 / width
    folder.mkdir()
    for number in range(DISTINCT):
        noise = np.fft.irfft2(
            np.fft.rfft2(random.normal(size=(2, height, width))) / frequency, (height, width)
        )
        scene = noise[0, ..., None] + noise[1, ..., None] * random.normal(0, 0.3, 3)
        pixels = (128 + 50 * scene / scene.std()).clip(0, 255).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{number}.jpg", quality=85)
    classes = max(CLASSES, count // 600)
    for label in range(classes):
        (home := folder / "classes" / f"class{label}").mkdir(parents=True)
        for number, choice in enumerate(random.integers(DISTINCT, size=count // classes)):
            os.link(folder / f"{choice}.jpg", home / f"{number}.jpg")
    return folder / "classes"


def measure(scratch: Path, *arguments: object) -> tuple[float, float]:
    """The seconds and peak megabytes of a Python process."""
    environment = os.environ | {
        "FSBENCH_DATA": str(scratch / "data"),
        "FSBENCH_RESULTS": str(scratch / "results"),
    }
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], env=environment, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - start, usage.ru_maxrss / (
        10**6 if sys.platform == "darwin" else 10**6 / 1024
    )


def speed(scratch: Path, source: Path, repeats: int) -> None:
    loop, ours = [], []
    for _ in range(repeats):
        loop.append(measure(scratch, __file__, "loop", "--source", source, "--target", scratch / "loop.npy"))
        ours.append(measure(scratch, "-m", "fsbench", "prepare", source, "--size", SIDE))
        shutil.rmtree(scratch / "data")
        (scratch / "loop.npy").unlink()
    sizes = [file.stat().st_size for file in source.rglob("*.jpg")]
    print(f"{len(sizes):,} JPEGs of {statistics.mean(sizes) / 1000:.0f} kB to {SIDE} px, median of {repeats}")
    medians = {"Pillow loop": np.median(loop, 0), "fsbench prepare": np.median(ours, 0)}
    for name, (seconds, megabytes) in medians.items():
        print(f"  {name:16} {seconds:6.2f} s {megabytes:6.0f} MB")
    print(f"  ratio {medians['Pillow loop'][0] / medians['fsbench prepare'][0]:.2f}x")


def memory(scratch: Path, count: int) -> None:
    """miniImageNet's size and ten times that: prepare at 84 px, then a `smoke` run."""
    for images in (count, 10 * count):
        source = generate(scratch / str(images), images, SIDE, SIDE)
        for command in (
            ["prepare", source],
            ["run", "--method", "pn", "--preset", "smoke", "--dataset", source],
        ):
            seconds, megabytes = measure(scratch, "-m", "fsbench", *command)
            print(f"{images:9,} images  {command[0]:8} {seconds:6.1f} s {megabytes:6.0f} MB", flush=True)
        shutil.rmtree(scratch / "data")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("work", choices=["speed", "memory", "loop"])
    parser.add_argument("--images", type=int, help="default: 4,000 for speed and 60,000 for memory")
    parser.add_argument("--width", type=int, default=500, help="default: the usual size in ImageNet and CUB")
    parser.add_argument("--height", type=int, default=375)
    parser.add_argument("--source", type=Path, help="class folders of .jpg files, in place of generated ones")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--target", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.work == "loop":
        pillow_loop(options.source, options.target)
        return
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if options.work == "memory":
            memory(scratch, options.images or 60_000)
        else:
            size = options.images or 4_000, options.width, options.height
            speed(scratch, options.source or generate(scratch / "source", *size), options.repeats)


if __name__ == "__main__":
    main()
