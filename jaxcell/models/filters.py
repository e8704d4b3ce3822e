"""Filters along one axis, as a few whole-array operations: several times faster than SciPy's."""

import numpy as np


def _part(values: np.ndarray, axis: int, start: int, length: int) -> np.ndarray:
    return values[(slice(None),) * axis + (slice(start, start + length),)]


def padded(values: np.ndarray, axis: int, before: int, after: int, edge: int) -> np.ndarray:
    """Mirrored at both ends. With an `edge` of 1 the last value is repeated, and with 0 not."""
    length = values.shape[axis]
    period = max(2 * (length - 1 + edge), 1)
    index = np.r_[-before:0, length : length + after] % period
    ends = values.take(np.minimum(index, period - edge - index), axis)
    parts = _part(ends, axis, 0, before), values, _part(ends, axis, before, after)
    return np.concatenate(parts, axis)


def over_runs(operation: np.ufunc, values: np.ndarray, axis: int, width: int) -> np.ndarray:
    """The sum, minimum or maximum of each `width` neighbours, from runs that double in length.

    >>> over_runs(np.add, np.arange(5), 0, 3).tolist()
    [3, 6, 9]
    """
    count, run, done, result = values.shape[axis] - width + 1, 1, 0, None
    while True:
        if width & run:
            part = _part(values, axis, done, count)
            result, done = part if result is None else operation(result, part), done + run
        if done == width:
            assert result is not None
            return result
        length = values.shape[axis] - run
        values = operation(_part(values, axis, 0, length), _part(values, axis, run, length))
        run *= 2


def box_filter(
    operation: np.ufunc, values: np.ndarray, box: tuple[int, ...], late: bool = False
) -> np.ndarray:
    """A box of even width has its extra voxel before the centre, or if `late` after it."""
    for axis, width in enumerate(box):
        if width > 1:
            before = (width - late) // 2
            wide = padded(values, axis, before, width - 1 - before, edge=1)
            values = over_runs(operation, wide, axis, width)
    return values


def differences(values: np.ndarray, axis: int, order: int, width: int) -> np.ndarray:
    """The first or second difference of sums over `width`, with a gain of 1 for white noise."""
    taps = (order + 1) * width
    values = padded(values, axis, taps // 2, (taps - 1) // 2, edge=0)
    for _ in range(order):
        length = values.shape[axis] - width
        values = _part(values, axis, 0, length) - _part(values, axis, width, length)
    return over_runs(np.add, values, axis, width) * np.float32((width * (4 * order - 2)) ** -0.5)
