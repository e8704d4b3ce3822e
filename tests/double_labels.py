"""Sections with two markers, whose channels bleed into each other and lie a little apart."""

import numpy as np
import pandas as pd
from scipy import ndimage

from jaxcell.phantoms import scatter_cells

SIZE, DIAMETER = (1.0, 1.0), 12


def double_label(share, seed, side=400, count=330, bleed=0.15, shift=(1.5, -2)):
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
    light = 150 + 500 * (dyes + bleed * dyes[::-1])
    light[1] = ndimage.shift(light[1], shift, mode="nearest")
    labels = np.where(cfos & pv, "cfos+pv", np.where(pv, "pv", "cfos"))
    cells = pd.DataFrame({"y": centres[:, 0], "x": centres[:, 1], "class": labels})
    return rng.poisson(light).astype("u2"), cells


def share_of(cells):
    labels = np.asarray(cells["class"]).astype(str)
    return np.mean(labels[np.char.find(labels, "pv") >= 0] == "cfos+pv")
