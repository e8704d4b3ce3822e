"""From a sample's signal to what a camera stores."""

import numpy as np
from scipy import ndimage

from jaxcell.phantoms.canvas import Canvas


def through_optics(canvas: Canvas, signal: np.ndarray) -> np.ndarray:
    """Blur, worst along z, and the haze of what is out of focus."""
    sigma = np.full(canvas.ndim, canvas.log_between(0.015, 0.11))
    if canvas.ndim == 3:
        sigma[0] = canvas.log_between(0.06, 0.35)
    image = canvas.blur(signal, sigma)
    if canvas.chance(0.5):
        reach = np.full(canvas.ndim, canvas.log_between(0.15, 0.7))
        if canvas.ndim == 3:
            reach[0] = canvas.between(0.4, 1)
        image += canvas.between(0.1, 1.2) * canvas.blur(image, reach)
    return image


def smeared_along_z(canvas: Canvas, signal: np.ndarray) -> np.ndarray:
    """A long focus, as under a lens of low aperture. A skewed stage or sheet tilts it."""
    sigma = canvas.between(0.4, 1.1) * canvas.cell[0]
    tilt = canvas.rng.normal(0, 0.15, 2) * canvas.cell[1:] / canvas.cell[0]
    offsets = np.arange(-round(2.5 * sigma), round(2.5 * sigma) + 1)
    weights = np.exp(-0.5 * (offsets / sigma) ** 2)
    tissue = np.median(signal)
    smear = sum(
        weight * ndimage.shift(signal - tissue, (dz, *np.rint(dz * tilt)), order=0, mode="reflect")
        for dz, weight in zip(offsets, weights, strict=True)
    )
    # A cell stays as bright as it was.
    own = weights[np.abs(offsets) <= canvas.cell[0] / 2].sum()
    return np.maximum(tissue + smear / own, 0.3 * tissue).astype(np.float32)


def illuminated(canvas: Canvas, image: np.ndarray) -> np.ndarray:
    """Uneven light, loss with depth, a light sheet's stripes, and a tile of another gain."""
    light = np.exp(canvas.between(0, 0.45) * canvas.field(12))
    if canvas.ndim == 3 and canvas.chance(0.3):
        depths = np.geomspace(1.5, canvas.between(0.3, 1), len(image), dtype=np.float32)
        light *= depths[:, None, None]
    if canvas.chance(0.25):
        stripes = canvas.field(canvas.log_between(0.15, 1.5))[..., :1]
        light *= np.exp(canvas.log_between(0.02, 0.25) * stripes)
    if canvas.chance(0.08):
        light[..., : canvas.rng.integers(image.shape[-1])] *= canvas.log_between(0.3, 3)
    return image * light


def fluorescence(canvas: Canvas, image: np.ndarray, is_empty: bool) -> np.ndarray:
    """Photons through a camera or a counter, and what software then does to them, in 16 bits."""
    rng = canvas.rng
    # From a cell of brightness 1, such that the whole cell stays plain to see.
    photons = canvas.log_between(10, 5000) * (1 + np.median(image.ravel()[::97]))
    if is_empty and canvas.chance(0.3):
        photons = canvas.log_between(0.003, 3) / (image.mean() + 1e-3)
    counts = np.maximum(photons * image, 0)
    if canvas.chance(0.97):
        counts = rng.poisson(counts).astype(np.float32)
        read = canvas.or_zero(canvas.log_between(0.05, 0.7) * np.sqrt(photons), 0.75)
        counts += np.float32(read / 3) * rng.standard_normal(canvas.shape, np.float32)
    if canvas.chance(0.3):  # as after interpolation or denoising
        width = canvas.between(0.04, 0.1) * canvas.cell[-1]
        counts = ndimage.gaussian_filter(counts, width, axes=(-2, -1))
    elif canvas.chance(0.08):
        counts = ndimage.median_filter(counts, 3)
    if canvas.chance(0.15):  # in every plane, or each in one
        hot = rng.random(canvas.shape[-2 if canvas.chance(0.5) else 0 :]) < canvas.log_between(
            1e-4, 3e-3
        )
        counts = counts + hot * canvas.log_between(0.5, 100) * max(photons, 20)
    if canvas.chance(0.15):
        counts = np.minimum(counts, np.median(counts) + canvas.log_between(0.7, 5) * photons + 5)
    offset = float(rng.choice([0, 100, canvas.between(0, 0.5) * photons], p=[0.5, 0.4, 0.1]))
    if canvas.chance(0.1):  # the background was subtracted
        offset, counts = 0, counts - np.quantile(counts, canvas.between(0.05, 0.5))
    stored = offset + canvas.log_between(0.9, 2.2) * counts
    if canvas.chance(0.25):
        top = max(np.quantile(stored, 0.9995), 2 * np.median(stored), 255)
        return _in_8_bits(canvas, stored * min(canvas.between(60, 300) / top, 1))
    return np.clip(np.rint(stored), 0, 65535).astype(np.uint16)


def bright_field(canvas: Canvas, image: np.ndarray, density: float) -> np.ndarray:
    """Light that the stain absorbs, a cell by this optical `density`, with a camera's noise."""
    light = canvas.between(130, 250) * np.exp(canvas.between(0, 0.04) * canvas.field(15))
    floor = np.quantile(image.ravel()[::97], 0.3)
    image = light * np.exp(-density * (image - 0.85 * floor)) + canvas.between(0, 15)
    image += canvas.log_between(0.5, 4) * canvas.field(canvas.log_between(0.08, 0.25))
    return _in_8_bits(canvas, image)


def _in_8_bits(canvas: Canvas, image: np.ndarray) -> np.ndarray:
    stored = np.clip(np.rint(image), 0, 255).astype(np.uint8)
    if canvas.ndim == 3 or canvas.chance(0.7):
        return stored
    from imagecodecs import jpeg8_decode, jpeg8_encode

    return np.asarray(jpeg8_decode(jpeg8_encode(stored, level=int(canvas.between(55, 95)))))
