"""Sections that QuickNII, VisuAlign or DeepSlice have placed in an atlas."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import TYPE_CHECKING
from urllib.parse import parse_qsl
from xml.etree import ElementTree

import numpy as np

from jaxcell._core import Box, InputError, Json, Shape, log, times
from jaxcell.atlas.orientation import STANDARD, reoriented_points
from jaxcell.atlas.parcellations import Parcellation
from jaxcell.atlas.warps import Annotation, centres
from jaxcell.io import Volume, is_path
from jaxcell.io.folders import stem
from jaxcell.io.formats import reading
from jaxcell.io.located import ImageGeometry

if TYPE_CHECKING:
    from scipy.interpolate import LinearNDInterpolator

SUFFIXES = (".json", ".xml")
# QuickNII's axes start at the left, the back and the bottom.
ORIENTATION = "lpi"
# Its volumes, where a file does not give their shape: Allen's mouse, and the Waxholm rat.
KNOWN_SHAPES = ((456, 528, 320), (512, 1024, 512))
ANCHORING = [vector + axis for vector in "ouv" for axis in "xyz"]
# VisuAlign pins four corners this share of the picture outside it.
PINNED = 0.1
# How far the proportions of two pictures, or of two atlases, may differ.
SAME_SHAPE = 0.03
MEASURING_POINTS, MAX_BYTES = 400_000, 100 << 20
NUMBER = re.compile(r"_s(\d+)", re.I)


@dataclass(frozen=True, eq=False)
class PlacedSection:
    """`anchoring` has the vectors o, u and v. `size` is the aligned picture's width and height.

    Each of the `markers` is x and y in the atlas's plane, and then in the section.
    """

    file: Path
    picture: str
    size: np.ndarray
    anchoring: np.ndarray | None
    markers: np.ndarray
    target: Shape | None

    @classmethod
    def of(cls, file: Path, about: Json, target: Shape | None) -> "PlacedSection":
        anchoring = about.get("anchoring") or about.get("ouv") or None
        if isinstance(anchoring, str):
            anchoring = [dict(parse_qsl(anchoring))[name] for name in ANCHORING]
        markers = [
            [m[k] for k in ("x", "y", "nx", "ny")] if isinstance(m, dict) else m
            for m in about.get("markers", [])
        ]
        return cls(
            *(file, PureWindowsPath(about["filename"]).name),
            np.array([about["width"], about["height"]], float),
            None if anchoring is None else np.array(anchoring, float).reshape(3, 3),
            np.array(markers, float).reshape(-1, 4),
            target,
        )

    @cached_property
    def _unwarped(self) -> "LinearNDInterpolator":
        from scipy.interpolate import LinearNDInterpolator

        corners = self.size * (np.indices((2, 2)).reshape(2, -1).T * (1 + 2 * PINNED) - PINNED)
        markers = np.r_[np.c_[corners, corners], self.markers]
        return LinearNDInterpolator(markers[:, 2:], markers[:, :2], fill_value=-self.size.max())

    def in_atlas(self, shares: np.ndarray, extent: np.ndarray, warped: bool = True) -> np.ndarray:
        """From x and y as shares of the picture, to µm along the atlas's standard axes."""
        assert self.anchoring is not None
        if warped and len(self.markers):
            shares = self._unwarped(shares * self.size) / self.size
        sides = extent[[2, 0, 1]]
        places = (self.anchoring[0] + shares @ self.anchoring[1:]) * self.step(sides)
        return reoriented_points(places, sides, ORIENTATION, STANDARD)

    def step(self, sides: np.ndarray) -> np.ndarray:
        """The µm of the voxels that it counts in, for an atlas with these sides."""
        for shape in [self.target] if self.target else KNOWN_SHAPES:
            if np.ptp(step := sides / shape) <= SAME_SHAPE * step.mean():
                return step
        raise InputError(
            f"{self.file} is not aligned to an atlas of {times(sides)} µm from left to right, back "
            "to front and bottom to top. Give the `atlas` that it was made with."
        )


def are_sections(registration: object) -> bool:
    """A file of placements, or a folder of them."""
    if not is_path(registration):
        return False
    path = Path(registration)
    is_of_a_brain = any((path / name).exists() for name in ("registration.json", "brainreg.json"))
    return not is_of_a_brain and bool(_files(path)) and path.name != "registration.json"


def _files(path: Path) -> list[Path]:
    """The JSON goes first, because only that holds VisuAlign's markers."""
    files = sorted(path.iterdir()) if path.is_dir() else [path]
    each = ([f for f in files if f.suffix.lower() == suffix] for suffix in SUFFIXES)
    return list({f.stem: f for own in list(each)[::-1] for f in own}.values())


