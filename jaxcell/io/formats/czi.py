"""Zeiss CZI. Tiles and scenes are drawn where the file places them, on a background of 0."""

import weakref
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from jaxcell._core import Box, InputError, import_extra
from jaxcell.io.source import Source, calibrated, stacked


def open_czi(path: Path) -> Source:
    file = import_extra("pylibCZIrw.czi", "formats").CziReader(str(path))
    spans, area = file.total_bounding_box_no_pyramid, file.total_bounding_rectangle_no_pyramid
    for name, (start, stop) in spans.items():
        if name not in "TCZYX" and stop - start > 1:
            raise InputError(
                f"{path} has {stop - start} views along its axis {name}. Fuse them into one first."
            )

    def pixels(box: Box, *index: int) -> np.ndarray:
        plane = {name: spans[name][0] + i for name, i in zip("TCZ", index, strict=True)}
        corner = area.x + box.start[1], area.y + box.start[0]
        blue_green_red = file.read((*corner, box.shape[1], box.shape[0]), plane)
        return blue_green_red[..., ::-1]

    def read(box: Box, *index: int) -> np.ndarray:
        return pixels(box, *index)[:, :, slice(box.start[2], box.stop[2])]

    weakref.finalize(read, file.close)
    first = pixels(Box.whole((1, 1)), 0, 0, 0)
    distances = ElementTree.fromstring(file.raw_metadata).iterfind(".//Scaling/Items/Distance")
    spacing = calibrated({d.attrib["Id"].lower(): (d.findtext("Value"), "m") for d in distances})
    like = Source((area.h, area.w, first.shape[2]), first.dtype, read, "yxs", spacing)
    counts = tuple(spans[name][1] - spans[name][0] for name in "TCZ")
    return stacked(replace(like, chunks=(*_tile(file), first.shape[2])), "tcz", counts, read)


def _tile(file: Any) -> tuple[int, int]:
    tiles = []

    def take_first(_: int, info: Any) -> bool:
        tiles.append((info.physicalSize.h, info.physicalSize.w))
        return False

    file.enumerate_subblocks_subset(take_first, only_layer0=True)
    return tiles[0]
