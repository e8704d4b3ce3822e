"""What is done to one block, on whichever machine and device it falls to."""

import zlib
from dataclasses import dataclass

import jax
import numpy as np

from jaxcell.blockwise import Block, Mask, Result
from jaxcell.config import DetectorConfig
from jaxcell.detection.blobs import MIN_ENCLOSED, above_noise
from jaxcell.detection.frame import Frame
from jaxcell.detection.sample import is_constant
from jaxcell.detection.scan import Scan
from jaxcell.detection.steps import as_bytes


@dataclass
class BlockStep:
    """A result's rows are the position in voxels, score, radius, intensity, `inside` and contrast.

    It can be pickled until it is first used.
    """

    scan: Scan
    frame: Frame
    detector: DetectorConfig
    mask: Mask | None
    keeps_map: bool
    turn: int = 0

    def __call__(self, index: int) -> Result:
        block = self.scan.layout[index]
        return self.compute(block, self.read(block))

    def read(self, block: Block) -> np.ndarray | None:
        voxels = self.scan.read(block)
        return None if is_constant(voxels) else voxels

    def compute(self, block: Block, voxels: np.ndarray | None) -> Result:
        if voxels is None:
            return Result(block.write, top=0)
        scan, devices = self.scan, jax.local_devices()
        self.turn = turn = self.turn + 1
        maps = scan.draw(block, voxels, devices[(turn - 1) % len(devices)])
        found, top = scan.peaks(block, maps, self.detector)
        if scan.network is None:
            where = scan.grid, scan.layout.shape
            stands_out = above_noise(found.positions, found.score, found.bar, *where)
            found = found.select(stands_out & (found.enclosed >= MIN_ENCLOSED))
        positions = self.frame.from_view(scan.grid.to_voxels(found.positions))
        inside = self.mask.contains(positions) if self.mask else np.ones(len(positions))
        measures = found.score, found.radius, found.intensity, inside, found.contrast
        rows = np.column_stack([positions, *measures])
        raster = b""
        if self.keeps_map:
            own = np.asarray(as_bytes(maps.centres))[block.write.within(block.read).slices]
            raster = zlib.compress(own.tobytes(), 1)
        return Result(block.write, rows[np.argsort(rows[:, 0])], top, raster)
