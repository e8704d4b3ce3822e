"""The XML of ImageJ's Cell Counter, of cellfinder, and of Stereo Investigator."""

from collections.abc import Iterator
from pathlib import Path
from xml.etree.ElementTree import Element, iterparse
from xml.sax.saxutils import escape

import numpy as np

from jaxcell._core import InputError
from jaxcell.io.formats import reading
from jaxcell.io.points.marks import UNCLASSIFIED, Context, Export, Marks, formatted, write_rows

COUNTER, MBF = "CellCounter_Marker_File", "mbf"
# cellfinder gives every image this name, counts planes from 0, and keeps what it rejected.
PLACEHOLDER, REJECTED, CELL = "placeholder.tif", "1", "2"
NO_CLASSES = dict.fromkeys([REJECTED, CELL, "-1"], "")
COUNTER_ROW = (
    "   <Marker><MarkerX>%d</MarkerX><MarkerY>%d</MarkerY><MarkerZ>%d</MarkerZ></Marker>\n"
)
PROLOG = '<?xml version="1.0" encoding="UTF-8"?>\n'


def _elements(path: Path) -> Iterator[Element]:
    """Each when it ends, without its namespace. Nothing outside the file is ever loaded."""
    for _, element in iterparse(path):
        element.tag = element.tag.rpartition("}")[2]
        yield element


def read_xml(path: Path, context: Context) -> Marks:
    rows: list[list[float]] = []
    kinds: list[str] = []
    names: dict[str, str] = {}
    images, name, kind = set(), None, ""
    with reading(str(path)):
        for element in _elements(path):
            if element.tag == "Image_Filename":
                name = (element.text or "").strip()
            elif element.tag == "Type":
                kind = (element.text or "").strip()
            elif element.tag == "Name" and (called := (element.text or "").strip()):
                names[kind] = called.removeprefix("Type ")
            elif element.tag == "Marker":
                rows.append([float(element.findtext(f"Marker{axis}", "")) for axis in "ZYX"])
                kinds.append(kind)
                element.clear()
            elif element.tag == "marker":
                points = [[float(p.attrib[axis]) for axis in "zyx"] for p in element.iter("point")]
                rows += points
                kinds += [element.get("name", "")] * len(points)
                element.clear()
            elif element.tag == "image" and element.find("scale") is not None:
                images.add(_placement(element))
    positions, classes = np.array(rows).reshape(-1, 3), np.array(kinds, str)
    if element.tag == MBF:
        return Marks(_from_stage(positions, images, path, context), classes)
    if element.tag != COUNTER:
        raise InputError(f"{path} is not from Cell Counter, cellfinder or Stereo Investigator.")
    if name == PLACEHOLDER:
        return Marks(positions, classes, (REJECTED,), names=NO_CLASSES)
    positions[:, 0], times = context.planes_and_times(positions[:, 0])
    return Marks(positions, classes, times=times, names=names)


def _placement(image: Element) -> tuple[float, ...]:
    """The upper left corner's z, y and x, the voxel's size, and the number of planes."""
    parts = {child.tag: child.attrib for child in image}
    corner, planes = (float(parts["coord"][axis]) for axis in "zyx"), parts.get("zspacing", {})
    size = abs(float(planes.get("z", 0))), *(float(parts["scale"][axis]) for axis in "yx")
    return (*corner, *size, float(planes.get("slices", 1)))


def _from_stage(
    positions: np.ndarray, images: set[tuple[float, ...]], path: Path, context: Context
) -> np.ndarray:
    """µm on the stage, where y points up and the planes lie below the first."""
    if len(images) != 1 and context.corner is None:
        raise InputError(
            f"{path} places {len(images)} images, so its markers' pixels are not known. Use "
            "jaxcell convert with `voxel_size`, and the image's upper left `corner` z,y,x in µm."
        )
    if context.corner is None:
        corner, size, planes = np.split(np.array(next(iter(images))), [3, 6])
        size = size[1:] if planes <= 1 else size
    else:
        corner = np.pad(context.corner, (3 - len(context.corner), 0))
        size = context.sizes(path, len(context.corner))
    z, y, x = (positions - corner).T
    return np.c_[np.abs(z), -y, x][:, -len(size) :] / size - (0, 0.5, 0.5)[-len(size) :]


def write_counter(path: Path, points: Export, cellfinder: bool = False) -> None:
    """Each class is a type of its own."""
    name = PLACEHOLDER if cellfinder else escape(points.image_name)
    voxels = np.floor(points.zyx[:, ::-1] + 0.5)
    if not cellfinder:
        voxels[:, 2] = points.slices
    types = [("", np.ones(len(voxels), bool))] if cellfinder else list(points.by_class)
    is_numbered = all(label.isdecimal() for label, _ in types)
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(
            f"{PROLOG}<{COUNTER}>\n <Image_Properties>\n  <Image_Filename>{name or 'image'}"
            "</Image_Filename>\n </Image_Properties>\n <Marker_Data>\n  <Current_Type>0"
            "</Current_Type>\n"
        )
        for number, (label, own) in enumerate(types, 1):
            kind = CELL if cellfinder else label if is_numbered else number
            file.write(f"  <Marker_Type>\n   <Type>{kind}</Type>\n")
            if label or len(types) > 1:
                file.write(f"   <Name>{escape(label or UNCLASSIFIED[0])}</Name>\n")
            file.writelines(formatted(COUNTER_ROW, voxels[own]))
            file.write("  </Marker_Type>\n")
        file.write(f" </Marker_Data>\n</{COUNTER}>\n")


def write_stereo_investigator(path: Path, points: Export) -> None:
    (dz, dy, dx), planes = points.sizes, 1
    if points.positions.shape[1] == 3:
        planes = max(points.reach[0], 2)
    header = (
        f'{PROLOG}<{MBF} version="4.0" xmlns="http://www.mbfbioscience.com/2007/neurolucida">\n'
        f"<images><image><filename>{escape(points.image_name)}</filename>"
        f'<scale x="{dx}" y="{dy}"/><coord x="0" y="0" z="0"/>'
        f'<zspacing z="{-dz}" slices="{planes}"/></image></images>\n'
        '<marker type="Dot" color="#FF8000" name="Cells" varicosity="false">\n'
    )
    values = (points.zyx[:, ::-1] + np.array([0.5, 0.5, 0])) * (dx, -dy, -dz)
    row = '  <point x="%.4f" y="%.4f" z="%.4f" d="1"/>\n'
    write_rows(path, header, row, values, f"</marker>\n</{MBF}>\n")
