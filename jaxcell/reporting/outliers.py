"""Which of some images or animals are unlike the rest."""

import numpy as np

# So many robust deviations from the median, among at least so many values.
OUTLYING, MIN_VALUES = 3.5, 5


def stands_out(values: np.ndarray, least_spread: float) -> np.ndarray:
    """1 for each that is far above the others, -1 for each far below, and otherwise 0."""
    if len(known := values[~np.isnan(values)]) < MIN_VALUES:
        return np.zeros(len(values))
    away = values - np.median(known)
    spread = np.hypot(1.48 * np.nanmedian(np.abs(away)), least_spread)
    return np.where(np.abs(away) > OUTLYING * spread, np.sign(away), 0)
