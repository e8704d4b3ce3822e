"""Folders of images and points files, paired by stem."""

import os
import time
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

from jaxcell._core import InputError
from jaxcell.io.formats import FILES, HDF5_SUFFIXES, WITH_SERIES, is_image
from jaxcell.io.points import READERS, is_points
from jaxcell.io.tables import WORKBOOK_SUFFIXES, composed

REGIONS, LABELS = "_regions", "_labels"
SUFFIXES = (*FILES, *WITH_SERIES, *HDF5_SUFFIXES, *READERS, ".gz", ".n5", ".zarr", ".ome", ".ano")
# Cell Counter puts this before the name of the image.
COUNTER_PREFIX = "CellCounter_"


def stem(path: Path) -> str:
    """The name without suffixes of formats: `a` for a.ome.tif, a.csv and a.tif.marker."""
    if path.suffix.lower() == ".xml":
        path = Path(path.name.removeprefix(COUNTER_PREFIX))
    while path.suffix.lower() in SUFFIXES:
        path = Path(path.stem)
    return composed(path.name)


def files_by_stem(folder: Path) -> dict[str, list[Path]]:
    return _listing(folder)[0]


def _listing(folder: Path) -> tuple[dict[str, list[Path]], ...]:
    """By stem, as it is and in lower case. Cached, or n tables would list their folder n times."""
    if not (folder.is_dir() and os.access(folder, os.R_OK)):
        return {}, {}
    changed = folder.stat().st_mtime_ns
    # A change within one tick of the file system's clock would not show.
    is_settled = time.time_ns() - changed > (5 * 10**7 if changed % 10**9 else 3 * 10**9)
    return (_listed if is_settled else _listed.__wrapped__)(folder, folder.absolute(), changed)


@lru_cache(maxsize=16)
def _listed(folder: Path, *_: object) -> tuple[dict[str, list[Path]], ...]:
    exact, lower = defaultdict[str, list[Path]](list), defaultdict[str, list[Path]](list)
    for path in sorted(folder.iterdir()):
        exact[name := stem(path)].append(path)
        lower[name.lower()].append(path)
    return exact, lower


def images_in(folder: Path) -> dict[str, Path]:
    """Images by stem, without the masks that belong to them."""
    found = _by_stem(folder, lambda p: is_image(p) and not _ends(p, LABELS, REGIONS))
    if not found:
        raise InputError(f"{folder} holds no image that jaxcell reads. Check the path.")
    return found


def points_in(folder: Path) -> dict[str, Path]:
    return _by_stem(folder, lambda path: is_points(path) and not _ends(path, REGIONS))


def image_of(table: Path) -> Path | None:
    """The image that a points file belongs to."""
    folder = (_bcfind_folders(table.parent) or [table.parent])[0]
    return next(filter(is_image, files_by_stem(folder).get(stem(table), [])), None)


def label_images_in(folder: Path) -> dict[str, Path]:
    """Those named `_labels`, by their image's stem."""
    named = _by_stem(folder, lambda path: is_image(path) and _ends(path, LABELS))
    return {name[: -len(LABELS)]: path for name, path in named.items()}


def regions_beside(path: Path) -> Path | None:
    """The boxes or mask that say which parts of an image, or of a points file, are labelled."""
    return _beside(path, REGIONS, (".csv", ".tsv", *WORKBOOK_SUFFIXES))


def labels_beside(path: Path) -> Path | None:
    return _beside(path, LABELS, ())


def _beside(path: Path, ending: str, tables: tuple[str, ...]) -> Path | None:
    def wanted(other: Path) -> bool:
        named = _ends(other, ending) and stem(other)[: -len(ending)] == stem(path)
        return named and (other.suffix.lower() in tables or is_image(other))

    found = list(filter(wanted, _listing(path.parent)[1].get(stem(path).lower() + ending, [])))
    if len(found) > 1:
        raise InputError(f"{found[0]} and {found[1].name} both give {ending[1:]}. Remove one.")
    return found[0] if found else None


def _ends(path: Path, *endings: str) -> bool:
    return stem(path).lower().endswith(endings)


def labelled_images_in(folder: Path) -> dict[str, tuple[Path, Path]]:
    """Each image with its points file, by stem."""
    folder, marked = _bcfind_folders(folder) or (folder, folder)
    images, points = images_in(folder), label_images_in(folder) | points_in(marked)
    for name in sorted(images.keys() - points.keys()):
        cure = f"Add {name}.csv beside it" if marked == folder else f"Add one to {marked}"
        raise InputError(
            f"{images[name]} has no points file. {cure}; "
            "an empty one means that the image has no cells."
        )
    return {name: (image, points[name]) for name, image in images.items()}


def _bcfind_folders(folder: Path) -> tuple[Path, Path] | None:
    """The folders of images and of markers, where `folder` is BCFind's layout or a part of it.

    That is Tiff_files/Train beside GT_files/Train. Test is taken only when it is named.
    """
    folder = folder.absolute()
    for root in folder, *folder.parents[:2]:
        images, markers = _child(root, "tiff_files"), _child(root, "gt_files")
        below = folder.relative_to(root).parts
        if images and markers and (not below or root / below[0] in (images, markers)):
            split = below[1].lower() if len(below) == 2 else "train"
            if part := _child(images, split):
                return part, _child(markers, split) or markers
            if len(below) < 2:
                return images, markers
    return None


def _child(folder: Path, name: str) -> Path | None:
    """The folder of this name, in any case."""
    return next((path for path in _listing(folder)[1].get(name, []) if path.is_dir()), None)


def holds_labels(folder: Path) -> bool:
    """Whether it is BCFind's layout, or has an image with a points file."""
    return bool(_bcfind_folders(folder)) or any(map(image_of, points_in(folder).values()))


def labelled_subfolders(folder: Path) -> list[Path]:
    if _bcfind_folders(folder):
        return []
    visible = (path for path in folder.glob("*/") if not path.name.startswith((".", "__")))
    return sorted(path for path in visible if not is_image(path) and holds_labels(path))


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


def as_on_disk(path: Path) -> Path:
    """A name from a table may be in another Unicode form than the file's."""
    if path.exists() or path.parent == path:
        return path
    namesakes = files_by_stem(as_on_disk(path.parent)).get(stem(path), [])
    return next((each for each in namesakes if composed(each.name) == composed(path.name)), path)
