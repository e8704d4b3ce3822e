"""Registration by ANTs: affine, then symmetric diffeomorphic (SyN)."""

import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage
from skimage.filters import threshold_otsu

from jaxcell._core import Box, InputError, Json, import_extra, log
from jaxcell.atlas.orientation import STANDARD, axis_order, reoriented, reoriented_points
from jaxcell.atlas.warps import Warp, centres

# ANTs holds its fields at zero on the border, so tissue must not touch it.
MARGIN = 4
# Shading is what varies over more than this share of the brain's radius.
SHADING = 0.15
AFFINE = {
    "aff_iterations": (500, 250, 100),
    "aff_shrink_factors": (6, 3, 2),
    "aff_smoothing_sigmas": (3, 2, 1),
    "aff_random_sampling_rate": 0.5,
}
SYN = {"reg_iterations": (60, 40, 10), "grad_step": 0.2, "flow_sigma": 3, "total_sigma": 0.5}
# What a sample lacks is at least this share of the brain's radius thick.
THICK = 0.05
# However deep or clear, tissue is this share of its usual brightness above the medium.
FAINTEST = 0.05


class Brain(NamedTuple):
    """Values from 0 to 1, with the tissue's centre and its root-mean-square radius in µm."""

    values: np.ndarray
    extent: np.ndarray
    centre: np.ndarray
    radius: float
    tissue: np.ndarray

    @classmethod
    def of(cls, image: np.ndarray, extent: np.ndarray, name: str) -> "Brain":
        rough = np.minimum(image, np.percentile(image, 95))
        tissue = ndimage.binary_opening(rough > threshold_otsu(rough.ravel()))
        if not tissue.any():
            raise InputError(f"{name} shows no tissue. Give a channel with autofluorescence.")
        low, high = np.percentile(image, 5), np.percentile(image[tissue], 98)
        places = (np.argwhere(tissue) + 0.5) * extent / image.shape
        values = np.clip((image - low) / (high - low), 0, 1).astype(np.float32)
        radius = float(np.sqrt(places.var(axis=0).sum()))
        return cls(values, extent, places.mean(axis=0), radius, ndimage.binary_fill_holes(tissue))

    @property
    def step(self) -> np.ndarray:
        return self.extent / self.values.shape

    def turned(self, source: str, target: str) -> "Brain":
        centre = reoriented_points(self.centre, self.extent, source, target)
        extent = self.extent[axis_order(source, target)]
        values, tissue = (reoriented(each, source, target) for each in (self.values, self.tissue))
        return Brain(values, extent, centre, self.radius, tissue)

    def flattened(self) -> np.ndarray:
        """Without the shading of a light sheet, or the seams of its tiles."""
        shading = ndimage.gaussian_filter(self.values, SHADING * self.radius / self.step)
        return self.values / (shading + 0.2)

    def at(self, points: np.ndarray) -> np.ndarray:
        return sampled(self.values, self.extent, points)


def sampled(image: np.ndarray, extent: np.ndarray, points: np.ndarray) -> np.ndarray:
    """At positions in µm from its corner, and 0 beyond it."""
    index = np.moveaxis(points / (extent / image.shape) - 0.5, -1, 0)
    return ndimage.map_coordinates(image, index, order=1, mode="grid-constant")


def correlation(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.corrcoef(a.ravel(), b.ravel())[0, 1])


def missing(sample: Brain, tissue: np.ndarray) -> np.ndarray:
    """What was cut or torn off: medium, where the template, on its grid, has much `tissue`."""
    smooth = ndimage.uniform_filter(sample.values, 3)
    level = np.percentile(smooth[~sample.tissue], 25) if not sample.tissue.all() else 0
    medium = smooth < level + FAINTEST * np.median(smooth[sample.tissue])
    lacking, reach = tissue & medium & ~sample.tissue, THICK * sample.radius
    deep = ndimage.distance_transform_edt(lacking, sample.step) > reach
    if not deep.any():
        return deep
    return (
        (ndimage.distance_transform_edt(~deep, sample.step) < 3 * reach) & medium & ~sample.tissue
    )


def align(
    upright: Brain, template: Brain, orientation: str, seed: int, is_part: bool
) -> tuple[Warp, Warp]:
    """The warps to the atlas and to the sample, each on the grid that it starts from.

    Of a part, what lies beyond its cut faces is not compared.
    """
    ants = import_extra("ants", "atlas")
    # ANTs sees both brains at one size and centre, because clearing shrinks or swells tissue.
    unit = template.step.mean() / template.radius

    def image(brain: Brain, values: np.ndarray) -> Any:
        spacing = brain.step / (unit * brain.radius)
        origin = (0.5 - MARGIN - brain.centre / brain.step) * spacing
        padded = np.pad(values.astype(np.float32), MARGIN)
        return ants.from_numpy(padded, origin=origin.tolist(), spacing=spacing.tolist())

    fixed, moving = (image(brain, brain.flattened()) for brain in (template, upright))
    masks = {}
    if is_part:
        own = centres(Box.whole(upright.values.shape), upright.step) - upright.centre
        places = own * template.radius / upright.radius + template.centre
        cut_off = missing(
            upright, sampled(template.tissue.astype("f4"), template.extent, places) > 0.5
        )
        masks = {"moving_mask": image(upright, ~cut_off), "mask_all_stages": True}
    ants.config.set_ants_deterministic(False, seed % 2**31 + 1)  # 0 would seed by the clock
    with tempfile.TemporaryDirectory(prefix="jaxcell-") as folder:

        def fit(kind: str, start: Any, **settings: Any) -> Json:
            try:
                return ants.registration(
                    fixed, moving, kind, start, f"{folder}/{kind}", **settings, **masks
                )
            except RuntimeError as error:
                raise InputError(
                    "The sample and the template do not overlap enough to be registered. "
                    "Check `orientation`, `voxel_size` and `channel`."
                ) from error

        def field(start: Brain, end: Brain, grid: Any, steps: Any, inverted: Any) -> np.ndarray:
            prefix = str(Path(folder, "composed"))
            path = ants.apply_transforms(grid, grid, steps, whichtoinvert=inverted, compose=prefix)
            shift = ants.image_read(path).numpy()[(slice(MARGIN, -MARGIN),) * 3]
            own = (centres(Box.whole(start.values.shape), start.step) - start.centre) / start.radius
            return (own + shift * unit) * end.radius + end.centre

        log.info("Affine registration")
        rough = fit("Similarity", ["Identity"], **AFFINE)
        affine = fit("Affine", rough["fwdtransforms"], **AFFINE)
        log.info("Deformable registration")
        fitted = fit("SyNOnly", affine["fwdtransforms"], **SYN)
        to_sample = field(template, upright, fixed, fitted["fwdtransforms"], [False, False])
        to_atlas = field(upright, template, moving, fitted["invtransforms"], [True, False])
    to_sample = reoriented_points(to_sample, upright.extent, STANDARD, orientation)
    to_atlas = reoriented(np.moveaxis(to_atlas, -1, 0), STANDARD, orientation)
    return (
        Warp(
            np.ascontiguousarray(to_atlas, np.float32),
            upright.extent[axis_order(STANDARD, orientation)],
        ),
        Warp(np.ascontiguousarray(np.moveaxis(to_sample, -1, 0), np.float32), template.extent),
    )
