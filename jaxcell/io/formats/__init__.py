"""A reader for each kind of file, and the choice between them."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from jaxcell._core import ImageLike, InputError
from jaxcell.io.formats.czi import open_czi
from jaxcell.io.formats.hdf5 import open_hdf5
from jaxcell.io.formats.makers import MAKERS_SUFFIXES, open_with_bioio
from jaxcell.io.formats.medical import open_nifti, open_nrrd
from jaxcell.io.formats.neuroglancer import open_n5, open_precomputed
from jaxcell.io.formats.pictures import open_jpeg2000, open_picture
from jaxcell.io.formats.planes import open_planes
from jaxcell.io.formats.zarr import open_zarr
from jaxcell.io.places import Place, is_path, is_url, name_of, without_secrets
from jaxcell.io.source import Source, choose_level, choose_series, from_array


def open_tiff(path: Path, **options: Any) -> Source:
    """Imported on use, as every other format's library is."""
    from jaxcell.io.formats import tiff

    return tiff.open_tiff(path, **options)


TIFF_SUFFIXES = (".tif", ".tiff", ".btf", ".tf8", ".svs")
PLANES: dict[str, Callable[[Path], Source]] = {
    **dict.fromkeys(TIFF_SUFFIXES, open_tiff),
    **dict.fromkeys([".png", ".jpg", ".jpeg", ".bmp"], open_picture),
    **dict.fromkeys([".jp2", ".j2k", ".j2c", ".jpx"], open_jpeg2000),
}
FILES = PLANES | {
    **dict.fromkeys([".nii", ".nii.gz"], open_nifti),
    **dict.fromkeys([".nrrd", ".nhdr"], open_nrrd),
}
WITH_SERIES = {".czi": open_czi} | dict.fromkeys(MAKERS_SUFFIXES, open_with_bioio)
HDF5_SUFFIXES = (".ims", ".h5", ".hdf5")
# A chunked store is known by the file that describes it.
STORES: dict[str, Callable[[Place, int], Source]] = {
    **dict.fromkeys(["zarr.json", ".zarray", ".zgroup"], open_zarr),
    "attributes.json": open_n5,
    "s0/attributes.json": open_n5,
    "info": open_precomputed,
}


def suffix_of(path: Path) -> str:
    return ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()


def is_image(path: Path) -> bool:
    """Whether this is one image. A folder of planes is one only when it is opened as one."""
    if path.is_dir():
        return any((path / name).is_file() for name in STORES)
    # Other programs leave HDF5 files of their own beside images.
    is_hdf5 = suffix_of(path) == ".h5" and path.with_suffix(".xml").exists()
    return suffix_of(path) in (*FILES, *WITH_SERIES, ".ims") or is_hdf5


def open_source(image: ImageLike, level: int = 0, series: int | None = None) -> Source:
    """A path, a URL or an array, as it is stored."""
    name = name_of(image)

    def only(source: Source) -> Source:
        choose_series([""], series, name)
        return choose_level([source], level, name)

    if not is_path(image):
        if not hasattr(image, "shape"):
            raise InputError(f"An image is a path or an array, not a {type(image).__name__}.")
        return only(from_array(image))
    path = Path(image)
    with reading(name):
        if is_url(image) or (path.is_dir() and is_image(path)):
            return _open_store(Place.of(image), level, series)
        if not path.exists():
            raise InputError(f"{path} does not exist. Check the path.")
        if path.is_dir():
            return only(open_planes(path, planes_in(path), open_plane))
        if suffix_of(path) in (*HDF5_SUFFIXES, ".xml"):
            return open_hdf5(path, level, series)
        if suffix_of(path) in TIFF_SUFFIXES:
            return open_tiff(path, level=level, series=series)
        if suffix_of(path) in WITH_SERIES:
            return choose_level([WITH_SERIES[suffix_of(path)](path, series)], level, name)
        if suffix_of(path) not in FILES:
            raise InputError(
                f"{path} is not an image that jaxcell reads: TIFF, SVS, PNG, JPEG, JPEG-2000, "
                "Zarr, N5, precomputed, Imaris, BigDataViewer, CZI, NIfTI or NRRD, "
                "or through BioIO ND2, LIF and others."
            )
        return only(FILES[suffix_of(path)](path))


def planes_in(folder: Path) -> list[Path]:
    return sorted(p for p in folder.iterdir() if suffix_of(p) in PLANES and p.name[0] != ".")


def open_plane(path: Path) -> Source:
    """One file of a folder, without the others."""
    with reading(str(path)):
        is_tiff = suffix_of(path) in TIFF_SUFFIXES
        source = open_tiff(path, alone=True) if is_tiff else PLANES[suffix_of(path)](path)
    return replace(source, read=reading(str(path))(source.read))


def _open_store(place: Place, level: int, series: int | None) -> Source:
    for name, opener in STORES.items():
        if (place / name).json():
            if opener is open_zarr:
                return open_zarr(place, level, series)
            choose_series([""], series, place)
            return opener(place, level)
    raise InputError(
        f"{place} holds no Zarr, N5 or precomputed image that can be read. "
        "Check the address and your access to it."
    )


@contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # every codec has exceptions of its own
        cause = without_secrets(str(error)).split("\n")[0].split(" [")[0][:200]
        if isinstance(error, TimeoutError):
            raise InputError(f"{name} did not answer in time. Check the server.") from error
        if cause.startswith("PERMISSION_DENIED"):
            raise InputError(f"Access to {name} was refused: {cause}") from error
        if re.search("range|Content-Range", cause) and is_url(name):
            cause += " The server has to answer requests for ranges of bytes."
        raise InputError(
            f"{name} cannot be read and may be truncated or damaged: {cause}"
        ) from error


def is_folder(image: object) -> bool:
    """Of several files, and not one image."""
    return is_path(image) and (path := Path(image)).is_dir() and not is_image(path)
