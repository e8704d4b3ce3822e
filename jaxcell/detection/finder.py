"""Find the cells of one volume."""

import math
from dataclasses import asdict, replace

import numpy as np

from jaxcell.blockwise import Block, run_blocks
from jaxcell.config import DetectorConfig
from jaxcell.detection.blobs import blob_detector, true_blobs
from jaxcell.detection.frame import Frame
from jaxcell.detection.model import Model
from jaxcell.detection.scan import Candidates, Scan
from jaxcell.errors import InputError
from jaxcell.geometry import Grid
from jaxcell.io import Volume
from jaxcell.points import Cells
from jaxcell.progress import Progress


def place(volume: Volume, model: Model | None, diameter: float | None) -> Frame:
    """The view and grid to work on. Reads no voxels."""
    voxel_size = volume.known_voxel_size
    if model is None:
        if diameter is None:
            raise InputError("--model none needs the cells' size: give --diameter in µm.")
        return Frame.of(volume, Grid.for_cells(voxel_size, diameter))
    grid = model.card.grid if diameter is None else model.card.grid.for_diameter(diameter)
    Grid.for_cells(voxel_size, grid.diameter)  # refuses sizes in the wrong unit
    return Frame.of(volume, grid, model.card.tolerance)


def find_cells(
    volume: Volume,
    model: Model | None,
    diameter: float | None = None,
    dark: bool | None = None,
    threshold: float | None = None,
    max_steps: int | None = None,
) -> Cells:
    """Options that are None come from the model. `max_steps` limits the size of a block."""
    frame = place(volume, model, diameter)
    grid = frame.grid
    if dark is None:
        dark = model is not None and model.card.dark
    levels = frame.levels(dark)
    detector = model.card.on(grid).detector if model else blob_detector(grid, levels)
    if threshold is not None:
        detector = replace(detector, threshold=threshold)

    scan = Scan(frame.view, grid, levels, dark, model, detector, max_steps)
    found, top_score = _scan_blocks(scan, detector)
    if model is None:
        found = true_blobs(found, grid, scan.layout.shape, detector)
    found = found.pruned(grid, detector.overlap)

    positions = frame.from_view(grid.to_voxels(found.positions))
    positions = np.clip(positions, 0, np.subtract(volume.shape, 1))
    rows = np.argsort(np.ravel_multi_index(np.rint(positions).astype(int).T, volume.shape))
    record = {
        "shape": volume.shape,
        "voxel_size": volume.known_voxel_size,
        "diameter": grid.diameter,
        "dark": dark,
        "detector": asdict(detector),
        "levels": levels._asdict(),
        "blocks": len(scan.layout),
        "cells": len(found.score),
        "top_score": top_score,
    }
    found = found.select(rows)
    columns = found.score, found.radius, found.intensity
    return Cells(positions[rows], *columns, volume.known_voxel_size, record)


def _scan_blocks(scan: Scan, detector: DetectorConfig) -> tuple[Candidates, float]:
    def compute(block: Block, voxels: np.ndarray) -> tuple[Candidates, float]:
        return scan.peaks(block, scan.draw(block, voxels), detector)

    progress, blocks = Progress("Detecting"), len(scan.layout)
    parts, top_score = [], -math.inf
    for part, top in run_blocks(scan.layout, scan.read, compute):
        parts.append(part)
        top_score = max(top_score, top)
        progress.update(len(parts) / blocks, f"block {len(parts)} of {blocks}")
    return Candidates.joined(parts), top_score
