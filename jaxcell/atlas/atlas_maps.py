"""An animal's density of cells on a grid in the atlas."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from jaxcell._core import Box, InputError, Shape, positive, round_up, tiles_of
from jaxcell.atlas.counting import Placed
from jaxcell.atlas.counts import ids_and_sides
from jaxcell.atlas.orientation import STANDARD, axis_order
from jaxcell.atlas.parcellations import Parcellation, in_pieces
from jaxcell.atlas.reference import Atlas
from jaxcell.atlas.searched import Searched
from jaxcell.atlas.warps import Annotation, Warp, centres
from jaxcell.blockwise import Budget
from jaxcell.blockwise.shrinking import shrunk

# The mouse's longest side then has voxels of 100 µm.
USUAL_VOXELS, SMOOTHING, BYTES_PER_VOXEL = 132, 1.5, 40
# The sample's tissue is measured at points this share of a voxel apart.
SAMPLED = 0.7
# A voxel counts where the animal has this share of its surroundings.
COVERED = 0.5


@dataclass(frozen=True, eq=False)
class AtlasGrid:
    """`smoothing` is a Gaussian's σ, in µm as the `step` is."""

    annotation: Annotation
    step: float
    smoothing: float

    @classmethod
    def of(
        cls, atlas: Atlas, step: float | None, smoothing: float | None, maps: int
    ) -> "AtlasGrid":
        usual = max(atlas.extent.max() / USUAL_VOXELS, *atlas.labels.known_voxel_size)
        step = usual if step is None else positive(step, "`resolution`")
        smoothing = SMOOTHING * step if smoothing is None else positive(smoothing, "`smoothing`")
        if maps * BYTES_PER_VOXEL * (atlas.extent / step).prod() > (budget := Budget.of()).memory:
            raise InputError(
                f"{maps} maps at {step:g} µm do not fit in memory. Give a coarser `resolution`."
            )
        return cls(atlas.read_annotation(budget), float(step), float(smoothing))

    def template(self, atlas: Atlas) -> np.ndarray:
        if atlas.template is None:
            return (self.ids > 0).astype(np.float32)
        shape = np.take(self.shape, axis_order(STANDARD, str(atlas.orientation)))
        volume = atlas.open_template()
        small = atlas.upright(
            shrunk(volume, tuple(np.minimum(shape, volume.shape).tolist()), Budget.of())
        )
        return ndimage.zoom(small, np.divide(self.shape, small.shape), order=1)

    @cached_property
    def shape(self) -> Shape:
        return round_up(self.annotation.extent / self.step - 1e-6, 1)

    @cached_property
    def ids(self) -> np.ndarray:
        places = centres(Box.whole(self.shape), np.full(3, self.step))
        return ids_and_sides(self.annotation.keys_at(places))[0].clip(0)

    def smooth(self, values: np.ndarray) -> np.ndarray:
        return ndimage.gaussian_filter(
            values.astype(np.float32), self.smoothing / self.step, mode="constant"
        )

    def binned(self, places: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        voxels = tuple((places // self.step).astype(int).T)
        flat = np.ravel_multi_index(voxels, self.shape, mode="clip")
        return np.bincount(flat, weights, np.prod(self.shape)).reshape(self.shape)

    def density(self, placed: Placed) -> tuple[np.ndarray, np.ndarray]:
        """Cells in a mm³ of the sample, with NaN where it has no tissue; and their positions."""
        slab, regions = placed.slab, placed.regions()
        assert isinstance(regions, Parcellation)
        warp, atlas = regions.warp, regions.annotation
        if not (isinstance(warp, Warp) and atlas):
            raise InputError(f"The registration of {slab.name} has no deformation fields.")
        size, exclusion = slab.image.voxel_size, placed.exclusion
        is_inside = ids_and_sides(regions.keys_at(slab.points, size))[0] > 0
        cells = in_pieces(warp)(
            (slab.points[is_inside & ~exclusion.contains(slab.points)] + 0.5) * size
        )

        shape = round_up(warp.extent / (SAMPLED * self.step), 1)
        step, room = warp.extent / shape, np.zeros(self.shape)
        searched = Searched.of(slab.image, exclusion.kept, exclusion.area)
        for box in tiles_of(shape, (32, *shape[1:])):
            places = warp.on_grid(box, step)
            shares = (ids_and_sides(atlas.keys_at(places))[0] > 0).astype(float)
            if searched:
                shares *= searched.shares(box, tuple(step))
            if regions.present:
                shares *= regions.present.in_box(box, shape)
            room += self.binned(places[shares > 0], shares[shares > 0]) * (step / 1000).prod()
        near, brain = self.smooth(room), self.ids > 0
        share = near / np.maximum(self.smooth(brain), 1e-6)
        covered = brain & (share > COVERED * np.median(share[room > 0] if room.any() else 0))
        density = self.smooth(self.binned(cells)) / np.maximum(near, 1e-30)
        return np.where(covered, density, np.nan), cells
