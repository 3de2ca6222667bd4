"""Shows a run as it trains, and its scores when it ends."""

import time
from datetime import timedelta

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from fsbench.cli.console import err, out
from fsbench.evaluation.protocol import describe_retrieval
from fsbench.observer import Observer
from fsbench.records import Choice, Record

_SETTLING_SECONDS = 2  # of steady steps, before the time is estimated


class Display(Observer):
    """A live bar on a terminal; in a log file, a line for each validation."""

    def __init__(self) -> None:
        columns = BarColumn(20), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("{task.description}")
        self.bar = Progress(
            *columns, console=err, transient=True, disable=not err.is_terminal, speed_estimate_period=120
        )
        self.waited = False

    def waiting(self, run_id: str) -> None:
        if not self.waited:
            say(f"Another process is working on {run_id}. Waiting for it.")
        self.waited = True

    def started(self, record: Record, step: int) -> None:
        spec = record.spec
        self.steps, self.terms, self.validation, self.losses = (
            spec["train"]["steps"],
            list(spec["terms"]),
            "",
            "",
        )
        self.first: tuple[int, float] | None = None
        self.estimated = False
        say(
            f"{record.id}: preset {spec['preset']}, {spec['backbone']['name']} at {spec['image_size']} px, "
            f"{self.steps:,} steps in {spec['precision']} on {record.environment['device']}"
            + (f", resuming after step {step:,}" if step else "")
        )
        self.task = self.bar.add_task("", total=self.steps, completed=step)
        self.bar.start()

    def progressed(self, step: int, logged: dict[str, float]) -> None:
        self.first = first_step, first_time = self.first or (step, time.monotonic())
        seconds = time.monotonic() - first_time
        if not self.estimated and step > first_step and seconds > _SETTLING_SECONDS:
            left = seconds / (step - first_step) * (self.steps - step)
            say(f"Expect about {timedelta(seconds=round(left))} more.")
            self.estimated = True
        self.losses = "  ".join(f"{name} {logged[name]:.3f}" for name in self.terms)
        self.bar.update(self.task, completed=step, description=f"{self.losses}  {self.validation}")

    def validated(self, score: Choice) -> None:
        self.validation = f"validation {score.accuracy:.2f}"
        if not err.is_terminal:
            say(f"step {score.step:,}/{self.steps:,}  {self.losses}  {self.validation}")

    def scoring(self) -> None:
        self.close()

    def close(self) -> None:
        for task in self.bar.task_ids:
            self.bar.remove_task(task)
        if err.is_terminal:
            self.bar.stop()


def say(text: str) -> None:
    err.print(text, markup=False, soft_wrap=True)


def show_scores(record: Record) -> None:
    lines = [record.id]
    for score in record.scores:
        lines.append(
            f"  {score.dataset} {score.split}, {score.head}{' (transductive)' * score.transductive}, "
            f"{score.ways}-way {score.shots}-shot: {score.accuracy:.2f} ± {score.ci95:.2f}"
            + (f", without {len(score.excluded)} classes seen in training" if score.excluded else "")
        )
    lines += [f"  {describe_retrieval(entry)}" for entry in record.retrieval]
    if record.dataset.differences:
        lines.append(f"  Not comparable with published numbers: {'; '.join(record.dataset.differences)}")
    out.print("\n".join(lines), markup=False, soft_wrap=True)
