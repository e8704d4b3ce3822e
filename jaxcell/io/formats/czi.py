"""Zeiss CZI. Tiles, and scenes that do not overlap, lie where the file places them, on zeros."""

import itertools
import weakref
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from jaxcell._core import Box, InputError, import_extra
from jaxcell.io.source import Source, calibrated, choose_series, stacked


def open_czi(path: Path, series: int | None = None) -> Source:
    file = import_extra("pylibCZIrw.czi", "formats").CziReader(str(path))
    spans, area = file.total_bounding_box_no_pyramid, file.total_bounding_rectangle_no_pyramid
    for name, (start, stop) in spans.items():
        if name not in "TCZYX" and stop - start > 1:
            raise InputError(
                f"{path} has {stop - start} views along its axis {name}. Fuse them into one first."
            )

    scenes, scene = file.scenes_bounding_rectangle_no_pyramid, None
    boxes = [Box((r.y, r.x), (r.y + r.h, r.x + r.w)) for r in scenes.values()]
    if series is not None or any((a & b).size for a, b in itertools.combinations(boxes, 2)):
        index = choose_series([f"scene {n}" for n in scenes] or [""], series, path)
        scene, area = list(scenes.items())[index] if scenes else (None, area)
    firsts, tile = _first_blocks(file)

    def pixels(box: Box, *index: int) -> np.ndarray:
        plane = {name: firsts[name] + i for name, i in zip("TCZ", index, strict=True)}
        corner = area.x + box.start[1], area.y + box.start[0]
        blue_green_red = file.read((*corner, box.shape[1], box.shape[0]), plane, scene)
        return blue_green_red[..., ::-1]

    def read(box: Box, *index: int) -> np.ndarray:
        return pixels(box, *index)[:, :, slice(box.start[2], box.stop[2])]

    weakref.finalize(read, file.close)
    counts = tuple(spans[name][1] - spans[name][0] for name in "TCZ")
    each = [pixels(Box.whole((1, 1)), 0, channel, 0) for channel in range(counts[1])]
    if len({pixel.shape for pixel in each}) > 1:
        raise InputError(f"{path} has channels in colour and in grey. Save them apart.")
    first = np.stack(each)[0]  # in a type that holds them all
    distances = ElementTree.fromstring(file.raw_metadata).iterfind(".//Scaling/Items/Distance")
    spacing = calibrated({d.attrib["Id"].lower(): (d.findtext("Value"), "m") for d in distances})
    like = Source((area.h, area.w, first.shape[2]), first.dtype, read, "yxs", spacing)
    return stacked(replace(like, chunks=(*tile, first.shape[2])), "tcz", counts, read)


def _first_blocks(file: Any) -> tuple[dict[str, int], tuple[int, int]]:
    """The least index along each axis, which need not be 0, and the shape of a tile."""
    blocks = []

    def take(_: int, info: Any) -> bool:
        blocks.append((info.coordinate.to_dict(), (info.physicalSize.h, info.physicalSize.w)))
        return True

    file.enumerate_subblocks_subset(take, only_layer0=True)
    return {name: min(place.get(name, 0) for place, _ in blocks) for name in "TCZ"}, blocks[0][1]