def _read(path: Path) -> list[PlacedSection]:
    if not path.is_file() or path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} does not exist, or is past {MAX_BYTES >> 20} MB. Check the path.")
    with reading(str(path)):
        if path.suffix.lower() == ".xml":
            root = ElementTree.parse(path).getroot()
            about: Json = {"slices": [each.attrib for each in root.iter("slice")]}
        else:
            about = content if isinstance(content := json.loads(path.read_bytes()), dict) else {}
        target = tuple(about.get("target-resolution", ())) or None
        return [
            PlacedSection.of(path, each, target)
            for each in about.get("slices") or about.get("sections", [])
        ]


@dataclass(frozen=True)
class Series:
    """Placements by their picture's stem, and by the number after its _s."""

    path: Path
    by_name: dict[str, list[PlacedSection]]
    by_number: dict[int, list[PlacedSection]]

    @classmethod
    def read(cls, path: Path) -> "Series":
        series = cls(path, defaultdict(list), defaultdict(list))
        for placement in (each for file in _files(path) for each in _read(file)):
            series.by_name[name := stem(Path(placement.picture)).casefold()].append(placement)
            for number in NUMBER.findall(name)[-1:]:
                series.by_number[int(number)].append(placement)
        if not series.by_name:
            raise InputError(f"{path} holds no sections of QuickNII, VisuAlign or DeepSlice.")
        return series

    def placement(self, name: str) -> PlacedSection:
        """By name, or else by number where one name begins as the other, as a small copy's does."""
        found, numbers = self.by_name.get(name := name.casefold(), []), NUMBER.findall(name)
        if not found and numbers:
            found = [
                each
                for each in self.by_number.get(int(numbers[-1]), [])
                if _begin_alike(NUMBER.split(name)[0], NUMBER.split(each.picture.casefold())[0])
            ]
        if len(found) > 1:
            raise InputError(
                f"{name} is placed in {found[0].file} and in {found[1].file.name}. Keep one."
            )
        if not found or found[0].anchoring is None:
            raise InputError(
                f"{self.path} has no alignment for the section {name}. Align it under that name, "
                "or take its table out of the folder."
            )
        return found[0]


def _begin_alike(ours: str, theirs: str) -> bool:
    """m1 and m1_small do, and m1 and m10 do not."""
    words = (re.findall(r"[^\W_]+", name) for name in (ours, theirs))
    return all(a == b for a, b in zip(*words, strict=False))


@dataclass(frozen=True, eq=False)
class SectionWarp:
    """From y and x in µm from the corner of a section of this `extent`, to the atlas."""

    placement: PlacedSection
    extent: np.ndarray
    atlas_extent: np.ndarray

    def __call__(self, points: np.ndarray) -> np.ndarray:
        return self.placement.in_atlas((points / self.extent)[..., ::-1], self.atlas_extent)


def on_its_picture(
    image: ImageGeometry, placement: PlacedSection, points: np.ndarray
) -> ImageGeometry:
    """Checked. Cells of an unknown image are taken to be in the picture that was aligned."""
    size = tuple(placement.size[::-1].astype(int).tolist())
    if len(image.voxel_size) != 2:
        raise InputError(f"{image.name} is 3D, and {placement.file} places 2D sections.")
    if image.shape is None:
        log.warning("The image of %s is not known, and is taken to be %s.", image.name, times(size))
        image = image._replace(shape=size)
    image.check_holds(points)
    assert image.shape
    ratios = [
        np.divide(shape, size)
        for shape in (image.shape, np.multiply(image.shape, image.voxel_size))
    ]
    if all(np.ptp(ratio) > SAME_SHAPE * ratio.mean() for ratio in ratios):
        raise InputError(
            f"The image of {image.name} is {times(image.shape)}, but {placement.picture} in "
            f"{placement.file} is {times(size)}. Align a copy that is neither cropped nor turned."
        )
    return image


def section_regions(
    image: ImageGeometry, placement: PlacedSection, atlas: Annotation
) -> Parcellation:
    extent = np.multiply(image.shape or (), image.voxel_size)
    warp = SectionWarp(placement, extent, atlas.extent)
    step = np.sqrt(extent.prod() / MEASURING_POINTS)
    shape = tuple(np.ceil(extent / step).astype(int).tolist())
    keys = atlas.keys_at(warp(centres(Box.whole(shape), extent / shape)))
    return Parcellation(Volume.of(keys, extent / shape, str(placement.file)), True, warp, atlas)
