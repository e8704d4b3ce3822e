"""From counting boxes to the tables of estimates."""

from functools import partial

import numpy as np

from jaxcell._core import Findings, InputError, ratio
from jaxcell.atlas.counts import size_names
from jaxcell.atlas.slabs import Slab
from jaxcell.fractionator.design import coefficient_of_error
from jaxcell.fractionator.sampling import ALL, BoxSample

SHIFT_PIXELS = 3
# The axis of the plane, and the direction that leads away from the side.
SIDES = {"top": (0, 1), "bottom": (0, -1), "left": (1, 1), "right": (1, -1)}


def estimates_of(samples: list[BoxSample], ssf: float) -> Findings:
    """Each slab's rows are of its own image. Those of all slabs are of the whole tissue."""
    each = {sample.slab.name: sample.parts() for sample in samples}
    wholes = [(ALL, list(each.values()), ssf)]
    if len(each) > 1:
        wholes = [(name, [parts], 1) for name, parts in each.items()] + wholes
    rows, density = [], size_names(len(samples[0].shape))[1]
    for slab, members, share in wholes:
        for key in dict.fromkeys(key for parts in members for key in parts):
            counts, *sums = zip(*(parts[key] for parts in members if key in parts), strict=True)
            sections = np.concatenate(counts)
            estimate, exhaustive, size, variance = map(sum, sums)
            error = partial(
                coefficient_of_error, sections, spread=variance / max(exhaustive, 1) ** 2
            )
            rows.append(
                {"slab": slab, "region": key[0], "source": key[1], "sections": len(sections)}
                | {"counted": sections.sum(), "estimate": estimate / share}
                | {"ce": error(1), "ce_m0": error(0)}
                | {"exhaustive": exhaustive / share, "ratio": ratio(estimate, exhaustive)}
                | {density: ratio(estimate, size), f"exhaustive_{density}": ratio(exhaustive, size)}
            )
    return Findings.of(rows)


def shift_from_forbidden(slab: Slab, forbidden: str, shift: float | None) -> np.ndarray:
    """The boxes' shift in voxels."""
    sides = [SIDES.get(side.strip().lower(), (-1, 0)) for side in forbidden.split(",")]
    if sorted(axis for axis, _ in sides) != [0, 1]:
        raise InputError(f"`forbidden` is left or right, and top or bottom, not {forbidden}.")
    if shift is not None and not 0 <= shift < np.inf:
        raise InputError(f"`shift` is 0 µm or more, not {shift}.")
    size = np.array(slab.image.voxel_size)
    pixels = SHIFT_PIXELS if shift is None else shift / size[-2:]
    return np.r_[np.zeros(len(size) - 2), np.array(sorted(sides))[:, 1] * pixels]
