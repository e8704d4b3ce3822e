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


def fluorescence(canvas: Canvas, image: np.ndarray) -> np.ndarray:
    """Uneven and striped light, shot and read noise, hot pixels and saturation, in 16 bits."""
    rng = canvas.rng
    light = np.exp(canvas.between(0, 0.45) * canvas.field(12))
    if canvas.ndim == 3 and canvas.chance(0.3):
        light *= np.geomspace(1.5, canvas.between(0.3, 1), len(image), dtype=np.float32)[
            :, None, None
        ]
    if canvas.chance(0.2):
        light *= np.exp(
            canvas.between(0.03, 0.25) * canvas.field(canvas.log_between(0.2, 1.5))[..., :1]
        )
    image = image * light
    # The noise on a cell of brightness 1, such that the whole cell stays plain to see.
    noise = canvas.log_between(0.008, 0.26)
    shot = canvas.between(0.2, 1)
    deviation = noise * np.sqrt(
        1 - shot + shot * image / np.float32(1 + np.median(image.ravel()[::97]))
    )
    grain = rng.standard_normal(canvas.shape, np.float32)
    if canvas.chance(0.35):  # as after interpolation or compression
        grain = ndimage.gaussian_filter(
            grain, canvas.between(0.05, 0.08) * canvas.cell[-1], axes=(-2, -1)
        )
    image += deviation * grain
    if canvas.chance(0.15):
        hot = rng.random(canvas.shape[-2:]) < canvas.log_between(1e-4, 3e-3)
        image += hot * np.float32(canvas.log_between(0.5, 4))
    if canvas.chance(0.2):
        image = np.minimum(image, np.median(image) + canvas.between(0.5, 2) + 3 * noise)
    return np.clip(np.rint(canvas.between(0, 300) + 1000 * image), 0, 65535).astype(np.uint16)


def bright_field(canvas: Canvas, image: np.ndarray) -> np.ndarray:
    """Light that the stain absorbs, with a camera's noise, in 8 bits."""
    light = canvas.between(170, 250) * np.exp(canvas.between(0, 0.04) * canvas.field(15))
    floor = np.quantile(image.ravel()[::97], 0.3)
    image = light * np.exp(-canvas.log_between(0.25, 1.8) * (image - 0.85 * floor))
    image += canvas.log_between(0.5, 4) * canvas.field(canvas.log_between(0.08, 0.25))
    return np.clip(np.rint(image), 0, 255).astype(np.uint8)
