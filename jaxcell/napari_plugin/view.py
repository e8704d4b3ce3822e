"""The part of an image layer that is in view."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

import jaxcell

# Around the plane in view, a stack is searched to this many diameters on either side.
DEPTH = 2
MIN_PLANES = 3
CORNERS = np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])
MAX_VOXELS = 100_000_000


@dataclass(frozen=True, eq=False)
class View:
    """A box of a layer's finest level, and its voxels' size in µm."""

    layer: Any
    start: np.ndarray
    stop: np.ndarray
    voxel_size: tuple[float, ...]

    @classmethod
    def of(cls, layer: Any, viewer: Any, voxel_size: tuple[float, ...], diameter: float) -> "View":
        shape = np.array(layer.level_shapes[0][: layer.ndim])
        if layer.ndim != len(voxel_size):
            raise jaxcell.InputError(
                f"{layer.name} has {layer.ndim} axes and the voxel size {len(voxel_size)}. "
                "Give one length for each, and split channels or times into layers."
            )
        start, stop = np.zeros_like(shape), shape.copy()
        if viewer.dims.ndisplay == 2:
            dims, camera = viewer.dims, viewer.scene.camera
            half = np.divide(viewer.canvas.size, 2 * camera.zoom)
            corners = np.tile(np.array(dims.point, float), (4, 1))
            corners[:, dims.displayed] = camera.center[-2:] + half * CORNERS
            seen = np.rint([layer.world_to_data(corner) for corner in corners]).astype(int)
            start, stop, centre = seen.min(axis=0), seen.max(axis=0) + 1, seen[0]
            shown = np.subtract(viewer.dims.displayed, viewer.dims.ndim - layer.ndim)
            for axis in set(range(layer.ndim)) - set(shown):
                reach = max(MIN_PLANES, round(DEPTH * diameter / voxel_size[axis]))
                start[axis], stop[axis] = centre[axis] - reach, centre[axis] + reach + 1
        start, stop = start.clip(0, shape), stop.clip(0, shape)
        if (stop - start).min() < 1:
            raise jaxcell.InputError(f"{layer.name} is not in view.")
        if np.prod(stop - start, dtype=float) > MAX_VOXELS:
            raise jaxcell.InputError("Zoom in. For a whole large image, use jaxcell detect.")
        return cls(layer, start, stop, voxel_size)

    @property
    def name(self) -> str:
        """As `suggest` names its crops."""
        spans = zip("zyx"[-len(self.start) :], self.start, self.stop, strict=True)
        words = "".join(c if c.isalnum() or c == "-" else "_" for c in self.layer.name)
        return "_".join([words, *(f"{axis}{a}-{b}" for axis, a, b in spans)])

    @property
    def corners(self) -> list[np.ndarray]:
        """A rectangle around the box on each of its planes."""
        (top, left), (bottom, right) = self.start[-2:] - 0.5, self.stop[-2:] - 0.5
        ring = np.array([[top, left], [top, right], [bottom, right], [bottom, left]])
        if len(self.start) == 2:
            return [ring]
        return [np.c_[np.full(4, z), ring] for z in range(self.start[0], self.stop[0])]

    def detect(self, diameter: float, **options: Any) -> np.ndarray:
        """The cells in the box. A margin is searched too, so that none is cut by its faces."""
        margin = np.ceil(DEPTH * diameter / np.array(self.voxel_size)).astype(int)
        wider = replace(self, start=(self.start - margin).clip(0), stop=self.stop + margin)
        cells = jaxcell.detect(
            wider.read(), voxel_size=self.voxel_size, diameter=diameter, **options
        )
        return self._inside(np.asarray(cells) + wider.start)

    def _inside(self, points: np.ndarray) -> np.ndarray:
        return points[((points + 0.5 >= self.start) & (points + 0.5 < self.stop)).all(axis=1)]

    def read(self) -> np.ndarray:
        finest = self.layer.data[0] if self.layer.multiscale else self.layer.data
        voxels = np.asarray(finest[tuple(map(slice, self.start, self.stop))])
        if not self.layer.rgb:
            return voxels
        return jaxcell.open_image(voxels, axes="zyxs"[-voxels.ndim :])[...]

    def points_in(self, layer: Any) -> np.ndarray:
        """Those of a points layer that lie in the box, from its first voxel."""
        moved = [self.layer.world_to_data(layer.data_to_world(point)) for point in layer.data]
        return self._inside(np.reshape(moved, (-1, len(self.start)))) - self.start
