"""Means with their 95% intervals."""

import numpy as np
from scipy.special import stdtrit


def mean_and_ci95(values: np.ndarray) -> tuple[float, float]:
    """The mean, and half the width of Student's interval."""
    count = len(values)
    return float(values.mean()), float(stdtrit(count - 1, 0.975) * values.std(ddof=1) / count**0.5)
