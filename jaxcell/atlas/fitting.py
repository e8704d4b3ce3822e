"""A brain's fit to the template, and whether it was described rightly."""

from typing import NamedTuple

import numpy as np

from jaxcell._core import InputError, log, times
from jaxcell.atlas.alignment import Brain, align, correlation, missing, sampled
from jaxcell.atlas.orientation import STANDARD, axis_order, rotations
from jaxcell.atlas.placement import COARSE, place, smaller
from jaxcell.atlas.warps import Warp

# Another way to lie is fitted too if it starts better by the first, and named if it ends so.
PROMISING, BETTER = 0.02, 0.02
# Past these, proportions and sizes are those of no brain, however it was cleared.
MAX_STRETCH, ZOOMS = 1.45, (0.4, 2.6)
# A part that lies further than this share of the width past the middle is on the other side.
ASIDE = 0.05


class Fit(NamedTuple):
    """`missing` is on the sample's grid. `covered` is its share of the template."""

    to_atlas: Warp
    to_sample: Warp
    correlation: float
    covered: float
    missing: np.ndarray


def fit_checked(
    sample: Brain, template: Brain, code: str, side: str | None, seed: int, name: str
) -> tuple[Fit, str | None]:
    """With a warning, if another orientation really fits better."""
    small = smaller(sample, 2 * COARSE), smaller(template, 2 * COARSE)
    starts = {c: place(small[0].turned(c, STANDARD), small[1], COARSE) for c in rotations(code)}
    other = max(starts, key=lambda c: starts[c].correlation)
    _check_proportions(*small, code, starts[other].correlation, name)
    fit, warning = _fit(sample, template, code, side, seed, name), None
    if starts[other].correlation > starts[code].correlation + PROMISING:
        log.info("Trying the orientation %s too", other)
        try:
            rival = _fit(sample, template, other, None, seed, name).correlation
        except InputError:
            rival = -1
        if rival > fit.correlation + BETTER:
            warning = (
                f"The brain looks more like {other} (correlation {rival:.2f}) than {code} "
                f"({fit.correlation:.2f}). Check `orientation`; left and right cannot be told "
                "from the image."
            )
    return fit, warning


def _fit(sample: Brain, template: Brain, code: str, side: str | None, seed: int, name: str) -> Fit:
    upright = sample.turned(code, STANDARD)
    start = place(upright, template)
    if not ZOOMS[0] < start.zoom < ZOOMS[1]:
        raise InputError(
            f"{name} would be {start.zoom:.1f} times the atlas's size. Check `voxel_size`."
        )
    if not start.is_whole:
        log.info("%s holds about %.0f%% of a brain", name, 100 * start.covered)
        from_right = (upright.centre[2] / start.zoom + start.corner[2]) / template.extent[2]
        if side and (0.5 - from_right if side == "left" else from_right - 0.5) > ASIDE:
            raise InputError(
                f"As {code}, {name} is no {side} hemisphere but its mirror image. Check "
                "`hemisphere`, and the l or r of `orientation`."
            )
        upright = start.applied(upright, template)
    to_atlas, to_sample = align(upright, template, code, seed, not start.is_whole)
    places = np.moveaxis(to_atlas.field, 0, -1)
    tissue = sampled(template.tissue.astype(np.float32), template.extent, places) > 0.5
    cut_off = missing(sample._replace(radius=upright.radius), tissue)
    match = correlation(sample.values[~cut_off], template.at(places)[~cut_off])
    return Fit(to_atlas, to_sample, match, min(start.covered, 1), cut_off)


def _check_proportions(sample: Brain, template: Brain, code: str, best: float, name: str) -> None:
    """A wrong voxel size stretches a brain. A part does not match better when it is stretched."""
    upright = sample.turned(code, STANDARD)
    ours, theirs = (np.argwhere(b.tissue).std(axis=0) * b.step for b in (upright, template))
    stretch = ours / theirs / np.median(ours / theirs)
    if stretch.max() / stretch.min() < MAX_STRETCH:
        return
    mended = Brain.of(upright.values, upright.extent / stretch, name)
    if place(mended, template, COARSE).correlation <= best + PROMISING:
        return
    # On the coarse grid only the outline counts, and a stretched upper half has that of a brain.
    if place(mended, template).correlation > place(upright, template).correlation + PROMISING:
        wrong = stretch[axis_order(STANDARD, code)].round(1).tolist()
        raise InputError(
            f"{name} has the shape of a brain that is stretched by {times(wrong)} along z, y and "
            "x, so its volumes would be wrong. Check `voxel_size`."
        )
