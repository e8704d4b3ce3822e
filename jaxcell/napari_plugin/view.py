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
    """A box of a layer's finest level, and its voxels' size in µm.

    Where several channels are searched, `stack` has all the layers of that shape, in the viewer's
    order, and `channel` and `background_channel` count in it.
    """

    layer: Any
    start: np.ndarray
    stop: np.ndarray
    voxel_size: tuple[float, ...]
    stack: tuple[Any, ...] = ()
    channel: tuple[int, ...] | None = None
    background_channel: int | None = None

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

    def with_channels(self, viewer: Any, others: list[Any], background: Any) -> "View":
        signal = [layer for layer in viewer.layers if layer is self.layer or layer in others]
        if len(signal) == 1 and background is None:
            return self
        stack = [
            layer
            for layer in viewer.layers
            if type(layer) is type(self.layer)
            and not layer.rgb
            and np.array_equal(layer.level_shapes[0], self.layer.level_shapes[0])
        ]
        if any(layer not in stack for layer in filter(None, [*signal, background])):
            raise jaxcell.InputError("Channels are grey layers of one shape. Choose others.")
        return replace(
            self,
            stack=tuple(stack),
            channel=tuple(map(stack.index, signal)),
            background_channel=None if background is None else stack.index(background),
        )

    @property
    def channels(self) -> dict[str, Any]:
        return {"channel": self.channel, "background_channel": self.background_channel}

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

    def detect(self, diameter: float, **options: Any) -> Any:
        """The `Cells` in the box. A margin is searched too, so that none is cut by its faces."""
        margin = np.ceil(DEPTH * diameter / np.array(self.voxel_size)).astype(int)
        wider = replace(self, start=(self.start - margin).clip(0), stop=self.stop + margin)
        options["axes"] = (
            "zyx"[-len(self.start) :]
            + ("c" if self.stack else "")
            + ("s" if self.layer.rgb else "")
        )
        options |= self.channels
        cells: Any = jaxcell.detect(
            wider.read(), voxel_size=self.voxel_size, diameter=diameter, **options
        )
        cells = replace(cells, positions=cells.positions + wider.start)
        return cells[self._holds(cells.positions)]

    def _holds(self, points: np.ndarray) -> np.ndarray:
        return ((points + 0.5 >= self.start) & (points + 0.5 < self.stop)).all(axis=1)

    def read(self) -> np.ndarray:
        """Colours or channels lie along a last axis."""

        def voxels(layer: Any) -> np.ndarray:
            finest = layer.data[0] if layer.multiscale else layer.data
            return np.asarray(finest[tuple(map(slice, self.start, self.stop))])

        if self.stack:
            return np.stack(list(map(voxels, self.stack)), axis=-1)
        return voxels(self.layer)[..., :3] if self.layer.rgb else voxels(self.layer)

    def points_in(self, layer: Any) -> Any:
        """A data frame of a layer's points in the box, from its first voxel, with their classes."""
        moved = [self.layer.world_to_data(layer.data_to_world(point)) for point in layer.data]
        points = np.reshape(moved, (-1, len(self.start)))
        axes = zip("zyx"[-len(self.start) :], (points - self.start).T, strict=True)
        table = layer.features.filter(["class"]).assign(**dict(axes))
        return table[self._holds(points)].reset_index(drop=True)
