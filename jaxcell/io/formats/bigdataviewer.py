"""BigDataViewer's setups, which may be channels, tiles or angles. Registrations are not applied."""

from dataclasses import replace
from pathlib import Path
from xml.etree.ElementTree import Element

from jaxcell._core import InputError
from jaxcell.io.formats.neuroglancer import open_n5
from jaxcell.io.places import Place
from jaxcell.io.source import Source, calibrated, choose_level, choose_series, stacked


def choose_view(
    xml: Element | None, ids: list[int], series: int | None, name: object
) -> tuple[list[int], dict[str, float]]:
    """The setups that are the channels of one view, and their voxel size."""
    described = [] if xml is None else list(xml.iter("ViewSetup"))
    setups = {int(setup.findtext("id") or i): setup for i, setup in enumerate(described)}
    views: dict[tuple, list[int]] = {}
    for number in ids:
        setup = setups.get(number, next(iter(described), Element("ViewSetup")))
        kinds = (f"{a.tag} {a.text}" for a in setup.iterfind("attributes/*") if a.tag != "channel")
        sizes = zip("xyz", setup.findtext("voxelSize/size", "").split(), strict=False)
        spacing = calibrated({a: (n, setup.findtext("voxelSize/unit")) for a, n in sizes})
        views.setdefault((", ".join(kinds), tuple(spacing.items())), []).append(number)
    chosen = list(views)[choose_series([title for title, _ in views], series, name)]
    return views[chosen], dict(chosen[1])


def open_n5_views(folder: Path, xml: Element, level: int, series: int | None) -> Source:
    def numbers(within: Path, prefix: str) -> list[int]:
        return sorted(
            int(path.name.removeprefix(prefix)) for path in within.glob(f"{prefix}[0-9]*")
        )

    ids, spacing = choose_view(xml, numbers(folder, "setup"), series, folder)
    first = folder / f"setup{ids[0]}"
    levels = (Place.of(first) / "attributes.json").json()["downsamplingFactors"]
    factors = dict(zip("xyz", choose_level(levels, level, folder), strict=True))
    parts = [
        [open_n5(Place.of(folder) / f"setup{s}/timepoint{t}/s{level}", 0) for s in ids]
        for t in numbers(first, "timepoint")
    ]
    if len({(part.shape, part.dtype) for row in parts for part in row}) > 1:
        raise InputError(f"{folder} holds channels of different shapes or types. Fuse them first.")
    like = replace(parts[0][0], spacing=spacing).coarser(factors)
    source = stacked(like, "tc", (len(parts), len(ids)), lambda box, t, c: parts[t][c].read(box))
    return replace(source, levels=len(levels))
