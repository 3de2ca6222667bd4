"""A result as a table's cell, and the notes that explain such cells."""

from collections.abc import Iterable, Sequence
from statistics import fmean

import numpy as np

from fsbench.data.own import UNPUBLISHED
from fsbench.errors import unknown
from fsbench.reporting.grouping import unique
from fsbench.reporting.layout import MARKS, Entry
from fsbench.reporting.results import Result

INTERVALS = {
    "episodes": "± is the 95% interval over episodes.",
    "disjoint": "Accuracy and 95% interval are over tasks that never reuse an image (Lafargue et al. 2024).",
    "seeds": "± is the 95% interval over training seeds. One seed has none.",
}
_MARK_NOTES = {
    "†": "† Transductive: a prediction depends on the other queries. Ranked apart.",
    "‡": "‡ Pretrained on outside data, which may hold the test classes. Ranked apart.",
}


def value_and_ci95(result: Result, interval: str) -> tuple[float, float | None]:
    if interval not in INTERVALS:
        raise unknown("interval", interval, INTERVALS)
    if interval == "seeds":
        from fsbench.evaluation.intervals import estimate

        values = np.array([found.value for found in result.seeds])
        return result.mean, estimate(values).ci95 if len(values) > 1 else None
    if interval == "disjoint" and result.facts["task"] == "episodes":
        tasks = [found.score.disjoint for found in result.seeds if found.score and found.score.disjoint]
        if not tasks:
            return result.mean, None
        return fmean(one.accuracy for one in tasks), fmean(one.ci95 for one in tasks)
    return result.mean, result.ci95


def entries(line: Iterable[Result | None], interval: str) -> list[Entry | None]:
    return [_entry(result, interval) if result else None for result in line]


def _entry(result: Result, interval: str) -> Entry:
    value, ci95 = value_and_ci95(result, interval)
    sd = result.sd if interval == "episodes" else None
    marks = result.marks
    numbers: dict[str, object] = {"": value, "ci95": ci95, "seeds": len(result.seeds), "seed_sd": result.sd}
    numbers["marks"] = " ".join(MARKS[mark] for mark in marks) or None
    rest = ("" if ci95 is None else f" ± {ci95:.2f}") + ("" if sd is None else f" ({sd:.2f})")
    return Entry(f"{value:.2f}", rest, numbers, marks, rivals=(result.test, marks))


def seed_counts(results: Iterable[Result | None]) -> str:
    counts = sorted({len(result.seeds) for result in results if result})
    return "-".join(map(str, counts[:1] + counts[1:][-1:]))


def notes(results: Sequence[Result], interval: str) -> list[str]:
    found = []
    tasks = {result.facts["task"] for result in results}
    if "episodes" in tasks or (tasks and interval == "seeds"):
        found.append(INTERVALS[interval])
    scores = [found.score for result in results for found in result.seeds if found.score]
    if interval == "disjoint" and not all(score.disjoint for score in scores):
        found.append("A cell without ± has no such tasks, and gives the accuracy over episodes.")
    if "retrieval" in tasks and interval != "seeds":
        found.append("In retrieval, ± is the 95% interval over classes.")
    if interval == "episodes" and any(result.sd is not None for result in results):
        found.append(
            "In brackets is the standard deviation between training seeds, which ± does not include."
        )
    found += [_MARK_NOTES["†"]] * any(result.transductive for result in results)
    found += [_MARK_NOTES["‡"]] * any(result.pretrained for result in results)
    return found + unique(note for result in results if (note := _copy_note(result)))


def _copy_note(result: Result) -> str | None:
    source = result.seeds[0].record.dataset
    if result.benchmark:
        return None
    reasons = "; ".join(reason for reason in source.differences if reason != UNPUBLISHED)
    return f"Not a published benchmark: {source.name}{f' ({reasons})' if reasons else ''}."
