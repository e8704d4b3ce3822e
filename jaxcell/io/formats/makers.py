"""Nikon's, Leica's, Olympus's and other makers' files, through the installed BioIO readers."""

from dataclasses import replace
from pathlib import Path

from jaxcell._core import InputError, import_extra
from jaxcell.io.source import Source, calibrated, choose_series, from_array

MAKERS_SUFFIXES = (".nd2", ".lif", ".lof", ".xlef", ".oib", ".oif", ".oir", ".vsi", ".dv", ".sldy")


def open_with_bioio(path: Path, series: int | None) -> Source:
    bioio = import_extra("bioio", "makers")
    try:
        image = bioio.BioImage(path)
    except import_extra("bioio_base.exceptions", "makers").UnsupportedFileFormatError as error:
        raise InputError(
            f"{path} is damaged, or none of BioIO's installed readers takes it. Install one, such "
            "as bioio-nd2, bioio-lif or bioio-bioformats."
        ) from error
    image.set_scene(choose_series(image.scenes, series, path))
    sizes = zip("zyx", image.physical_pixel_sizes, strict=True)
    source = from_array(image.dask_data, image.dims.order.lower())
    spacing = calibrated({axis: (size and abs(size), "µm") for axis, size in sizes})
    return replace(source, spacing=spacing)
