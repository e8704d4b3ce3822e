"""Run a network on windows of a fixed grid, so that it may pool over all that it sees."""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import Array, lax

from jaxcell._core import Shape
from jaxcell.nets.convolution import Images, Inside, Logits


@dataclass(frozen=True)
class Windowed:
    """`module` sees one `window` at a time, as it saw one patch in training.

    Windows start at multiples of `multiple` from the input's origin, and overlap by twice the
    `margin`. Each answers for all but its margins; the first also for its leading one.

    >>> Windowed(nn.Conv(1, (3, 3)), window=(32, 32), margin=(4, 4)).multiple
    (24, 24)
    """

    module: nn.Module
    window: Shape
    margin: Shape

    working_bytes = 24.0
    prediction_type = jnp.float32

    @property
    def multiple(self) -> Shape:
        return tuple(w - 2 * m for w, m in zip(self.window, self.margin, strict=True))

    @property
    def reach(self) -> Shape:
        """The last window of a block lacks its far margins."""
        return tuple(n - m if m else 0 for n, m in zip(self.multiple, self.margin, strict=True))

    def apply(self, variables: Any, images: Images, inside: Inside | None = None) -> Logits:
        """Logits for images whose shape is a multiple of `multiple`."""
        inside = jnp.ones(images.shape, bool) if inside is None else inside
        padding = [(0, 0), *((0, 2 * m) for m in self.margin)]
        channels = images.shape[inside.ndim :]
        padded = jnp.pad(images, padding + [(0, 0)] * len(channels))
        padded_inside = jnp.pad(inside, padding)
        step, size = np.array([1, *self.multiple]), (1, *self.window)
        corners = np.argwhere(np.ones(inside.shape // step, bool)) * step
        steps, margin = np.indices(size, sparse=True), np.array([0, *self.margin])

        def add(logits: Array, corner: Array) -> tuple[Array, None]:
            image = lax.dynamic_slice(padded, jnp.pad(corner, (0, len(channels))), size + channels)
            seen, old = (lax.dynamic_slice(each, corner, size) for each in (padded_inside, logits))
            new = lax.cond(
                seen.any(),
                lambda: jnp.asarray(self.module.apply(variables, image, seen), old.dtype),
                lambda: old,
            )
            # Later windows write over the far margins.
            for axis, along in enumerate(steps):
                new = jnp.where((along >= margin[axis]) | (corner[axis] == 0), new, old)
            return lax.dynamic_update_slice(logits, new, corner), None

        logits, _ = lax.scan(
            add, jnp.zeros(padded_inside.shape, jnp.float32), jnp.asarray(corners, np.int32)
        )
        return logits[tuple(map(slice, inside.shape))]
