"""What other thresholds would count."""

import numpy as np

from jaxcell._core import Json

BINS = 80


def histogram(
    scores: np.ndarray, threshold: float, rejected: np.ndarray, weight: float, lowest: float
) -> Json:
    """Bins, one of which starts at the `threshold`, and the count at each one's start.

    Above the threshold it is exact. Down to `lowest`, each of the `rejected` scores that were seen
    in a part of the image stands for `weight` of them.

    >>> found = histogram(np.array([0.6, 0.9]), 0.5, np.array([0.3]), 10, 0.25)
    >>> found["counts"][0], found["counts"][found["start"]]
    (12, 2)
    """
    top = np.quantile(scores, 0.999) if len(scores) else threshold
    width = max(top - lowest, abs(threshold) / 2, 1e-9) / BINS
    below = int((threshold - lowest) / width)
    starts = threshold + width * np.arange(-below, BINS - below)

    def binned(values: np.ndarray, least: int) -> np.ndarray:
        return np.bincount((starts.searchsorted(values, "right") - 1).clip(least), minlength=BINS)

    heights = binned(scores, below) + weight * binned(rejected[rejected >= starts[0]], 0)
    counts = np.rint(heights[::-1].cumsum()[::-1]).astype(int)
    return {
        "thresholds": starts.tolist(),
        "heights": (heights / max(heights.max(), 1)).round(4).tolist(),
        "counts": counts.tolist(),
        "start": below,
    }
