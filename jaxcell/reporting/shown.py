"""One image of a report: its cells, its fields, and the candidates that just failed there."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from jaxcell._core import Box, Cells, ImageLike, InputError, Json, times
from jaxcell._core.cells import NEAR_MISS, USUAL_WIDTH
from jaxcell._core.classes import CLASS
from jaxcell._core.geometry import reach_of
from jaxcell.io import Volume
from jaxcell.io.cache import cached
from jaxcell.io.located import ImageGeometry, open_recorded
from jaxcell.io.places import is_url
from jaxcell.reporting import fields

if TYPE_CHECKING:
    from jaxcell.models import Model

# In all fields together. Packed tissue has fewer, and more would swell the page.
MAX_MARKS = 80_000


class Marked(NamedTuple):
    """Points of one kind: found, rejected, spurious or missed. Unknown values are NaN."""

    positions: np.ndarray
    score: np.ndarray
    radius: np.ndarray
    label: np.ndarray

    @classmethod
    def of(cls, cells: Cells, offset: Any = 0) -> "Marked":
        labels = cells.descriptors.get(CLASS, np.full(len(cells), ""))
        return cls(cells.positions + offset, cells.score, cells.radius_um, labels)

    def where(self, kept: np.ndarray) -> "Marked":
        return Marked(*(column[kept] for column in self))


@dataclass(eq=False)
class Shown:
    """`marked` holds the points by kind. `image` overrides the one that the cells record."""

    name: str
    cells: Cells
    image: ImageLike
    marked: dict[str, Marked]
    labels: np.ndarray | None = None
    volume: Volume | None = None
    regions: Path | None = None

    @cached_property
    def diameter(self) -> float:
        radii = self.cells.radius_um[self.cells.radius_um > 0]
        guess = 2 * np.median(radii) if len(radii) else USUAL_WIDTH * min(self.cells.voxel_size)
        return float(self.cells.record.get("diameter") or guess)

    @property
    def stretch(self) -> float:
        return float(self.cells.record.get("stretch", 1))

    @property
    def extent(self) -> np.ndarray:
        shape = self.cells.record.get("shape") or reach_of(self.cells.positions)
        return np.multiply(shape, self.cells.voxel_size)

    @property
    def geometry(self) -> ImageGeometry:
        record = self.cells.record
        return ImageGeometry(
            self.name, self.cells.voxel_size, tuple(record.get("shape") or ()), record
        )

    def open(self, **options: Any) -> None:
        """Sets `volume`, which is None where no image is known."""
        record = self.cells.record
        source = record.get("input") if self.image is None else self.image
        if source is None:
            return
        if self.image is None and not is_url(source) and not Path(source).exists():
            raise InputError(f"The image of {self.name}, {source}, has moved. Give `image`.")
        self.volume = volume = cached(open_recorded(source, self.cells, **options))
        if tuple(record.get("shape") or volume.shape) != volume.shape:
            raise InputError(
                f"{volume.name} is {times(volume.shape)} voxels, but the cells of {self.name} were "
                f"found in {times(record['shape'])}. Give that image with `image`."
            )
        ImageGeometry(self.name, self.cells.voxel_size, volume.shape).check_holds(
            self.cells.positions
        )

    def read_fields(self, count: int) -> None:
        assert self.volume
        points = (
            self.labels if self.labels is not None and len(self.labels) else self.cells.positions
        )
        boxes = fields.choose_boxes(self.volume, self.diameter, points, count)
        self.fields: dict[Box, np.ndarray] = {box: self.volume.read(box) for box in boxes}
        self.palette = fields.Palette.of(list(self.fields.values()), self.volume.channels)

    def search_again(self, model: "Model | None") -> int:
        """Mark the rejected in the fields, and return how many of the cells lie there."""
        from jaxcell.detection.search import search_volume
        from jaxcell.models import CellSettings, Levels

        assert self.volume
        record, size, parts = self.cells.record, self.cells.voxel_size, []
        threshold, centres = record["detector"]["threshold"], record.get("centres", "dog")
        least, stretch = NEAR_MISS * threshold, record.get("stretch")
        settings = CellSettings(record["diameter"], record["dark"], least, centres, stretch)
        seen = np.zeros(len(self.cells), bool)
        for i, (box, voxels) in enumerate(self.fields.items()):
            field = Volume.of(voxels, size, channels=self.volume.channels)
            if field.channels.colour and not record.get("colour"):
                field = field.grey
            again = Marked.of(
                search_volume(field, model, settings, levels=Levels(**record["levels"])), box.start
            )
            around = box.grown(np.ceil(self.diameter / np.array(size)))
            near = self.cells.positions[around.contains(self.cells.positions)]
            # On another grid, a cell that passed may fall just short.
            is_new = KDTree(near * size).query(again.positions * size)[0] > self.diameter / 3
            for earlier in list(self.fields)[:i]:
                is_new &= ~earlier.contains(again.positions)
            parts.append(again.where(is_new & (again.score < threshold)))
            seen |= box.contains(self.cells.positions)
        self.marked["rejected"] = Marked(*map(np.concatenate, zip(*parts, strict=True)))
        return int(seen.sum())

    @property
    def _margin(self) -> np.ndarray:
        """In voxels: how far from a field a cell can lie, and still show in it."""
        lengths = np.array([self.stretch, 1, 1][-len(self.extent) :]) * self.diameter
        return np.ceil(lengths / 2 / self.cells.voxel_size)

    def stacks(self, share: float) -> list[Json]:
        """For the viewer. A cell is z, y, x in its field, radius, score, kind, class."""
        assert self.volume
        stacks = []
        for box, voxels in self.fields.items():
            rows = []
            wide = box.grown(self._margin)
            near = {k: m.where(wide.contains(m.positions)) for k, m in self.marked.items()}
            one_in = max(
                1, math.ceil(sum(len(m.score) for m in near.values()) / (share * MAX_MARKS))
            )
            for kind, marked in near.items():
                positions, score, radius, label = (column[::one_in] for column in marked)
                radius = np.where(radius > 0, radius, self.diameter / 2)
                places = np.pad(positions - box.start, [(0, 0), (3 - len(box.start), 0)])
                numbers = np.c_[places, radius].round(2).tolist()
                scores = [None if np.isnan(s) else float(f"{s:.5g}") for s in score.tolist()]
                rows += [
                    [*row, s, kind, own]
                    for row, s, own in zip(numbers, scores, label.tolist(), strict=True)
                ]
            is_whole = box.shape == self.volume.shape
            stack = fields.stack_of(self.volume, box, voxels, self.diameter, self.palette, share)
            name = (
                self.name
                + (f" {box}" if not is_whole else "")
                + (f", one cell in {one_in}" if one_in > 1 else "")
            )
            marks = {"cells": rows, "stretch": self.stretch, "regions": self._outlines(box)}
            stacks.append(stack | {"name": name} | marks)
        return stacks

    def _outlines(self, box: Box) -> list[Json]:
        """Of the drawn regions in a field: lines of x and y in its pixels, and a name."""
        if self.regions is None:
            return []
        import shapely

        from jaxcell.atlas.drawn import areas_on

        corner, outlines = np.array(box.start[:-3:-1]), []
        frame = shapely.box(*corner, *box.stop[:-3:-1])
        for area in areas_on(self.regions, self.geometry):
            if (seen := area.outline & frame).area:
                parts = shapely.get_parts(area.outline.simplify(0.5).boundary & frame)
                lines = [(shapely.get_coordinates(p) - corner).round(1).tolist() for p in parts]
                place = (shapely.get_coordinates(seen.point_on_surface())[0] - corner).tolist()
                outlines.append({"name": area.name, "lines": lines, "place": place})
        return outlines

    def thumbnail(self, point: np.ndarray, score: float) -> Json:
        assert self.volume
        axes = zip("zyx"[-len(point) :], point, strict=True)
        place = f"{self.name}: " + ", ".join(f"{axis} {along:.0f}" for axis, along in axes)
        picture = fields.thumbnail(self.volume, point, self.diameter, self.palette)
        return {"picture": picture, "place": place, "score": float(score)}
