"""Times each command as a user types it, on a small input and on ten times a usual one.

    python benchmarks/commands.py [COMMAND ...]

The times are processor seconds on one thread, start-up included, which other work hardly moves.
"""

import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from fsbench import records
from fsbench.data.prepare import find

SIZES = [
    {"runs": 10, "episodes": 1_000, "images": 10, "grid": 2, "steps": 20},
    {"runs": 1_000, "episodes": 100_000, "images": 2_000, "grid": 100, "steps": 200},
]
SMOKE = "--dataset demo --preset smoke"
COMMANDS = [
    "--help",
    "list",
    "list runs",
    "status",
    "table",
    "table table1",
    "compare vlcl pn --dataset demo",
    "plot curves",
    "plot forest",
    "plot tsne {run}",
    "plot views {run}",
    "report",
    "inspect demo",
    "reproduce all --skip-missing --dry-run",
    f"run --method pn {SMOKE}",  # finished already
    f"run --method pn {SMOKE} --seed {{seeds}} --dry-run",
    f"run --method pn {SMOKE} --steps {{steps}} --set lr=0.05",
    f"sweep --method cl {SMOKE} --param beta=0.1:10 --trials {{grid}} --dry-run",
    "eval {run} --episodes {episodes}",
    "predict {run} --support {folder}/support {folder}/images",
    "export {run} --output {folder}/exported",
    "clean",
]


def seconds(command: str) -> float:
    def used() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = used()
    done = subprocess.run([sys.executable, "-m", "fsbench", *command.split()], capture_output=True, text=True)
    if done.returncode:
        print(f"fsbench {command[:80]} failed: {done.stderr[-500:]}", file=sys.stderr)
        return float("nan")
    return used() - before


def multiply(originals: list[records.Record], runs: int) -> None:
    """Copies of real records, as if with other seeds and learning rates."""
    for number in range(len(originals), runs):
        original = originals[number % len(originals)]
        copy = original.model_copy(deep=True, update={"id": f"{original.id[:-5]}{number:05}"})
        copy.spec["seed"], copy.spec["optimizer"]["lr"] = 1 + number % 10 // 2, 0.1 / (1 + number // 10)
        copy.folder = records.run_folder(copy.id)
        if not copy.folder.exists():
            shutil.copytree(original.folder, copy.folder, copy_function=os.link)
            copy.write()


def write_images(folder: Path, count: int) -> None:
    split = find("demo").split("train", 32)
    places = [f"support/{number % 5}" for number in range(10)] + ["images"] * count
    for number, place in enumerate(places):
        (folder / place).mkdir(parents=True, exist_ok=True)
        Image.fromarray(split.images[number % len(split.images)]).resize((500, 375)).save(
            folder / place / f"{number}.jpg"
        )


if __name__ == "__main__":
    chosen = [command for command in COMMANDS if command.split()[0] in sys.argv[1:] or not sys.argv[1:]]
    times: dict[str, list[float]] = {command: [] for command in chosen}
    with TemporaryDirectory() as folder:
        os.environ |= {"FSBENCH_RESULTS": folder, "OMP_NUM_THREADS": "1"}
        seconds(f"run --method pn vlcl {SMOKE}")
        originals, _ = records.read_all()
        for size in SIZES:
            multiply(originals, size["runs"])
            write_images(Path(folder), size["images"])
            shutil.rmtree(Path(folder, "exported"), ignore_errors=True)
            values = size | {
                "run": originals[1].id,
                "folder": folder,
                "seeds": " ".join(map(str, range(size["grid"]))),
            }
            for command in chosen:
                times[command].append(seconds(command.format(**values)))
    print(*SIZES, "\n| fsbench | Small | Large |\n|---|---|---|", sep="\n")
    for command, (small, large) in times.items():
        print(f"| `{command.replace(' ' + SMOKE, '')}` | {small:.2f} | {large:.2f} |")
