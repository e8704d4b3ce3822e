"""Sections with two markers, whose channels bleed into each other and lie a little apart."""

import numpy as np
import pandas as pd
from scipy import ndimage

from jaxcell._core import Cells
from jaxcell.phantoms.plain import scatter_cells

SIZE, DIAMETER = (1.0, 1.0), 12
BLEED, SHIFT = 0.15, (1.5, -2)


def double_label(
    share: float, seed: int, side: int = 400, count: int = 330
) -> tuple[np.ndarray, pd.DataFrame]:
    """(channel, y, x) and the cells. Half of them have pv, and this `share` of those cfos too."""
    rng = np.random.default_rng(seed)
    centres = scatter_cells((side, side), SIZE, count, DIAMETER, rng)
    centres = centres[((centres > 5) & (centres < side - 6)).all(axis=1)]
    pv = rng.permutation(len(centres)) < len(centres) // 2
    cfos = ~pv | (pv.cumsum() <= round(share * pv.sum()))
    dyes = np.zeros((2, side, side))
    for dye, has, width in zip(dyes, (cfos, pv), (2.6, 3.2), strict=True):
        np.add.at(dye, tuple(np.rint(centres[has]).astype(int).T), rng.uniform(0.6, 1.6, has.sum()))
        dye[:] = ndimage.gaussian_filter(dye, width) * 2 * np.pi * width**2
    light = 150 + 500 * (dyes + BLEED * dyes[::-1])
    light[1] = ndimage.shift(light[1], SHIFT, mode="nearest")
    labels = np.where(cfos & pv, "cfos+pv", np.where(pv, "pv", "cfos"))
    cells = pd.DataFrame({"y": centres[:, 0], "x": centres[:, 1], "class": labels})
    return rng.poisson(light).astype("u2"), cells


def share_of(cells: pd.DataFrame | Cells) -> float:
    """Of the cells with pv, those that have cfos too."""
    labels = np.asarray(cells["class"]).astype(str)
    return float(np.mean(labels[np.char.find(labels, "pv") >= 0] == "cfos+pv"))
