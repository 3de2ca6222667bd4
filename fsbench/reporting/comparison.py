"""Paired differences: two runs, or two groups of seeds, on the same episodes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fsbench.errors import UserError
from fsbench.evaluation.intervals import Estimate, estimate, unpaired_difference
from fsbench.reporting import cells, labels
from fsbench.reporting.facts import TEST
from fsbench.reporting.grouping import grouped, unique
from fsbench.reporting.labels import describe, order
from fsbench.reporting.layout import Entry, Line, Table
from fsbench.reporting.results import Result

_OVER = {"seeds": "training seeds", "episodes": "episodes", "disjoint": "disjoint tasks"}


@dataclass(frozen=True)
class Comparison:
    """`first` less `second`, which answered the same questions."""

    first: Result
    second: Result

    @property
    def paired_seeds(self) -> bool:
        """Runs of one seed share their first weights and training episodes, so are not independent."""
        first, second = ([found.seed for found in side.seeds] for side in (self.first, self.second))
        return first == second and len(set(first)) == len(first)

    def over(self, unit: str) -> tuple[Estimate, str] | None:
        """The difference with its interval over one of `cells.INTERVALS`, and how many of them there are."""
        sides = self.first.seeds, self.second.seeds
        if unit == "seeds":
            first, second = (np.array([found.value for found in side]) for side in sides)
            if min(len(first), len(second)) < 2:
                return None
            if self.paired_seeds:
                return estimate(first - second), str(len(first))
            return unpaired_difference(first, second), f"{len(first)}+{len(second)}"
        disjoint, means = unit == "disjoint", []
        for side in sides:
            scored = [
                (one.record, one.score) for one in side if one.score and (one.score.disjoint or not disjoint)
            ]
            if not scored:
                return None
            means.append(
                np.mean([record.episode_accuracies(score, disjoint) for record, score in scored], axis=0)
            )
        return estimate(means[0] - means[1]), f"{len(means[0]):,}"

    def entry(self, unit: str) -> Entry:
        if not (found := self.over(unit)):
            difference = self.first.mean - self.second.mean
            return Entry(f"{difference:+.2f}", numbers={"": difference})
        return _difference(found[0])

    def verdict(self) -> str:
        if not (found := self.over("seeds")):
            return "a claim about the methods takes two or more seeds of each"
        seeds = found[0]
        return (
            f"the seeds favour {'AB'[seeds.mean < 0]}"
            if seeds.p < 0.05
            else "the seeds show no clear difference"
        )


def _difference(found: Estimate) -> Entry:
    return Entry(f"{found.mean:+.2f}", f" ± {found.ci95:.2f}", {"": found.mean, "ci95": found.ci95})


def comparisons(firsts: Sequence[Result], seconds: Sequence[Result]) -> list[Comparison]:
    """Each test that both sides took. Where they share a preset, other presets are left aside."""
    by_test = grouped(seconds, lambda result: result.test)
    pairs = [Comparison(first, second) for first in firsts for second in by_test.get(first.test, [])]
    alike = [pair for pair in pairs if pair.first.facts["preset"] == pair.second.facts["preset"]]
    return sorted(alike or pairs, key=lambda pair: list(map(order, TEST, pair.first.test)))


def _never_paired(firsts: Sequence[Result], seconds: Sequence[Result]) -> UserError:
    def differences(first: Result, second: Result) -> list[str]:
        return [key for key in TEST if first.facts.get(key) != second.facts.get(key)]

    first, second = min(((a, b) for a in firsts for b in seconds), key=lambda pair: len(differences(*pair)))
    keys = differences(first, second)
    keys = ["dataset"] if "dataset" in keys else keys
    a, b = (describe({key: side.facts.get(key) for key in keys}) for side in (first, second))
    return UserError(
        f"The two were never tested on the same episodes (A: {a}; B: {b}), so they cannot be paired. "
        "Score both on one test with `fsbench eval`."
    )


def tables(firsts: Sequence[Result], seconds: Sequence[Result]) -> list[Table]:
    if not (pairs := comparisons(firsts, seconds)):
        raise _never_paired(firsts, seconds)

    def same_table(pair: Comparison) -> tuple[object, ...]:
        sides = pair.first.facts, pair.second.facts
        return tuple(
            frozenset(item for item in side.items() if item[0] not in ("shots", "metric")) for side in sides
        )

    copies = {(pair.first.facts["dataset"], pair.first.facts["fingerprint"]) for pair in pairs}
    several = len(copies) > len(dict(copies))
    return [_table(same, several) for same in grouped(pairs, same_table).values()]


def _table(pairs: list[Comparison], with_copy: bool) -> Table:
    sides = [pairs[0].first, pairs[0].second]
    common, named = labels.names(sides)
    seeds = [", ".join(str(found.seed) for found in side.seeds) for side in sides]
    a, b = (f"{name} (seed{'s' * (',' in some)} {some})" for name, some in zip(named, seeds, strict=True))
    dataset, lines, verdicts = sides[0].facts["dataset"], [], []
    dataset += f", {labels.phrase('fingerprint', sides[0].facts['fingerprint'])}" * with_copy
    for pair in pairs:
        test = labels.test_name(pair.first)
        found = {unit: over for unit in _OVER if (over := pair.over(unit))}
        for unit, (difference, count) in found.items():
            p = Entry(
                f"{difference.p:.2g}" if difference.p >= 1e-4 else "<0.0001", numbers={"": difference.p}
            )
            entries = [*_values(pair, unit), _difference(difference), p]
            context = {"dataset": dataset, "first": a, "second": b}
            lines.append(Line([test, _OVER[unit], count], entries, context=context))
        if not found:
            lines.append(Line([test, "", ""], [*_values(pair, "episodes"), pair.entry("episodes"), None]))
        verdicts.append((test, pair.verdict()))
    notes = [
        f"On {dataset} ({', '.join(test for test, _ in same)}): {verdict}."
        for verdict, same in grouped(verdicts, lambda item: item[1]).items()
    ]
    notes.append(
        "± is the 95% interval of the paired difference. Over episodes it holds for these models on these "
        "images; over disjoint tasks, for other images too; over seeds, for other runs of training."
    )
    notes += [note for note in cells.notes(sides, "seeds") if note not in cells.INTERVALS.values()]
    return Table(
        f"A: {a} against B: {b}, on {dataset}",
        "; ".join(filter(None, [common, describe(labels.of_tests(sides, [])[0])])),
        ["Test", "Interval over", "N"],
        [("", name) for name in ("A", "B", "A - B", "p")],
        lines,
        unique(notes),
    ).finish()


def _values(pair: Comparison, unit: str) -> list[Entry | None]:
    values = [cells.value_and_ci95(side, unit)[0] for side in (pair.first, pair.second)]
    return [Entry(f"{value:.2f}", numbers={"": value}) for value in values]
