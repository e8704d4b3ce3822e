"""Regions that were drawn as polygons, with exact areas. They may nest and overlap."""

import hashlib
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import shapely

from jaxcell._core import InputError, Lengths, times
from jaxcell.atlas.counts import OUTSIDE, SIDES, UNLABELLED, keys_of
from jaxcell.atlas.ontology import Ontology
from jaxcell.atlas.searched import Searched
from jaxcell.io.located import ImageGeometry, finest_zoom
from jaxcell.io.polygons import Area, read_areas

# A region lies within another that holds this much of it, and on its image if that holds half.
WITHIN, ON_THE_IMAGE = 0.95, 0.5
# Along each side of a piece, the points that show how much of it was searched.
SAMPLES = 300


def areas_on(path: Path, image: ImageGeometry) -> list[Area]:
    """In the image's own pixels, and cut off at its edges. In a stack they hold for all planes."""
    areas, zoom = read_areas(path), finest_zoom(image.record, image.name)[:-3:-1]
    if len(image.voxel_size) == 3 and len({area.plane for area in areas} - {0}) > 1:
        raise InputError(f"{path} is drawn on several planes. For 3D regions, give a label image.")
    areas = [a._replace(outline=shapely.transform(a.outline, lambda xy: xy / zoom)) for a in areas]
    if not image.shape:
        return areas
    frame = shapely.box(0, 0, *image.shape[:-3:-1])
    cut = [area._replace(outline=area.outline & frame) for area in areas]
    for area, rest in zip(areas, cut, strict=True):
        if rest.outline.area < ON_THE_IMAGE * area.outline.area:
            raise InputError(
                f"{area.name} of {path} lies mostly off the image of {image.name}, which is "
                f"{times(image.shape)} pixels. Draw it on that image, at its full size."
            )
    return cut


def id_of(*names: object) -> int:
    """The same in every section, so that counts can be pooled. It has up to nine digits."""
    digest = hashlib.sha256(repr(names).casefold().encode(errors="replace")).digest()
    return 1 + int.from_bytes(digest[:8]) % 999_999_999


@dataclass(frozen=True, eq=False)
class DrawnRegions:
    """The image, cut along every outline into `pieces`, each of which has one of the `keys`.

    The id in a key stands for one of the `lines`: all the regions there, the smallest first.
    """

    pieces: np.ndarray
    keys: np.ndarray
    lines: dict[int, list[int]]
    ontology: Ontology
    image: ImageGeometry
    has_sides: bool

    @classmethod
    def of(
        cls,
        path: Path,
        image: ImageGeometry,
        ontology: Ontology | None,
        excluded: shapely.Geometry | None,
    ) -> "DrawnRegions":
        """Outlines of one name are one region. With an `ontology`, that knows the names."""
        if not (areas := areas_on(path, image)):
            raise InputError(f"{path} holds no drawn areas. Outline the regions, and save them.")
        if len(image.voxel_size) == 3 and not image.shape:
            raise InputError(f"Nothing records the depth of the stack of {image.name}.")
        ids = [ontology.find(a.name) if ontology else id_of(a.name) for a in areas]
        tree = ontology or _nested(areas, ids, str(path))
        outlines = np.array([area.outline for area in areas])
        frame = shapely.box(0, 0, *image.shape[:-3:-1]) if image.shape else None
        edges = shapely.union_all(shapely.boundary([*outlines, frame, excluded]))
        pieces = shapely.get_parts(shapely.polygonize(shapely.get_parts(edges)))
        inner = shapely.point_on_surface(pieces)
        kept = ~shapely.contains(excluded, inner) & (
            frame is None or shapely.contains(frame, inner)
        )
        holders, sizes = defaultdict[int, list[int]](list), shapely.area(outlines)
        for area, piece in shapely.STRtree(inner[kept]).query(outlines, "contains").T.tolist():
            holders[piece].append(area)
        keys, lines = np.full(kept.sum(), keys_of(UNLABELLED)), {}
        for piece, own in holders.items():
            own.sort(key=lambda i: (round(sizes[i], 3), -len(tree.lineage(ids[i]))))
            every = (n for i in own for n in (tree.lineage(ids[i]) if ontology else [ids[i]]))
            line = list(dict.fromkeys(every))
            lines[number := id_of(*line)] = line
            keys[piece] = keys_of(number, max(SIDES.index(areas[i].side) for i in own))
        return cls(pieces[kept], keys, lines, tree, image, any(area.side for area in areas))

    def keys_at(self, points: np.ndarray, voxel_size: Lengths) -> np.ndarray:
        keys = np.full(len(points), keys_of(OUTSIDE if self.image.shape else UNLABELLED))
        places = shapely.points(points[:, :-3:-1] + 0.5)
        pieces, cells = shapely.STRtree(places).query(self.pieces, "intersects")
        # A cell on a border goes to a region, and not to what is unlabelled.
        order = np.argsort(self.keys[pieces], kind="stable")
        keys[cells[order]] = self.keys[pieces[order]]
        return keys

    def sizes(self, searched: Searched | None) -> Counter[int]:
        """In mm², or mm³ through a stack."""
        size, sizes = np.divide(self.image.voxel_size, 1000), Counter[int]()
        unit = size.prod() * (self.image.shape[0] if len(size) == 3 and self.image.shape else 1)
        for key, piece in zip(self.keys.tolist(), self.pieces, strict=True):
            sizes[key] += piece.area * unit * (_searched_share(piece, searched) if searched else 1)
        return sizes


def _searched_share(piece: shapely.Geometry, searched: Searched) -> float:
    left, top, right, bottom = piece.bounds
    shares = (np.arange(SAMPLES) + 0.5) / SAMPLES
    y, x = top + shares * (bottom - top), left + shares * (right - left)
    planes = [np.linspace(0, n - 1, min(n, 32)) for n in (searched.image.shape or ())[:-2]]
    inside = shapely.contains_xy(piece, x, y[:, None])
    own = searched.on_lattice([*planes, y - 0.5, x - 0.5])
    return float(own[..., inside | ~inside.any()].mean())


def _nested(areas: list[Area], ids: list[int], source: str) -> Ontology:
    """A region's parent is the smallest that holds it. Of two that are alike, it is the first."""
    parts, names = defaultdict[int, list](list), dict[int, str]()
    for number, area in zip(ids, areas, strict=True):
        parts[number].append(area.outline)
        names.setdefault(number, area.name)
    numbers, whole = list(parts), np.array([shapely.union_all(each) for each in parts.values()])
    sizes = shapely.area(whole)
    rank = np.argsort(np.argsort(-sizes.round(3), kind="stable"))
    inner, outer = shapely.STRtree(whole).query(whole, "intersects")
    inner, outer = inner[larger := rank[outer] < rank[inner]], outer[larger]
    holds = shapely.area(shapely.intersection(whole[inner], whole[outer])) >= WITHIN * sizes[inner]
    pairs = sorted(
        zip(inner[holds].tolist(), outer[holds].tolist(), strict=True), key=lambda p: rank[p[1]]
    )
    parents = {numbers[child]: numbers[parent] for child, parent in pairs}
    return Ontology(((n, parents.get(n), names[n], names[n]) for n in numbers), source)
