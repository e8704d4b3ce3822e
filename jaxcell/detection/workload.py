"""What a block of a detection needs: its halo, its memory and its time."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from jaxcell._core import Box, round_up
from jaxcell._core.compiling import on_cpu
from jaxcell.blockwise.plan import Workload
from jaxcell.models import Detector, Frame
from jaxcell.models.contrast import Pooling
from jaxcell.models.sample import SLABS, tile_shape
from jaxcell.models.screen import screen_reach
from jaxcell.nets import CompactUNet, Network
from jaxcell.peaks import gaussian_sigmas
from jaxcell.peaks.components import components_reach
from jaxcell.peaks.min_max import min_max_reach
from jaxcell.peaks.profiles import ray_reach
from jaxcell.peaks.scale_space import gaussian_reach

# Working memory for each bin: the two maps, after the network the DoG's buffers, and for each
# channel those on the way to its contrast.
MAP_BYTES, DETECTOR_BYTES, CONTRAST_BYTES = 8, 24, 20
# A CPU takes a stack plane by plane. It holds only the marks, and each pool's tissue and screen.
MARK_BYTES, POOL_BYTES = 6, 30
# With no network, the scale of the scores is a map too.
BLOB_BYTES = 4
# A core's time to copy and bin a stored byte.
STORED_NANOSECONDS = 0.8
# And for a bin: the blob detector's, a compact network's for each byte that it works on, and
# roughly any other's.
DETECTOR_NANOSECONDS, NANOSECONDS_PER_BYTE, OTHER_NANOSECONDS = 20, 0.7, 500


def detection_workload(detector: Detector) -> Workload:
    grid, card = detector.grid, detector.model.card if detector.model else None
    networks = [card.network] if card else []
    reach, working = np.zeros(grid.ndim, int), 2 * DETECTOR_BYTES
    if detector.centres == "min-max":
        reach += min_max_reach(grid)
    elif card and card.components:
        networks += [card.mask_network or card.network]
        reach += components_reach(grid, card.on(grid).active_detector.min_radius)
    else:
        working = 0 if card else BLOB_BYTES
    # One bin for the maximum filter, and one for the margin that `Scan.peaks` adds.
    reach += np.add(gaussian_reach(gaussian_sigmas(detector.config.radii, grid.spacing)), 2)
    work = map_workload(detector.frame, networks, reach, working)
    rays = np.add(ray_reach(grid.diameter / 2, grid.spacing), 1)
    screen = reach + screen_reach(grid) if detector.is_screened else rays
    return replace(work, halo=round_up(np.maximum(np.maximum(work.halo, rays), screen), 1))


def map_workload(
    frame: Frame, networks: Sequence[Network], reach: np.ndarray, working_bytes: float
) -> Workload:
    """Of drawing maps with these networks, and then of work on them that has this `reach`."""
    grid, channels = frame.grid, frame.volume.channels.count
    streamed = [n for n in networks if isinstance(n, CompactUNet) and n.streams_through(frame.bins)]
    working = max([working_bytes, *(n.working_bytes for n in networks if n not in streamed)])
    if grid.ndim == 3 and on_cpu():
        working += MARK_BYTES + POOL_BYTES / math.prod(Pooling.of(grid).size)
        working += 4 * channels if channels > 1 else 0
    else:
        working = max(working, DETECTOR_BYTES, CONTRAST_BYTES * channels)
    working += sum(getattr(network, "markers", 0) for network in networks)
    stored = frame.view.dtype.itemsize * math.prod(grid.binning)
    # Reading may copy once more, and resampling holds three copies as floats.
    copies = 4 * max(frame.factors.prod(), 1) if (frame.factors != 1).any() else 1
    computing = DETECTOR_NANOSECONDS + sum(map(_nanoseconds, networks))
    ones, first = (1,) * grid.ndim, Box.whole((2,) * grid.ndim)
    return Workload(
        volume=frame.volume,
        order=frame.order,
        voxels_per_bin=frame.voxels_per_bin,
        shape=frame.bins,
        halo=round_up(reach + np.max([0 * reach, *(n.reach for n in networks)], axis=0), 1),
        multiple=round_up(np.lcm.reduce([ones, *(n.multiple for n in networks)]), 1),
        stored=stored,
        reading=copies * stored,
        device=stored + MAP_BYTES + working,
        host=0,
        nanoseconds=STORED_NANOSECONDS * stored + computing,
        plane_bytes=max([0, *(network.plane_bytes for network in streamed)]),
        margin=round_up(np.subtract(Pooling.of(grid).around(first).shape, 2), 1),
        # The sample is read first, and its planes are kept for their turn.
        planes_ahead=SLABS * math.ceil(tile_shape(grid)[0] * frame.voxels_per_bin[0]),
    )


def _nanoseconds(network: Network) -> float:
    is_compact = isinstance(network, CompactUNet)
    return NANOSECONDS_PER_BYTE * network.working_bytes if is_compact else OTHER_NANOSECONDS
