"""Means and differences with their 95% intervals."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtr, stdtrit


@dataclass(frozen=True)
class Estimate:
    mean: float
    ci95: float  # half the width of the interval
    p: float  # two-sided, against a true mean of zero


def _student(mean: float, error: float, freedom: float) -> Estimate:
    if not error:
        return Estimate(float(mean), 0.0, float(mean == 0))
    p = 2 * stdtr(freedom, -abs(mean) / error)
    return Estimate(float(mean), float(stdtrit(freedom, 0.975) * error), float(p))


def estimate(values: np.ndarray) -> Estimate:
    """Student's interval for the mean of two or more values. On differences it is the paired test."""
    return _student(values.mean(), values.std(ddof=1) / len(values) ** 0.5, len(values) - 1)


def mean_and_ci95(values: np.ndarray) -> tuple[float, float]:
    found = estimate(values)
    return found.mean, found.ci95


def unpaired_difference(first: np.ndarray, second: np.ndarray) -> Estimate:
    """Welch's interval for the first mean less the second."""
    variances = np.array([values.var(ddof=1) / len(values) for values in (first, second)])
    total = variances.sum()
    freedom = total**2 / (variances**2 / [len(first) - 1, len(second) - 1]).sum() if total else 1
    return _student(first.mean() - second.mean(), total**0.5, freedom)
