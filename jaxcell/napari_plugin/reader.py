"""Images and cells as napari's layers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import napari
import numpy as np
from qtpy.QtCore import QTimer

import jaxcell

LayerData = tuple[Any, dict[str, Any], str]
# Where the cells' size is not known, in the finest voxels.
USUAL_WIDTH = 10
CLASS_COLOURS = ("yellow", "red", "deepskyblue", "lime", "violet", "white", "orange")
TINTS = ("green", "magenta", "cyan", "yellow")


def get_reader(path: str | list[str]) -> Callable[[str], list[LayerData]] | None:
    return read if isinstance(path, str) else None


def read(path: str) -> list[LayerData]:
    """Points come with the image that they record, or that lies beside them."""
    if not jaxcell.is_points(Path(path)):
        return image_layers(path)
    try:
        cells = jaxcell.read_cells(path)
    except jaxcell.InputError:  # no voxel size, which a viewer can do without
        return [points_layer(jaxcell.read_points(path), Path(path).name)]
    record = cells.record
    points = points_layer(
        cells.positions,
        Path(path).name,
        cells.voxel_size,
        record.get("diameter"),
        cells.columns.get("class"),
    )
    if viewer := napari.current_viewer():  # once the layers are there
        length = points[1]["size"] * cells.voxel_size[-1] * record.get("stretch", 1)
        QTimer.singleShot(0, lambda: thicken(viewer, length))
    source = record.get("input")
    if not source or not ("://" in source or Path(source).exists()):
        return [points]
    return [*image_layers(source, cells.voxel_size, record), points]


def thicken(viewer: Any, length: float) -> None:
    """Show each point on all the planes that its cell reaches. In the world's unit."""
    dims = viewer.dims
    dims.thickness = [0 if axis in dims.displayed else length for axis in range(dims.ndim)]


def image_layers(source: str, voxel_size: Any = None, record: Any = None) -> list[LayerData]:
    """One in colour, or one for each channel in the file's order. Those of a run are shown."""
    record = record or {}
    count = jaxcell.info(source, series=record.get("series"))["channels"]
    options = {name: record.get(name) for name in ("axes", "time", "series")}
    opened = partial(image_layer, source, voxel_size, record.get("level") or 0, **options)
    searched = np.ravel([] if record.get("channel") is None else record["channel"]).tolist()
    used = [*searched, record.get("background_channel")]
    if not searched and count in ("1", "RGB"):
        layers = [opened()]
    else:
        # With `axes`, a file may have channels that it does not name.
        total = max(3 if count == "RGB" else int(count), *(1 + (i or 0) for i in used))
        layers = [opened(channel=i) for i in range(total)]
        for i, (_, about, _) in enumerate(layers if total > 1 else []):
            about |= {"name": f"{about['name']} [{i}]", "visible": i in used or not searched}
            about |= {"colormap": TINTS[i % len(TINTS)], "blending": "additive"}
    for _, about, _ in layers if record else []:
        about["metadata"] = {"record": record}
    return layers


@dataclass(frozen=True)
class Colours:
    """An RGB volume with its colours as an axis, as napari wants it."""

    volume: Any

    @property
    def shape(self) -> tuple[int, ...]:
        return (*self.volume.shape, 3)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return 3 * self.volume.size

    @property
    def dtype(self) -> np.dtype:
        return self.volume.dtype.base

    def __getitem__(self, index: Any) -> np.ndarray:
        return self.volume[np.index_exp[index][: self.volume.ndim]]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[...], dtype)


def image_layer(source: str, voxel_size: Any = None, level: int = 0, **options: Any) -> LayerData:
    """Only what is in view is read, from the level of a pyramid that suits the zoom."""
    levels = range(level, int(jaxcell.info(source, series=options.get("series"))["levels"]))
    volumes: list[Any] = [
        jaxcell.open_image(source, voxel_size, level=i, colour=True, **options) for i in levels
    ]
    volumes = [volume for volume in volumes if volume.ndim == volumes[0].ndim]
    middle = (slice(max(0, n // 2 - 512), n // 2 + 512) for n in volumes[-1].shape[-2:])
    sample = volumes[-1][(*(n // 2 for n in volumes[-1].shape[:-2]), *middle)]
    low, high = np.percentile(sample.astype(np.float32), [0.2, 99.9]).tolist()
    about = {"name": Path(source).name, "scale": volumes[0].voxel_size, "rgb": False}
    if volumes[0].channels.colour:
        volumes, about["rgb"], low = list(map(Colours, volumes)), True, 0
    about["projection_mode"] = "none"
    about |= {"contrast_limits": (low, max(high, low + 1)), "multiscale": len(volumes) > 1}
    return volumes if len(volumes) > 1 else volumes[0], about, "image"


def points_layer(
    positions: np.ndarray,
    name: str,
    scale: Any = None,
    diameter: float | None = None,
    classes: np.ndarray | None = None,
) -> LayerData:
    """`diameter` is in the unit of the `scale`. A new point takes the class of the selected one."""
    about = {
        "name": name,
        "scale": scale,
        "ndim": positions.shape[1] or None,
        "size": diameter / scale[-1] if diameter else USUAL_WIDTH,
        "face_color": "transparent",
        "border_color": "orange",
        "border_width": 0.08,
        "projection_mode": "rescale_spherical",
    }
    if classes is not None and len(classes):
        about |= {"features": {"class": classes}, "border_color": "class"}
        about["border_color_cycle"] = list(CLASS_COLOURS)
    return positions, about, "points"
