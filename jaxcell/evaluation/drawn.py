"""The label images behind what `evaluate` is given, read tile by tile."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from jaxcell._core import Box, Cells, InputError, tiles_of, times
from jaxcell._core.geometry import outside
from jaxcell._core.objects import Objects
from jaxcell.io import Volume, is_path, open_image
from jaxcell.io.cache import cached, tile_for
from jaxcell.io.cell_tables import read_record
from jaxcell.io.folders import labels_beside
from jaxcell.io.formats import is_image
from jaxcell.io.images import Stack
from jaxcell.io.labels import open_labels, separated, values_at
from jaxcell.metrics.outlines import OutlineScores, score_hits, score_masks, shared_voxels


@dataclass(frozen=True)
class LabelImage:
    """`is_side` says that it was given in place of a table, so that its centres are the points."""

    volume: Volume
    path: Path | None = None
    is_side: bool = False

    @classmethod
    def behind(cls, side: Any) -> "LabelImage | None":
        """A label image itself, the one that `segment` made, or the `_labels` beside a table."""
        if isinstance(side, Cells):
            return None if side.labels is None else cls(open_image(side.labels))
        if not is_path(side):
            return None
        given = Path(side)
        if is_image(given):
            path: Path | None = given
        elif record := read_record(given):
            named = record.get("outlines", {}).get("labels")
            path = given.resolve().parent / named if named else None
        else:
            path = labels_beside(given)
        if path is None or not path.exists():
            return None
        stack = Stack.open(path)
        if stack.size("s") * stack.size("c") * stack.size("t") > 1 and not stack.source.indices:
            if path != given:
                return None
            raise InputError(f"{path} has colours or channels. Give one label for each voxel.")
        labels = cached(open_labels(path))
        is_segmented = path != given and bool(read_record(given))
        return cls(labels if is_segmented else separated(labels), path.resolve(), path == given)

    def tiles(self) -> Iterator[tuple[Box, np.ndarray]]:
        for box in tiles_of(self.volume.shape, tile_for(self.volume)):
            yield box, self.volume.read(box)

    @cached_property
    def objects(self) -> Objects:
        return Objects.of(self.tiles())

    def voxels(self, points: np.ndarray) -> np.ndarray:
        return np.clip(np.rint(points), 0, np.subtract(self.volume.shape, 1)).astype(int)

    def scores(
        self,
        truth: np.ndarray,
        masks: "LabelImage | None",
        counts: Callable[[np.ndarray], np.ndarray],
    ) -> OutlineScores:
        """Against true points, and `masks` if any. `counts` says which positions count."""
        found, shape = self.objects, self.volume.shape
        if truth.shape[1] != len(shape) or outside(truth, shape).any():
            raise InputError(
                f"True points lie outside {self.volume.name}, which is {times(shape)} voxels."
            )
        counted = counts(found.centres)
        hits = score_hits(found, counted, values_at(self.volume, self.voxels(truth)), counts(truth))
        if masks is None:
            return OutlineScores(hits)
        if masks.volume.shape != shape:
            raise InputError(
                f"{self.volume.name} is {times(shape)} voxels and {masks.volume.name} is "
                f"{times(masks.volume.shape)}. Masks are compared at one resolution."
            )
        tiles = ((ours, masks.volume.read(box)) for box, ours in self.tiles())
        shared = shared_voxels(found, masks.objects, tiles)
        voxels, matches = score_masks(
            found, masks.objects, shared, counted, counts(masks.objects.centres)
        )
        # In a mask of one value, cells that touch are one object, and cannot be matched.
        values = (
            set(values_at(open_labels(masks.path), masks.voxels(truth))) if masks.path else set()
        )
        is_binary = len(values - {0}) == 1 < len(truth) != len(masks.objects.ids)
        return OutlineScores(hits, voxels, None if is_binary else matches)
