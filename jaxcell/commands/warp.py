"""`jaxcell warp`."""

from pathlib import Path

import numpy as np

from jaxcell._core import ImageLike, InputError, PathLike, times
from jaxcell._core.geometry import differ
from jaxcell.atlas.registration import Registration, load_registration
from jaxcell.blockwise import Budget
from jaxcell.blockwise.shrinking import shrunk
from jaxcell.io import Output, Reading, Volume, local_paths
from jaxcell.io.drawings import write_tiff
from jaxcell.io.formats import TIFF_SUFFIXES
from jaxcell.io.labels import open_labels, values_at


def warp(
    image: ImageLike,
    output: PathLike | None = None,
    *,
    registration: PathLike | Registration,
    labels: bool = False,
    axes: str | None = None,
    channel: int | None = None,
    memory: str | int | None = None,
) -> np.ndarray:
    """Bring another channel of a registered brain, or a mask of it, into the atlas.

    The result lies on the registration's grid, with axes from anterior, superior and right.

    Args:
        image: It covers the same extent as the brain that was registered, at any resolution.
        output: A calibrated TIFF.
        registration: The result of `register`.
        labels: Whether it is a mask or a label image, whose values are not to be averaged.
    """
    from jaxcell.atlas.alignment import sampled

    saved = output and Output(Path(output), "warped image", TIFF_SUFFIXES[:2], local_paths(image))
    fit = (
        registration if isinstance(registration, Registration) else load_registration(registration)
    )
    volume = open_labels(image) if labels else Reading.of(None, axes, channel).open(image).grey
    extent, own = fit.to_atlas.extent, np.array(fit.record["shape"])
    is_alike = volume.ndim == 3 and np.ptp(zoom := own / volume.shape) < 0.1 * zoom.mean()
    if volume.ndim != 3 or (
        differ(volume.extent, extent, volume.voxel_size) if volume.voxel_size else not is_alike
    ):
        raise InputError(
            f"{volume.name} does not cover the {times(extent)} µm that were registered."
        )
    places = np.moveaxis(fit.to_sample.field, 0, -1)
    if labels:
        voxels = np.floor(places / extent * volume.shape).astype(int)
        inside = ((voxels >= 0) & (voxels < volume.shape)).all(axis=-1)
        values = np.zeros(inside.shape, volume.dtype)
        values[inside] = values_at(volume, voxels[inside])
    else:
        shape = tuple(np.minimum(fit.to_atlas.field.shape[1:], volume.shape).tolist())
        values = sampled(shrunk(volume, shape, Budget.of(memory)), extent, places)
    if saved:
        with saved.writing() as scratch:
            write_tiff(scratch, Volume.of(values, fit.to_sample.step))
    return values
