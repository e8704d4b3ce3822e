"""The harness's whole brain: an ellipsoid of c-Fos texture in noisy medium, as TIFF planes."""

import numpy as np
import tifffile
from datasets import SETS, labelled_images

from jaxcell.phantoms import make_phantom

NAME, SHAPE, CELLS_IN_A_MVOXEL = "cfos-lightsheet", (700, 1900, 1520), 20
# Above the camera's 100, with the noise of so many photons.
MEDIUM = 60


def texture(data):
    """The two blocks whose cells are next fewer and next more than wanted, or else a phantom."""
    if data is None:
        return make_phantom((100, 100, 100), *SETS[NAME][:2], CELLS_IN_A_MVOXEL, seed=77)[0]
    blocks = sorted(labelled_images(data / NAME / "train"), key=lambda b: len(b[2]) / b[1].size)
    above = next(i for i, b in enumerate(blocks) if len(b[2]) / b[1].size * 1e6 > CELLS_IN_A_MVOXEL)
    return np.concatenate([blocks[above - 1][1], blocks[above][1]])


def write_planes(folder, data, shape=SHAPE):
    """The ellipsoid touches every face, and so fills 52% of the box. No two planes are alike."""
    tissue, rng = texture(data), np.random.default_rng(0)
    noise = (100 + rng.poisson(MEDIUM, 2 * shape[1] * shape[2])).astype("u2")
    z, y, x = (np.linspace(-1, 1, n) ** 2 for n in shape)
    across, more = y[:, None] + x, [(0, n) for n in np.subtract(shape[1:], tissue.shape[1:])]
    folder.mkdir()
    for i, own in enumerate(np.pad(np.arange(len(tissue)), (0, len(z)), "symmetric")[: len(z)]):
        medium = noise[rng.integers(across.size) :][: across.size].reshape(across.shape)
        brain = np.pad(tissue[own], more, "symmetric").astype("u2") + medium % 4
        tifffile.imwrite(folder / f"z{i:04}.tif", np.where(across + z[i] < 1, brain, medium))
