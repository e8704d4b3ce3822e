"""`find_cells`: the whole chain as one pure function, for an image that fits on the device."""

import math
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Integer

from jaxcell._core import Box, Channels, InputError, Lengths, LengthsLike, require, round_up, times
from jaxcell._core.compiling import Numeric
from jaxcell._core.geometry import as_voxel_size, parse_lengths
from jaxcell.io import Volume
from jaxcell.models.choice import ModelLike, named_model, open_model
from jaxcell.models.contrast import Pooling
from jaxcell.models.detector import CellSettings, Detector
from jaxcell.models.inputs import Scaling, read_around
from jaxcell.models.levels import Levels
from jaxcell.models.maps import draw_maps, list_peaks, mark_peaks
from jaxcell.models.model import Model
from jaxcell.models.sample import Sample
from jaxcell.peaks import gaussian_sigmas, prune_overlaps
from jaxcell.peaks.scale_space import each_gaussian


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Peaks:
    """Cells in arrays of a fixed length, sorted as `detect` sorts them and followed by zeros.

    `count` is their true number. If it is past the capacity, the highest scores are kept.
    `markers` has the chance of each of the model's `card.architecture.markers`.
    """

    positions: Float[Array, "*batch capacity axes"]
    score: Float[Array, "*batch capacity"]
    radius_um: Float[Array, "*batch capacity"]
    intensity: Float[Array, "*batch capacity"]
    contrast: Float[Array, "*batch capacity"]
    markers: Float[Array, "*batch capacity markers"]
    count: Integer[Array, " *batch"]


def find_cells(
    model: ModelLike,
    image: Numeric,
    voxel_size: LengthsLike | None = None,
    capacity: int = 4096,
    *,
    diameter: float | None = None,
    dark: bool | None = None,
    threshold: float | None = None,
    stretch: float | None = None,
) -> Peaks:
    """The cells that `detect` finds, as a pure function for `jit`, `vmap`, `grad` and `jvp`.

    The model and the image may be traced, and all else is static. Nothing is guessed.

    Args:
        model: A `Model`, "bundled", or "none" for the blob detector alone.
        image: (z, y, x) or (y, x), of any real type. A further last axis holds red, green and
            blue, or the channels that the model was trained on, at their own indices.
        voxel_size: In µm. By default the one that `train` was given for this model.
        capacity: The length of the result's arrays.
        diameter: Of a typical cell, in µm. A trained model knows it.
        dark: Whether cells are darker than their background. A trained model knows it; otherwise
            they are taken to be bright.
        threshold: The least score of a cell. By default the model's.
        stretch: How many times longer cells look along z than across. By default the model's.

    >>> from jaxcell.phantoms import make_phantom
    >>> image, centres = make_phantom((64, 64), (1, 1), diameter=10, count=4, seed=1)
    >>> peaks = find_cells("bundled", image, voxel_size=1, capacity=8, diameter=10)
    >>> int(peaks.count), peaks.positions.shape
    (4, (8, 2))
    """
    require(capacity >= 1, "`capacity`", "1 or more")
    named = named_model(model)
    if voxel_size is None and named:
        voxel_size = named.card.trained_voxel_size
    if voxel_size is None:
        raise InputError("An array does not record its voxel size. Give `voxel_size` in µm.")
    sizes = parse_lengths(voxel_size)
    ndim = named.card.grid.ndim if named else len(sizes) if len(sizes) > 1 else np.ndim(image)
    network, size = named or open_model(model, ndim), as_voxel_size(sizes, ndim, "The model")
    if network and network.card.is_general and diameter is None:
        raise InputError("The bundled model needs the cells' size: give `diameter` in µm.")
    if network and network.card.components:
        raise InputError('Components have no static shape. Give model.with_centres("dog").')
    cells = CellSettings(diameter, dark, threshold, stretch=stretch)
    return _find(network, image, size, capacity, cells)


