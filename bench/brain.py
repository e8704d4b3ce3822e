"""The harness's whole brain: an ellipsoid of c-Fos texture in noisy medium."""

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


def drawing(data, shape=SHAPE):
    """From z to that plane. The ellipsoid touches every face, and so fills 52% of the box."""
    tissue, rng = texture(data).astype("u2"), np.random.default_rng(0)
    noise = (100 + rng.poisson(MEDIUM, 2 * shape[1] * shape[2])).astype("u2")
    z, y, x = (np.linspace(-1, 1, n) ** 2 for n in shape)
    across, more = y[:, None] + x, [(0, n) for n in np.subtract(shape[1:], tissue.shape[1:])]
    own = np.pad(np.arange(len(tissue)), (0, len(z)), "symmetric")
    starts = [rng.integers(across.size) for _ in z]  # no two planes are alike

    def plane(i):
        medium = noise[starts[i] :][: across.size].reshape(across.shape)
        brain = np.pad(tissue[own[i]], more, "symmetric") + (medium & 3)
        return np.where(across < 1 - z[i], brain, medium)

    return plane


def write_planes(folder, data, shape=SHAPE):
    folder.mkdir()
    for i, plane in enumerate(map(drawing(data, shape), range(shape[0]))):
        tifffile.imwrite(folder / f"z{i:04}.tif", plane)
