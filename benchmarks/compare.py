"""Times fsbench and its peer on the same work, in turn and in separate processes, and prints the ratios.

    pip install -e '.[bench]'
    python benchmarks/compare.py MINIIMAGENET [WORK ...]

MINIIMAGENET holds train/, val/ and test/, each with a folder of JPEGs for each class.
"""

import argparse
import json
import os
import shlex
import subprocess
import sys
from pathlib import Path
from statistics import median

from fsbench.hardware import processor_name

WORKS = {
    "pn": "PN step from JPEGs, Conv-4, 84 px, 100 images",
    "vlcl-conv4": "VLCL step, Conv-4, 80 px, 100 images",
    "vlcl-wrn": "VLCL step, WRN-28-10, 80 px, 25 images",
    "features": "10,000 5-shot episodes on 640-d features",
    "images": "2,000 5-shot episodes from images, Conv-4",
}
KEEP_FREED_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(2**40)}  # as fsbench.allocator
SIDES = [("ours.py", {}), ("peers.py", {}), ("peers.py", KEEP_FREED_MEMORY)]
COLUMNS = [
    "Work",
    "fsbench",
    "Peer",
    "Peer with our allocator settings",
    "Peak GB, ours : peer",
    "Matmul rate",
]


def measure(
    script: str, environment: dict[str, str], work: str, options: argparse.Namespace
) -> dict[str, float]:
    command = [
        *shlex.split(options.prefix),
        sys.executable,
        Path(__file__).with_name(script),
        work,
        options.images,
    ]
    return json.loads(subprocess.check_output(command, env=os.environ | environment).splitlines()[-1])


def row(work: str, options: argparse.Namespace) -> list[str]:
    rounds = [[measure(*side, work, options) for side in SIDES] for _ in range(options.rounds)]
    ours, stock, tuned = (
        {key: median(run[key] for run in runs) for key in runs[0]} for runs in zip(*rounds, strict=True)
    )
    return [
        WORKS[work],
        f"{ours['seconds']:.3g} s",
        *(f"{peer['seconds']:.3g} s, {peer['seconds'] / ours['seconds']:.1f}×" for peer in (stock, tuned)),
        f"{ours['peak'] / 1e9:.2f} : {stock['peak'] / 1e9:.2f}",
        f"{ours['operations'] / ours['seconds'] / ours['rate']:.0%} of {ours['rate'] / 1e9:.0f} GFLOP/s",
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images", type=Path)
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"of {', '.join(WORKS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3, help="turns for each side; the median counts")
    parser.add_argument("--prefix", default="", help="a command to run each side under, as 'taskset -c 0,1'")
    options = parser.parse_args()
    if unknown := set(options.works) - set(WORKS):
        parser.error(f"unknown work {min(unknown)}; choose from {', '.join(WORKS)}")
    print(f"{processor_name()}, {os.cpu_count()} cores\n")
    print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|")
    for work in options.works or WORKS:
        print("|", " | ".join(row(work, options)), "|", flush=True)
