"""Folders of images and points files, paired by stem."""

from collections.abc import Callable
from pathlib import Path

from jaxcell.errors import InputError
from jaxcell.io.images import PICTURE_SUFFIXES, TIFF_SUFFIXES, is_image
from jaxcell.io.points import POINT_SUFFIXES


def stem(path: Path) -> str:
    """The name without suffixes of formats: `a` for a.ome.tif, a.csv and a.tif.marker."""
    while path.suffix.lower() in (
        *TIFF_SUFFIXES,
        *PICTURE_SUFFIXES,
        *POINT_SUFFIXES,
        ".zarr",
        ".ome",
    ):
        path = Path(path.stem)
    return path.name


def images_in(folder: Path) -> dict[str, Path]:
    """Images by stem, without the `_labels` masks."""
    found = _by_stem(folder, lambda p: is_image(p) and not stem(p).lower().endswith("_labels"))
    if not found:
        raise InputError(f"{folder} holds no TIFF, PNG, JPEG or Zarr image. Check the path.")
    return found


def points_in(folder: Path) -> dict[str, Path]:
    return _by_stem(folder, lambda path: path.suffix.lower() in POINT_SUFFIXES)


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
