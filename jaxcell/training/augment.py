"""Changes of appearance that another sample, stain or microscope would bring.

Patches are linear, with the background at 0 and noise of at most 1 / `times_noise`.
"""

import numpy as np
from scipy import ndimage

from jaxcell.config import Normalisation
from jaxcell.geometry import Lengths, Shape

MIN_GAIN = 0.45


def vary_appearance(
    patch: np.ndarray, cell: Lengths, rng: np.random.Generator, strength: float
) -> np.ndarray:
    """Blur, gamma, gain, noise and background, each now and then."""
    if rng.random() < 0.2:
        patch = ndimage.gaussian_filter(patch, np.multiply(cell, strength * rng.uniform(0, 0.12)))
    if rng.random() < 0.3:
        gamma = np.exp(strength * rng.normal(0, 0.2))
        patch = patch * (np.abs(patch) / 2 + np.float32(0.1)) ** np.float32(gamma - 1)
    spread = 0.7 if rng.random() < 0.3 else 0.2
    # Much dimmer than this, cells would be no higher than the bumps of normalised noise.
    patch = patch * np.float32(max(np.exp(strength * rng.normal(0, spread)), MIN_GAIN))
    if rng.random() < 0.25:
        patch = patch + _noise(patch.shape, rng, strength * rng.uniform(0, 1.5))
    offset = rng.normal(0, 0.1) + (rng.exponential(1.0) - 0.3 if rng.random() < 0.15 else 0)
    return patch + np.float32(strength * offset)


def vary_as_published(
    patch: np.ndarray, span: tuple[float, float], rng: np.random.Generator, strength: float
) -> np.ndarray:
    """BCFind-v2's noise, blur, gamma and brightness, on a scale where `span` is 0 to 1."""
    low, height = np.float32(span[0]), np.float32(span[1] - span[0] or 1)
    changes = [
        lambda x, amount: x + rng.standard_normal(x.shape, np.float32) * 0.03 * abs(amount),
        lambda x, amount: ndimage.gaussian_filter(x, 0.5 * abs(amount)),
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

    Its noise is often louder and smoother than any that normalisation lets through, so that the
    rarest bumps of real noise are familiar.
    """
    field = _noise(shape, rng, rng.choice([0, 1, 1, 2, 3, 4]))
    if rng.random() < 0.7:
        field = ndimage.gaussian_filter(field, np.multiply(cell, rng.uniform(0.03, 0.1)))
    return field + np.float32(rng.choice([0, 0, rng.normal(0, 2)]))


def _noise(shape: Shape, rng: np.random.Generator, level: float) -> np.ndarray:
    return rng.standard_normal(shape, np.float32) * np.float32(level / Normalisation.times_noise)
