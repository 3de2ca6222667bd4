"""Runs the CUDA tests, times the paper's steps on this GPU and writes results/gpu-check.md."""

import subprocess
import sys
from pathlib import Path

import textbook
import torch
from ours import PAPER_SIZE, build_trainer, operations, steps_of
from timing import matmul_rate, seconds_each

from fsbench.devices import use_device
from fsbench.paths import results_root

TEST_SECONDS, TIMED_STEPS, PAPER_STEPS = 240, 20, 15_000
STEPS = {
    "PN, 1-shot": ("pn", {}),
    "PN+CL, 1-shot": ("cl", {}),
    "PN+VLCL, 1-shot": ("vlcl", {}),
    "PN+VLCL, 5-shot": ("vlcl", {"train.shots": 5}),
    "PN+VLCL, 5-shot, recompute": ("vlcl", {"train.shots": 5, "runtime.recompute": True}),
}


def run_tests() -> tuple[bool, str]:
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-m", "cuda", "tests/cuda"]
    try:
        done = subprocess.run(
            command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=TEST_SECONDS
        )
    except subprocess.TimeoutExpired:
        return False, f"Stopped after {TEST_SECONDS} s."
    return done.returncode == 0, (done.stdout + done.stderr)[-5000:].strip()


def row(name: str, device: torch.device, rate: float) -> str:
    """One line of the table; the step named `Textbook` is textbook.py's."""
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    try:
        if name in STEPS:
            method, settings = STEPS[name]
            step, repeats = (
                steps_of(build_trainer(method, "demo", PAPER_SIZE | settings, device)),
                TIMED_STEPS,
            )
        else:
            peer, images = textbook.Vlcl("wrn28_10").to(device), torch.randn(100, 3, 80, 80, device=device)
            step, repeats = lambda: peer.step(images), 3
        step()
        torch.cuda.reset_peak_memory_stats()  # cuDNN's first trials take all the memory that they can
        seconds = seconds_each(step, repeats, device=device.type)
        peak, share = torch.cuda.max_memory_allocated(), operations(step) / seconds / rate
    except torch.OutOfMemoryError:
        return f"| {name} | out of memory | | | |"
    minutes = seconds * PAPER_STEPS / 60
    return f"| {name} | {1000 * seconds:.0f} | {minutes:.0f} | {peak / 1e9:.1f} | {share:.0%} |"


def main() -> int | str:
    if not torch.cuda.is_available():
        return "torch sees no GPU here, so nothing was checked."
    passed, summary = run_tests()
    device = use_device("cuda")
    rate = matmul_rate(torch.bfloat16, "cuda", side=8192)
    lines = [
        f"# {torch.cuda.get_device_name()}, torch {torch.__version__}\n",
        f"```\n{summary}\n```\n",
        f"The `paper` preset: WRN-28-10 at 80 px. Matrix products in bfloat16: {rate / 1e12:.0f} TFLOP/s.\n",
        f"| Step | ms | Minutes for {PAPER_STEPS:,} | Peak GB | Share of that rate |\n|---|---|---|---|---|",
    ]
    print(*lines, sep="\n", flush=True)
    path = results_root() / "gpu-check.md"
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        for name in (*STEPS, "Textbook VLCL, 1-shot"):
            lines.append(row(name, device, rate))
            print(lines[-1], flush=True)
    finally:
        path.write_text("\n".join(lines) + "\n", encoding="utf-8")
    print(f"\nWrote {path}", file=sys.stderr)
    return 0 if passed else "Some CUDA tests failed."


if __name__ == "__main__":
    sys.exit(main())