@partial(jax.jit, static_argnums=(2, 3, 4))
def _find(
    model: Model | None, image: Array, voxel_size: Lengths, capacity: int, cells: CellSettings
) -> Peaks:
    detector = Detector.of(_as_volume(image, voxel_size, model), model, cells)
    model, frame, grid, config = detector.model, detector.frame, detector.grid, detector.config
    window = Box.whole(round_up(frame.bins, model.card.network.multiple if model else 1))
    extent, scaling = np.array(frame.bins, np.int32), lax.stop_gradient(_scaling(detector))
    maps = draw_maps(
        read_around(frame.view, grid, window),
        Pooling.of(grid).phase(window),
        extent,
        scaling,
        model.variables if model else None,
        config=detector.centres_config(window.shape),
    )
    # Room for a peak in every half cell, whatever the capacity, so that the count is true.
    room = math.ceil(math.prod(np.ceil(frame.bins / np.maximum(np.divide(grid.cell, 2), 2))))
    gaussians = each_gaussian(gaussian_sigmas(config.radii, grid.spacing))
    gain, box = detector.gain(config), np.array([0 * extent, extent])
    least = config.threshold * gain
    marks = mark_peaks(
        maps, extent, box, gaussians, None, least, grid=grid, centres=detector.centres
    )
    maxima, measures = list_peaks(maps, marks, extent, grid, max(room, capacity))
    bins, score = maxima.voxels + maxima.offsets, maxima.values / gain
    found, may_be_cell = detector.candidates(bins, score, measures, scaling)
    radii = jnp.where(may_be_cell & (jnp.arange(len(score)) < maxima.found), found.radius, 0)
    positions = frame.from_view(grid.to_voxels(bins))
    kept = prune_overlaps(positions * np.array(frame.apparent_size), radii, score, config.overlap)
    positions = jnp.clip(positions, 0, np.subtract(frame.volume.shape, 1))

    best = lax.top_k(jnp.where(kept, score, -jnp.inf), capacity)[1]
    rows = best[jnp.lexsort((*jnp.rint(positions[best]).T[::-1], ~kept[best]))]
    columns = positions, score, found.radius, found.intensity, found.contrast, found.markers
    chosen = (jnp.where(kept[rows], column[rows].T, 0).T.astype(jnp.float32) for column in columns)
    count = kept.sum() + jnp.maximum(maxima.found - len(score), 0)
    return Peaks(*(*chosen, count.astype(jnp.int32)))


def _as_volume(image: Array, voxel_size: Lengths, model: Model | None) -> Volume:
    if image.dtype.kind not in "iu" or image.dtype.itemsize > 4:
        image = jnp.nan_to_num(image.astype(jnp.float32), posinf=0, neginf=0)
    channels = model.card.channels if model else Channels(colour=True)
    beyond = image.shape[len(voxel_size) :]
    if image.ndim == len(voxel_size):
        return Volume.of(image, voxel_size)
    holds_them = beyond > (max(channels.indices),) if channels.signal else beyond in ((3,), (4,))
    if len(beyond) != 1 or not holds_them:
        raise InputError(
            f"The array is {times(image.shape)}, and the model takes {len(voxel_size)} axes and a "
            f"last one with {channels}. For a batch, use jax.vmap."
        )
    every = image if channels.signal else image[..., :3]
    return Volume.of(every, voxel_size, channels=Channels(colour=True)).narrowed(channels)


def _scaling(detector: Detector) -> Scaling:
    frame, dark = detector.frame, detector.dark
    sample = Sample.first_draw(frame.turned, frame.sample_grid)
    camera, scaling = sample.camera(detector.normalisation.offset, dark), detector.scaling(Levels())
    if detector.normalisation.method == "global":
        # The models of 0.4 and before see by levels whose shapes depend on the values.
        def on_the_host(tiles: np.ndarray) -> np.ndarray:
            levels = frame.levels_of(np.asarray(tiles), dark)
            return np.array([levels.background, levels.unit(detector.normalisation)], np.float32)

        tiles, pair = lax.stop_gradient(sample.tiles), jax.ShapeDtypeStruct((2,), np.float32)
        background, unit = jax.pure_callback(on_the_host, pair, tiles, vmap_method="sequential")
        scaling = scaling._replace(background=background, unit=unit)
    return scaling._replace(black=camera.black, least=camera.least)
