"""Folders of images and points files, paired by stem."""

import glob
from collections.abc import Callable
from pathlib import Path

from jaxcell.errors import InputError
from jaxcell.io.formats import FILES, HDF5_SUFFIXES, is_image
from jaxcell.io.points import POINT_SUFFIXES

REGIONS = "_regions"
SUFFIXES = (*FILES, *HDF5_SUFFIXES, *POINT_SUFFIXES, ".gz", ".n5", ".zarr", ".ome")


def stem(path: Path) -> str:
    """The name without suffixes of formats: `a` for a.ome.tif, a.csv and a.tif.marker."""
    while path.suffix.lower() in SUFFIXES:
        path = Path(path.stem)
    return path.name


def images_in(folder: Path) -> dict[str, Path]:
    """Images by stem, without the masks that belong to them."""
    found = _by_stem(folder, lambda p: is_image(p) and not _ends(p, "_labels", REGIONS))
    if not found:
        raise InputError(f"{folder} holds no image that jaxcell reads. Check the path.")
    return found


def points_in(folder: Path) -> dict[str, Path]:
    return _by_stem(
        folder, lambda path: path.suffix.lower() in POINT_SUFFIXES and not _ends(path, REGIONS)
    )


def regions_beside(path: Path) -> Path | None:
    """The boxes or mask that say which parts of an image, or of a points file, are labelled."""

    def wanted(other: Path) -> bool:
        named = _ends(other, REGIONS) and stem(other)[: -len(REGIONS)] == stem(path)
        return named and (other.suffix.lower() in POINT_SUFFIXES or is_image(other))

    candidates = path.parent.glob(glob.escape(stem(path)) + "_*")
    found = sorted(filter(wanted, candidates))
    if len(found) > 1:
        raise InputError(f"{found[0]} and {found[1].name} both give regions. Remove one.")
    return found[0] if found else None


def _ends(path: Path, *endings: str) -> bool:
    return stem(path).lower().endswith(endings)


def labelled_images_in(folder: Path) -> list[tuple[Path, Path]]:
    images, points = images_in(folder), points_in(folder)
    for name in sorted(images.keys() - points.keys()):
        raise InputError(
            f"{images[name]} has no points file. Add {name}.csv beside it; "
            "an empty one means that the image has no cells."
        )
    return [(image, points[name]) for name, image in images.items()]


def _by_stem(folder: Path, wanted: Callable[[Path], bool]) -> dict[str, Path]:
    if not folder.is_dir():
        state = "is not a folder" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {state}. Name a folder of images and points files.")
    found: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        visible = not path.name.startswith((".", "~$"))
        if visible and wanted(path) and found.setdefault(stem(path), path) != path:
            raise InputError(f"{found[stem(path)]} and {path.name} share a stem. Remove one.")
    return found
