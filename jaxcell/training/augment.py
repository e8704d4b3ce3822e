"""Changes of appearance that another sample, stain or microscope would bring.

A patch holds log contrast, with its channels along the first axis. A microscope's gain is gone
from it already, and how far a cell stands out is what tells positive from negative, so that is
changed only a little.
"""

import numpy as np
from scipy import ndimage

from jaxcell._core import Lengths, Shape
from jaxcell.models.contrast import DEEPEST, NOISE_FLOOR


def vary_appearance(
    patch: np.ndarray, cell: Lengths, rng: np.random.Generator, strength: float
) -> np.ndarray:
    """Blur, contrast, noise, and the level that crowded or hollow tissue shifts."""
    if not strength:
        return patch
    if rng.random() < 0.2:
        patch = _blurred(patch, cell, strength * rng.uniform(0, 0.1))
    patch = patch * np.float32(np.exp(strength * rng.normal(0, 0.12)))
    if rng.random() < 0.25:
        # As loud as the patch's own noise, at most, and less on what is bright.
        own = np.abs(np.diff(patch[0, ..., ::3, :])).mean()
        louder = np.float32(strength * rng.uniform(0, 1) * own) * np.exp(-np.maximum(patch, 0) / 2)
        patch = patch + louder * rng.standard_normal(patch.shape, np.float32)
    return patch + np.float32(strength * rng.normal(0, 0.04))


def vary_stain(
    patch: np.ndarray, is_stain: bool, rng: np.random.Generator, strength: float
) -> np.ndarray:
    """Optical densities add, so another batch of stain or another scanner mixes the colours.

    In fluorescence the filters fix them, and a hue is what tells a dye from lipofuscin.
    """
    if len(patch) == 1:
        return patch
    mixing = np.diag(np.exp(strength * rng.normal(0, 0.1, len(patch))))
    if is_stain:
        grey, hue = np.full((3, 3), 1 / 3), strength * rng.normal(0, 0.25)
        turn = np.cos(hue) * (np.eye(3) - grey) + np.sin(hue) * np.cross(np.eye(3), [3**-0.5] * 3)
        mixing = mixing @ (grey + np.exp(strength * rng.normal(0, 0.25)) * turn)
    return np.tensordot(mixing.astype(np.float32), patch, 1)


def vary_as_published(
    patch: np.ndarray, span: tuple[float, float], rng: np.random.Generator, strength: float
) -> np.ndarray:
    """BCFind-v2's noise, blur, gamma and brightness, on a scale where `span` is 0 to 1."""
    low, height = np.float32(span[0]), np.float32(span[1] - span[0] or 1)
    changes = [
        lambda x, amount: x + rng.standard_normal(x.shape, np.float32) * 0.03 * abs(amount),
        lambda x, amount: _blurred(x, (1,) * (x.ndim - 1), 0.5 * abs(amount)),
        lambda x, amount: np.sign(x) * np.abs(x) ** (1 + 0.2 * amount),
        lambda x, amount: x + 0.06 * amount,
    ]
    patch = (patch - low) / height
    for index in rng.permutation(len(changes)):
        if rng.random() < 0.4:
            patch = changes[index](patch, strength * rng.uniform(-1, 1))
    return low + height * patch


def empty_field(shape: Shape, cell: Lengths, rng: np.random.Generator) -> np.ndarray:
    """A constant or noisy field without cells, which densely labelled crops never show.

    Its noise is up to as loud as the floor lets through, and often smooth, so that the rarest
    bumps of real noise are familiar.
    """
    loudness = rng.choice([0, 0.1, 0.3, 1, 1.3]) / NOISE_FLOOR
    field = rng.standard_normal(shape, np.float32) * np.float32(loudness)
    return _blurred(field, cell, rng.uniform(0.03, 0.08)) if rng.random() < 0.6 else field


def padded(patch: np.ndarray, kept: np.ndarray, cell: Lengths, is_dark: bool) -> np.ndarray:
    """As at the edge of a stitched image, whose filling is far darker than the tissue, or brighter.

    The level that contrast is measured from changes over about half a cell there.
    """
    near = ndimage.uniform_filter(
        kept.astype(np.float32), np.ceil(0.6 * np.array(cell[-2:])).astype(int), axes=(-2, -1)
    )
    edge = np.where(kept, -np.log(np.maximum(near, 0.3)), np.where(near > 0.05, DEEPEST, 0))
    return patch * kept + (edge if is_dark else -edge).astype(np.float32)


def _blurred(patch: np.ndarray, cell: Lengths, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter(patch, (0, *np.multiply(cell, sigma)))
